"""Labelled images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cafeboost.data import pictures
from cafeboost.data.pictures import Pixels

_IMAGES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Images:
    pixels: Pixels  # uint8, count x height x width x channels (1 or 3)
    labels: Tensor  # int64 positions in `names`
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width, channels = self.pixels.shape[1:]
        return height, width, channels

    def counts(self) -> list[int]:
        """The number of images under each name."""
        return self.labels.bincount(minlength=len(self.names)).tolist()

    def channel_statistics(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and deviation on a scale of 0 to 1, from a histogram: no copy in floats is made."""
        histogram = torch.zeros(self.shape[2], 256).double()
        for batch in pictures.batches(self.pixels, _IMAGES_AT_ONCE):
            histogram += torch.stack([plane.flatten().bincount(minlength=256) for plane in batch.unbind(3)])
        shares = histogram / histogram.sum(1, keepdim=True)
        levels = torch.arange(256).double() / 255
        mean = shares @ levels
        deviation = (shares * (levels - mean[:, None]).square()).sum(1).sqrt()
        return mean.tolist(), deviation.clamp(min=1 / 255).tolist()

    def loaded(self) -> Tensor:
        """The pixels, all in memory."""
        return pictures.loaded(self.pixels)

    def take(self, rows: Tensor | slice) -> "Images":
        return Images(self.pixels[rows], self.labels[rows], self.names)

    def relabelled(self, names: tuple[str, ...]) -> "Images":
        """The images of the classes in `names`, labelled by position in it."""
        position = {name: label for label, name in enumerate(names)}
        labels = torch.tensor([position.get(name, -1) for name in self.names], dtype=torch.int64)[self.labels]
        wanted = labels >= 0
        return Images(self.pixels if wanted.all() else self.pixels[wanted], labels[wanted], names)


@dataclass(frozen=True, eq=False)
class Tasks:
    """Each image's task, as a position in `names`, which are in the order of learning."""

    names: tuple[str, ...]
    train: Tensor
    test: Tensor | None


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Images
    test: Images | None  # with the same names as `train`
    tasks: Tasks | None = None
