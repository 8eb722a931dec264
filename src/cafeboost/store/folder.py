"""A folder of records.

A record is a versioned JSON file that names safetensors files by their SHA-256. Tensors are written first, under new
names, and the record last, so a kill at any moment leaves either the old record or the new one. A record's `history`
holds earlier records, whose tensors are kept too.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
import torch
from torch import Tensor

from cafeboost.errors import BusyError, DamagedError, InputError
from cafeboost.files import PARTIAL_SUFFIX, write_atomically

FORMAT = 1
LOCK_NAME = ".lock"

Tensors = Mapping[str, Tensor]


def digest_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def digest_tensors(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Folder:
    def __init__(self, path: Path, records: tuple[str, ...]) -> None:
        self.path = path
        self._records = records
        self._tensors = path / "tensors"

    @property
    def own(self) -> "Folder | None":
        """For use without the other ranks, which after an error may no longer be making the same calls."""
        return self

    def file(self, record: str) -> Path:
        return self.path / f"{record}.json"

    def has(self, record: str) -> bool:
        return self.file(record).exists()

    def is_unused(self) -> bool:
        """True if nothing is here but what a first write, cut short, can leave."""
        if not self.path.exists():
            return True
        return self.path.is_dir() and all(
            entry.name == LOCK_NAME or entry.suffix == PARTIAL_SUFFIX for entry in self.path.iterdir()
        )

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Be the only writer. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / LOCK_NAME, timeout=-1 if wait else 0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise BusyError(f"another process is writing to {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, record: str, content: Mapping[str, Any], parts: Mapping[str, Tensors | str] | None = None) -> None:
        """A part is its tensors, or the digest of a file that is already here."""
        stored = {"format": FORMAT, **content}
        if parts:
            stored["tensors"] = {
                part: each if isinstance(each, str) else self._write_tensors(each) for part, each in parts.items()
            }
        stored["digest"] = digest_json(stored)
        write_atomically(self.file(record), json.dumps(stored, indent=1).encode())
        self._sweep()

    def read(self, record: str) -> dict[str, Any]:
        path = self.file(record)
        try:
            stored = json.loads(path.read_bytes())
            newer = stored["format"] > FORMAT
            intact = newer or stored.pop("digest") == digest_json(stored)
        except FileNotFoundError:
            raise DamagedError(f"{path} is missing") from None
        except (ValueError, KeyError, TypeError):
            raise DamagedError(f"{path} is damaged, or was not written by cafeboost") from None
        if newer:
            raise InputError(f"{path} has format {stored['format']}, which needs a newer cafeboost")
        if not intact:
            raise DamagedError(f"{path} is damaged or was edited: it does not match its digest")
        return stored

    def tensors(self, stored: Mapping[str, Any], part: str) -> dict[str, Tensor]:
        """One part of a record that `read` returned."""
        return safetensors.torch.load(self.content(stored, part))

    def content(self, stored: Mapping[str, Any], part: str) -> bytes:
        digest = stored["tensors"][part]
        path = self._tensor_file(digest)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise DamagedError(f"{path} ({part}) is missing") from None
        if hashlib.sha256(content).hexdigest() != digest:
            raise DamagedError(f"{path} ({part}) is damaged: it does not match its digest")
        return content

    def remove(self, record: str) -> None:
        self.file(record).unlink(missing_ok=True)
        self._sweep()

    def _tensor_file(self, digest: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise DamagedError(f"a record in {self.path} names {digest!r}, which is not a digest")
        return self._tensors / f"{digest[:24]}.safetensors"

    def _write_tensors(self, tensors: Tensors) -> str:
        # safetensors refuses channels_last weights and shared storage; a contiguous copy has neither.
        content = safetensors.torch.save(
            {
                name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
                for name, tensor in tensors.items()
            }
        )
        digest = hashlib.sha256(content).hexdigest()
        path = self._tensor_file(digest)
        if not (path.exists() and path.read_bytes() == content):
            write_atomically(path, content)
        return digest

    def _sweep(self) -> None:
        """Delete the tensors that no record names, and what a killed writer left."""
        try:
            records = [self.read(record) for record in self._records if self.has(record)]
        except InputError:
            return  # an unreadable record may still name tensors that someone will want back
        records += [earlier for stored in records for earlier in stored.get("history", [])]
        named = {self._tensor_file(digest) for stored in records for digest in stored.get("tensors", {}).values()}
        leftovers = [*self.path.glob(f".*{PARTIAL_SUFFIX}"), *self._tensors.glob(f".*{PARTIAL_SUFFIX}")]
        for path in [*self._tensors.glob("*.safetensors"), *leftovers]:
            if path not in named:
                path.unlink(missing_ok=True)
