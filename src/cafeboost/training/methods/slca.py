"""Zhang et al., "SLCA: Slow Learner with Classifier Alignment for Continual Learning", ICCV 2023."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.nn.heads import Head
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.losses.classification import CrossEntropy
from cafeboost.training.method import Base
from cafeboost.training.networks.net import Calibrator, Net
from cafeboost.training.stage import Loss, Phase, Plan, Stage, Step, Task

_RIDGE = 1e-4


class Gaussians(nn.Module):
    """Each class's features, as they were when its images came."""

    counts: Tensor
    means: Tensor
    scatters: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, shape in (("counts", ()), ("means", (width,)), ("scatters", (width, width))):
            self.register_buffer(name, torch.zeros(0, *shape))

    def add_classes(self, count: int) -> None:
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, torch.cat([buffer, torch.zeros(count, *buffer.shape[1:]).to(buffer)]))

    def observe(self, label: int, features: Tensor) -> None:
        before, mean = self.counts[label].clone(), features.mean(0)
        share, gap = len(features) / (before + len(features)), mean - self.means[label]
        self.scatters[label] += (features - mean).T @ (features - mean) + before * share * gap.outer(gap)
        self.means[label] += share * gap
        self.counts[label] += len(features)

    def covariance(self, label: int) -> Tensor:
        covariance = self.scatters[label].cpu().double() / max(1.0, float(self.counts[label]) - 1)
        ridge = max(_RIDGE, 1e-5 * float(covariance.diagonal().max()))  # above the stored values' rounding
        return covariance + ridge * torch.eye(len(covariance))


class AlignedHead(Calibrator):
    """Answers in the head's place. The next phase goes on from the head that was not aligned."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = copy.deepcopy(head)

    def forward(self, logits: Tensor, features: Tensor, head: Head) -> Tensor:
        return self.head(features)[1]


def _gaussians(net: Net) -> Gaussians:
    return cast(Gaussians, net.lasting["slca"])


def measure_gaussians(phase: Phase) -> None:
    features = phase.features()
    for label in phase.labels.unique().tolist():
        _gaussians(phase.net).observe(label, features[phase.labels == label])


def copy_head(phase: Phase) -> None:
    phase.net.get_submodule("calibrators.slca.head").load_state_dict(phase.net.head.state_dict())


def draw_features(phase: Phase, count: int) -> tuple[Tensor, Tensor]:
    """Draws from every class's Gaussian. An older class's mean is shortened more, by up to a tenth."""
    gaussians, blocks = _gaussians(phase.net), phase.net.head.weights
    factors = [0.9 + 0.1 * (index + 1) / len(blocks) for index, block in enumerate(blocks) for _ in block]
    drawn = []
    for label, factor in enumerate(factors):
        root, mean = torch.linalg.cholesky(gaussians.covariance(label)), gaussians.means[label]
        drawn.append(factor * mean + (torch.randn(count, len(root)).double() @ root.T).to(mean))
    return torch.cat(drawn), torch.arange(len(factors)).repeat_interleave(count)


@dataclass(frozen=True)
class NormalisedLogits(Loss):
    """Cross-entropy of the logits, divided by the mean length of each task's logits."""

    temperature: float
    static = True

    def __call__(self, step: Step) -> Tensor:
        by_task = step.out.logits.split([len(block) for block in step.net.head.weights if len(block)], dim=1)
        length = torch.stack([each.norm(dim=1, keepdim=True) + 1e-7 for each in by_task]).mean(0)
        return F.cross_entropy(step.out.logits / length / self.temperature, step.labels)


class SLCA(Base):
    """Fine-tunes a pretrained backbone slowly, then aligns the head on features drawn from class Gaussians."""

    name = "slca"
    title = "SLCA"
    keeps = "nothing"
    for_transformers = True
    refuses = dict.fromkeys(["mer", "refill"], "it acts on the head that alignment replaces") | {
        "cafeboost": "its module would carry the features away from the stored Gaussians"
    }

    backbone_rate: NonNegativeFloat = 0.01
    """The backbone's learning rate, relative to the head's."""
    draws: PositiveInt = 256
    """Features drawn for each class in each epoch of the alignment."""
    temperature: PositiveFloat = 0.1
    """Of the normalised logits in the alignment."""
    align: Schedule = Schedule(epochs=5, batch_size=256, lr=0.01, decay="cosine")

    def grow(self, net: Net, task: Task) -> None:
        if not task.index:
            net.lasting["slca"] = Gaussians(net.head.width)
        elif self.align.epochs:
            net.calibrators["slca"] = AlignedHead(net.head)
        _gaussians(net).add_classes(task.new)

    def plan(self, plan: Plan, task: Task) -> Plan:
        plan = plan.edit("main", rates={"backbone": self.backbone_rate} | task.old_rows_frozen)
        plan = plan.add(Stage("gaussians", "remember", (measure_gaussians,)))
        if not task.index:
            return plan
        plan = plan.edit("main", criterion=CrossEntropy(new_only=task.new > 1))
        align = Stage(
            "align",
            "calibrate",
            (copy_head,),
            self.align,
            draw=partial(draw_features, count=self.draws),
            rates={"": 0.0, "calibrators.slca": 1.0},
            calibrators=frozenset({"slca"}),
            criterion=NormalisedLogits(self.temperature),
        )
        return plan.add(align) if self.align.epochs else plan

    def ignored(self, plan: Plan, task: Task) -> dict[str, str]:
        return {} if self.align.epochs else dict.fromkeys(["draws", "temperature"], "slca.align has no epochs")
