"""One run's settings, as flags, config files and sweeps give them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cafeboost.core.errors import unknown
from cafeboost.core.progress import Progress
from cafeboost.core.settings import Flat, Settings, check_names, flatten
from cafeboost.recipe.compute import Compute
from cafeboost.recipe.recipe import RUN_SECTIONS, Recipe, overlay
from cafeboost.study.bench.loggers import loggers_of
from cafeboost.study.bench.names import with_name_expanded
from cafeboost.study.bench.planning import resolve_protocol
from cafeboost.study.bench.protocol import Protocol
from cafeboost.study.bench.result import Result
from cafeboost.study.bench.run import run


class Output(Settings):
    """Says what a run writes beside its result, which does not make it another run."""

    log: str | tuple[str, ...] = ()
    """Where the curves go: `csv`, `tensorboard`, `wandb`, or a list of these."""
    predictions: bool = False
    """Write the answer for each scored image to `predictions.csv`, and every phase's to a second file."""


@dataclass(frozen=True)
class RunConfig:
    title: str
    data: str
    recipe: Recipe
    protocol: Protocol
    compute: Compute
    given: Flat  # what it was parsed from
    output: Output

    @cached_property
    def settings(self) -> Flat:
        return flatten(self.recipe.to_json())

    def run(self, data: Any, out: Path | None, progress: Progress) -> Result:
        options = {"data": data, "out": out, "compute": self.compute, "progress": progress, **dict(self.output)}
        return run(self.recipe, self.protocol.given(), **options)

    @classmethod
    def parse(cls, values: Flat, title: str = "") -> Self:
        given, values = values, with_name_expanded(values)
        check_names(values)
        data = values.pop("data", "sample")
        run_keys = Protocol.dotted_keys("protocol.") | Compute.dotted_keys("compute.")
        output = Output.parse({key: values.pop(key) for key in list(values) if key.startswith("output.")}, "output.")
        loggers_of(output.log)
        for key in values:
            if any(f"{section}.{key}" in run_keys for section in RUN_SECTIONS):
                raise unknown("setting", key, run_keys)
        of_run = {key: values.pop(key) for key in list(values) if key.rpartition(".")[0] in RUN_SECTIONS}
        recipe, compute = Recipe.of_a_run(values, data), Compute.parse(of_run, "compute.")
        protocol = resolve_protocol(recipe, of_run)
        if protocol.one_pass:  # in place of the preset's epochs. More that were asked for are refused later
            usual = flatten(recipe.to_json())
            once = {key: 1 for key in ("base_phase.epochs", "increments.epochs") if usual.get(key)}
            recipe = Recipe.of_a_run(overlay(once, values), data)
        return cls(title or recipe.method, data, recipe, protocol, compute, given, output)
