"""Zhou et al., "Expandable Subspace Ensemble for Pre-Trained Model-Based Class-Incremental Learning", CVPR 2024."""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.nn.heads import CosineHead, Head
from cafeboost.nn.means import class_sums
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.losses.classification import CrossEntropy
from cafeboost.training.method import Base
from cafeboost.training.networks.adapters import Adapted
from cafeboost.training.networks.backbone import Backbone
from cafeboost.training.networks.net import Net
from cafeboost.training.stage import Loss, Phase, Plan, Stage, Step, Task

_SCALE = 16.0  # from cosines to logits; it changes no answer


class Prototypes(Head):
    """Sums a cosine for each adapter's subspace. A class's own has weight 1, and the others share `alpha`."""

    counts: Tensor

    def __init__(self, width: int, alpha: float) -> None:
        super().__init__(width)
        self.subspace, self.alpha = width, alpha
        self.register_buffer("counts", torch.zeros(0))

    def grow(self, classes: int) -> None:
        self.weights.append(nn.Parameter(torch.zeros(classes, self.width)))
        self.counts = F.pad(self.counts, (0, classes))

    def by_task(self) -> list[Tensor]:
        """Return views of the prototypes of each task that has an adapter, as classes x subspaces x width."""
        return [block.unflatten(1, (-1, self.subspace)) for block in self.weights if len(block)]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        tasks, weighted = self.by_task(), []
        for own, prototypes in enumerate(tasks):
            is_own = torch.arange(len(tasks), device=features.device)[:, None] == own
            shares = torch.where(is_own, 1.0, self.alpha / max(1, len(tasks) - 1))
            weighted.append((shares * F.normalize(prototypes, dim=2)).flatten(1))
        units = F.normalize(features.unflatten(1, (-1, self.subspace)), dim=2).flatten(1)
        cosines = F.linear(units, torch.cat(weighted)[:, -features.shape[1] :])
        return cosines, _SCALE * cosines


@dataclass(frozen=True)
class ProxyLoss(Loss):
    """Cross-entropy of a cosine classifier that reads the newest subspace, and is dropped afterwards."""

    static = True

    def __call__(self, step: Step) -> Tensor:
        proxy = step.net.temporary["ease"]
        assert isinstance(proxy, CosineHead)
        logits = proxy(step.out.features[:, -proxy.width :])[1]
        return CrossEntropy(new_only=step.task.new > 1).surprise(logits, step.labels, step.task).mean()


def complete_prototypes(phase: Phase) -> None:
    """Measures the prototypes of this phase's classes, and synthesises the old ones' in every later subspace."""
    head, classes = phase.net.head, phase.task.classes
    assert isinstance(head, Prototypes)
    sums = head.counts[:, None] * torch.cat(list(head.weights)) + class_sums(phase.features(), phase.labels, classes)
    head.counts += phase.labels.bincount(minlength=classes)
    means = (sums / head.counts.clamp(min=1)[:, None]).split([len(block) for block in head.weights])
    for block, measured in zip(head.weights, means, strict=True):
        block.copy_(measured)
    tasks = head.by_task()
    for own, old in enumerate(tasks):
        for later in range(own + 1, len(tasks)):
            witnesses = torch.cat(tasks[later:])  # the classes that were measured in both subspaces
            similarity = F.normalize(old[:, own]) @ F.normalize(witnesses[:, own]).T
            old[:, later] = similarity.softmax(1) @ witnesses[:, later]


class EASE(Base):
    """An adapter for each task, with the old classes' prototypes synthesised in the new subspaces."""

    name = "ease"
    title = "EASE"
    keeps = "nothing"
    for_transformers = True
    needs_new_classes = "the new adapter"
    refuses = dict.fromkeys(
        ["cafeboost", "dce", "mer", "cscct", "refill", "head_first.epochs"], "its head of class means never trains"
    ) | {"freeze_statistics": "only in training mode does it leave the old adapters out"}

    width: PositiveInt = 64
    """Of each adapter's bottleneck."""
    alpha: NonNegativeFloat = 0.1
    """The weight of all the other subspaces together, beside a class's own."""

    def backbone_from(self, given: Backbone) -> Backbone:
        return Adapted(given, self.width)

    def head(self, width: int) -> Head:
        return Prototypes(width, self.alpha)

    def grow(self, net: Net, task: Task) -> None:
        assert isinstance(net.backbone, Adapted)
        width = net.backbone.transformer.width
        if task.index and task.new:
            net.backbone.add(self.width)
            net.widen(width)
        net.temporary["ease"] = proxy = CosineHead(width)
        proxy.grow(task.classes)

    def plan(self, plan: Plan, task: Task) -> Plan:
        plan = plan.add(Stage("prototypes", "remember", (complete_prototypes,)))
        if not task.new:
            return plan.edit("main", schedule=Schedule(epochs=0))
        return plan.edit("main", criterion=ProxyLoss(), rates={"backbone.transformer": 0.0, "head": 0.0})
