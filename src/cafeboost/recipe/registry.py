"""The one table from names to classes: methods, backbones and read-outs."""

import copy
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from cafeboost.core.arrays import digest_arrays, digest_json
from cafeboost.core.errors import InputError, explaining_missing_modules, unknown
from cafeboost.core.source_code import LOADED_PREFIX, class_digest, content_digest
from cafeboost.readouts.fecam import Mahalanobis
from cafeboost.readouts.lda import Discriminant
from cafeboost.readouts.ncm import NearestMean
from cafeboost.readouts.ranpac import RandomRidge
from cafeboost.readouts.rda import RegularisedDiscriminant
from cafeboost.readouts.readout import AllMeans, ExemplarMeans, Logits, Readout
from cafeboost.recipe.method import DEFINED, AddOnTraits, BaseTraits, Method

ENTRY_POINT_GROUP = "cafeboost.methods"
ALIASES = {"dde": ("dce", "mer"), "slow-backbone": ("cafeboost",), "aper-ranpac": ("aper",)}
_IMPLIED: dict[str, dict[str, Any]] = {
    "slow-backbone": {"cafeboost.control": "slow-backbone"},
    "aper-ranpac": {"readouts": ["ranpac"], "aper.with_plain": False},
}


class _BuiltIn(Mapping[str, type[Method]]):
    """Imports a method's module only when its class is asked for, since most of them need torch."""

    def __init__(self, modules: dict[str, str]) -> None:
        self._modules = modules

    @explaining_missing_modules()
    def __getitem__(self, name: str) -> type[Method]:
        module = import_module(f"cafeboost.{self._modules[name]}").__name__
        return next(method for method in DEFINED if (method.name, method.__module__) == (name, module))

    def __contains__(self, name: object) -> bool:
        return name in self._modules

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


_BASES = ("lwf", "icarl", "bic", "wa", "lucir", "podnet", "der", "foster", "memo", "ewc", "derpp", "er-ace")
_FOR_TRANSFORMERS = ("slca", "aper", "ease", "l2p", "dualprompt", "coda-prompt")
_ADD_ONS = ("cafeboost", "dce", "mer", "geodl", "cwd", "cscct", "balanced", "refill")
BUILT_IN = _BuiltIn(
    dict.fromkeys(["finetune", "replay", "joint"], "training.methods.bounds")
    | {name: f"training.methods.{name.replace('-', '_')}" for name in (*_BASES, *_FOR_TRANSFORMERS)}
    | dict.fromkeys(["ncm", "lda", "rda", "fecam", "ranpac"], "recipe.frozen")
    | {name: f"training.methods.{name}" for name in ("ensemble", *_ADD_ONS)}
)
_CLOSED_FORM = (NearestMean, Discriminant, RegularisedDiscriminant, Mahalanobis, RandomRidge)
READOUTS: dict[str, type[Readout]] = {each.name: each for each in (Logits, ExemplarMeans, AllMeans, *_CLOSED_FORM)}
_RESNETS = ("tiny", "small", "resnet32", "resnet18-cifar", "resnet18", "resnet32-pod", "resnet18-pod")
BACKBONES = (*_RESNETS, "speed-small", "speed", "speed-small-signed")

_MODULE = "module:"
_MODULES: dict[str, Any] = {}  # the torch modules that this process was given as backbones


def is_pretrained(backbone: str) -> bool:
    """Tell whether a name is a model on a hub or a folder, and neither built in nor a torch module's."""
    return backbone not in BACKBONES and not backbone.startswith(_MODULE)


def register_module(module: Any, name: str | None = None) -> str:
    """Keep a copy of a torch module under a name, which by default digests its layers and weights."""
    if not hasattr(module, "state_dict"):
        raise InputError(f"the backbone must be a torch module, not a {type(module).__name__}")
    if name is None:
        weights = digest_arrays({key: each.float() for key, each in module.state_dict().items()})
        layers = re.sub(r" at 0x\w+", "", repr(module))
        name = f"{_MODULE}{type(module).__name__}-{digest_json([layers, weights])[:8]}"
    elif not name.startswith(_MODULE):
        raise InputError(f"this model's backbone is {name}, so it takes no module in its place")
    _MODULES[name] = copy.deepcopy(module)
    return name


