"""Linear discriminant analysis with one covariance for all classes, and no prior."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from cafeboost.readouts.closed_form.base import ClosedForm, Description, Solution
from cafeboost.readouts.closed_form.moments import Moments


class Discriminant(ClosedForm):
    """The nearest class mean, after whitening by the variation within classes."""

    class Options(Description):
        shrinkage: float | None = Field(default=None, gt=0, le=1)
        """How far the covariance moves towards a sphere; by default estimated from it."""
        features: PositiveInt | None = None
        """First expand each description to this many random ReLU features, as RanPAC does."""
        metric: Literal["cosine", "distance"] = "cosine"
        """After whitening: the `cosine`, seen from the centre of the classes, or the textbook's `distance`."""

    name = "lda"
    scatter = "shared"
    projection: Tensor

    def prepare(self, width: int, generator: torch.Generator) -> None:
        if self.options.features:
            self.register_buffer("projection", torch.randn(width, self.options.features, generator=generator))

    def expand(self, described: Tensor) -> Tensor:
        unit = F.normalize(described)
        return (unit @ self.projection.to(unit)).relu() if self.options.features else unit

    def solve(self, moments: Moments) -> Solution:
        covariance = moments.shrunk(self.options.shrinkage) / moments.counts.sum()
        root, identity = torch.linalg.cholesky(covariance), torch.eye(len(covariance)).double()
        whitening = torch.linalg.solve_triangular(root, identity, upper=False).T
        known = moments.means[moments.counts > 0]
        centre = known.mean(0) * (len(known) > 1)  # a lone class would have no direction from itself
        means = (moments.means - centre) @ whitening * (moments.counts > 0)[:, None]
        return {"centre": centre, "whitening": whitening, "means": means}

    def score(self, expanded: Tensor, solution: Solution) -> Tensor:
        white, means = (expanded - solution["centre"]) @ solution["whitening"], solution["means"]
        if self.options.metric == "cosine":
            return F.normalize(white) @ F.normalize(means).T
        return white @ means.T - (means.square().sum(1) + white.square().sum(1, keepdim=True)) / 2
