"""Scores a run's model on the test images of every phase so far."""

from typing import Any

import torch
from torch import Tensor

from cafeboost import registry
from cafeboost.bench.scenario import Scenario, phase_of_class
from cafeboost.model.scoring import Scorer
from cafeboost.model.state import Model, fitted_pixels
from cafeboost.progress import Progress
from cafeboost.readouts.closed_form.base import ClosedForm
from cafeboost.recipe import Recipe

_IMAGES_AT_ONCE = 1024


def describes_once(recipe: Recipe) -> bool:
    """On a frozen net, an image's description holds for every later phase."""
    return recipe.base.frozen and all(issubclass(registry.READOUTS[name], ClosedForm) for name in recipe.readouts)


class Tester:
    def __init__(self, scenario: Scenario, progress: Progress) -> None:
        self._scenario, self._progress = scenario, progress
        self._described: list[dict[str, Tensor]] = []
        self._count = 0

    def score(self, model: Model, phase: int) -> tuple[dict[str, dict[str, Any]], dict[str, Tensor]]:
        """For each read-out: counts over the test images of the phases so far, and their classes' confusion."""
        tested = self._scenario.test_images(phase)
        scorer, pixels = (
            Scorer.of(model, None, self._progress),
            fitted_pixels(tested.pixels, model.framing, model.recipe),
        )
        if describes_once(model.recipe):
            self._described.append(scorer.all(pixels[self._count :], described=True))
            self._count = len(tested)
            scores = {name: self._scored(model, name) for name in model.readouts}
        else:
            scores = scorer.all(pixels)
        counts = {name: self._counts(each, tested.labels, phase) for name, each in scores.items()}
        classes = len(tested.names)
        return counts, {name: _confusion(tested.labels, each.argmax(1), classes) for name, each in scores.items()}

    def _counts(self, scores: Tensor, labels: Tensor, phase: int) -> dict[str, Any]:
        answers, tasks = scores.argmax(1), phase_of_class(self._scenario.sizes[: phase + 1])
        by_task = (answers == labels).split(self._scenario.test_counts[: phase + 1])
        correct = {"correct": [int(part.sum()) for part in by_task]}
        if not self._scenario.by_class:
            return correct
        within_task = scores.masked_fill(tasks[labels, None] != tasks, -torch.inf).argmax(1)
        return correct | {
            "correct_given_task": int((within_task == labels).sum()),
            "task_confusion": _confusion(tasks[labels], tasks[answers], phase + 1).tolist(),
        }

    def _scored(self, model: Model, name: str) -> Tensor:
        readout = model.readouts[name]
        assert isinstance(readout, ClosedForm)
        # In pieces of one size from the first image on, so that a resumed run rounds as an unbroken one does.
        pieces = torch.cat([each[name] for each in self._described]).split(_IMAGES_AT_ONCE)
        return torch.cat([readout.scored(piece.to(model.runtime.device)).cpu() for piece in pieces])


def _confusion(truths: Tensor, answers: Tensor, size: int) -> Tensor:
    return (truths * size + answers).bincount(minlength=size * size).view(size, size).int()
