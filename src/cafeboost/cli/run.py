"""`cafeboost run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cafeboost.errors import InputError, unknown

if TYPE_CHECKING:
    from cafeboost.settings import Flat


def _option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False)


def run(
    data: Annotated[str | None, _option("SOURCE", "A data set's name or path. Default: a built-in sample.")] = None,
    method: Annotated[str | None, _option("STACK", "A base and its add-ons. Default: lucir+cafeboost.")] = None,
    preset: Annotated[str | None, _option("NAME", "demo (the default), cpu, paper, ...")] = None,
    backbone: Annotated[str | None, _option("NAME", "The network, in place of the preset's.")] = None,
    base: Annotated[int | None, _option("N", "Classes in the base phase. Default: half.")] = None,
    steps: Annotated[int | None, _option("N", "Increments after the base phase. Default: 5.")] = None,
    memory: Annotated[int | None, _option("PER_CLASS", "Exemplars to keep; 0 for none.")] = None,
    order: Annotated[int | None, _option("N", "Class order, from 1.")] = None,
    seed: Annotated[int | None, _option("N", "Seed for weights, batches and augmentation.")] = None,
    epochs: Annotated[int | None, _option("N", "Epochs of every phase.")] = None,
    validation: Annotated[float | None, _option("SHARE", "Score on this share of the training images.")] = None,
    device: Annotated[str | None, _option("NAME", "auto (the default), cpu, cuda, cuda:N or mps.")] = None,
    config: Annotated[Path | None, _option("FILE", "A TOML file of settings. Flags win over it.")] = None,
    assignments: Annotated[list[str] | None, _option("KEY=VALUE", "Any setting; see `list settings`.", "--set")] = None,
    out: Annotated[Path | None, _option("DIR", "The run's folder. Default: one under runs/.")] = None,
) -> None:
    """Take a data set through the class-incremental protocol. The same command resumes an unfinished run."""
    from cafeboost.bench.protocol import Protocol
    from cafeboost.bench.run import run as run_benchmark
    from cafeboost.cli.display import print_result, showing_progress
    from cafeboost.engine.runtime import Compute
    from cafeboost.recipe import RUN_SECTIONS, Recipe, overlay
    from cafeboost.settings import nest, read_config

    flags = {
        "data": data,
        "method": method,
        "preset": preset,
        "backbone": backbone,
        "protocol.base": base,
        "protocol.steps": steps,
        "memory_per_class": memory,
        "protocol.order": order,
        "seed": seed,
        "epochs": epochs,
        "protocol.validation": validation,
        "compute.device": device,
    }
    values = overlay(read_config(config) if config else {}, _merge(flags, assignments or []))
    for key in ("data", "method", "preset"):
        if key in values and not (isinstance(values[key], str) and values[key]):
            raise InputError(f"{key} cannot be {values[key]!r}: it should be a name")
    source = values.pop("data", None)
    run_keys = Protocol.described("protocol.") | Compute.described("compute.")
    for key in values:
        if any(f"{section}.{key}" in run_keys for section in RUN_SECTIONS):
            raise unknown("setting", key, run_keys)
    of_run = {key: values.pop(key) for key in list(values) if key.rpartition(".")[0] in RUN_SECTIONS}
    recipe, compute = Recipe(**values), Compute.parse(of_run, "compute.")
    with showing_progress() as progress:
        protocol = nest(of_run).get("protocol")
        result = run_benchmark(recipe, protocol, data=source, out=out, compute=compute, progress=progress)
    print_result(result)


def _merge(flags: "Flat", assignments: list[str]) -> "Flat":
    from cafeboost.settings import parse_assignment

    values = {key: value for key, value in flags.items() if value is not None}
    for assignment in assignments:
        for key, value in parse_assignment(assignment).items():
            if values.setdefault(key, value) != value:
                raise InputError(f"{key} is given twice, as {values[key]!r} and as {value!r}")
    return values
