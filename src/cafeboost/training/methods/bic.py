"""Wu et al., "Large Scale Incremental Learning", CVPR 2019."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from cafeboost.core.errors import InputError
from cafeboost.nn.heads import Head
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.losses.classification import CrossEntropy
from cafeboost.training.losses.distillation import shared_by_class_count
from cafeboost.training.method import Base
from cafeboost.training.networks.net import Calibrator, Net
from cafeboost.training.stage import Loss, Phase, Plan, Stage, Step, Task


class BiasLayer(Calibrator):
    """Scales and shifts the newest task's logits. Earlier corrections live on through the teacher."""

    in_teacher = True

    def __init__(self) -> None:
        super().__init__()
        self.alpha, self.beta = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))

    def forward(self, logits: Tensor, features: Tensor, head: Head) -> Tensor:
        old = logits.shape[1] - head.weights[-1].shape[0]
        return torch.cat([logits[:, :old], self.alpha * logits[:, old:] + self.beta], dim=1)


@dataclass(frozen=True)
class ShiftPenalty(Loss):
    weight: float
    static = True

    def __call__(self, step: Step) -> Tensor:
        return self.weight * step.net.get_parameter("calibrators.bic.beta").square()


def split(phase: Phase, count: int, held_out: bool) -> Tensor:
    """Chooses as rows `count` random images of every class, or all the others. Each class keeps one to train on."""
    labels = phase.labels.cpu()
    shuffled = torch.randperm(len(labels), generator=phase.stream("held out"))
    held = torch.zeros(len(labels), dtype=torch.bool)
    for label in range(phase.task.classes):
        held[shuffled[labels[shuffled] == label][1 : 1 + count]] = True
    return (held == held_out).nonzero()[:, 0].to(phase.labels.device)


class BiC(Base):
    """Corrects the new classes' logits on a balanced, held-out split."""

    name = "bic"
    title = "BiC"
    needs_new_classes = "the bias correction"

    temperature: PositiveFloat = 2.0
    """Softens both softmaxes of the distillation loss."""
    held_out: float = Field(default=0.1, gt=0, le=0.5)
    """Images held out per class, as a share of its exemplars, rounded up."""
    penalty: NonNegativeFloat = 0.05
    """Weight of the squared shift while fitting the correction."""
    fit: Schedule = Schedule(epochs=200, batch_size=1024, optimizer="adam", lr=0.05, weight_decay=0.0, decay="cosine")

    def grow(self, net: Net, task: Task) -> None:
        if task.index:
            net.calibrators["bic"] = BiasLayer()

    def plan(self, plan: Plan, task: Task) -> Plan:
        if not task.exemplars or task.exemplars < 2:
            raise InputError("bic holds out some of each class's exemplars, so it needs at least 2 per class")
        if not task.index:
            return plan
        count = math.ceil(round(self.held_out * task.exemplars, 9))
        plan = shared_by_class_count(plan, task, self.temperature)
        if not task.new:
            return plan
        return plan.edit("main", rows=partial(split, count=count, held_out=False)).add(
            Stage(
                "correct bias",
                "calibrate",
                schedule=self.fit,
                rows=partial(split, count=count, held_out=True),
                rates={"": 0.0, "calibrators.bic": 1.0},
                freeze_statistics=True,
                calibrators=frozenset({"bic"}),
                criterion=CrossEntropy(),
                terms={"shift": ShiftPenalty(self.penalty)},
            )
        )
