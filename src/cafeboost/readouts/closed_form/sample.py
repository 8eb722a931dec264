"""A few images' feature vectors per class, kept so that a read-out can be tested after the images are gone."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    features: Tensor  # images x views x width
    labels: Tensor
    fingerprints: Tensor

    def take(self, rows: Tensor) -> "Sample":
        return Sample(self.features[rows], self.labels[rows], self.fingerprints[rows])

    def joined(self, other: "Sample", per_class: int) -> "Sample":
        both = Sample(*(torch.cat(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))
        return both.take(first_by_fingerprint(both.labels, both.fingerprints, per_class))

    def unlike_halves(self) -> list[Tensor]:
        """Each class cut across its main direction of variation. A class of one image is in neither half.

        Photos come in bursts of near copies, so a random half would be far easier than next month's photos.
        """
        halves: list[list[int]] = [[], []]
        for label in self.labels.unique():
            rows = (self.labels == label).nonzero()[:, 0]
            if len(rows) > 1:
                centred = self.features[rows, 0].double() - self.features[rows, 0].double().mean(0)
                position = torch.linalg.eigh(centred @ centred.T).eigenvectors[:, -1]
                ranked = rows[(position if position[0] > 0 else -position).argsort(stable=True)].tolist()
                halves[0] += ranked[: len(rows) // 2]
                halves[1] += ranked[len(rows) // 2 :]
        return [torch.tensor(half) for half in halves if half]


def first_by_fingerprint(labels: Tensor, fingerprints: Tensor, per_class: int) -> Tensor:
    """Rows: a random choice from each class that does not depend on the order in which its images came."""
    order = fingerprints.argsort(stable=True)
    order = order[labels[order].argsort(stable=True)]
    rank = torch.arange(len(order)) - torch.searchsorted(labels[order], labels[order])
    return order[rank < per_class]
