"""An add-on in one file: cafeboost run --method replay+examples/relations.py --set relations.weight=20"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

import cafeboost as cb


@dataclass(frozen=True)
class KeepRelations(cb.Loss):
    weight: float

    def __call__(self, step: cb.Step) -> Tensor:
        student, teacher = F.normalize(step.out.features), F.normalize(step.teacher.features)
        return self.weight * F.mse_loss(student @ student.T, teacher @ teacher.T)


class Relations(cb.AddOn):
    """Keeps the cosines between a batch's images as the previous model saw them."""

    name = "relations"

    weight: float = 10.0
    """Of the loss."""

    def plan(self, plan: cb.Plan, task: cb.Task) -> cb.Plan:
        return plan.with_term("main", "relations", KeepRelations(self.weight)) if task.index else plan
