"""Each method's time per training step in an increment, relative to LUCIR's.

Every method adds 10 classes to a model of 50 with 20 exemplars each, through a real `learn` call with the `cpu`
preset's settings. The second epoch is timed, with whatever the method does at the start of each epoch; what it does
once per phase is not. The methods take turns, and each is compared with the LUCIR of the same round.
"""

import shutil
import tempfile
from pathlib import Path

from common import EpochClock, arguments, random_images, report, spread

from cafeboost import Learner, Recipe
from cafeboost.engine.runtime import Compute, Runtime

BASES = ["lucir", "finetune", "replay", "joint", "lwf", "icarl", "bic", "wa", "podnet"]
ADD_ONS = ["cafeboost", "mer", "geodl", "cwd", "cscct", "balanced"]
CASES = {name: (name, {}) for name in [*BASES, *(f"lucir+{add_on}" for add_on in ADD_ONS)]} | {
    f"lucir+dce ({form})": ("lucir+dce", {"dce": {"form": form}}) for form in ("fast", "exact")
}
OLD_IMAGES = 1000


def main() -> None:
    options = arguments(__doc__, images=2048)
    compute = Compute(device=options.device, compile=options.compile, cache=False)
    seconds: dict[str, list[float]] = {name: [] for name in CASES}
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"preset": "cpu", "backbone": options.backbone, "readouts": ["cnn"], "increments": {"epochs": 2}}
        for index, (method, settings) in enumerate(CASES.values()):
            recipe = Recipe(method, base_phase={"epochs": 1}, **shared, **settings)
            Learner.create(Path(scratch, str(index)), recipe, compute=compute).learn(
                random_images(OLD_IMAGES, range(50))
            )
        for _ in range(options.rounds):
            for index, name in enumerate(CASES):
                trial = shutil.copytree(Path(scratch, str(index)), Path(scratch, "trial"))
                learner, clock = Learner.open(trial, compute=compute), EpochClock()
                remembered = len(learner.memory) if learner.memory else 0
                learner.learn(random_images(options.images - remembered, range(50, 60)), progress=clock)
                seconds[name].append(clock.seconds[1])
                shutil.rmtree(trial)
    ratios = {
        name: spread([ours / lucir for ours, lucir in zip(times, seconds["lucir"], strict=True)])
        for name, times in seconds.items()
    }
    report(options, Runtime(compute), {"step_time_over_lucir": ratios})


if __name__ == "__main__":
    main()
