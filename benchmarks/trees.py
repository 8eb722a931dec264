"""Generated trees in ImageNet's layout."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image


def write_tree(root: Path, classes: int, counts: dict[str, int], size: tuple[int, int]) -> Path:
    """`counts` are each split's files per class. A class's files are links to one JPEG, so a million are quick."""
    random = np.random.default_rng(0)
    for label in range(classes):
        blots = Image.fromarray(random.integers(0, 256, (max(4, size[1] // 4), max(4, size[0] // 4), 3), np.uint8))
        blots.resize(size, Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG", quality=90)
        for split, count in counts.items():
            (folder := root / split / f"n{label:08}").mkdir(parents=True)
            first, *others = (f"{folder}{os.sep}n{label:08}_{number}.JPEG" for number in range(count))
            Path(first).write_bytes(file.getvalue())
            for path in others:
                os.link(first, path)
    return root
