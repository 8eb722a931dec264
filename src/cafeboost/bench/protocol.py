"""How a data set is cut into phases."""

import re
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from cafeboost.data.images import Dataset, Images
from cafeboost.errors import InputError
from cafeboost.seeding import stream
from cafeboost.settings import Flat, Settings

_ORDER_SEED = 1993


class Protocol(Settings):
    base: PositiveInt | None = None
    """Classes in the base phase; by default half of them."""
    steps: NonNegativeInt = 5
    """Equal increments after the base phase."""
    order: int = Field(default=1, ge=1, le=10_000)
    """Which of the successive permutations from NumPy's `RandomState(1993)` orders the classes."""
    class_order: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)
    """Instead, the data set's labels in learning order."""
    validation: float = Field(default=0.0, ge=0, lt=1)
    """Above 0, hold out this share of each class's training images and score on them, not on the test set."""

    def inactive(self) -> dict[str, str]:
        return {"order": "protocol.class_order takes its place"} if self.class_order else {}


def parse_name(name: str) -> tuple[str, Flat]:
    """`cifar100-b50-5` as its data set and its settings."""
    found = re.fullmatch(r"(.+)-b(\d+)-(\d+)", name)
    if not found:
        raise InputError(f"a protocol's name is DATA-bBASE-STEPS, such as cifar100-b50-5, not {name!r}")
    return found[1], {"base": int(found[2]), "steps": int(found[3])}


def class_order(classes: int, order: int) -> list[int]:
    """Orders 1, 2, 3 are successive draws from one generator, as in LUCIR's code; they are not three seeds."""
    generator = np.random.RandomState(_ORDER_SEED)
    for _ in range(order):
        drawn = generator.permutation(classes)
    return drawn.tolist()


def phase_sizes(classes: int, base: int | None, steps: int) -> list[int]:
    base = max(1, classes // 2) if base is None else base
    rest = classes - base
    if rest < 0:
        raise InputError(f"a base of {base} classes is more than the {classes} that the data has")
    possible = [count for count in range(1, rest + 1) if rest % count == 0] or [0]
    if steps not in possible:
        nearest = sorted(sorted(possible, key=lambda count: abs(count - steps))[:2])
        raise InputError(
            f"the {rest} classes after a base of {base} cannot make {steps} equal steps; "
            f"try {' or '.join(map(str, nearest))} steps"
        )
    return [base] + [rest // steps for _ in range(steps)]


@dataclass(frozen=True, eq=False)
class Scenario:
    """A data set labelled in learning order and sorted by label, so that a phase's images are a slice."""

    train: Images
    test: Images
    sizes: list[int]

    def training_images(self, phase: int) -> Images:
        return self._phases(self.train, phase, phase + 1)

    def earlier_images(self, phase: int) -> Images:
        return self._phases(self.train, 0, phase)

    def test_images(self, phase: int) -> Images:
        return self._phases(self.test, 0, phase + 1)

    @property
    def test_counts(self) -> list[int]:
        """The number of test images of each phase's own classes."""
        return [len(self._phases(self.test, phase, phase + 1)) for phase in range(len(self.sizes))]

    def _phases(self, images: Images, first: int, stop: int) -> Images:
        bounds = list(accumulate(self.sizes, initial=0))
        start, end = torch.searchsorted(images.labels, torch.tensor([bounds[first], bounds[stop]])).tolist()
        return Images(images.pixels[start:end], images.labels[start:end], images.names[: bounds[stop]])


def build_scenario(dataset: Dataset, protocol: Protocol) -> Scenario:
    names = dataset.train.names
    order = protocol.class_order or class_order(len(names), protocol.order)
    if sorted(order) != list(range(len(names))):
        raise InputError(
            f"protocol.class_order, which a preset may have set, must hold each label, 0 to {len(names) - 1}, once; "
            "--order replaces it"
        )
    sizes = phase_sizes(len(names), protocol.base, protocol.steps)
    train, test = (
        _hold_out(dataset.train, protocol.validation) if protocol.validation else (dataset.train, dataset.test)
    )
    if test is None:
        raise InputError(f"{dataset.name} has no test images; hold some out with protocol.validation=0.1")
    if empty := [name for name, count in zip(names, train.counts(), strict=True) if not count]:
        raise InputError(f"class {empty[0]!r} of {dataset.name} has no training image")
    ordered = tuple(names[label] for label in order)
    train, test = (images.relabelled(ordered) for images in (train, test))
    train, test = (images.take(images.labels.argsort(stable=True)) for images in (train, test))
    scenario = Scenario(train, test, sizes)
    if 0 in scenario.test_counts:
        first = ordered[sum(sizes[: scenario.test_counts.index(0)])]
        kind = "validation" if protocol.validation else "test"
        raise InputError(f"class {first!r} of {dataset.name} has no {kind} image, nor has any other of its phase")
    return scenario


def _hold_out(images: Images, share: float) -> tuple[Images, Images]:
    """The same split for every seed and class order."""
    shuffled = torch.randperm(len(images), generator=stream("validation"))
    held = torch.zeros(len(images), dtype=torch.bool)
    for label in range(len(images.names)):
        rows = shuffled[images.labels[shuffled] == label]
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return images.take(~held), images.take(held)
