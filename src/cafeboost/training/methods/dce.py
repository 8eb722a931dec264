"""Distilling the colliding effect: Hu et al., "Distilling Causal Effect of Data", CVPR 2021."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from cafeboost.core.errors import InputError
from cafeboost.nn.dde import blend_logits, colliding_effect, nearest_neighbours
from cafeboost.training.losses.classification import Likelihood
from cafeboost.training.method import AddOn
from cafeboost.training.stage import Loss, Phase, Plan, Rows, Step, Task, Watcher

Weighting = Literal["top-n", "variant1", "variant2"]


def find_neighbours(phase: Phase, wanted: int, weighting: Weighting, augmented: bool, among: Rows | None) -> None:
    """Notes each row's neighbours among the new classes' images, as the teacher sees them, and the weights."""
    rows = among(phase) if among else torch.arange(len(phase.labels), device=phase.labels.device)
    candidates = rows[phase.labels[rows] >= phase.task.old]
    count = min(wanted, len(candidates) - 1)
    if count < wanted and "neighbours" not in phase.notes:
        phase.progress.note(f"the new classes have so few images that each gets {count} neighbours")
    cosines, phase.notes["neighbours"] = nearest_neighbours(phase.teacher_features(augmented), candidates, count)
    shares = (cosines if weighting == "variant2" else torch.zeros_like(cosines)).softmax(1)
    theirs = shares * (2 / 3 if weighting == "variant1" else 1 / 2)
    phase.notes["weights"] = torch.cat([1 - theirs.sum(1, keepdim=True), theirs], dim=1)


def fill_table(phase: Phase) -> None:
    phase.notes["logits"] = phase.output().logits


@dataclass(frozen=True)
class UpdateTable(Watcher):
    static = True

    def __call__(self, step: Step) -> None:
        step.notes["logits"].index_copy_(0, step.rows, step.out.logits)


@dataclass(frozen=True)
class CollidingEffect(Loss):
    """The host's criterion, on a blend of a sample's prediction with its neighbours', which are constants."""

    host: Loss
    probabilities: bool
    exact: bool

    @property
    def static(self) -> bool:  # type: ignore[override]
        return self.host.static

    def __call__(self, step: Step) -> Tensor:
        neighbours, weights = step.notes["neighbours"][step.rows], step.notes["weights"][step.rows]
        if not neighbours.numel():
            return self.host(step)
        theirs = step.peek(neighbours.flatten()).logits if self.exact else step.notes["logits"][neighbours.flatten()]
        logits, theirs = step.out.logits, theirs.unflatten(0, neighbours.shape)
        if self.probabilities and isinstance(self.host, Likelihood):
            surprise = partial(self.host.surprise, task=step.task)
            return self.host.weight * colliding_effect(logits, theirs, step.labels, weights, criterion=surprise)
        return self.host(replace(step, out=replace(step.out, logits=blend_logits(logits, theirs, weights))))


class DCE(AddOn):
    """Blends each prediction with those of its neighbours in the teacher's feature space."""

    name = "dce"
    title = "DCE"
    needs_new_classes = "the blend with neighbours"

    neighbours: PositiveInt = 10
    """Per image."""
    weights: Weighting = "top-n"
    """`top-n` (the image weighs 1/2), `variant1` (1/3) or `variant2` (1/2, and neighbours by similarity)."""
    blend: Literal["probabilities", "logits"] = "probabilities"
    """`probabilities` (the authors' code) or `logits` (their supplement)."""
    form: Literal["exact", "fast"] = "exact"
    """`exact` runs the neighbours at every step; `fast` finds them once and reads their last prediction."""

    def plan(self, plan: Plan, task: Task) -> Plan:
        self.need_forgetting(task)
        main, exact = plan["main"], self.form == "exact"
        if not (task.index and task.new and main.criterion):
            return plan
        if self.blend == "probabilities" and not isinstance(main.criterion, Likelihood):
            raise InputError("dce cannot blend probabilities under a loss that has no softmax; set dce.blend=logits")
        plan = plan.edit("main", criterion=CollidingEffect(main.criterion, self.blend == "probabilities", exact))
        search = partial(
            find_neighbours, wanted=self.neighbours, weighting=self.weights, augmented=exact, among=main.rows
        )
        if exact:
            return plan.edit("main", before_epoch=(*main.before_epoch, search))
        return plan.edit("main", setup=(*main.setup, search, fill_table), watch=(*main.watch, UpdateTable()))
