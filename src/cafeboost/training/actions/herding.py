"""Choosing the exemplars."""

import torch
from torch import Tensor

from cafeboost.nn.lucir import Herding, herd
from cafeboost.training.stage import Phase


def choose_by_herding(phase: Phase, variant: Herding) -> None:
    """Ranks the classes that have new images. The others keep their ranking and lose its tail if the share shrinks."""
    share = phase.task.exemplars
    if share is None:
        phase.kept = phase.labels.argsort(stable=True)
    elif share:
        features, kept = phase.features(), []
        for label in range(phase.task.classes):
            rows = (phase.labels == label).nonzero()[:, 0]
            has_new_images = len(rows) and rows[0] < phase.fresh
            kept.append(rows[herd(features[rows], share, variant)] if has_new_images else rows[:share])
        phase.kept = torch.cat(kept)


def exemplars(phase: Phase) -> Tensor:
    """Chooses as a stage's rows the memory that this phase leaves, which is balanced over the classes."""
    return phase.kept
