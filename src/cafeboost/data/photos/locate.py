"""The file that a manifest's cell stands for."""

import os
from pathlib import Path

from cafeboost.data.photos import kinds
from cafeboost.data.photos.listing import nfc


class Locator:
    """Resolves paths against one folder, forgiving what changes when a manifest moves between systems."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._indexes: dict[Path, dict[str, list[Path]]] = {}

    def literal(self, cell: str) -> Path:
        """Where the file would be if it existed."""
        return self._folder / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 (`Path` raises on "~x.jpg")

    def matches(self, cell: str) -> list[Path]:
        """The file spelled just so, or else those that differ in case, Unicode form or an added extension."""
        if "\0" in cell:
            return []
        path = self.literal(cell)
        for exact in (path, self._folder / cell):
            if _is_file(exact):
                return [exact]
        return [match for match in self._similar(path) if _is_file(match)] if cell else []

    def _similar(self, path: Path) -> list[Path]:
        if path.parent == path:
            return []
        parents = [path.parent] if os.path.isdir(path.parent) else self._similar(path.parent)  # noqa: PTH112
        found = [match for parent in parents for match in self._index(parent).get(_key(path.name), ())]
        return [match for match in found if nfc(path.name) in (nfc(match.name), nfc(match.stem))] or found

    def _index(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._indexes:
            index = self._indexes[folder] = {}
            try:
                entries = sorted(folder.iterdir())
            except OSError:
                entries = []  # its files are then reported one by one
            for entry in entries:
                index.setdefault(_key(entry.name), []).append(entry)
                if kinds.extension(entry.name) in kinds.PICTURE_EXTENSIONS:
                    index.setdefault(_key(entry.stem), []).append(entry)
        return self._indexes[folder]


def _key(name: str) -> str:
    return nfc(name).casefold()


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (`Path.is_file` raises on a cell too long to be a name)
