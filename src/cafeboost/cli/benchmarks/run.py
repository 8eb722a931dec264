"""`cafeboost run`."""

from pathlib import Path
from typing import Annotated

from cafeboost.cli.options import Assignments, Config, Device, Log, MethodFiles, Predictions, option, settings_of


def run(
    data: Annotated[str | None, option("SOURCE", "A data set's name or path. Default: a built-in sample.")] = None,
    method: Annotated[str | None, option("STACK", "A base and its add-ons. Default: lucir+cafeboost.")] = None,
    preset: Annotated[str | None, option("NAME", "Default: laptop for CIFAR, and otherwise demo.")] = None,
    backbone: Annotated[str | None, option("NAME", "A built-in name, timm:NAME, hf:NAME or a folder.")] = None,
    protocol: Annotated[str | None, option("NAME", "Such as cifar100-b0-10, or b50-inc5 beside --data.")] = None,
    base: Annotated[int | None, option("N", "Classes in the base phase; 0 for equal tasks. Default: half.")] = None,
    steps: Annotated[int | None, option("N", "Increments after the base phase. Default: 5.")] = None,
    memory: Annotated[int | None, option("PER_CLASS", "Exemplars to keep; 0 for none.")] = None,
    order: Annotated[int | None, option("N", "Order of the classes or tasks, from 1; 0 is the data's own.")] = None,
    seed: Annotated[int | None, option("N", "Seed for weights, batches and augmentation.")] = None,
    epochs: Annotated[int | None, option("N", "Epochs of every phase.")] = None,
    validation: Annotated[float | None, option("SHARE", "Score on this share of the training images.")] = None,
    device: Device = None,
    config: Config = None,
    assignments: Assignments = None,
    method_files: MethodFiles = None,
    out: Annotated[Path | None, option("DIR", "The run's folder. Default: one under runs/.")] = None,
    log: Log = None,
    predictions: Predictions = False,
) -> None:
    """Take a data set through the class-incremental protocol. The same command resumes an unfinished run."""
    from cafeboost.cli.display import print_result, showing_progress
    from cafeboost.recipe import registry
    from cafeboost.study.bench.names import parse_name, with_name_expanded
    from cafeboost.study.config import RunConfig
    from cafeboost.training import launcher

    flags = {
        "data": data,
        "method": method,
        "preset": preset,
        "backbone": backbone,
        "protocol.name": protocol,
        "protocol.base": base,
        "protocol.steps": steps,
        "memory_per_class": memory,
        "protocol.order": order,
        "seed": seed,
        "epochs": epochs,
        "protocol.validation": validation,
        "compute.device": device,
        "output.log": log or None,
        "output.predictions": predictions or None,
    }
    for file in method_files or ():
        registry.load_method(file)
    planned = RunConfig.parse(settings_of(flags, assignments, config, method_files, with_name_expanded))
    with showing_progress() as progress:
        if protocol and (reading := parse_name(protocol).reading):
            progress.note(reading)
        result = planned.run(planned.data, out, progress)
    if launcher.leads():
        print_result(result)
