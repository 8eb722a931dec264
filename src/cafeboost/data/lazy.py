"""Decodes and frames images a batch at a time, so that memory does not grow with their number."""

import io
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, repeat

import numpy as np

from cafeboost.core.arrays import AnyArray, as_array
from cafeboost.core.parallel import in_order
from cafeboost.core.progress import Progress
from cafeboost.data import regions
from cafeboost.data.framing import Framing
from cafeboost.data.handles import Encoded, FramedPicture, Handle, as_picture
from cafeboost.data.origins import Copies, Handles, Joined, Origin
from cafeboost.data.photos.decode import UnreadableError, open_picture
from cafeboost.data.photos.depth import BITS_VARIABLE, stated_bits

_DECODED_AHEAD, _HEADERS_AHEAD = 16, 64
# Decoded images of more bytes than this are not held in memory unless the user says so.
MOST_IN_MEMORY = 2_000_000_000


@dataclass(frozen=True, eq=False)
class LazyImages:
    """These images are indexed like an array. Their size is open until a model gives them its framing."""

    origin: Origin
    indices: np.ndarray
    framing: Framing | None = None
    verified: bool = True  # false if some may turn out to be unreadable

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: AnyArray) -> "LazyImages":
        return replace(self, indices=self.indices[rows if isinstance(rows, slice) else as_array(rows)])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        assert self.framing, "the pictures have no size yet"
        return len(self), *self.framing.shape

    def handles(self) -> Iterator[Handle]:
        return map(self.origin.handle, self.indices.tolist())

    def pictures(self) -> Iterator[FramedPicture]:
        assert self.framing, "the pictures have no size yet"
        return map(FramedPicture, self.handles(), repeat(self.framing))


Pixels = AnyArray | LazyImages  # uint8, count x height x width x channels (1 or 3)


def unverified(pixels: Pixels, framing: Framing) -> LazyImages:
    return replace(as_lazy(pixels), framing=framing, verified=False)


def pictures(pixels: Pixels, framing: Framing) -> Iterator[FramedPicture]:
    return replace(as_lazy(pixels), framing=framing).pictures()


def decoded(pictures: Iterable[FramedPicture], ahead: int = 0) -> Generator[np.ndarray, None, None]:
    return in_order(FramedPicture.pixels, pictures, max(ahead, _DECODED_AHEAD))


def framed(pixels: Pixels, framing: Framing) -> Pixels:
    if not isinstance(pixels, LazyImages) and tuple(pixels.shape[1:]) == framing.shape:
        return pixels
    return replace(as_lazy(pixels), framing=framing)


def batches(pixels: Pixels, size: int) -> Iterator[np.ndarray]:
    if not isinstance(pixels, LazyImages):
        yield from (as_array(pixels[start : start + size]) for start in range(0, len(pixels), size))
        return
    stream = decoded(pixels.pictures())
    while batch := list(islice(stream, size)):
        yield np.stack(batch)


def loaded(pixels: Pixels) -> np.ndarray:
    if not isinstance(pixels, LazyImages):
        return as_array(pixels)
    return np.fromiter(decoded(pixels.pictures()), np.dtype((np.uint8, pixels.shape[1:])), len(pixels))


def joined(parts: Sequence[Pixels]) -> Pixels:
    """Put images of one framing one after another."""
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, LazyImages) for part in parts):
        return np.concatenate([as_array(part) for part in parts])
    lazy = [as_lazy(part) for part in parts]
    places = np.concatenate([np.stack(np.broadcast_arrays(at, each.indices), 1) for at, each in enumerate(lazy)])
    framing = next(part.framing for part in lazy if part.framing)
    return LazyImages(Joined([part.origin for part in lazy], places), np.arange(len(places)), framing)


def copied(pixels: LazyImages) -> LazyImages:
    """Copy the whole pictures into memory, still encoded, and keep nothing else of their origin."""
    if isinstance(pixels.origin, Copies) and np.array_equal(pixels.indices, range(len(pixels.origin.upright))):
        return pixels
    whole, borders, upright = io.BytesIO(), [0], []
    for handle in pixels.handles():
        if isinstance(handle, Encoded) and handle.box == regions.WHOLE:
            whole.write(handle.read())
        else:
            as_picture(handle).save(whole, "PNG")
        borders.append(whole.tell())
        upright.append(getattr(handle, "upright", True))
    copies = Copies(np.frombuffer(whole.getbuffer(), np.uint8), np.array(borders, np.int64), np.array(upright, bool))
    return LazyImages(copies, np.arange(len(pixels)), pixels.framing)


def to_arrays(pixels: Pixels) -> dict[str, np.ndarray]:
    return dict(vars(copied(pixels).origin)) if isinstance(pixels, LazyImages) else {"pixels": as_array(pixels)}


def from_arrays(arrays: Mapping[str, np.ndarray], framing: Framing | None = None) -> Pixels:
    if "pixels" in arrays:
        return arrays["pixels"]
    copies = Copies(arrays["encoded"], arrays["borders"], arrays["upright"])
    return LazyImages(copies, np.arange(len(copies.upright)), framing)


def fingerprints(pixels: Pixels) -> np.ndarray:
    """Return each image's id: 64 bits of the checksum of a file's bytes, or of an array's."""
    lazy = as_lazy(pixels)
    return lazy.origin.fingerprints(lazy.indices)


def paths(pixels: Pixels) -> list[str | None]:
    """Return the path of each image that is a file of its own."""
    if not isinstance(pixels, LazyImages):
        return [None] * len(pixels)
    return [each.name if isinstance(each, Encoded) and each.is_file else None for each in pixels.handles()]


def boxes(pixels: Pixels) -> np.ndarray:
    """Return the part of its photo that each image is."""
    handles = pixels.handles() if isinstance(pixels, LazyImages) else repeat(None, len(pixels))
    return np.array([getattr(each, "box", regions.WHOLE) for each in handles], np.float32).reshape(-1, 4)


def grey_bits(pixels: Pixels) -> int | None:
    """Return the depth that fits all the 16-bit grey files among these images, or None if there is no such file."""

    def bits_of(handle: Encoded) -> int:
        with suppress(UnreadableError):  # it is reported when it is learned
            return open_picture(handle.source(), load=False).info.get("bits", 0)
        return 0

    handles = pixels.handles() if isinstance(pixels, LazyImages) else ()
    # Not JPEG, which has 8 bits, nor the packs of a streamed Parquet set, which would have to be read whole.
    files = (each for each in handles if isinstance(each, Encoded) and not (each.span and each.span[2] >= 0))
    files = (each for each in files if not each.name.lower().endswith((".jpg", ".jpeg")))
    return max(in_order(bits_of, files, _HEADERS_AHEAD), default=0) or None


def with_depth(framing: Framing, pixels: Pixels, progress: Progress) -> Framing:
    """Fix the depth of grey pictures by a model's first images, so that a dark one stays darker than the rest."""
    if not (bits := stated_bits()) and (bits := grey_bits(pixels)) == 12:
        progress.note(
            "no 16-bit grey picture has a value above 4095, so this model takes them all for 12-bit data; "
            f"if they are only dark, make it with {BITS_VARIABLE}=16"
        )
    return framing.model_copy(update={"grey_bits": bits})


def contents(pixels: Pixels) -> np.ndarray:
    """Return what to digest in order to tell one set of images from another, without decoding any."""
    return fingerprints(pixels) if isinstance(pixels, LazyImages) else as_array(pixels)


def as_lazy(pixels: Pixels) -> LazyImages:
    return pixels if isinstance(pixels, LazyImages) else LazyImages(Handles(pixels), np.arange(len(pixels)))
