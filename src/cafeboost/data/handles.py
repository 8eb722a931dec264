"""A handle stands for one picture, and is small enough to send to another process, which decodes it."""

import io
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cafeboost.data import regions
from cafeboost.data.framing import Framing
from cafeboost.data.photos.decode import open_picture, opened

SMALLEST_AREA, WIDEST_ASPECT = 0.08, 4 / 3
_CROP_ATTEMPTS = 10
_DECODED_PER_CROPPED = 4  # so that a large JPEG's smallest crop is still not enlarged


class Encoded(NamedTuple):
    name: str  # for errors; the path of the whole file, unless `span` or `content` is given
    span: tuple[str, int, int] | None = None  # a file, and the picture's start and length in it
    content: bytes | None = None
    upright: bool = True  # false ignores EXIF's orientation
    box: regions.Box = regions.WHOLE  # the part that is meant

    @property
    def is_file(self) -> bool:
        return self.span is None and self.content is None

    def source(self) -> str | io.BytesIO:
        """Return what to give a decoder: the path of a whole file, or else the bytes under their name."""
        if self.is_file:
            return self.name
        file = io.BytesIO(self.read())
        file.name = self.name
        return file

    def read(self) -> bytes:
        if self.content is not None:
            return self.content
        path, start, length = self.span or (self.name, 0, -1)
        with opened(path) as file:
            file.seek(start)
            return file.read(length)


Handle = Encoded | np.ndarray


def as_picture(handle: Handle, at_least: int | None = None, bits: int | None = None) -> Image.Image:
    if isinstance(handle, np.ndarray):
        return Image.fromarray(handle[..., 0] if handle.ndim == 3 and handle.shape[2] == 1 else handle)
    if handle.box == regions.WHOLE:
        return open_picture(handle.source(), at_least, handle.upright, bits=bits)
    left, top, right, bottom = handle.box
    at_least = at_least and math.ceil(at_least / min(right - left, bottom - top))
    return regions.cropped(open_picture(handle.source(), at_least, handle.upright, bits=bits), handle.box)


class FramedPicture(NamedTuple):
    """A picture that is yet to be decoded and framed. With `crop`, a random part is resized to that side instead."""

    handle: Handle
    framing: Framing
    crop: int | None = None
    chance: Sequence[float] = ()  # decides the part

    def pixels(self) -> np.ndarray:
        handle, framing, crop, chance = self
        if not crop:
            if isinstance(handle, np.ndarray) and handle.shape == framing.shape:
                return handle
            return framing.apply(as_picture(handle, framing.decode_side, framing.grey_bits))
        picture = as_picture(handle, _DECODED_PER_CROPPED * crop, framing.grey_bits)
        part = picture.crop(random_box(*picture.size, random.Random(repr(tuple(chance)))))
        resized = part.resize((crop, crop), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(resized.convert("L" if framing.channels == 1 else "RGB")))


def random_box(width: int, height: int, chance: random.Random) -> tuple[int, int, int, int]:
    """Draw the left, top, right and bottom of ImageNet's training crop (Szegedy et al., 2015), as torchvision does."""
    for _ in range(_CROP_ATTEMPTS):
        area, aspect = width * height * chance.uniform(SMALLEST_AREA, 1), WIDEST_ASPECT ** chance.uniform(-1, 1)
        wide, tall = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < wide <= width and 0 < tall <= height:
            left, top = chance.randint(0, width - wide), chance.randint(0, height - tall)
            return left, top, left + wide, top + tall
    wide, tall = min(width, round(height * WIDEST_ASPECT)), min(height, round(width * WIDEST_ASPECT))
    left, top = (width - wide) // 2, (height - tall) // 2
    return left, top, left + wide, top + tall
