"""What every backbone offers."""

import copy
from collections.abc import Iterable
from typing import NamedTuple, Self

from torch import Tensor, nn


class Trunk(NamedTuple):
    """A backbone's output: one feature vector per image and, on request, its stages' maps."""

    pooled: Tensor
    maps: tuple[Tensor, ...] = ()

    def take(self, rows: Tensor | slice) -> "Trunk":
        return Trunk(self.pooled[rows], tuple(each[rows] for each in self.maps))


class Backbone(nn.Module):
    width: int

    def forward(self, images: Tensor, taps: bool = False) -> Trunk:
        raise NotImplementedError

    def study(self, batches: Iterable[Tensor]) -> None:
        """See the base phase's images, as `forward` would get them, before any training."""

    def frozen(self) -> Self:
        """A copy for inference only, as fast as the backbone can make it."""
        return copy.deepcopy(self).eval().requires_grad_(False)