def find_module(name: str) -> Any:
    if name not in _MODULES:
        raise InputError(f"the backbone {name} was a torch module; pass one like it to `Learner.open` as `backbone`")
    return _MODULES[name]


def method_names() -> list[str]:
    """List the methods that are built in, defined in this process, or installed."""
    installed = (point.name for point in metadata.entry_points(group=ENTRY_POINT_GROUP))
    return list(dict.fromkeys([*BUILT_IN, *(method.name for method in DEFINED), *installed]))


def find_method(name: str) -> type[Method]:
    """Find a method by its name. This never runs a file, so it is safe for names from a stored model."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    for point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            point.load()
        except Exception as error:
            raise InputError(f"the installed method {name!r} failed to load: {error!r}") from error
    for method in reversed(DEFINED):
        if method.name == name:
            return _checked(method)
    raise unknown("method", name, [*method_names(), *ALIASES])


def load_method(path: Path) -> type[Method]:
    """Run a Python file and return the one method that it defines."""
    if not path.is_file():
        raise InputError(f"there is no method file {path}")
    content, file = path.read_bytes(), str(path.resolve())
    module = ModuleType(LOADED_PREFIX + content_digest(content))
    module.__file__ = file
    sys.modules[module.__name__] = module
    known = len(DEFINED)
    try:
        exec(compile(content, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    found = [method for method in DEFINED[known:] if method.__module__ == module.__name__]
    if len(found) != 1:
        raise InputError(f"{path} must define exactly one Base or AddOn that has a `name`; it defines {len(found)}")
    return _checked(found[0])


def parse_stack(text: str, files: bool = True) -> tuple[type[Method], ...]:
    """Turn `base+add-on+...` into classes, with the add-ons in the order in which they apply."""
    stack: list[type[Method]] = []
    for part in (part.strip() for part in re.sub(r"^\s*der\+\+", "derpp", text).split("+")):
        if files and part.endswith(".py"):
            stack.append(load_method(Path(part).expanduser()))
        else:
            stack += map(find_method, ALIASES.get(part, (part,)))
    return _ordered(stack)


def implied_settings(text: str) -> dict[str, Any]:
    """Return the settings that the aliases in a stack stand for."""
    return {key: value for part in text.split("+") for key, value in _IMPLIED.get(part.strip(), {}).items()}


def with_add_on(stack: tuple[type[Method], ...], name: str) -> tuple[type[Method], ...]:
    return stack if BUILT_IN[name] in stack else _ordered([*stack, BUILT_IN[name]])


def _ordered(stack: list[type[Method]]) -> tuple[type[Method], ...]:
    base, *rest = stack
    add_ons = [method for method in rest if issubclass(method, AddOnTraits)]
    if not issubclass(base, BaseTraits):
        raise InputError(f"{base.name} is an add-on, so it follows a base method, as in lucir+{base.name}")
    for index, method in enumerate(rest):
        if method not in add_ons:
            raise InputError(f"{base.name} and {method.name} are both base methods; a stack has one, and it is first")
        if method.name in (other.name for other in stack[: index + 1]):
            raise InputError(f"{method.name} is in the stack twice")
    return base, *sorted(add_ons, key=lambda add_on: (add_on.rank, add_on.name))


def source_digest(method: type[Method]) -> str | None:
    """Digest the code of a method from outside the package, if it has a file."""
    return None if method.name in BUILT_IN else class_digest(method)


def _checked(method: type[Method]) -> type[Method]:
    if method.name in BUILT_IN or method.name in ALIASES:
        raise InputError(f"the name {method.name!r} belongs to a built-in method; choose another")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", method.name):
        raise InputError(f"a method's name is lower-case letters, digits, '-' and '_', unlike {method.name!r}")
    for name, field in method.model_fields.items():
        if isinstance(field.get_default(call_default_factory=True), dict):
            raise InputError(f"{method.name}.{name} is a dictionary, whose keys cannot be checked; give each a field")
    return method
