"""Copies a shard's pictures, still encoded, to a file in the cache where each can be read alone.

Parquet can only be read a row group at a time, and a shuffled epoch wants one row of each.
"""

import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock
import numpy as np

from cafeboost.core import cache
from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import CafeboostError
from cafeboost.core.files import cache_root, replacing, write_atomically
from cafeboost.core.progress import Progress
from cafeboost.data.handles import Encoded
from cafeboost.data.lazy import LazyImages
from cafeboost.data.origins import Indexed, fingerprint

_INDEX, _PACK = "index.bin", "pictures.bin"
Rows = Iterable[tuple[int, bytes]]


def unpacked(shards: Sequence[tuple[Path, Rows]], progress: Progress, upright: bool = True) -> LazyImages:
    """`Rows` are read only for a shard that the cache lacks."""
    home, indexes = cache_root() / cache.SHARDS, []
    progress.note(f"the images are too many or too unlike to hold in memory, so they are read from a copy in {home}")
    entries = [_entry(path) for path, _ in shards]
    with ExitStack() as claim:
        try:
            claim.enter_context(cache.using(*entries))
            for number, (entry, (_, rows)) in enumerate(zip(entries, shards, strict=True)):
                with filelock.FileLock(entry / ".lock"):
                    if (index := _known(entry)) is None:
                        index = _packed(entry, rows)
                        cache.trim(cache.SHARDS)
                indexes.append(np.insert(index, 0, number, axis=1))
                progress.counted("copying shards", number + 1, len(shards))
        except OSError as error:  # the shards' own errors are `InputError`s by now
            raise CafeboostError(f"cannot copy the shards to {home}: {error.strerror}") from error
        names, packs = [str(path) for path, _ in shards], [str(entry / _PACK) for entry in entries]
        places = np.concatenate(indexes)

        def picture(number: int) -> Encoded:
            shard, row, start, length, _fingerprint = places[number].tolist()
            return Encoded(f"{names[shard]}, row {row}", span=(packs[shard], start, length), upright=upright)

        origin = Indexed(picture, places[:, -1])
        weakref.finalize(origin, claim.pop_all().close)  # the copies are read for as long as the pictures live
    return LazyImages(origin, np.arange(len(places)))


def _entry(shard: Path) -> Path:
    state = shard.stat()
    return cache.place(cache.SHARDS, digest_json([str(shard.resolve()), state.st_size, state.st_mtime_ns]))


def _known(entry: Path) -> np.ndarray | None:
    """Return the index of a sound copy. Checking every picture costs far less than one epoch's decoding."""
    with suppress(ValueError, FileNotFoundError):
        content = (entry / _INDEX).read_bytes()
        index = np.frombuffer(content[8:], np.int64).reshape(-1, 4)
        with (entry / _PACK).open("rb") as file:
            pictures = (fingerprint(file.read(length)) == known for length, known in index[:, 2:].tolist())
            if content[:8] == np.int64(fingerprint(content[8:])).tobytes() and all(pictures):
                return index
    return None


def _packed(entry: Path, rows: Rows) -> np.ndarray:
    found = []
    with replacing(entry / _PACK) as file:
        for row, content in rows:
            found.append((row, file.tell(), len(content), fingerprint(content)))
            file.write(content)
    index = np.array(found, np.int64).reshape(-1, 4)
    write_atomically(entry / _INDEX, np.int64(fingerprint(index.tobytes())).tobytes() + index.tobytes())
    return index
