"""What each rank of test_ranks.py runs: it trains every case, and saves what it ended with."""

import atexit
import os
import sys
from pathlib import Path

from safetensors.numpy import save_file
from support import TASKS, UNCACHED, state_of, tiny, toy_images, trained, trained_with_stops

import cafeboost as cb
from cafeboost.core.arrays import as_array
from cafeboost.data.images import Dataset

# Pools of 40, 36 and 44 images, so last batches of 10, 6 and 14, or of 7, 3 and 12: shares are uneven, or too small.
EVEN, ODD = ({"base_phase.batch_size": size, "increments.batch_size": size} for size in (15, 11))
CASES = {
    "cafeboost": ("lucir+cafeboost", ODD),
    "dde": ("lucir+dde", ODD | {"dce.form": "exact"}),
    "fast dde": ("lucir+dde", EVEN | {"dce.form": "fast"}),
    "whole batch": ("lucir+cscct+refill", ODD),
    "maps": ("podnet", EVEN),
    "replayed batches": ("derpp", ODD),
    "a second backbone": ("foster", EVEN),
    "gradients": ("ewc", ODD),
    "closed form": ("lda", {"lda.layers": [2]}),
}
# Seven test images a phase.
TESTED = toy_images(range(8), 4, seed=1).take(slice(1, None))
DATA = Dataset("toy", toy_images(range(8)), TESTED)


def recipe(case):
    stack, settings = CASES[case]
    return tiny(stack, backbone="tiny", **settings)


def list_threads(file):
    file.write_text("".join(each.read_text() for each in Path("/proc/self/task").glob("*/comm")))


def main(folder):
    rank = os.environ["RANK"]
    atexit.register(list_threads, folder / f"threads.{rank}")  # first, so that it runs last
    os.chdir(folder / rank)  # so that whatever a rank writes is seen to be its own

    def keep(name, learner):
        save_file({key: as_array(each).copy() for key, each in state_of(learner).items()}, folder / f"{name}.{rank}")

    for case in CASES:
        keep(case, trained(Path(case), recipe(case), compute=UNCACHED, progress=cb.Progress()))
    with_batch_norm = tiny("icarl+dce", memory_per_class=None, memory_total=15)
    keep("unbroken", trained(Path("unbroken"), with_batch_norm, compute=UNCACHED))
    keep("resumed", trained_with_stops(Path("resumed"), with_batch_norm))
    cb.run(recipe("cafeboost"), {"steps": 2}, data=DATA, out="run", compute=UNCACHED)
    try:
        trained(Path("unlike"), recipe("dde"), [TASKS[int(rank)]], UNCACHED)
    except cb.InputError as error:
        (folder / f"error.{rank}").write_text(str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
