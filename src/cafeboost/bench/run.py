"""Takes a data set through the class-incremental protocol."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cafeboost import presets, registry
from cafeboost.bench import environment
from cafeboost.bench.metrics import Metrics
from cafeboost.bench.protocol import Protocol, Scenario, build_scenario, parse_name
from cafeboost.bench.result import Result
from cafeboost.bench.testing import Tester, describes_once
from cafeboost.data import pictures
from cafeboost.data.images import Dataset
from cafeboost.data.photos.listing import some
from cafeboost.data.sources import load_dataset
from cafeboost.engine.feed import passes_per_image
from cafeboost.engine.runtime import Compute, Runtime
from cafeboost.errors import InputError
from cafeboost.learner import Learner
from cafeboost.model.archive import Archive
from cafeboost.model.building import own_framing
from cafeboost.progress import Progress
from cafeboost.recipe import Recipe, overlay
from cafeboost.settings import flatten
from cafeboost.store.folder import Folder, digest_json, digest_tensors

_RECORD = "run"


def run(
    recipe: Recipe,
    protocol: str | Mapping[str, Any] | None = None,
    *,
    data: str | os.PathLike[str] | Dataset | None = None,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    progress: Progress | None = None,
) -> Result:
    """Train and score every phase, and write `result.json`, `accuracy.png` and `model` into `out`.

    `protocol` is a name such as "cifar100-b50-5" or settings such as `{"base": 50, "steps": 5}`. `data` is a name or
    a path, by default the built-in sample. The same call resumes an unfinished run and returns a finished one.
    """
    progress, compute = progress or Progress(), compute or Compute()
    runtime = Runtime(compute)
    if isinstance(protocol, str):
        named_data, protocol = parse_name(protocol)
        data = named_data if data is None else data
    settled = resolve_protocol(recipe, protocol or {})
    started = time.monotonic()
    scenario, name = _load("sample" if data is None else data, settled, progress)
    if not recipe.pretrained:
        own_framing(recipe, scenario.train.pixels)  # refuses images that the recipe does not fit
    work = _planned_work(recipe, scenario)
    identity = _identity(recipe, settled, scenario)
    folder = Folder(_default_folder(name, recipe, identity) if out is None else Path(out), (_RECORD,))
    if not (folder.has(_RECORD) or folder.is_unused()):
        raise InputError(f"{folder.path} exists and is not a run's folder; choose another")

    with folder.locked():
        state = _open_state(folder, identity)
        scored, tester = state["phases"], Tester(scenario, progress)
        if len(scored) == len(scenario.sizes):
            progress.note(f"{folder.path} already holds this run, finished")
        else:
            learner = _open_learner(folder.path / "model", recipe, compute, len(scored))
        for phase in range(len(scored), len(scenario.sizes)):
            progress.phase_started(phase, len(scenario.sizes), sum(work[:phase]), sum(work))
            if len(_phases(learner)) == phase:  # or else it was committed, but not yet scored
                learner.learn(scenario.training_images(phase), past=scenario.earlier_images(phase), progress=progress)
            correct = tester.correct(learner._model, phase)
            scored.append({"correct": correct, "seconds": round(time.monotonic() - started, 2)})
            started = time.monotonic()
            state |= {"environment": environment.describe(runtime), "cached": _phases(learner)[0]["from_cache"]}
            folder.write(_RECORD, state)
            tested = scenario.test_images(phase)
            accuracy = {readout: 100 * sum(counts) / len(tested) for readout, counts in correct.items()}
            progress.phase_scored(phase, len(tested.names), accuracy)
        result = _result(folder.path, recipe, scenario, name, state)
        result.save()
    return result


def resolve_protocol(recipe: Recipe, settings: Mapping[str, Any]) -> Protocol:
    given, defaults = flatten(settings, "protocol."), presets.preset_values(recipe.preset)
    protocol = Protocol.parse(overlay(defaults, given), "protocol.")
    for name, reason in protocol.inactive().items():
        if f"protocol.{name}" in given:
            raise InputError(f"protocol.{name} would have no effect: {reason}")
    return protocol


def _load(data: str | os.PathLike[str] | Dataset, protocol: Protocol, progress: Progress) -> tuple[Scenario, str]:
    dataset = data if isinstance(data, Dataset) else load_dataset(data, progress)
    scenario = build_scenario(dataset, protocol)
    if unscored := [
        repr(name) for name, count in zip(scenario.test.names, scenario.test.counts(), strict=True) if not count
    ]:
        progress.note(f"no image scores these classes: {some(unscored)}")
    return scenario, dataset.name


def _planned_work(recipe: Recipe, scenario: Scenario) -> list[float]:
    """Each phase's rough cost in forward passes. Planning them all also refuses an impossible one before any runs."""
    views = 1 + recipe.general.augment.flip
    has_oracle = any(registry.READOUTS[name].oracle for name in recipe.readouts)
    work: list[float] = []
    for task in recipe.tasks(scenario.sizes):
        earlier = len(scenario.earlier_images(task.index))
        remembered = earlier if task.exemplars is None else min(earlier, task.exemplars * task.old)
        pool = len(scenario.training_images(task.index)) + remembered
        main = recipe.plan(task)["main"]
        training = pool * main.schedule.epochs * passes_per_image(main, task.index > 0)
        tested = scenario.test_counts[task.index * describes_once(recipe) : task.index + 1]
        work.append(training + views * (pool + earlier * has_oracle) + sum(tested))
    return work


