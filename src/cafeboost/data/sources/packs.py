"""Copies a shard's pictures, still encoded, to a file in the cache where each can be read alone.

Parquet can only be read a row group at a time, and a shuffled epoch wants one row of each.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from cafeboost.data.origins import Packs, fingerprint
from cafeboost.data.pictures import Pictures
from cafeboost.errors import DamagedError
from cafeboost.files import cache_root, replacing
from cafeboost.progress import Progress
from cafeboost.store.folder import Folder, digest_json

_RECORD, _PACK = "index", "pictures.bin"
Rows = Iterable[tuple[int, bytes]]


def unpacked(shards: Sequence[tuple[Path, Rows]], progress: Progress) -> Pictures:
    """`Rows` are read only for a shard that the cache lacks."""
    home, paths, indexes = cache_root() / "shards", [], []
    progress.note(f"the images are too many or too unlike to hold in memory, so they are read from a copy in {home}")
    for number, (path, rows) in enumerate(shards):
        state = path.stat()
        folder = Folder(home / digest_json([str(path.resolve()), state.st_size, state.st_mtime_ns])[:32], (_RECORD,))
        with folder.locked(wait=True):
            index = _known(folder)
            index = _packed(folder, rows) if index is None else index
        paths.append(str(folder.path / _PACK))
        indexes.append(np.insert(index, 0, number, axis=1))
        progress.counted("copying shards", number + 1, len(shards))
    packs = Packs(paths, [str(path) for path, _ in shards], np.concatenate(indexes))
    return Pictures(packs, torch.arange(len(packs.rows)))


def _known(folder: Folder) -> np.ndarray | None:
    with suppress(DamagedError, FileNotFoundError):
        index = folder.tensors(folder.read(_RECORD), _RECORD)["rows"].numpy()
        if (folder.path / _PACK).stat().st_size == index[:, 2].sum():
            return index
    return None


def _packed(folder: Folder, rows: Rows) -> np.ndarray:
    found = []
    with replacing(folder.path / _PACK) as file:
        for row, content in rows:
            found.append((row, file.tell(), len(content), fingerprint(content)))
            file.write(content)
    index = np.array(found, np.int64).reshape(-1, 4)
    folder.write(_RECORD, {}, {_RECORD: {"rows": torch.from_numpy(index)}})
    return index
