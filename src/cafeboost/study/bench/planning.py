"""What can be known of a run before it starts: what it is, where it goes and how much work it takes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import InputError
from cafeboost.core.settings import Flat, flatten
from cafeboost.migrations.runs import completed_run
from cafeboost.recipe import presets, registry
from cafeboost.recipe.method import Task
from cafeboost.recipe.recipe import Recipe, overlay
from cafeboost.store.folder import Folder
from cafeboost.study.bench.protocol import Protocol
from cafeboost.study.bench.scenario import Scenario
from cafeboost.study.bench.testing import describes_once
from cafeboost.training.building import own_framing
from cafeboost.training.engine.feed import passes_per_image
from cafeboost.training.method import plan_of
from cafeboost.training.stage import Stage

RECORD = "run"
Identity = dict[str, Any]


def resolve_protocol(recipe: Recipe, given: Flat) -> Protocol:
    """Lay the `protocol.*` settings among these over the preset's."""
    protocol = Protocol.parse(overlay(presets.preset_values(recipe.preset), given), "protocol.")
    for name, reason in protocol.inactive().items():
        if f"protocol.{name}" in given:
            raise InputError(f"protocol.{name} would have no effect: {reason}")
    return protocol


def planned_work(recipe: Recipe, scenario: Scenario) -> list[float]:
    """Estimate each phase's cost in forward passes. Planning them all also refuses an impossible one at once."""
    if not recipe.pretrained:
        own_framing(recipe, scenario.train.pixels)  # refuses images that the recipe does not fit
    views = 1 + recipe.general.augment.flip
    has_oracle = any(registry.READOUTS[name].oracle for name in recipe.readouts)
    work: list[float] = []
    for task in recipe.tasks(scenario.sizes):
        earlier = len(scenario.earlier_images(task.index))
        remembered = earlier if task.exemplars is None else min(earlier, task.exemplars * task.old)
        pool = len(scenario.training_images(task.index)) + remembered
        stages = _over_new_images(recipe, task)
        training = pool * sum(stage.schedule.epochs * passes_per_image(stage, task.index > 0) for stage in stages)
        tested = scenario.test_counts[task.index * describes_once(recipe) : task.index + 1]
        work.append(training + views * (pool + earlier * has_oracle) + sum(tested))
    return work


def _check_one_pass(recipe: Recipe, scenario: Scenario) -> None:
    for task in recipe.tasks(scenario.sizes):
        epochs = {stage.name: stage.schedule.epochs for stage in _over_new_images(recipe, task)}
        if (passes := sum(epochs.values())) > 1:
            stages = ", ".join(f"{count} in stage {name!r}" for name, count in epochs.items() if count)
            raise InputError(
                f"protocol.one_pass allows one epoch, and phase {task.index} of {recipe.method} has {passes} "
                f"({stages}); set epochs=1, and those of any other stage to 0"
            )


def _over_new_images(recipe: Recipe, task: Task) -> list[Stage]:
    """Return the stages that go over a phase's whole pool, as opposed to drawn features or the exemplars alone."""
    return [stage for stage in plan_of(recipe, task) if stage.name == "main" or not (stage.rows or stage.draw)]


def identity_of(recipe: Recipe, protocol: Protocol, scenario: Scenario) -> Identity:
    """Return all that must be the same for a run to be resumed, or refuse a recipe that breaks the protocol."""
    if protocol.one_pass:
        _check_one_pass(recipe, scenario)
    sources = {method.name: registry.source_digest(type(method)) for method in recipe.methods}
    return {
        "recipe": recipe.to_json(),
        "protocol": protocol.spelled_for(scenario.sizes).to_json(),
        "data": scenario.digest,
        "sources": {name: digest for name, digest in sources.items() if digest},
    }


class RunFolders:
    """Names the folders under one root after their runs. A run that is there under an earlier name keeps it."""

    def __init__(self, root: Path) -> None:
        self._root, self._found = root, dict[str, dict[str, Path]]()

    def of(self, data: str, identity: Identity) -> Path:
        name = re.sub(r"[^\w+-]+", "-", f"{data[:40]}-{identity['recipe']['method']}").strip("-")
        if (path := self._root / f"{name}-{digest_json(identity)[:8]}").exists():
            return path
        if name not in self._found:
            self._found[name] = {}
            for folder in sorted(self._root.glob(f"{name}-????????")):
                with suppress(InputError):
                    self._found[name][_key(completed_run(Folder(folder, (RECORD,)).read(RECORD)))] = folder
        return self._found[name].get(_key(identity), path)


def recipe_settings(stored: Mapping[str, Any]) -> Flat:
    """Return a stored recipe's settings as they would be stored today, if its methods are known here."""
    with suppress(InputError, KeyError):
        return flatten(Recipe.from_json(stored).to_json())
    return flatten(stored)


def _settings(identity: Identity) -> Flat:
    return recipe_settings(identity["recipe"]) | flatten(Protocol.parse(identity["protocol"]).to_json(), "protocol.")


def _key(identity: Identity) -> str:
    return digest_json([sorted(_settings(identity).items()), identity["data"], identity["sources"]])


def difference(there: Identity, here: Identity) -> str | None:
    old, new = _settings(there), _settings(here)
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    # Another method or preset changes many settings, and naming it says enough.
    if changed := [key for key in changed if key in ("method", "preset")] or changed:
        return ", ".join(f"{key}={old.get(key)!r} (now {new.get(key)!r})" for key in changed[:4])
    if there["data"] != here["data"]:
        return "other images or class names"
    if there["sources"] != here["sources"]:
        return f"other source code for {', '.join(here['sources'] or there['sources'])}"
    return None
