"""Adapters are small trained layers beside a frozen transformer's MLPs (Chen et al., AdaptFormer, 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.transformer import Transformer

_SCALE = _DROPOUT = 0.1


class Adapter(nn.Module):
    """This is a bottleneck of two layers, whose output starts at zero."""

    def __init__(self, width: int, bottleneck: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return _SCALE * self.up(F.dropout(self.down(x).relu(), _DROPOUT, self.training))


class Adapted(Backbone):
    """Gives a transformer sets of adapters. Training runs the newest set; inference joins the features of all."""

    def __init__(self, backbone: Backbone, bottleneck: int, with_plain: bool = False) -> None:
        super().__init__()
        self.transformer, self.sets = Transformer(backbone), nn.ModuleList()
        self.with_plain = with_plain  # the feature without any adapter follows the others
        self.width = backbone.width * with_plain
        self.add(bottleneck)

    def add(self, bottleneck: int) -> None:
        width = self.transformer.width
        self.sets.append(nn.ModuleList(Adapter(width, bottleneck) for _ in range(self.transformer.depth)))
        self.width += width

    def forward(self, images: Tensor, taps: bool = False) -> BackboneOutput:
        transformer, sets = self.transformer, [*self.sets]
        features = [
            transformer.pool(transformer.tokens(images, adapters=each))
            for each in (sets[-1:] if self.training else sets)
        ]
        if self.with_plain and not self.training:
            features.append(transformer(images).pooled)
        return BackboneOutput(torch.cat(features, dim=1))
