"""Presets are the TOML files beside this one.

A file may name one that it `extends`. Its `[[when]]` rules apply in order, after its own settings: a rule's `set` takes
effect if everything in its `if` holds and nothing in its `unless`. A `method` condition asks for parts of the stack, or
with a list for any of its entries. `frozen` asks whether the base is a closed-form method, and `pretrained` whether the
backbone that the user named is.
`wide_transformer` asks whether the network's inner maps are as wide as its feature, and that is at least 768.

A method that is made for pretrained transformers takes its settings from the preset named by `for_transformers`.
The condition of that name asks whether the base is such a method.
"""

import tomllib
from collections.abc import Collection, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from cafeboost.core.errors import unknown
from cafeboost.core.settings import Flat, flatten

DEFAULT = "demo"
FOR_CIFAR = "laptop"
FOR_PHOTOS = "photos"


@cache
def _read(name: str) -> Mapping[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def summaries() -> dict[str, str]:
    names = sorted(file.name.removesuffix(".toml") for file in files(__name__).iterdir() if file.name.endswith(".toml"))
    return {name: _read(name)["summary"] for name in names if not name.startswith("_")}


def for_transformers(name: str) -> str:
    """Return the preset that stands in for this one, for a method that is made for pretrained transformers."""
    preset_values(name)  # refuses an unknown one
    while "for_transformers" not in _read(name):
        name = _read(name)["extends"]
    return _read(name)["for_transformers"]


def preset_values(name: str, stack: Collection[str] = (), given: Mapping[str, Any] | None = None) -> Flat:
    """Return a preset's settings for a stack of methods. The user's own, `given`, only decide which rules apply."""
    if name not in summaries():
        raise unknown("preset", name, summaries())
    return _values(name, stack, given or {})


def _values(name: str, stack: Collection[str], given: Mapping[str, Any]) -> Flat:
    preset = dict(_read(name))
    parent, rules = preset.pop("extends", None), preset.pop("when", [])
    preset.pop("summary", None)
    preset.pop("for_transformers", None)
    values = (_values(parent, stack, given) if parent else {}) | flatten(preset)

    def holds(key: str, wanted: Any) -> bool:
        if key != "method":
            return given.get(key, values.get(key)) == wanted
        return any(set(each.split("+")) <= set(stack) for each in ([wanted] if isinstance(wanted, str) else wanted))

    for rule in rules:
        required, barred = flatten(rule["if"]).items(), flatten(rule.get("unless", {})).items()
        if all(holds(*each) for each in required) and not any(holds(*each) for each in barred):
            values |= flatten(rule["set"])
    return values
