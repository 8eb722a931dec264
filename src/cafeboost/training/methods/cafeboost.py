"""Qiu et al., "CafeBoost: Causal Feature Boost to Eliminate Task-Induced Bias", CVPR 2023, Algorithm 1.

We found no code from the authors, so whatever the paper leaves open is a setting. x is the backbone's feature and z
the module's output.
"""

from dataclasses import replace
from functools import partial
from typing import Literal, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch.nn import functional as F

from cafeboost.core.errors import InputError
from cafeboost.nn.means import class_means
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.losses.distillation import FeatureDistillation
from cafeboost.training.method import AddOn
from cafeboost.training.networks.debias import DebiasNeck
from cafeboost.training.networks.net import Net, Source
from cafeboost.training.stage import Phase, Plan, Stage, Task


def _module(net: Net) -> DebiasNeck:
    return cast(DebiasNeck, net.necks["cafeboost"])


def fill_dictionary(phase: Phase, random: bool) -> None:
    """Line 5: writes the rows of the phase's new classes, which are the means of their backbone features."""
    module, features, task = _module(phase.net), phase.features(source="pooled"), phase.task
    if task.index:
        module.dictionary[task.old :] = class_means(features, phase.labels, task.classes)[task.old :]
    else:
        module.fill(features, phase.labels, task.classes)
    if random:  # a control: random directions of the same lengths
        rows = module.dictionary[task.old :]
        noise = torch.randn(rows.shape, generator=phase.stream("dictionary")).to(rows)
        rows.copy_(F.normalize(noise) * rows.norm(dim=1, keepdim=True))
        if not task.index:
            module.start_attention(features)


def refresh_dictionary(phase: Phase, momentum: float, source: Source) -> None:
    """Equation 11: moves each row towards the present mean of its class's exemplars."""
    _module(phase.net).refresh(phase.features(phase.kept, source), phase.labels[phase.kept], momentum)


class CafeBoost(AddOn):
    """Attention over a dictionary of class means, between a slowed backbone and the head."""

    name = "cafeboost"
    title = "CafeBoost"
    rank = 80  # it edits the feature loss, whoever set it

    backbone_rate: NonNegativeFloat = 0.1
    """The backbone's learning rate in increments, relative to the module's."""
    freeze_statistics: bool = False
    """Also keep BatchNorm's statistics fixed in increments."""
    distil: Literal["z", "x", "both"] = "z"
    """What feature distillation compares: `z` (after the module), `x` (before it) or `both`."""
    dictionary: Literal["base", "grow"] = "base"
    """Rows for the `base` classes only, or `grow` them with every phase."""
    momentum: float = Field(default=0.9, ge=0, le=1)
    """Alpha of Equation 11: how much of the dictionary stays at each refresh."""
    refresh_from: Literal["x", "z"] = "x"
    """The features that refresh it: `x`, which it was filled from, or `z`."""
    width: PositiveInt | None = None
    """Output width of W1 to W4; by default the feature's."""
    init: Literal["identity", "random"] = "identity"
    """`identity` starts the path from x to z as the identity; or `random`."""
    attention: Literal["similarity", "random"] = "similarity"
    """W3 and W4 start by `similarity`, with no weight decay; or `random`, with which the attention stays uniform."""
    w0: Literal["project", "head"] = "project"
    """W0 can `project` back to the feature's width, or be the `head` itself."""
    input: Literal["pooled", "map"] = "pooled"
    """Attention reads the `pooled` feature, or each position of the last `map`."""
    control: Literal["slow-backbone", "no-dictionary", "random-dictionary"] | None = None
    """`slow-backbone` (no module), `no-dictionary` (g = 0) or `random-dictionary` (fixed)."""
    augment: bool = False
    """Train the module on augmented images, rather than on the cached features of plain and mirrored ones."""
    module: Schedule = Schedule(epochs=5, decay="linear")

    def acts_in_base_phase(self) -> bool:
        return self.control != "slow-backbone"

    def grow(self, net: Net, task: Task) -> None:
        if self.control == "slow-backbone":
            return
        if not task.index:
            neck = DebiasNeck(
                net.head.width, self.width, project=self.w0 == "project", init=self.init, attention=self.attention
            )
            neck.reads_map = self.input == "map"
            net.necks[self.name] = neck
            if self.w0 == "head":
                net.head.widen(neck.w2.out_features)
        if self._adds_rows(task):
            _module(net).add_rows(task.new)

    def plan(self, plan: Plan, task: Task) -> Plan:
        self.need_forgetting(task)
        if self.w0 == "head" and self.refresh_from == "z":
            raise InputError("cafeboost.w0='head' makes z wider than the dictionary, so z cannot refresh it")
        main = plan["main"]
        if task.index:
            slower = {**main.rates, "backbone": self.backbone_rate}
            plan = plan.edit("main", rates=slower, freeze_statistics=self.freeze_statistics)
        if self.control == "slow-backbone":
            return plan
        fill = (partial(fill_dictionary, random=self.control == "random-dictionary"),) * self._adds_rows(task)
        undecayed = frozenset({"necks.cafeboost.w[34]"} if self.attention == "similarity" else ())
        if not task.index:  # lines 2 to 7
            module_stage = Stage("module", "extend", fill, self.module, always_augment=self.augment, no_decay=undecayed)
            frozen = replace(module_stage, backbone_rate=0.0, freeze_statistics=True)
            module_stage = replace(frozen, criterion=main.criterion, rates=main.rates)
            return plan.edit("main", without=main.without | {self.name}).add(module_stage)
        plan = plan.edit("main", setup=fill + main.setup)
        for stage in (each for each in plan if each.slot in ("prepare", "main")):  # line 15 trains no old row
            rates = {**stage.rates, **task.old_rows_frozen}
            plan = plan.edit(stage.name, rates=rates, no_decay=stage.no_decay | undecayed)
        if (feature := _feature_loss(plan)) and self.distil != "z":
            role = "feature" if self.distil == "x" else "backbone feature"
            plan = plan.with_term("main", role, replace(feature, source="pooled"))
        if task.exemplars and not self.control:  # line 19
            source: Source = "pooled" if self.refresh_from == "x" else "features"
            refresh = partial(refresh_dictionary, momentum=self.momentum, source=source)
            plan = plan.add(Stage("refresh", "remember", (refresh,)))
        return plan

    def ignored(self, plan: Plan, task: Task) -> dict[str, str]:
        reasons = {}
        if not _feature_loss(plan):
            reasons["distil"] = "this method does not distil features"
        if "refresh" not in plan:
            reasons |= dict.fromkeys(["momentum", "refresh_from"], "the dictionary is never refreshed")
        if not plan["main"].schedule.epochs:
            reasons |= dict.fromkeys(["backbone_rate", "freeze_statistics", "dictionary"], "increments train nothing")
        if self.control == "no-dictionary":
            reasons |= dict.fromkeys(["dictionary", "input", "attention"], "there is no dictionary")
        if self.control == "slow-backbone":
            of_module = set(CafeBoost.model_fields) - {"backbone_rate", "freeze_statistics", "control"}
            reasons |= dict.fromkeys(of_module, "there is no module")
        return reasons

    def _adds_rows(self, task: Task) -> bool:
        # Attention over no rows reads g = 0.
        return self.control != "no-dictionary" and (not task.index or self.dictionary == "grow")


def _feature_loss(plan: Plan) -> FeatureDistillation | None:
    term = plan["main"].terms.get("feature")
    return term if isinstance(term, FeatureDistillation) and term.source != "map" else None
