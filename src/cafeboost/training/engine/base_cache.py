"""Caches the trained stages of base phases. Their key is what went into them, and never a method's name."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cafeboost.core import cache
from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import BusyError, InputError
from cafeboost.core.settings import Settings
from cafeboost.core.source_code import class_digest, file_digest
from cafeboost.store.folder import Folder
from cafeboost.training.engine.loop import batch_sizes
from cafeboost.training.engine.workspace import Workspace
from cafeboost.training.shared_folder import folder_of
from cafeboost.training.tensors import digest_tensors, file_of, tensors_of

_RECORD = "weights"
_PACKAGE = Path(__file__).parents[2]
# What trains a stage, besides the classes that the stage itself names.
TRAINING_CODE = (
    *(f"training/{folder}/**/*.py" for folder in ("actions", "engine", "losses", "networks")),
    "training/*.py",
    "nn/*.py",
    "data/*.py",
    "recipe/general.py",
    "recipe/schedule.py",
)


class _OpaqueError(InputError):
    """A value's behaviour cannot be told from its source and fields, so its stage cannot be cached."""


class Entry:
    """This is the cache's place for the stage that a workspace is about to run. Without a folder it holds nothing."""

    def __init__(self, work: Workspace, folder: Folder | None) -> None:
        self._work, self._folder = work, folder
        self.key = folder.path.name if folder else ""
        self._idle = _idle_digest(work) if folder else ""

    def load(self) -> bool:
        if not (self._folder and self._folder.has(_RECORD)):
            return False
        try:
            weights = tensors_of(self._folder, self._folder.read(_RECORD), "net")
        except InputError as error:
            self._work.progress.note(f"{error}; training the base phase again")
            return False
        self._work.net.load_state_dict(self._work.net.state_dict() | weights)
        return True

    def store(self) -> None:
        # An entry holds only the modules that were on, so it would lose whatever the stage wrote anywhere else.
        if self._folder and _idle_digest(self._work) == self._idle:
            try:
                self._folder.write(_RECORD, {}, {"net": file_of(_active_state(self._work))})
            except OSError as error:
                self._work.progress.note(f"the base phase was not cached: {error}")
            try:
                if self._work.runtime.group.leads:
                    cache.trim(cache.BASE_PHASES)
            except OSError as error:
                self._work.progress.note(f"the cache was not kept within its limit: {error}")


@contextmanager
def entry(work: Workspace) -> Iterator[Entry]:
    """Lock the stage's entry, so that runs started together train their shared base phase once."""
    work.runtime.group.from_first_rank(cache.limit)  # a wrong one is refused now, and not after the training
    with ExitStack() as locks:
        folder: Folder | None
        try:
            group = work.runtime.group
            path = cache.place(cache.BASE_PHASES, group.from_first_rank(lambda: _key(work)))
            group.from_first_rank(lambda: locks.enter_context(cache.using(path)))
            folder = folder_of(group, path, (_RECORD,))
            try:
                locks.enter_context(folder.locked())
            except BusyError:
                work.progress.note("another run is training the same base phase; waiting for it")
                locks.enter_context(folder.locked(wait=True))
        except (InputError, OSError) as error:
            work.progress.note(f"the base phase will not be cached: {error}")
            folder = None
        yield Entry(work, folder)


def _active_state(work: Workspace) -> dict[str, Tensor]:
    idle = work.idle_modules()
    return {name: tensor for name, tensor in work.net.state_dict().items() if not name.startswith(idle)}


def _idle_digest(work: Workspace) -> str:
    idle = work.idle_modules()
    state = {name: tensor for name, tensor in work.net.state_dict().items() if name.startswith(idle)}
    return digest_tensors(state | _of_rows(work))


def _of_rows(work: Workspace) -> dict[str, Tensor]:
    return {"kept": work.kept} | {f"carried {name}": each for name, each in work.carried.items()}


def training_code() -> list[Path]:
    """List the files that a key covers. A pattern that finds none would make the key blind, so it is an error."""
    found = {pattern: sorted(_PACKAGE.glob(pattern)) for pattern in TRAINING_CODE}
    if stale := [pattern for pattern, paths in found.items() if not paths]:
        raise _OpaqueError(f"the package has no source file {stale[0]}")
    return [path for paths in found.values() for path in paths]


def _key(work: Workspace) -> str:
    stage, runtime, idle = work.stage, work.runtime, work.idle_modules()
    steps = stage.schedule.epochs * len(batch_sizes(len(work.labels), stage.schedule.batch_size))
    modules = {
        name: module
        for name, module in work.net.named_modules()
        # A pretrained model is described by its blueprint, but a layer that a method put into it is not.
        if not (f"{name}.".startswith(idle) or type(module).__module__.startswith(("timm.", "transformers.")))
    }
    return digest_json(
        {
            "stage": _describe(dataclasses.replace(stage, without=frozenset())),
            "modules": _describe(modules),
            "weights": digest_tensors(_active_state(work) | _of_rows(work)),
            "pool": work.digest,
            "framing": _describe(work.framing),
            "augment": _describe(work.augment),
            "seed": work.seed,
            "runtime": [runtime.device.type, runtime.precision, runtime.compiles(steps), torch.__version__],
            "ranks": runtime.group.size,
            "code": [_known(file_digest(path), path.name) for path in training_code()],
        }
    )


def _describe(value: Any) -> Any:
    """Return `value` as JSON, with the source of every class in it, since editing a loss changes it too."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, frozenset | set):
        return sorted(map(_describe, value))
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, Mapping):
        return [[key, _describe(item)] for key, item in value.items()]
    if isinstance(value, Tensor):
        return digest_tensors({"": value})
    if isinstance(value, partial):
        return _describe([value.func, value.args, value.keywords])
    if inspect.isfunction(value) and "<" not in value.__qualname__ and not value.__closure__:
        source = _known(class_digest(value), value.__qualname__)  # type: ignore[arg-type]
        return [value.__qualname__, source, _describe([value.__defaults__, value.__kwdefaults__])]
    if isinstance(value, nn.Module):
        state = {key: item for key, item in vars(value).items() if key not in vars(nn.Module())}
        if type(value).__module__.startswith("torch."):
            return [type(value).__name__, value.extra_repr() if not list(value.children()) else ""]
    elif isinstance(value, Settings):
        state = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        state = vars(value)
    else:
        raise _OpaqueError(f"{getattr(value, '__qualname__', type(value).__name__)} is no dataclass or plain function")
    return [type(value).__qualname__, _class_digests(type(value)), _describe(state)]


def _class_digests(cls: type) -> list[str]:
    library = ("builtins", "torch", "pydantic")
    own = [each for each in cls.__mro__ if each.__module__.split(".")[0] not in library]
    return [_known(class_digest(each), each.__qualname__) for each in own]


def _known(digest: str | None, name: str) -> str:
    if digest is None:
        raise _OpaqueError(f"the source of {name} cannot be read, or has changed since it was loaded")
    return digest
