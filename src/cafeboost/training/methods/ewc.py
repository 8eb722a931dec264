"""Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks", PNAS 2017.

This file uses public names only.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

import cafeboost as cb


class ByParameter(nn.Module):
    """A tensor for each of some parameters."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name.replace(".", " "), tensor.detach().clone())


def _by_name(module: nn.Module) -> dict[str, Tensor]:
    return {name.replace(" ", "."): tensor for name, tensor in module.named_buffers()}


def measure_fisher(phase: cb.Phase, batch_size: int, cap: float) -> None:
    """Averages the squared gradients of batches, and blends that with the old estimate by the classes' shares."""
    fisher, old = _by_name(phase.net.lasting["ewc"]), _by_name(phase.net.temporary["ewc"])
    sums, batches = {name: torch.zeros_like(each) for name, each in fisher.items()}, 0
    rows = torch.arange(phase.fresh, device=phase.labels.device)
    for gradients in phase.gradients(cb.CrossEntropy(), rows, batch_size):
        batches += 1
        for name in sums.keys() & gradients.keys():
            sums[name] += gradients[name].square()
    share = phase.task.new / phase.task.classes
    for name, total in sums.items():
        fisher[name].lerp_((total / max(1, batches)).clamp(max=cap), share if name in old else 1.0)


@dataclass(frozen=True)
class Penalty(cb.Loss):
    weight: float
    static = True

    def __call__(self, step: cb.Step) -> Tensor:
        fisher, old = _by_name(step.net.lasting["ewc"]), _by_name(step.net.temporary["ewc"])
        terms = [(fisher[name] * (step.net.get_parameter(name) - each).square()).sum() for name, each in old.items()]
        return self.weight * torch.stack(terms).sum() / 2


class EWC(cb.Base):
    """Holds each weight near its last value, as firmly as its Fisher information says."""

    name = "ewc"
    title = "EWC"
    keeps = "nothing"
    refuses = dict.fromkeys(["cafeboost.w0"], "it would widen the head after its Fisher information is laid out")

    weight: NonNegativeFloat = 1000.0
    """Of the penalty."""
    cap: PositiveFloat = 1e-4
    """The most Fisher information that a weight can have."""

    def grow(self, net: cb.Net, task: cb.Task) -> None:
        weights = dict(net.backbone.named_parameters("backbone")) | dict(net.head.named_parameters("head"))
        known = _by_name(net.lasting["ewc"]) if task.index else {}
        net.lasting["ewc"] = ByParameter({name: torch.zeros_like(each) for name, each in weights.items()} | known)
        net.temporary["ewc"] = ByParameter({name: weights[name] for name in known})

    def plan(self, plan: cb.Plan, task: cb.Task) -> cb.Plan:
        measure = partial(measure_fisher, batch_size=plan["main"].schedule.batch_size, cap=self.cap)
        plan = plan.add(cb.Stage("fisher", "remember", (measure,)))
        if not task.index:
            return plan.edit("main", without=frozenset({"ewc"}))  # so it is the base phase that other methods train
        plan = plan.edit("main", criterion=cb.CrossEntropy(new_only=task.new > 1))
        return plan.with_term("main", "fisher", Penalty(self.weight))
