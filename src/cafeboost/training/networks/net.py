"""Defines the whole classifier, and the places where a method can put a module of its own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.core.errors import InputError
from cafeboost.nn.heads import Head
from cafeboost.training.networks.backbone import Backbone, BackboneOutput

if TYPE_CHECKING:
    from cafeboost.training.networks.pretrained import Blueprint

Source = Literal["features", "pooled", "map"]


@dataclass(frozen=True, eq=False)
class Output:
    maps: tuple[Tensor, ...]  # empty unless the stage asks for `taps`
    pooled: Tensor  # before the necks
    features: Tensor  # after them: what the head and the read-outs see
    similarities: Tensor  # the head's scores before its scale, such as cosines
    logits: Tensor
    aside: tuple[Tensor, ...] = ()  # the backbone's, in a step that runs it

    def read(self, source: Source) -> Tensor:
        """Return one vector per image; `map` is the last feature map, pooled to 2 x 2."""
        if source == "map":
            return F.adaptive_avg_pool2d(self.maps[-1].float(), 2).flatten(1)
        return self.features if source == "features" else self.pooled


class Neck(nn.Module):
    """Transforms features on their way to the head. It is on unless a stage switches it off."""

    reads_map = False

    def forward(self, features: Tensor, trunk: BackboneOutput) -> Tensor:
        raise NotImplementedError

    def widen(self, extra: int) -> None:
        """Take and return features that have this many more values at their end."""
        raise InputError(f"{type(self).__name__} defines no `widen`, so it cannot follow a backbone that grows")


class Calibrator(nn.Module):
    """Corrects logits. It is on at inference, and in training only if a stage switches it on."""

    in_teacher: ClassVar[bool] = False

    def forward(self, logits: Tensor, features: Tensor, head: Head) -> Tensor:
        raise NotImplementedError


class Net(nn.Module):
    """Joins a backbone, necks, a head and calibrators.

    `lasting` and `temporary` hold modules that only training uses. The former are stored with the model, and the
    latter are dropped when the phase ends.
    """

    blueprint: "Blueprint | None" = None  # of the pretrained network that it started from
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, head: Head, channels: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.necks = nn.ModuleDict()
        self.head = head
        self.calibrators = nn.ModuleDict()
        self.lasting, self.temporary = nn.ModuleDict(), nn.ModuleDict()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))

    def normalise_by(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Set each channel's statistics, for pixels scaled to 0..1."""
        self.mean.copy_(torch.tensor(mean) * 255)
        self.std.copy_(torch.tensor(std) * 255)

    def widen(self, extra: int) -> None:
        """Make room in the necks and the head for a backbone whose features have grown by this many values."""
        for part in (*self.necks.values(), self.head):
            part.widen(extra)  # type: ignore[operator]

    def prepare(self, pixels: Tensor) -> Tensor:
        """Turn pixels (count x height x width x channels, 0 to 255) into the backbone's input, in channels_last."""
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)

    def needs_maps(self, without: Collection[str] = ()) -> bool:
        return any(neck.reads_map for name, neck in self.necks.items() if name not in without)

    def features(self, trunk: BackboneOutput, without: Collection[str] = ()) -> Tensor:
        features = trunk.pooled
        for name, neck in self.necks.items():
            if name not in without:
                features = neck(features, trunk)
        return features

    def finish(
        self, trunk: BackboneOutput, without: Collection[str] = (), calibrators: Collection[str] | None = None
    ) -> Output:
        """Run all that follows the backbone, less the necks in `without`. By default all calibrators apply."""
        features = self.features(trunk, without)
        similarities, logits = self.head(features)
        for name, calibrator in self.calibrators.items():
            if calibrators is None or name in calibrators:
                logits = calibrator(logits, features, self.head)
        return Output(trunk.maps, trunk.pooled, features, similarities, logits, trunk.aside)

    def forward(self, pixels: Tensor) -> Output:
        return self.finish(self.backbone(self.prepare(pixels), self.needs_maps()))
