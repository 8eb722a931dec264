"""Zhao et al., "Maintaining Discrimination and Fairness in Class Incremental Learning", CVPR 2020."""

from functools import partial

import torch
from pydantic import PositiveFloat

from cafeboost.training.losses.distillation import shared_by_class_count
from cafeboost.training.method import Base
from cafeboost.training.stage import Phase, Plan, Stage, Task


def align_weights(phase: Phase, method: str) -> None:
    """Scales the new classes' weights to the old ones' mean length. `method` has the setting `head_rate`."""
    *old, new = phase.net.head.weights
    factor = torch.cat(old).norm(dim=1).mean() / new.norm(dim=1).mean()
    new.mul_(factor)
    if factor > 1:
        phase.progress.note(
            f"{method} lengthened the new classes' weights {factor:.2f} times, which favours them further; "
            f"it needs longer increments or a higher {method}.head_rate, so that they outgrow the old ones"
        )


def with_aligning(plan: Plan, task: Task, method: str) -> Plan:
    return plan.add(Stage("align", "calibrate", (partial(align_weights, method=method),))) if task.new else plan


class WA(Base):
    """Rescales the new classes' weights to the old ones' mean length."""

    name = "wa"
    title = "WA"
    needs_new_classes = "the aligning of weights"

    temperature: PositiveFloat = 2.0
    """Softens both softmaxes of the distillation loss."""
    head_rate: PositiveFloat = 1.0
    """The head's learning rate in increments, relative to the rest. Short ones need more for new rows to grow."""
    fast_biases: bool = False
    """Whether the biases take `head_rate` too. They then favour new classes, which aligning does not correct."""

    def plan(self, plan: Plan, task: Task) -> Plan:
        if not task.index:
            return plan
        rates = {"head" if self.fast_biases else "head.weights": self.head_rate}
        plan = shared_by_class_count(plan.edit("main", rates=rates), task, self.temperature)
        return with_aligning(plan, task, self.name)
