"""Arguments that several commands share, and how flags, `--set` and `--config` combine."""

import inspect
import os
from collections.abc import Callable, Container, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cafeboost.core.errors import InputError

if TYPE_CHECKING:
    from cafeboost.core.settings import Flat
    from cafeboost.learner import Learner


def option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False)


def argument(metavar: str, text: str) -> Any:
    return Argument(metavar=metavar, help=text, show_default=False)


ModelFolder = Annotated[Path, argument("MODEL", "The model's folder.")]
Source = Annotated[str, argument("SOURCE", "Class folders, a zip, a table, a tool's export or a data set.")]
Device = Annotated[str | None, option("NAME", "auto (the default), cpu, cuda, cuda:N or mps.")]
Config = Annotated[Path | None, option("FILE", "A TOML file of settings. Flags win over it.")]
Assignments = Annotated[list[str] | None, option("KEY=VALUE", "Any setting; see `list settings`.", "--set")]
Readout = Annotated[str | None, option("NAME", "The read-out, in place of the method's own.")]
MethodFiles = Annotated[list[Path] | None, option("FILE", "The file of a method of your own.", "--method-file")]
Strict = Annotated[bool, Option("--strict", help="Stop at a file that cannot be used, rather than skip it.")]
Log = Annotated[list[str] | None, option("NAME", "Send the curves to csv, tensorboard or wandb.")]
Predictions = Annotated[bool, Option("--predictions", help="Write the answer for each test image to predictions.csv.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _reading(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False, rich_help_panel="How to read SOURCE")


_READING = {
    "label": Annotated[str | None, _reading("NAME", "Every photo is of this class.")],
    "depth": Annotated[
        int | None, _reading("N", "The class is the Nth folder down, or with -1 the one that holds the photo.")
    ],
    "images": Annotated[str | None, _reading("DIR", "Where a table's paths start.")],
    "path_column": Annotated[str | None, _reading("COLUMN", "The heading of a table's paths, or their number from 1.")],
    "label_column": Annotated[str | None, _reading("COLUMN", "The same for its labels.")],
    "split_column": Annotated[str | None, _reading("COLUMN", "The same for its splits, or none.")],
    "encoding": Annotated[str | None, _reading("NAME", "Of a table that is not UTF-8, such as cp1250.")],
}


def reads_source(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that say how to read SOURCE. It gets those that were given as its `**reading`."""

    @wraps(command)
    def with_flags(**given: Any) -> None:
        command(**{name: value for name, value in given.items() if name not in _READING or value is not None})

    *own, _ = inspect.signature(command).parameters.values()
    flags = [inspect.Parameter(name, own[-1].kind, default=None, annotation=kind) for name, kind in _READING.items()]
    with_flags.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
    return with_flags


def settings_of(
    flags: "Flat",
    assignments: list[str] | None,
    config: Path | None = None,
    method_files: list[Path] | None = None,
    expand: Callable[["Flat"], "Flat"] = dict,
) -> "Flat":
    """Merge the flags and `--set` over the file. `expand` spells out any shorthand in each of the two first."""
    from cafeboost.core.settings import check_method_files, check_names, parse_assignment, read_config
    from cafeboost.recipe.recipe import overlay

    values = {key: value for key, value in flags.items() if value is not None}
    for assignment in assignments or []:
        for key, value in parse_assignment(assignment).items():
            if values.setdefault(key, value) != value:
                raise InputError(f"{key} is given twice, as {values[key]!r} and as {value!r}")
    of_file = read_config(config) if config else {}
    if config and "method" not in values:
        check_method_files(of_file, method_files or (), config)
    values = overlay(expand(of_file), expand(values))
    check_names(values)
    return values


def refuse_files_as_classes(names: Iterable[str], known: Container[str], advice: str) -> None:
    """Stop a command that lacks a class or a flag from taking a file's name as a new class."""
    for name in names:
        if name not in known and Path(name).suffix and os.path.isfile(name):  # noqa: PTH113 (a name may be too long)
            raise InputError(f"{name} is a file, not a class; {advice}")


def open_model(path: Path, method_files: list[Path] | None, device: str | None = "cpu") -> "Learner":
    from cafeboost.learner import Learner
    from cafeboost.recipe.compute import Compute

    return Learner.open(path, method_files=method_files or (), compute=Compute(device=device or "auto"), lazy=True)
