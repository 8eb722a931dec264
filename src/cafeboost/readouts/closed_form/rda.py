"""Regularised discriminant analysis, after Friedman (1989), with each class's own covariance cut to a low rank."""

from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from cafeboost.readouts.closed_form.base import ClosedForm, Description, Solution
from cafeboost.readouts.closed_form.moments import Moments, Scatter


@dataclass
class MomentsWithAxes(Moments):
    """Beside the shared scatter, each class's main axes A, so that AᵀA is the leading part of its own scatter."""

    axes: Tensor  # classes x rank x width, in float32

    def grown(self, classes: int, kind: Scatter) -> Self:
        grown = super().grown(classes, kind)
        grown.axes = F.pad(self.axes, (0, 0, 0, 0, 0, classes - len(self.axes)))
        return grown

    def scatter_rows(self, rows: Tensor, owners: Tensor, sign: int) -> None:
        super().scatter_rows(rows, owners, sign)
        for label in owners.unique().tolist():
            old, new = self.axes[label][self.axes[label].any(1)].double(), rows[owners == label]
            basis, coordinates = torch.linalg.qr(torch.cat([old, new]).T)
            signs = torch.cat([torch.ones(len(old)), torch.full([len(new)], sign)])
            variances, directions = torch.linalg.eigh(coordinates * signs @ coordinates.T)
            axes = (directions * variances.clamp(min=0).sqrt()).T[-self.axes.shape[1] :] @ basis.T
            self.axes[label] = F.pad(axes, (0, 0, 0, self.axes.shape[1] - len(axes)))

    def clear(self, label: int) -> None:
        super().clear(label)
        self.axes[label] = 0


class RegularisedDiscriminant(ClosedForm):
    """The likeliest Gaussian. Each has the covariance that all classes share, plus a little of its own."""

    class Options(Description):
        shrinkage: float | None = Field(default=None, gt=0, le=1)
        """How far the shared covariance moves towards a sphere; by default estimated from it."""
        own: PositiveFloat = 0.1
        """Weight of a class's own covariance, beside the shared one's 1."""
        rank: PositiveInt = 128
        """Axes of its own covariance that are kept for each class."""

    name = "rda"
    scatter = "shared"
    usual_scale = 0.2
    statistics = MomentsWithAxes

    def blank_moments(self, classes: int, width: int) -> Moments:
        axes = torch.zeros(classes, min(self.options.rank, width), width)
        return MomentsWithAxes(**vars(super().blank_moments(classes, width)), axes=axes)

    def expand(self, described: Tensor) -> Tensor:
        return F.normalize(described)

    def solve(self, moments: Moments) -> Solution:
        """After whitening, a class's covariance is I + UᵀU. Woodbury's identity gives its inverse as I - VᵀV."""
        assert isinstance(moments, MomentsWithAxes)
        whitening, known = moments.whitening(self.options.shrinkage), moments.counts > 0
        centre = moments.means[known].mean(0)
        means = (moments.means - centre) @ whitening * known[:, None]
        u = (moments.axes @ whitening.float()).mul_(
            (self.options.own / moments.counts.clamp(min=1)).sqrt()[:, None, None]
        )
        root = torch.linalg.cholesky((u @ u.mT).double() + torch.eye(u.shape[1]))
        v = torch.linalg.solve_triangular(root.float(), u, upper=False)
        constants = means.square().sum(1) + 2 * root.diagonal(dim1=1, dim2=2).log().sum(1)
        offsets = (v @ means.float()[:, :, None]).flatten()
        shared = {"centre": centre, "whitening": whitening}
        return shared | {"means": means, "constants": constants, "axes": v.flatten(0, 1), "offsets": offsets}

    def score(self, expanded: Tensor, solution: Solution) -> Tensor:
        white = ((expanded - solution["centre"]) @ solution["whitening"]).float()
        along = (white @ solution["axes"].T - solution["offsets"]).square().unflatten(1, (len(solution["means"]), -1))
        around = white.square().sum(1, keepdim=True) - 2 * white @ solution["means"].float().T + solution["constants"]
        return (along.sum(2) - around) / 2