def _identity(recipe: Recipe, protocol: Protocol, scenario: Scenario) -> dict[str, Any]:
    """All that must be the same for a run to be resumed."""
    settings = {key: value for key, value in protocol.dotted().items() if key not in protocol.inactive()}
    splits = {"train": scenario.train, "test": scenario.test}
    tensors = {f"{split} pixels": pictures.contents(images.pixels) for split, images in splits.items()}
    tensors |= {f"{split} labels": images.labels for split, images in splits.items()}
    sources = {method.name: registry.source_digest(type(method)) for method in recipe.methods}
    return {
        "recipe": recipe.to_json(),
        "protocol": settings | {"base": scenario.sizes[0]},
        "data": digest_json([scenario.train.names, digest_tensors(tensors)])[:16],
        "sources": {name: digest for name, digest in sources.items() if digest},
    }


def _default_folder(data: str, recipe: Recipe, identity: dict[str, Any]) -> Path:
    name = re.sub(r"[^\w+-]+", "-", f"{data[:40]}-{recipe.method}").strip("-")
    return Path("runs") / f"{name}-{digest_json(identity)[:6]}"


def _open_state(folder: Folder, identity: dict[str, Any]) -> dict[str, Any]:
    if not folder.has(_RECORD):
        folder.write(_RECORD, {**identity, "phases": []})
    state = folder.read(_RECORD)
    if difference := _difference(state, identity):
        raise InputError(f"{folder.path} holds a run with {difference}; choose another folder, or delete that one")
    return state


def _open_learner(path: Path, recipe: Recipe, compute: Compute, phases_scored: int) -> Learner:
    if not phases_scored and not Archive(path).exists():
        return Learner(path, recipe, compute, history=0)
    learner = Learner.open(path, compute=compute)
    learner._history = 0
    if len(_phases(learner)) - phases_scored not in (0, 1) or learner._archive.history:
        raise InputError(f"{path} is not the model that this run left; choose another folder")
    return learner


def _phases(learner: Learner) -> list[dict[str, Any]]:
    return learner._archive.record.get("phases", [])


def _difference(there: Mapping[str, Any], here: Mapping[str, Any]) -> str | None:
    old, new = (flatten(each["recipe"]) | flatten(each["protocol"], "protocol.") for each in (there, here))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    # Another method or preset changes many settings, and naming it says enough.
    if changed := [key for key in changed if key in ("method", "preset")] or changed:
        return ", ".join(f"{key}={old.get(key)!r} (now {new.get(key)!r})" for key in changed[:4])
    if there["data"] != here["data"]:
        return "other images or class names"
    if there["sources"] != here["sources"]:
        return f"other source code for {', '.join(here['sources'] or there['sources'])}"
    return None


def _result(path: Path, recipe: Recipe, scenario: Scenario, data: str, state: dict[str, Any]) -> Result:
    return Result(
        path=path,
        recipe=state["recipe"],
        protocol=state["protocol"],
        data={
            "name": data,
            "digest": state["data"],
            "training_images": len(scenario.train),
            "scored_images": len(scenario.test),
            "scored_on": "validation" if state["protocol"]["validation"] else "test",
        },
        classes=list(scenario.train.names),
        phase_classes=scenario.sizes,
        phase_seconds=[phase["seconds"] for phase in state["phases"]],
        base_phase_cached=state["cached"],
        environment=state["environment"],
        headline=recipe.headline,
        readouts={
            name: Metrics.from_counts([phase["correct"][name] for phase in state["phases"]], scenario.test_counts)
            for name in recipe.readouts
        },
    )
