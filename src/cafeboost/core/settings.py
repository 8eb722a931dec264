"""Strict, frozen settings, and the dotted keys by which files and flags name them."""

import ast
import inspect
import json
import os
import re
import textwrap
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import NoneType
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from cafeboost.core import limits
from cafeboost.core.errors import InputError, unknown

Flat = dict[str, Any]

# tomllib needs memory that grows with the square of a dotted key's parts.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{limits.NESTING.most}}}")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    @cache
    def dotted_keys(cls, prefix: str = "") -> dict[str, tuple[type["Settings"], str]]:
        """Return every dotted key, with the section that has it and its name there."""
        keys: dict[str, tuple[type[Settings], str]] = {}
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                keys |= field.annotation.dotted_keys(f"{prefix}{name}.")
            else:
                keys[prefix + name] = cls, name
        return keys

    @classmethod
    def described(cls, prefix: str = "") -> dict[str, str]:
        """Return every dotted key, with its description."""
        return {
            key: " ".join((section.model_fields[name].description or _docstrings(section).get(name, "")).split())
            for key, (section, name) in cls.dotted_keys(prefix).items()
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Build from the dotted keys that start with `prefix`."""
        valid = cls.dotted_keys(prefix)
        own = {key: value for key, value in values.items() if key.startswith(prefix)}
        for name, field in cls.model_fields.items():
            if own.get(prefix + name, "") is None and NoneType not in get_args(field.annotation):
                own[prefix + name] = "none"  # for this setting it is just a word
        for key in own:
            if key not in valid:
                raise unknown("setting", key, valid)
        # A section starts from its default instance, which need not be its class's defaults.
        sections = {name: field.default for name, field in cls.model_fields.items()}
        start = flatten({name: each.dotted() for name, each in sections.items() if isinstance(each, Settings)})
        tree = nest(start | {key.removeprefix(prefix): value for key, value in own.items()})
        try:
            # By way of JSON, strict mode takes a list for a tuple and still refuses "5" or `true` for a number.
            return cls.model_validate_json(json.dumps(tree, default=_plain))
        except ValidationError as error:
            first = error.errors()[0]
            key = prefix + ".".join(part for part in first["loc"] if isinstance(part, str))
            key = next((known for known in valid if f"{key}.".startswith(f"{known}.")), key)
            reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if key in own:
                raise InputError(f"{key} cannot be {own[key]!r}: {reason}") from None
            raise InputError(f"{key.rstrip('.')}: {reason}".removeprefix(": ")) from None

    def dotted(self, prefix: str = "") -> Flat:
        return flatten(self.model_dump(mode="json"), prefix)

    def inactive(self) -> dict[str, str]:
        """Return the settings that others here leave without effect, each with the reason."""
        sections = {name: value for name, value in self if isinstance(value, Settings)}
        return {f"{name}.{key}": why for name, each in sections.items() for key, why in each.inactive().items()}


def _plain(value: Any) -> Any:
    """Convert NumPy's values to Python's, and anything else to text, which no numeric setting accepts."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    """Turn nested tables into dotted keys. TOML has no null, so the text "none" stands for it."""
    flat: Flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = None if isinstance(value, str) and value.lower() == "none" else value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    return tree


def parse_assignment(text: str) -> Flat:
    """Parse `KEY=VALUE`, with the value as in TOML; quotes around text are optional."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"expected KEY=VALUE, not {text!r}")
    try:
        return flatten({key: _parsed(f"value = {value}", key)["value"]})
    except InputError:
        raise
    except ValueError:
        return flatten({key: value})


def check_names(values: Flat) -> None:
    for key in ("data", "method", "preset"):
        if key in values and not (isinstance(values[key], str) and values[key]):
            raise InputError(f"{key} cannot be {values[key]!r}: it should be a name")
        if key in values and re.match(r"[A-Za-z]:.*[\b\t\n\f\r]", values[key]):  # as "C:\new\train" gives
            raise InputError(f"{key} cannot be {values[key]!r}; write a Windows path in 'single quotes'")


def check_method_files(values: Flat, allowed: Collection[Path], config: Path) -> None:
    """Refuse a Python file that only a settings file names, so that such a file alone never gets code run."""
    parts = (part.strip() for part in str(values.get("method")).split("+"))
    for name in (part for part in parts if part.endswith(".py")):
        if os.path.abspath(os.path.expanduser(name)) not in (os.path.abspath(each) for each in allowed):  # noqa: PTH100, PTH111
            raise InputError(f"{config} asks to run the code in {name}; if you trust it, add --method-file {name}")


def read_config(path: Path) -> Flat:
    """Read a TOML file of settings, or a JSON one such as the `recipe` of a result."""
    try:
        content = limits.CONFIG.read(path)
        return flatten(_parsed(content.decode(json.detect_encoding(content)), path))  # Windows writes BOMs and UTF-16
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        hint = "; write a Windows path in 'single quotes'" * bool(re.search("Unescaped|hex value", str(error)))
        raise InputError(f"{path} is not a valid settings file: {error}{hint}") from None


def _parsed(text: str, subject: object) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise limits.NESTING.error(subject)
    try:
        tree = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except RecursionError:
        raise limits.NESTING.error(subject) from None
    level: list[Any] = [tree]
    for _ in range(limits.NESTING.most):
        branches = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for branch in branches for each in branch if isinstance(each, dict | list)]
    if level:
        raise limits.NESTING.error(subject)
    return tree


@cache
def _docstrings(section: type[Settings]) -> dict[str, str]:
    """Read the string below each field. Pydantic can too, but at import, which adds a tenth to a `predict`."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(Settings)]):
        with suppress(OSError, TypeError):  # a class that was typed at a prompt has no source
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(each))).body
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = text
    return found
