"""A model's folder: reading its versions, and committing the next one whole or not at all."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cafeboost.core.errors import BusyError, CafeboostError, DamagedError, InputError
from cafeboost.model import encoding, torch_wing
from cafeboost.model.model import Lazy, Model
from cafeboost.recipe import registry
from cafeboost.recipe.compute import Compute
from cafeboost.recipe.recipe import Recipe
from cafeboost.store.folder import FORMAT, LOCK_NAME
from cafeboost.store.marker import CommitMarker
from cafeboost.versions import stored
from cafeboost.versions.history import History, new_entry, pruned
from cafeboost.versions.record import Json, checked_model, checked_record

_RECORD, _SPARE, _TRAINING = "model", "model.spare", "pending"
_CHECKPOINTS = (_TRAINING, encoding.RECORD)

Value = TypeVar("Value")


class ModelFolder:
    """One atomic write of `model.json` moves the model and its history together. Threads may share this object."""

    def __init__(self, path: Path, recipe: Recipe | None = None, compute: Compute | None = None) -> None:
        """`recipe` is for a folder that holds no model yet."""
        self.path, self.compute, self._blank = path, compute or Compute(), recipe and Model(recipe)
        self.folder = torch_wing.folder(path, (_RECORD, _SPARE, *_CHECKPOINTS), self.compute)
        self.history = _NOTHING  # as it was last read
        self._text: bytes | None = None  # not b"", which is what an emptied record reads as
        self._lock = threading.RLock()
        self._loaded: tuple[Any, Model] | None = None

    def exists(self) -> bool:
        return self.folder.has(_RECORD) or self.folder.has(_SPARE)

    def is_free(self) -> bool:
        """Tell whether making a model here would destroy nothing that was learned."""
        return not self.read().current if self.exists() else self.folder.is_unused()

    def is_updating(self) -> bool:
        """Tell whether a `learn` or a `rebuild` has begun and not ended."""
        return self.is_training() or self._has_checkpoint(encoding.RECORD, self.history.record["serial"])

    def is_training(self) -> bool:
        """Tell whether there is an unfinished update that only the current version can finish."""
        return self._has_checkpoint(_TRAINING, self.history.record["model"]["updates"])

    def read(self) -> History:
        if not self.exists():
            raise InputError(f"{self.path} is not a model folder: it has no {self.folder.file(_RECORD).name}")
        with self._lock, self._naming_the_spare():
            if (text := self.folder.text(_RECORD)) != self._text:
                record = checked_record(self.folder.read(_RECORD, text), self.folder.file(_RECORD))
                self.history, self._text = History({"tensors": {}} | record), text
            return self.history

    def latest(self) -> History:
        """Follow any other writer. A model that is open goes on answering if its folder is moved or damaged."""
        if not self.folder.shared:
            with suppress(InputError, OSError):
                self.read()
        return self.history

    def model(self, history: History, version: str | None = None) -> Model:
        """Return a version's model, by default the current one. It shares the parts that are already loaded."""
        if self._blank and not (history.current or version):
            return self._blank
        files = history.files_of(version := version or history.current)
        with self._lock:
            if self._loaded and self._loaded[0] == (version or history, files):
                return self._loaded[1]
            model = self.copy_of(history, version, self.compute)
            if self._loaded and self._loaded[1].recipe == model.recipe:
                old = self._loaded[1].parts
                same = {k: old[k] for k, each in model.parts.items() if k in old and each.files == old[k].files != {}}
                if "statistics" not in same:  # a read-out may be solved from them
                    same.pop("readouts", None)
                model = replace(model, parts={**model.parts, **same})
            if version == history.current:
                self._loaded = (version or history, files), model
            return model

    def copy_of(self, history: History, version: str | None, compute: Compute) -> Model:
        return stored.model_of(self.json_of(history, version), history.files_of(version), self.folder, compute)

    def json_of(self, history: History, version: str | None) -> Json:
        entry = history.entry(version)
        if "model" in entry:
            return entry["model"]
        with stored.interpreting(self.folder):
            return checked_model(json.loads(self.folder.arrays(entry, "model")["json"].tobytes()), self.path)

    def reading(self, work: Callable[[History], Value]) -> Value:
        """Do `work` on the latest history. Readers take no lock, so if a writer deletes its files, it is done again."""
        while True:
            history = self.latest()
            try:
                return work(history)
            except (DamagedError, FileNotFoundError) as error:
                if self.read() is history:
                    raise DamagedError(f"{error}; {self._way_back()}") from error

    @contextmanager
    def changing(self, request: Any = None) -> Iterator[CommitMarker]:
        """Be the only writer, and tidy up afterwards. Without a `request`, a killed one can still be repeated."""
        with self._removed_if_unused(), self.folder.locked():
            if self.history.current or self.exists():
                self.read()
            elif self.folder.is_unused():
                self.history, self._text = _NOTHING, None
            else:
                raise InputError(f"{self.path} is not empty, and is not a model's folder")
            if not (is_updating := self.is_updating()):
                self.abandon_update()
            # Giving up an update is the one request that commits no version, so it is known by the update's absence.
            gives_up = is_updating and request == ["rollback", None]
            marker = CommitMarker(self.folder, request, [self.history.current, self.history.record["tags"], gives_up])
            yield marker
            if self.history.current:
                self.folder.write(_SPARE, self.folder.read(_RECORD, self._text))
            if not self.is_updating():
                self.abandon_update()
            marker.remove()

    @contextmanager
    def updating(self, until_committed: bool = False) -> Iterator[None]:
        """Mark an update as unfinished from its very start. One that ends with nothing saved leaves no mark."""
        is_new, was_updating = self.begin(), self.is_updating()
        if not was_updating:
            self.folder.write(encoding.RECORD, {"task": self.history.record["serial"]})
        try:
            yield
        except OSError:  # the same command goes on from here
            raise
        except Exception:
            is_unmarked = not was_updating and self.folder.remove_if_empty(encoding.RECORD, unless=_TRAINING)
            if is_unmarked and is_new and not self.history.current:
                self.folder.remove(_RECORD)  # or the next attempt, without flags, would inherit this recipe
                self.history, self._text = _NOTHING, None
            raise
        if not until_committed:
            self.folder.remove_if_empty(encoding.RECORD, unless=_TRAINING)

    def begin(self) -> bool:
        """Write the recipe of a model that has learned nothing, and tell whether the folder lacked it."""
        record = self.history.record
        if self.history.current or (blank := stored.json_of(self.model(self.history))) == record["model"]:
            return False
        if blank["recipe"] != record["model"]["recipe"]:  # an unfinished first update had other settings
            self.abandon_update()
        self.folder.write(_RECORD, _NOTHING.record | {"model": blank})
        self.read()
        return True

    def commit(self, model: Model, action: str, change: str, *, ends_update: bool = False, alone: bool = False) -> None:
        """Make the model the current version. With `alone` no other is kept, and so neither are their tags."""
        old, about = self.history.record, stored.json_of(model)
        files = self.folder.store(stored.files_of(model))
        derived = (stored.CACHED, *(stored.DERIVED if about["complete"] else ()))
        lasting = {name: each for name, each in files.items() if name not in derived}
        entry = new_entry(None if alone else old["current"], [about, lasting], action, change)
        others = [] if alone else [each for each in self._entries(files) if each["version"] != entry["version"]]
        head = {
            "current": entry["version"],
            "serial": old["serial"] + ends_update,
            "tags": {} if alone else old["tags"],
        }
        kept = pruned([entry, *others], {*old["tags"].values()})
        self._write(head | {"model": about, "history": kept}, model, files)

    def go_to(self, version: str, tags: dict[str, str] | None = None) -> None:
        """Move the pointer, or set the tags. Every version stays."""
        if version != self.history.current:
            self.check(self.history, version)  # a damaged past must not replace a sound present
        old, model = self.history.record, self.model(self.history, version)
        files = self.folder.store(stored.files_of(model))
        head = {"current": version, "serial": old["serial"], "tags": old["tags"] if tags is None else tags}
        self._write(head | {"model": stored.json_of(model), "history": self._entries(files, version)}, model, files)

    def previous(self) -> str:
        """Return the version that `rollback` goes to: the parent, or from a damaged model the latest that is sound."""
        if not (earlier := self.history.lineage(self.history.current)[1:]):
            raise InputError(f"{self.path} has no earlier version to go back to")
        if self._is_sound(earlier[0]) or self._is_sound(self.history.current):
            return earlier[0]
        return next(filter(self._is_sound, earlier), earlier[0])

    def check(self, history: History, *versions: str | None) -> None:
        """Raise `DamagedError` unless every file of these versions is sound."""
        files = {digest: part for each in versions for part, digest in history.files_of(each).items()}
        for digest, part in files.items():
            self.folder.content({"tensors": {part: digest}}, part)

    def abandon_update(self) -> None:
        for each in filter(self.folder.has, _CHECKPOINTS):
            self.folder.remove(each)

    def _entries(self, in_use: dict[str, str], current: str | None = None) -> list[Json]:
        """Return the history's entries for the next record, whose own files are `in_use`.

        Every version but the `current` one has its JSON in a file. It leaves out the files that its ledger can make
        again, unless they are in use anyway.
        """
        history, entries = self.history, []
        for version, old in history.entries.items():
            entry = {key: value for key, value in old.items() if key not in ("model", "tensors")}
            if version != current:
                files = {name: each for name, each in history.files_of(version).items() if name != stored.CACHED}
                if "model" not in files:
                    about = self.json_of(history, version)
                    text = {"json": np.frombuffer(json.dumps(about).encode(), np.uint8)}
                    files, entry["complete"] = files | self.folder.store({"model": text}), about["complete"]
                if entry["complete"] and any(files.get(name) != in_use[name] for name in stored.DERIVED):
                    files = {name: each for name, each in files.items() if name not in stored.DERIVED}
                entry["tensors"] = files
            entries.append(entry)
        return entries

    def _write(self, record: Json, model: Model, files: dict[str, str]) -> None:
        self.folder.write(_RECORD, {"format": FORMAT} | record, files)
        with self._lock:
            # What was just written need not be read again. The ledger's shards have moved, and the rules are new.
            fresh = (name for name, each in model.parts.items() if not each.files and name not in ("ledger", "rules"))
            parts = {name: Lazy.of(model.parts[name].value, stored.part_files(files, name)) for name in fresh}
            self._loaded = "", replace(model, parts={**model.parts, **parts})
            _ = self.model(self.read()).parts["rules"].value  # so that it answers even if its folder is moved

    @contextmanager
    def _removed_if_unused(self) -> Iterator[None]:
        is_new = not self.path.exists()
        try:
            yield
        except CafeboostError as error:
            if is_new and not isinstance(error, BusyError) and [*self.path.glob("*")] == [self.path / LOCK_NAME]:
                with suppress(OSError):
                    (self.path / LOCK_NAME).unlink()
                    self.path.rmdir()
            raise

    def _has_checkpoint(self, record: str, task: int) -> bool:
        """Tell it from one that is left from an update that was committed, if a kill came just then."""
        try:
            return self.folder.has(record) and self.folder.read(record)["task"] >= task
        except (DamagedError, FileNotFoundError):
            return False

    @contextmanager
    def _naming_the_spare(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            try:
                checked_record(self.folder.read(_SPARE), _SPARE)
            except InputError:
                raise error from None
            raise DamagedError(f"{error}; to get it back, copy {self.folder.file(_SPARE)} to its place") from None

    def _is_sound(self, version: str | None) -> bool:
        try:
            self.check(self.history, version)
        except DamagedError:
            return False
        return True

    def _way_back(self) -> str:
        path, history, from_a_copy = self.path, self.history, "restore it from a copy of the folder"
        recipe = history.record["model"]["recipe"]
        if self._is_sound(history.current):
            if not all(map(self._is_sound, history.entries)):
                return f"only other versions need it, and `cafeboost forget {path} --history` drops them"
            is_own = set(recipe["method"].split("+")) - set(registry.BUILT_IN)
            return "has your method's code changed since?" if is_own else from_a_copy
        if sound := next(filter(self._is_sound, history.lineage(history.current)), None):
            return f"{from_a_copy}, or undo {' and '.join(history.undone_by(sound))} with `cafeboost rollback {path}`"
        if sound := next(filter(self._is_sound, history.entries), None):
            return f"{from_a_copy}, or go to a whole version with `cafeboost rollback {path} --to {sound}`"
        files = history.files_of(history.current)
        with suppress(DamagedError):
            self.folder.check({"tensors": {k: files[k] for k in files.keys() - stored.part_files(files, "encoder")}})
            if not Recipe.from_json(recipe).trains(0):
                return f"{from_a_copy}, or from a new model on {recipe['backbone']}, which has the same file"
        return from_a_copy


_NOTHING = History(
    {
        "format": FORMAT,
        "current": None,
        "serial": 0,
        "tags": {},
        "model": {"recipe": {}, "updates": 0},
        "history": [],
        "tensors": {},
    }
)
