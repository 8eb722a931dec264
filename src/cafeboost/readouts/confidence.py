"""From a read-out's scores to probabilities, and to how familiar an image looks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_QUANTILES = 200
_FEWEST_TRIALS = 4


class Confidence(nn.Module):
    """Fitted on a trial: the scores of images that the read-out had not learned."""

    scale: Tensor
    typical: Tensor  # quantiles of the trial's best scores; empty if there was no trial
    outcomes: Tensor  # the trial's labels and answers

    def __init__(self, scale: Tensor, typical: Tensor, outcomes: Tensor) -> None:
        super().__init__()
        for name, tensor in {"scale": scale, "typical": typical, "outcomes": outcomes}.items():
            self.register_buffer(name, tensor)

    @classmethod
    def fitted(cls, scores: Tensor, labels: Tensor, known: Tensor, usual_scale: float) -> "Confidence":
        """`known` are the labels that can be answered, in order."""
        if len(labels) < _FEWEST_TRIALS:
            return cls(torch.tensor(usual_scale), torch.zeros(0), torch.zeros(0, 2, dtype=torch.int64))
        scores = scores.cpu().double()[:, known]
        best, answers = scores.max(1)
        typical = best.quantile((torch.arange(_QUANTILES).double() + 0.5) / _QUANTILES)
        scale = _likeliest_scale(scores, torch.searchsorted(known, labels)) or usual_scale
        return cls(torch.tensor(scale), typical.float(), torch.stack([labels, known[answers]], dim=1))

    @property
    def calibrated(self) -> bool:
        return len(self.typical) > 0

    def probabilities(self, scores: Tensor) -> Tensor:
        return (self.scale * scores).softmax(1)

    def familiarity(self, scores: Tensor) -> Tensor:
        """The share of the trial's images, all of known classes, whose best score was no higher."""
        return (scores.amax(1, keepdim=True) >= self.typical).float().mean(1)


def _likeliest_scale(scores: Tensor, labels: Tensor) -> float | None:
    """Temperature scaling (Guo et al., 2017). Targets are softened as Platt's are, or a flawless trial has no best."""
    spread = float(scores.std(1, correction=0).mean())
    if not spread:
        return None
    doubt, hits = 1 / (len(labels) + 2), F.one_hot(labels, scores.shape[1])
    wanted = (((1 - doubt) * hits + doubt * (1 - hits) / (scores.shape[1] - 1)) * scores).sum()
    low, high = 1e-3 / spread, 1e4 / spread
    for _ in range(40):  # the loss is convex in the scale, so its slope changes sign once
        middle = (low * high) ** 0.5
        low, high = (low, middle) if ((middle * scores).softmax(1) * scores).sum() > wanted else (middle, high)
    return low
