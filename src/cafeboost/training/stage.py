"""The language in which a method describes training. The engine performs it.

Losses are frozen dataclasses, and actions are plain functions, whose settings `functools.partial` binds. A closure
would hide its settings from the cache.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, Protocol, get_args

import torch
from torch import Tensor

from cafeboost.core.errors import InputError, unknown
from cafeboost.core.progress import Progress
from cafeboost.data.images import Images
from cafeboost.recipe.method import Task
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.net import Net, Output, Source

Slot = Literal["prepare", "main", "extend", "remember", "balance", "calibrate"]


class Notes(dict[str, Tensor]):
    """Tensors that live for one stage and are saved with its checkpoints."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        # In place, because a recorded CUDA graph goes on reading the first address.
        if name in self:
            self[name].copy_(value)
        else:
            super().__setitem__(name, value)


class Phase(Protocol):
    """What an action sees. The pool is the phase's own images, then the exemplars; a row is a position in it."""

    net: Net
    task: Task
    labels: Tensor  # of the pool
    fresh: int  # rows below this are the phase's own images
    kept: Tensor  # the rows that the memory will keep, best first within each class
    notes: Notes
    carried: dict[str, Tensor]  # a row for each row of the pool; the exemplars' rows come back in the next phase
    progress: Progress
    past: Images | None  # every earlier training image; only an oracle may read it

    def output(self, rows: Tensor | slice = slice(None), mirrored: bool = False) -> Output:
        """Return the net's present output, without augmentation and with the stage's necks and calibrators."""

    def features(self, rows: Tensor | slice = slice(None), source: Source = "features") -> Tensor:
        """Return `output(rows).read(source)`, in far less memory when there are many classes."""

    def views(self, rows: Tensor | slice | Images) -> list[Tensor]:
        """Return the features of the plain images and, if training mirrors images, of the mirrored ones."""

    def teacher_features(self, augmented: bool) -> Tensor:
        """Return the teacher's features of the whole pool: plain, or as this epoch shows it."""

    def images(self, rows: Tensor) -> Tensor:
        """Return these rows' pixels as testing would show them: uint8, count x height x width x channels."""

    def gradients(self, loss: "Loss", rows: Tensor, batch_size: int) -> Iterator[dict[str, Tensor]]:
        """Yield the gradient of a loss by parameter name, for each shuffled batch of these rows.

        The images are augmented, the net is in evaluation mode, and nothing is updated.
        """

    def stream(self, purpose: str) -> torch.Generator:
        """Return a generator that depends on the seed, the task and `purpose` alone."""


@dataclass(frozen=True, eq=False)
class Step:
    """What a loss sees: one batch."""

    net: Net
    task: Task
    notes: Notes
    rows: Tensor
    labels: Tensor
    out: Output
    consult_teacher: Callable[[], Output]
    peek: Callable[[Tensor], Output]  # the student's output for other rows, without gradient
    carried: dict[str, Tensor]  # the phase's
    batch: Callable[[Tensor], "Step"]  # a step for other rows, augmented anew and with gradient
    run: Callable[[Backbone], BackboneOutput]  # another backbone's output for this step's views

    @property
    def teacher(self) -> Output:
        """The previous phase's net on the same views. It runs at most once, and only if a loss asks."""
        return self.consult_teacher()


class Hook:
    """Code that runs in every step."""

    # True promises fixed shapes, no host synchronisation and no Python state, so that a CUDA graph can replay it.
    static: ClassVar[bool] = False


class Loss(Hook):
    # True if only the backbone's weights can change it. A stage that fits just the head then leaves it out.
    of_backbone: ClassVar[bool] = False

    def __call__(self, step: Step) -> Tensor:
        raise NotImplementedError


class Watcher(Hook):
    """Runs after each update, without gradient. The parameters still have the update's `grad`."""

    def __call__(self, step: Step) -> None:
        raise NotImplementedError


Action = Callable[[Phase], None]
Rows = Callable[[Phase], Tensor]
Draw = Callable[[Phase], tuple[Tensor, Tensor]]  # features as the head takes them, and their labels


def is_pattern(key: str) -> bool:
    return any(sign in key for sign in "*?[")


