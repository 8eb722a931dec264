"""A region is the part of a photo inside a box: left, top, right and bottom, as shares of the upright photo."""

import hashlib

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


def mark(box: Box | np.ndarray) -> int:
    """Return the bits in which a region's id differs from its photo's, so that either id gives the other."""
    if tuple(box) == WHOLE:
        return 0
    return int.from_bytes(hashlib.sha256(np.asarray(box, "<f4").tobytes()).digest()[:8], "little", signed=True)


def photo_ids(ids: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the ids of the photos that these regions are parts of."""
    found = ids.copy()
    for row in np.flatnonzero((boxes != WHOLE).any(1)):
        found[row] ^= mark(boxes[row])
    return found


def in_pixels(box: Box | np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return a box in whole pixels of a picture of this width and height. It holds at least one."""
    left, top, right, bottom = (round(float(share) * side) for share, side in zip(box, size * 2, strict=True))
    left, top = min(left, size[0] - 1), min(top, size[1] - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def in_shares(box: Box | np.ndarray, size: tuple[int, int]) -> Box | None:
    """Reverse `in_pixels`, or return None if nothing of the box lies in the picture.

    It is rounded to whole pixels first, so that every format gives a box the same id.
    """
    left, top, right, bottom = (np.rint(box).clip(0, size * 2) / (size * 2) + 0.0).tolist()  # the sum turns -0 into 0
    return (left, top, right, bottom) if left < right and top < bottom else None


def cropped(picture: Image.Image, box: Box | np.ndarray) -> Image.Image:
    return picture.crop(in_pixels(box, picture.size))


def shown(box: np.ndarray) -> Box | None:
    """Return a ledger's box as people are told it, which is None for a whole photo."""
    left, top, right, bottom = (round(share, 4) for share in box.tolist())
    return None if tuple(box) == WHOLE else (left, top, right, bottom)
