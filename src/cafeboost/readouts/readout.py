"""The interface, and the read-out that simply trusts the head."""

from typing import ClassVar

from torch import Tensor, nn

from cafeboost.net.net import Output
from cafeboost.stage import Phase


class Readout(nn.Module):
    name: ClassVar[str]
    needs_exemplars: ClassVar[bool] = False
    oracle: ClassVar[bool] = False  # reads old images that a learner may not keep

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()

    def fit(self, phase: Phase) -> None:
        """Called when a phase's training has ended."""

    def forward(self, out: Output) -> Tensor:
        raise NotImplementedError


class Logits(Readout):
    """The head's logits, after any calibrator."""

    name = "cnn"

    def forward(self, out: Output) -> Tensor:
        return out.logits
