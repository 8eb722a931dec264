"""Pixels that are decoded and framed a batch at a time, so that memory does not grow with their number."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor

from cafeboost.data.photos.parallel import in_order
from cafeboost.framing import Framing

if TYPE_CHECKING:
    from PIL import Image

_DECODED_AHEAD = 16


class Origin(Protocol):
    def picture(self, index: int, at_least: int) -> "Image.Image": ...

    def fingerprints(self, indices: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Files:
    paths: Sequence[str]
    digests: Tensor  # int64, of each file's bytes

    def picture(self, index: int, at_least: int) -> "Image.Image":
        from cafeboost.data.photos.decode import open_picture

        return open_picture(self.paths[index], at_least)

    def fingerprints(self, indices: Tensor) -> Tensor:
        return self.digests[indices]


@dataclass(frozen=True, eq=False)
class Arrays:
    pixels: Tensor

    def picture(self, index: int, at_least: int) -> "Image.Image":
        return as_picture(self.pixels[index].cpu().numpy())

    def fingerprints(self, indices: Tensor) -> Tensor:
        rows = (np.ascontiguousarray(self.pixels[index].cpu().numpy()) for index in indices.tolist())
        digests = [int.from_bytes(hashlib.sha256(row.data).digest()[:8], "little", signed=True) for row in rows]
        return torch.tensor(digests, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class Pictures:
    """Indexed like a tensor of images. Their size is open until a model gives them its framing."""

    origin: Origin
    indices: Tensor
    framing: Framing | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Tensor | slice) -> "Pictures":
        return replace(self, indices=self.indices[rows.cpu() if isinstance(rows, Tensor) else rows])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        assert self.framing, "the pictures have no size yet"
        return len(self), *self.framing.shape

    def decoded(self) -> Iterator[np.ndarray]:
        framing = self.framing
        assert framing, "the pictures have no size yet"

        def decode(index: int) -> np.ndarray:
            return framing.apply(self.origin.picture(index, framing.decode_side))

        return in_order(decode, self.indices.tolist(), _DECODED_AHEAD)


Pixels = Tensor | Pictures


def as_picture(array: np.ndarray) -> "Image.Image":
    from PIL import Image

    return Image.fromarray(array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array)


def framed(pixels: Pixels, framing: Framing) -> Pixels:
    if isinstance(pixels, Pictures):
        return replace(pixels, framing=framing)
    if tuple(pixels.shape[1:]) == framing.shape:
        return pixels
    return Pictures(Arrays(pixels), torch.arange(len(pixels)), framing)


def batches(pixels: Pixels, size: int) -> Iterator[Tensor]:
    if isinstance(pixels, Tensor):
        yield from (pixels[start : start + size] for start in range(0, len(pixels), size))
        return
    decoded = pixels.decoded()
    while batch := list(islice(decoded, size)):
        yield torch.from_numpy(np.stack(batch))


def loaded(pixels: Pixels) -> Tensor:
    if isinstance(pixels, Tensor):
        return pixels
    whole = np.empty(pixels.shape, np.uint8)
    for row, picture in enumerate(pixels.decoded()):
        whole[row] = picture
    return torch.from_numpy(whole)


def fingerprints(pixels: Pixels) -> Tensor:
    """64 bits for each image, by which it is known when it comes again: of a file's bytes, or of an array's."""
    if isinstance(pixels, Tensor):
        return Arrays(pixels).fingerprints(torch.arange(len(pixels)))
    return pixels.origin.fingerprints(pixels.indices)


def contents(pixels: Pixels) -> Tensor:
    """What to digest in order to tell one set of images from another, without decoding any."""
    return pixels if isinstance(pixels, Tensor) else fingerprints(pixels)
