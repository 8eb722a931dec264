"""Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", 2023 (SimpleCIL)."""

from torch import Tensor
from torch.nn import functional as F

from cafeboost.readouts.closed_form.base import ClosedForm, Description, Solution
from cafeboost.readouts.closed_form.moments import Moments


class NearestMean(ClosedForm):
    """The cosine to the mean of each class's raw features."""

    name = "ncm"
    Options = Description
    scatter = "none"

    def solve(self, moments: Moments) -> Solution:
        return {"directions": F.normalize(moments.sums)}

    def score(self, expanded: Tensor, solution: Solution) -> Tensor:
        return F.normalize(expanded) @ solution["directions"].T