def reach(key: str, name: str) -> int:
    """Count the parts of a dotted name that a key of `Stage.rates` takes to match it, or return -1 if it does not."""
    parts = name.split(".")
    return next((count for count in range(len(parts) + 1) if fnmatchcase(".".join(parts[:count]), key)), -1)


@dataclass(frozen=True)
class Stage:
    """One trip through the training loop. With no epochs, only its `setup` runs."""

    name: str
    slot: Slot
    setup: tuple[Action, ...] = ()
    schedule: Schedule = field(default_factory=Schedule)
    rows: Rows | None = None  # by default the whole pool
    # Multipliers of the learning rate, where 0 freezes. A key is the start of a parameter's dotted name, or a pattern
    # for that, such as "*.bias". The key that matches the most of the name wins, and "" matches all.
    rates: Mapping[str, float] = field(default_factory=dict)
    freeze_statistics: bool = False  # the backbone stays in evaluation mode
    # With backbone and statistics frozen, features of the plain and mirrored images are cached, unless this is set.
    always_augment: bool = False
    without: frozenset[str] = frozenset()  # necks, and lasting or temporary modules, that are off
    calibrators: frozenset[str] = frozenset()  # calibrators that are on
    taps: bool = False  # student and teacher return their maps
    before_epoch: tuple[Action, ...] = ()
    criterion: Loss | None = None
    terms: Mapping[str, Loss] = field(default_factory=dict)  # added to the criterion, named by role
    watch: tuple[Watcher | Callable[[Step], None], ...] = ()
    evaluating: frozenset[str] = frozenset()  # modules, by name, that stay in evaluation mode
    draw: Draw | None = None  # makes each epoch's samples, always as many, in place of the pool's images
    no_decay: frozenset[str] = frozenset()  # parameters without weight decay, named as in `rates`
    backbone_rate: float = 1.0  # multiplies whatever `rates` gives the backbone

    def __post_init__(self) -> None:
        if self.slot not in get_args(Slot):
            raise unknown("slot", self.slot, get_args(Slot))
        if self.losses and "epochs" not in self.schedule.model_fields_set:
            raise InputError(f"stage {self.name!r} has a loss but no schedule with epochs, so it would never train")
        if self.draw and self.rows:
            raise InputError(f"stage {self.name!r} draws its samples, so it cannot also choose `rows`")

    @property
    def losses(self) -> dict[str, Loss]:
        return ({"classification": self.criterion} if self.criterion else {}) | dict(self.terms)

    def rate_of(self, parameter: str) -> float:
        reached = {key: reach(key, parameter) for key in self.rates}
        # Of keys that reach as far, a plain name wins over a pattern, and then the last.
        best = max(reversed(reached), key=lambda key: (reached[key], not is_pattern(key)), default=None)
        rate = 1.0 if best is None or reached[best] < 0 else self.rates[best]
        return rate * self.backbone_rate if parameter.partition(".")[0] == "backbone" else rate

    @property
    def on_cached_features(self) -> bool:
        inside = (key for key in self.rates if key.startswith("backbone.") or is_pattern(key.partition(".")[0]))
        frozen = not self.backbone_rate or not (self.rate_of("backbone") or any(self.rates[key] for key in inside))
        return bool(self.draw) or (frozen and self.freeze_statistics and not (self.taps or self.always_augment))


@dataclass(frozen=True)
class Plan:
    """A phase's stages, in the order of their slots and then of their adding."""

    stages: tuple[Stage, ...] = ()

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages)

    def __contains__(self, name: str) -> bool:
        return any(stage.name == name for stage in self.stages)

    def __getitem__(self, name: str) -> Stage:
        by_name = {stage.name: stage for stage in self.stages}
        if name not in by_name:
            raise unknown("stage", name, by_name)
        return by_name[name]

    def add(self, stage: Stage) -> "Plan":
        if stage.name in self:
            raise InputError(f"the plan already has a stage named {stage.name!r}")
        return Plan(tuple(sorted((*self.stages, stage), key=lambda each: get_args(Slot).index(each.slot))))

    def edit(self, name: str, /, **changes: Any) -> "Plan":
        edited = replace(self[name], **changes)
        return Plan(tuple(edited if stage.name == name else stage for stage in self.stages))

    def with_term(self, name: str, role: str, loss: Loss) -> "Plan":
        """Add a loss to a stage, in place of any that has the same role."""
        return self.edit(name, terms={**self[name].terms, role: loss})
