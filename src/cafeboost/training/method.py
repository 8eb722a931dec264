"""A method is its settings and two functions: `grow` adds modules to the net, and `plan` describes a phase."""

from dataclasses import replace
from functools import partial

from torch import nn

from cafeboost.core.errors import InputError
from cafeboost.nn.heads import Head, LinearHead
from cafeboost.recipe.general import General
from cafeboost.recipe.method import AddOnTraits, BaseTraits, Method, Task
from cafeboost.recipe.recipe import Recipe
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.actions.balancing import with_head_first
from cafeboost.training.actions.herding import choose_by_herding
from cafeboost.training.losses.classification import CrossEntropy
from cafeboost.training.networks.backbone import Backbone
from cafeboost.training.networks.net import Net
from cafeboost.training.stage import Plan, Stage


class Trained(Method):
    def grow(self, net: Net, task: Task) -> None:
        """Add modules and size tensors, from class counts alone: opening a model replays this, then loads weights."""

    def plan(self, plan: Plan, task: Task) -> Plan:
        """Edit the phase's plan, or raise `InputError` with the reason why it makes no sense."""
        return plan

    def ignored(self, plan: Plan, task: Task) -> dict[str, str]:
        """Return the settings that have no effect, each with the reason, given an increment and its finished plan."""
        return {}

    def moot_settings(self, recipe: Recipe, increment: Task) -> dict[str, str]:
        first = plan_of(recipe, Task(0, 0, 2, increment.exemplars))["main"]
        reasons = {
            f"{self.name}.{key}": why for key, why in self.ignored(plan_of(recipe, increment), increment).items()
        }
        if not (hasattr(first.criterion, "smoothing") and first.schedule.epochs):
            reasons["label_smoothing"] = "the base phase does not train with cross-entropy"
        return reasons


class Base(Trained, BaseTraits):
    """A whole method. It starts from a plan that trains everything with cross-entropy and then herds."""

    def backbone_from(self, given: Backbone) -> nn.Module:
        """Return the net's backbone: the recipe's, a `Backbone` that wraps it, or any other module.

        It must be able to run before `grow` is first called.
        """
        return given

    def head(self, width: int) -> Head:
        return LinearHead(width)


class AddOn(Trained, AddOnTraits):
    """A change to a base method."""

    def need_forgetting(self, task: Task) -> None:
        if task.exemplars is None:
            raise InputError(f"{self.name} counters the loss of old images, and this base keeps them all")


class Frozen(Base):
    """A method that trains at most the base phase. After it the net is frozen, and a read-out does the learning."""

    keeps = "nothing"
    frozen = True

    def plan(self, plan: Plan, task: Task) -> Plan:
        return plan.edit("main", schedule=Schedule(epochs=0)) if task.index else plan


def base_of(recipe: Recipe) -> Base:
    """Return the method that trains a recipe's net. The closed-form ones have none of their own."""
    return recipe.base if isinstance(recipe.base, Base) else Frozen()


def stack_of(recipe: Recipe) -> list[Trained]:
    return [base_of(recipe), *(each for each in recipe.methods if isinstance(each, AddOn))]


def plan_of(recipe: Recipe, task: Task) -> Plan:
    """Start from cross-entropy and herding, and let the base method and then each add-on edit that."""
    general = recipe.general
    schedule = general.increments if task.index else general.base_phase
    criterion = CrossEntropy(smoothing=0.0 if task.index else general.label_smoothing)
    main = Stage("main", "main", schedule=schedule, criterion=criterion)
    plan = Plan((main, Stage("remember", "remember", (partial(choose_by_herding, variant=general.herding),))))
    for method in stack_of(recipe):
        plan = method.plan(plan, task)
        if not isinstance(plan, Plan):
            raise InputError(f"the `plan` of {method.name} must return a Plan")
        if method is recipe.base and general.head_first.epochs and not recipe.base.frozen:
            plan = with_head_first(plan, general.head_first)
    return Plan(tuple(_restrained(stage, general) for stage in plan))


def _restrained(stage: Stage, general: General) -> Stage:
    frozen = stage.freeze_statistics or general.freeze_statistics
    return replace(stage, backbone_rate=stage.backbone_rate * general.backbone_rate, freeze_statistics=frozen)
