"""`cafeboost list`."""

import inspect
import json
from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option

from cafeboost.cli.text import plain_console
from cafeboost.core.errors import InputError, printable, unknown

_TOPICS = ("methods", "settings", "presets", "backbones", "readouts", "data")
_PRETRAINED = {
    "timm:NAME": "a pretrained model of timm's, such as timm:resnet18.a1_in1k",
    "hf:NAME": "an image encoder on the Hugging Face Hub, such as hf:facebook/dinov2-small",
    "FOLDER": "a model that either of those libraries saved",
}


def list_things(
    topic: Annotated[str | None, Argument(help=f"One of {', '.join(_TOPICS)}. Default: all.")] = None,
    method: Annotated[str | None, Option(metavar="STACK", help="Show the settings as this stack gets them.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="Show the settings as this preset gives them.")] = None,
) -> None:
    """Show the methods, settings, presets, backbones, read-outs and data sets."""
    from cafeboost.data.sources import NAMED
    from cafeboost.recipe import presets, registry
    from cafeboost.recipe.method import BaseTraits

    if topic not in (None, *_TOPICS):
        raise unknown("topic", str(topic), _TOPICS)
    if method or preset:
        if topic not in (None, "settings"):
            raise InputError("--method and --preset go with the topic 'settings'")
        topic = "settings"
    for name in [topic] if topic else _TOPICS:
        if name == "methods":
            found = {each: registry.find_method(each) for each in registry.method_names()}
            rows = [
                (each, "base" if issubclass(cls, BaseTraits) else "add-on", _summary(cls))
                for each, cls in found.items()
            ]
            for alias, parts in registry.ALIASES.items():
                implied = (f" with {key}={value}" for key, value in registry.implied_settings(alias).items())
                kind = "base" if issubclass(registry.BUILT_IN[parts[0]], BaseTraits) else "add-on"
                rows.append((alias, kind, "+".join(parts) + "".join(implied)))
            _print(name, rows)
        elif name == "settings":
            _print(name, _settings(method, preset))
        elif name == "readouts":
            _print(name, ((each, _summary(cls)) for each, cls in registry.READOUTS.items()))
        elif name == "backbones":
            from cafeboost.training.building import DESIGNS, WIDTHS

            _print(name, [*((key, each.summary) for key, each in (DESIGNS | WIDTHS).items()), *_PRETRAINED.items()])
        else:
            _print(name, (presets.summaries() if name == "presets" else NAMED).items())


def _summary(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]


def _settings(method: str | None, preset: str | None) -> Iterable[tuple[str, str, str]]:
    """Yield each setting. With no stack named, a method's are as they would be alone or on LUCIR."""
    from cafeboost.recipe import registry
    from cafeboost.recipe.compute import Compute
    from cafeboost.recipe.method import BaseTraits
    from cafeboost.recipe.recipe import Recipe
    from cafeboost.study.bench.planning import resolve_protocol
    from cafeboost.study.config import Output

    recipe = Recipe(method, preset=preset)
    sections = [("", recipe.general), ("protocol.", resolve_protocol(recipe, {})), ("compute.", Compute())]
    sections.append(("output.", Output()))
    methods = list(recipe.methods)
    readouts = recipe.readout_options
    if not method:
        stacks = {
            name: name if issubclass(cls, BaseTraits) else f"lucir+{name}" for name, cls in registry.BUILT_IN.items()
        }
        recipes = {name: Recipe(stack, preset=recipe.preset) for name, stack in stacks.items()}
        methods = [each for name in recipes for each in recipes[name].methods if each.name == name]
        readouts = {name: options for each in recipes.values() for name, options in each.readout_options.items()}
    sections += [(f"{name}.", options) for name, options in readouts.items()]
    for prefix, settings in [*sections, *((f"{each.name}.", each) for each in methods)]:
        values = settings.dotted(prefix)
        for key, description in settings.described(prefix).items():
            yield key, "none" if values[key] is None else json.dumps(values[key]), description


def _print(title: str, rows: Iterable[tuple[str, ...]]) -> None:
    from rich.table import Column, Table

    table = Table(Column(no_wrap=True, style="bold"), box=None, show_header=False, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*map(printable, row))
    console = plain_console()
    console.print(title.capitalize(), style="underline")
    console.print(table)
    console.print()
