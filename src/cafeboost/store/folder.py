"""A folder of records.

A record is a versioned JSON file that names safetensors files by their SHA-256. Tensors are written first, under new
names, and the record last, so a kill at any moment leaves either the old record or the new one. A record's `history`
holds earlier records, whose tensors are kept too.
"""

import errno
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from cafeboost.core import limits
from cafeboost.core.arrays import Arrays, digest_json
from cafeboost.core.errors import BusyError, DamagedError, InputError
from cafeboost.core.files import PARTIAL_SUFFIX, readable_json, replacing, write_atomically

FORMAT = 2  # the newest that can be read. Only a model's record has changed since format 1
LOCK_NAME = ".lock"

# Arrays, a function that makes them, the bytes of a safetensors file, or the digest of one that is already here.
Content = Arrays | Callable[[], Arrays] | bytes | str


class _Record(dict[str, Any]):
    """Reports a missing key as damage, since a record that matches its digest may still be forged."""

    path: Path

    def __missing__(self, key: str) -> Any:
        raise DamagedError(f"{self.path} was not written by cafeboost: it lacks {key!r}")


class Folder:
    def __init__(self, path: Path, records: tuple[str, ...]) -> None:
        self.path = path
        self._records = records
        self._tensors = path / "tensors"

    @property
    def own(self) -> "Folder | None":
        """Gives the folder without the other ranks, which after an error may no longer be making the same calls."""
        return self

    def file(self, record: str) -> Path:
        return self.path / f"{record}.json"

    def has(self, record: str) -> bool:
        return self.file(record).exists()

    def is_unused(self) -> bool:
        """Tell whether nothing is here but what a first write, cut short, can leave."""
        if not self.path.exists():
            return True
        return self.path.is_dir() and all(
            entry.name == LOCK_NAME
            or entry.suffix == PARTIAL_SUFFIX
            or (entry == self._tensors and entry.is_dir() and not any(entry.iterdir()))
            for entry in self.path.iterdir()
        )

    def inside(self, path: Path) -> Path:
        """Return the path, or refuse it if a link leads out of the folder, which may have come from anyone."""
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path)):
            raise InputError(
                f"{path} leads out of {self.path} through a link; use a copy that holds the files themselves"
            )
        return path

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Be the only writer. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.inside(self.path / LOCK_NAME), timeout=-1 if wait else 0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise BusyError(f"another process is writing to {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, record: str, content: Mapping[str, Any], parts: Mapping[str, Content] | None = None) -> None:
        """Replace a record and its files, whole or not at all."""
        stored = {"format": 1, **content}
        try:
            if parts:
                stored["tensors"] = {part: self._write_file(each) for part, each in parts.items()}
            stored["digest"] = digest_json(stored)
            # Indenting is slow, and nobody reads a record of thousands of classes.
            text = json.dumps(stored).encode() if len(stored.get("classes", ())) > 1000 else readable_json(stored)
            limits.RECORD.check(len(text), self.file(record))  # or it could not be read again
            write_atomically(self.file(record), text)
        except OSError as error:
            if error.errno == errno.ENOSPC:  # give back the room that the first files took
                with suppress(OSError):
                    self.sweep()
            raise
        self.sweep()

    def text(self, record: str) -> bytes:
        return limits.RECORD.read(self._existing(self.file(record), str(self.file(record))))

    def read(self, record: str, content: bytes | None = None) -> dict[str, Any]:
        """Check and parse a record, from its `content` if `text` has already given that."""
        path, content = self.file(record), self.text(record) if content is None else content
        try:
            stored = _Record(json.loads(content))
            stored.path, version = path, stored.get("format", 0)
            digest = stored.pop("digest") if version <= FORMAT else stored.pop("digest", None)
            intact = digest == digest_json(stored)
            # A flipped digit is damage, and no newer format.
            newer = version > FORMAT and digest not in (digest_json(stored | {"format": n + 1}) for n in range(FORMAT))
            if not newer:
                _digests(stored)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise DamagedError(f"{path} is damaged, or was not written by cafeboost") from None
        if newer:
            raise InputError(f"{path} has format {version}, which needs a newer cafeboost")
        if not intact:
            raise DamagedError(f"{path} is damaged or was edited: it does not match its digest")
        return stored

    def arrays(self, stored: Mapping[str, Any], part: str) -> dict[str, np.ndarray]:
        """Load one part of a record that `read` returned."""
        return safetensors.numpy.load(self.content(stored, part))

    def mapper(self, stored: Mapping[str, Any], part: str, name: str) -> Callable[[], np.ndarray]:
        """Check a part, and return a function that maps one of its arrays of floats. Maps are not kept open."""
        self.check({"tensors": {part: stored["tensors"][part]}})
        with (path := self._tensor_file(stored["tensors"][part])).open("rb") as file:
            entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
            start = file.tell() + entry["data_offsets"][0]
        dtype = {"F16": "<f2", "F32": "<f4"}[entry["dtype"]]
        return lambda: np.memmap(path, dtype, "r", start, tuple(entry["shape"]))

    def sizes(self, stored: Mapping[str, Any], part: str) -> dict[str, int]:
        """Return the bytes of each of a part's arrays, from the header of a file that is known to be sound."""
        with self._tensor_file(stored["tensors"][part]).open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        spans = {name: entry["data_offsets"] for name, entry in header.items() if name != "__metadata__"}
        return {name: stop - start for name, (start, stop) in spans.items()}

    def content(self, stored: Mapping[str, Any], part: str) -> bytes:
        digest = stored["tensors"][part]
        path = self._tensor_file(digest)
        content = self._existing(path, f"{path} ({part})").read_bytes()
        if hashlib.sha256(content).hexdigest() != digest:
            raise DamagedError(f"{path} ({part}) is damaged: it does not match its digest")
        return content

    def check(self, stored: Mapping[str, Any], but: Mapping[str, Any] | None = None) -> None:
        """Raise `DamagedError` unless every file of a record is sound, leaving out those that it shares with `but`."""
        for part, digest in stored.get("tensors", {}).items():
            if not but or digest not in but.get("tensors", {}).values():
                self.content(stored, part)

    def remove(self, record: str) -> None:
        self.file(record).unlink(missing_ok=True)
        self.sweep()

    def sweep(self) -> None:
        """Delete the tensors that no record names, and what a killed writer left."""
        try:
            records = [self.read(record) for record in self._records if self.has(record)]
        except InputError:
            return  # an unreadable record may still name tensors that someone will want back
        named = {self._tensor_file(digest) for stored in records for digest in _digests(stored)}
        tensors = self.inside(self._tensors)
        leftovers = [*self.path.glob(f".*{PARTIAL_SUFFIX}"), *tensors.glob(f".*{PARTIAL_SUFFIX}")]
        for path in [*tensors.glob("*.safetensors"), *leftovers]:
            if path not in named:
                path.unlink(missing_ok=True)

    def _existing(self, path: Path, subject: str) -> Path:
        if not self.inside(path).is_file():  # nor a pipe, where reading would wait for ever
            raise DamagedError(f"{subject} is missing")
        return path

    def _tensor_file(self, digest: str) -> Path:
        return self._tensors / f"{digest[:24]}.safetensors"

    def _write_file(self, content: Content) -> str:
        if isinstance(content, str):
            return content
        pieces = [content] if isinstance(content, bytes) else _pieces(content() if callable(content) else content)
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
        path = self._tensor_file(digest.hexdigest())
        if self.inside(path).is_file():
            with path.open("rb") as existing:
                if hashlib.file_digest(existing, "sha256").digest() == digest.digest():
                    return digest.hexdigest()
        with replacing(path) as file:
            for piece in pieces:
                file.write(piece)
        return digest.hexdigest()


def _pieces(arrays: Arrays) -> list[bytes | memoryview]:
    """Return a safetensors file as its header and views of the arrays. The library's `save` would copy them twice."""
    dense = {name: np.asarray(each, order="C") for name, each in arrays.items()}
    # A file of empty arrays has the library's order and its names for the types.
    header = json.loads(safetensors.numpy.save({name: np.empty(0, each.dtype) for name, each in dense.items()})[8:])
    views, start = [], 0
    for name, entry in header.items():
        array = dense[name].astype(dense[name].dtype.newbyteorder("<"), copy=False)
        entry.update(shape=array.shape, data_offsets=[start, start + array.nbytes])
        views.append(array.reshape(-1).view(np.uint8).data)
        start += array.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little") + text, *views]


def _digests(stored: Mapping[str, Any]) -> list[str]:
    """Return the digests of all the tensor files that a record keeps."""
    digests = [digest for each in (stored, *stored.get("history", [])) for digest in each.get("tensors", {}).values()]
    if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in digests):
        raise ValueError("a file is named by its digest alone")
    return digests


def sections(named: Mapping[str, Arrays]) -> Arrays:
    """Put several sets of arrays into one, so that they share a file."""
    return {f"{prefix}/{name}": array for prefix, arrays in named.items() for name, array in arrays.items()}


def section(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
