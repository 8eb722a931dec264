"""Resizes and crops a picture of any size to a network's input."""

from typing import Annotated, Literal, Self

import numpy as np
from PIL import Image
from pydantic import Field

from cafeboost.core.settings import Settings

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
_Side = Annotated[int, Field(gt=0, le=8192)]


class Framing(Settings):
    """Resize to `resize`, then cut `size` out of the centre. Both are height and width."""

    size: tuple[_Side, _Side]
    resize: tuple[_Side, _Side]
    fit: Literal["cover", "stretch", "contain"] = "cover"
    """`cover` and `contain` keep the aspect, so that the picture covers `resize` or lies inside it."""
    interpolation: Interpolation = "bicubic"
    channels: Literal[1, 3] = 3
    grey_bits: int | None = Field(default=None, ge=8, le=16)
    """The depth of grey pictures that are stored in 16 bits. Without it, each is judged by its own values."""
    fill: tuple[int, int, int] = (0, 0, 0)
    """The colour of any part that the picture does not reach."""
    rounding: Literal["down", "nearest"] = "down"
    """An odd margin is halved and rounded `down` as in transformers, or to the `nearest` even number as in timm."""

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> Self:
        """Return the framing for a network that takes images of this height, width and number of channels."""
        return cls.parse({"size": shape[:2], "resize": shape[:2], "channels": 1 if shape[2] == 1 else 3})

    def scaled_to(self, side: int) -> Self:
        """Return the same view, with `side` pixels along its shorter side."""
        size, resize = (tuple(round(n * side / min(self.size)) for n in pair) for pair in (self.size, self.resize))
        return self.model_copy(update={"size": size, "resize": resize})

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.size, self.channels

    @property
    def decode_side(self) -> int:
        """A JPEG that is decoded no smaller than this gives nearly the pixels of a full decode."""
        return 2 * max(self.resize)

    def apply(self, picture: Image.Image) -> np.ndarray:
        mode = "L" if self.channels == 1 else "RGB"
        height, width = self._resized(picture.height, picture.width)
        top, left = self._margin(height - self.size[0]), self._margin(width - self.size[1])
        # Only the part that stays is resampled: all of a thin panorama, enlarged, would fill the memory.
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + self.size[1], width), min(top + self.size[0], height)
        box = (*(x * picture.width / width for x in (x0, x1)), *(y * picture.height / height for y in (y0, y1)))
        resample = Image.Resampling[self.interpolation.upper()]
        part = picture.resize((x1 - x0, y1 - y0), resample, (box[0], box[2], box[1], box[3]))
        framed = Image.new("RGB", self.size[::-1], self.fill).convert(mode)
        framed.paste(part.convert(mode), (x0 - left, y0 - top))
        return np.atleast_3d(np.asarray(framed))

    def _margin(self, excess: int) -> int:
        if self.rounding == "down":
            return excess // 2
        return round(excess / 2) if excess > 0 else -(-excess // 2)  # the smaller half of any padding comes first

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        if self.fit == "stretch":
            return self.resize
        tall, wide = self.resize
        whole = round if (self.fit, self.rounding) == ("contain", "nearest") else int
        if (tall * width > wide * height) == (self.fit == "cover"):
            return tall, max(1, whole(tall * width / height))
        return max(1, whole(wide * height / width)), wide
