"""A folder that only a team's first rank touches. The others hear what it read, so they need no shared disk."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cafeboost.store.folder import Folder, Tensors
from cafeboost.team import Team


def folder_of(team: Team, path: Path, records: tuple[str, ...]) -> Folder:
    return _SharedFolder(team, path, records) if team.size > 1 else Folder(path, records)


class _SharedFolder(Folder):
    def __init__(self, team: Team, path: Path, records: tuple[str, ...]) -> None:
        super().__init__(path, records)
        self._team, self._real = team, Folder(path, records)

    @property
    def own(self) -> Folder | None:
        return self._real if self._team.leads else None

    def has(self, record: str) -> bool:
        return self._team.told(lambda: self._real.has(record))

    def is_unused(self) -> bool:
        return self._team.told(self._real.is_unused)

    def read(self, record: str) -> dict[str, Any]:
        return self._team.told(lambda: self._real.read(record))

    def content(self, stored: Mapping[str, Any], part: str) -> bytes:
        return self._team.told(lambda: self._real.content(stored, part))

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        with ExitStack() as lock:
            self._team.told(lambda: lock.enter_context(self._real.locked(wait)))
            yield

    def write(self, record: str, content: Mapping[str, Any], parts: Mapping[str, Tensors | str] | None = None) -> None:
        if self.own:
            self.own.write(record, content, parts)

    def remove(self, record: str) -> None:
        if self.own:
            self.own.remove(record)

    def sweep(self) -> None:
        if self.own:
            self.own.sweep()
