"""Scores a run's model on the test images of every phase so far."""

import torch
from torch import Tensor

from cafeboost import registry
from cafeboost.bench.protocol import Scenario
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

    def correct(self, model: Model, phase: int) -> dict[str, list[int]]:
        """For each read-out, how many test images of each phase so far it gets right."""
        tested, counts = self._scenario.test_images(phase), self._scenario.test_counts[: phase + 1]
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
        hits = {name: each.argmax(1) == tested.labels for name, each in scores.items()}
        return {name: [int(part.sum()) for part in hit.split(counts)] for name, hit in hits.items()}

    def _scored(self, model: Model, name: str) -> Tensor:
        readout = model.readouts[name]
        assert isinstance(readout, ClosedForm)
        # In pieces of one size from the first image on, so that a resumed run rounds as an unbroken one does.
        pieces = torch.cat([each[name] for each in self._described]).split(_IMAGES_AT_ONCE)
        return torch.cat([readout.scored(piece.to(model.runtime.device)).cpu() for piece in pieces])
