"""Smith et al., "CODA-Prompt: COntinual Decomposed Attention-based Prompting", CVPR 2023."""

from dataclasses import dataclass

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.core.errors import InputError
from cafeboost.training.losses.classification import CrossEntropy
from cafeboost.training.method import Base
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.net import Net
from cafeboost.training.networks.transformer import Transformer
from cafeboost.training.stage import Loss, Plan, Step, Task

_PARTS = ("keys", "attention", "prompts")


class Components(Backbone):
    """A block's prefix is a sum of components, each weighted by how well the attended feature matches its key.

    Each of the three parts has a parameter for every task: blocks x components x values.
    """

    def __init__(self, backbone: Backbone, blocks: tuple[int, ...], length: int, count: int) -> None:
        super().__init__()
        self.transformer, self.width, self.blocks, self.length = Transformer(backbone), backbone.width, blocks, length
        self.keys, self.attention, self.prompts = nn.ParameterList(), nn.ParameterList(), nn.ParameterList()
        self.add(count)

    def add(self, count: int) -> None:
        """Add components of unit length, at right angles to each other and to the old ones while there is room."""
        for name, size in zip(_PARTS, (self.width, self.width, 2 * self.length * self.width), strict=True):
            part, new = getattr(self, name), torch.randn(len(self.blocks), count, size)
            rows = torch.cat([*(each.detach().cpu() for each in part), new], dim=1)
            new = torch.linalg.qr(rows.mT).Q.mT[:, -count:] if rows.shape[1] <= size else F.normalize(new, dim=2)
            part.append(nn.Parameter(new.contiguous()))

    def parts(self) -> list[Tensor]:
        return [torch.cat(list(getattr(self, name)), dim=1) for name in _PARTS]

    def forward(self, images: Tensor, taps: bool = False) -> BackboneOutput:
        query, (keys, attention, prompts) = self.transformer(images).pooled.detach(), self.parts()
        weights = (F.normalize(query[:, None, None] * attention, dim=3) * F.normalize(keys, dim=2)).sum(3)
        prefixes = (weights.transpose(0, 1) @ prompts).unflatten(2, (2, self.length, self.width))
        tokens = self.transformer.tokens(images, prefixes=dict(zip(self.blocks, prefixes.unbind(0), strict=True)))
        return BackboneOutput(self.transformer.pool(tokens))


@dataclass(frozen=True)
class Orthogonality(Loss):
    weight: float
    static = of_backbone = True

    def __call__(self, step: Step) -> Tensor:
        assert isinstance(step.net.backbone, Components)
        grams = torch.cat([part @ part.mT for part in step.net.backbone.parts()])
        return self.weight * (grams - torch.eye(grams.shape[1], device=grams.device)).square().mean((1, 2)).sum()


class CodaPrompt(Base):
    """A frozen transformer whose prefixes are attention-weighted sums of components. Each task adds some."""

    name = "coda-prompt"
    title = "CODA-Prompt"
    keeps = "nothing"
    for_transformers = True

    components: PositiveInt = 10
    """Added by each task. The authors share 100 among all the tasks."""
    length: PositiveInt = 4
    """Keys, and as many values, in a block's prefix. The authors count both, and so call it 8."""
    blocks: tuple[NonNegativeInt, ...] = Field(default=(0, 1, 2, 3, 4), min_length=1)
    """The blocks, counted from 0, that get a prefix."""
    orthogonality: NonNegativeFloat = 0.0
    """Weight of the penalty on components that are not orthonormal."""

    def backbone_from(self, given: Backbone) -> Backbone:
        return Components(given, self.blocks, self.length, self.components)

    def grow(self, net: Net, task: Task) -> None:
        assert isinstance(net.backbone, Components)
        if task.index:
            net.backbone.add(self.components)

    def plan(self, plan: Plan, task: Task) -> Plan:
        if len(set(self.blocks)) < len(self.blocks):
            raise InputError("coda-prompt.blocks names a block twice")
        old = [f"backbone.{part}.{index}" for part in _PARTS for index in range(task.index)]
        plan = plan.edit("main", rates=dict.fromkeys(["backbone.transformer", *old], 0.0) | task.old_rows_frozen)
        if self.orthogonality:
            plan = plan.with_term("main", "orthogonality", Orthogonality(self.orthogonality))
        return plan.edit("main", criterion=CrossEntropy(new_only=task.new > 1)) if task.index else plan
