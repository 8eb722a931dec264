"""Linear discriminant analysis with one covariance for all classes, and no prior."""

from typing import Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from cafeboost.readouts.closed_form.base import ClosedForm, Description, Solution
from cafeboost.readouts.closed_form.moments import Moments


class Discriminant(ClosedForm):
    """The nearest class mean, after whitening by the variation within classes."""

    class Options(Description):
        shrinkage: float | None = Field(default=None, gt=0, le=1)
        """How far the covariance moves towards a sphere; by default estimated from it."""
        metric: Literal["cosine", "distance"] = "cosine"
        """After whitening: the `cosine`, seen from the centre of the classes, or the textbook's `distance`."""

    name = "lda"
    scatter = "shared"

    def expand(self, described: Tensor) -> Tensor:
        return F.normalize(described)

    def solve(self, moments: Moments) -> Solution:
        whitening, known = moments.whitening(self.options.shrinkage), moments.means[moments.counts > 0]
        centre = known.mean(0) * (len(known) > 1)  # a lone class would have no direction from itself
        means = (moments.means - centre) @ whitening * (moments.counts > 0)[:, None]
        return {"centre": centre, "whitening": whitening, "means": means}

    def score(self, expanded: Tensor, solution: Solution) -> Tensor:
        white, means = (expanded - solution["centre"]) @ solution["whitening"], solution["means"]
        if self.options.metric == "cosine":
            return F.normalize(white) @ F.normalize(means).T
        return white @ means.T - (means.square().sum(1) + white.square().sum(1, keepdim=True)) / 2
