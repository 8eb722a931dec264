"""The iCaRL job that every contestant does: CIFAR-100 as 50 + 5 x 10 classes, with fewer images and epochs."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

BACKBONE, SIZES, EXEMPLARS, PAD = "small", (50, 10, 10, 10, 10, 10), 20, 2
BATCH, MOMENTUM, WEIGHT_DECAY = 128, 0.9, 2e-5
MEAN, STD = (0.5071, 0.4866, 0.4409), (0.2675, 0.2565, 0.2761)


@dataclass(frozen=True)
class Training:
    epochs: int
    lr: float  # falls linearly to 0. It is large because the loss is a mean over 100 outputs.


BASE_PHASE, INCREMENTS = Training(6, 6.0), Training(3, 1.0)
TRAINING_IMAGES, TEST_IMAGES = 100, 40  # of each class


@dataclass(frozen=True)
class Data:
    """Pixels (count x 32 x 32 x 3) and labels, in the order of learning."""

    train_pixels: Tensor
    train_labels: Tensor
    test_pixels: Tensor
    test_labels: Tensor

    @classmethod
    def read(cls, path: Path) -> "Data":
        return cls(**{name: torch.clone(tensor) for name, tensor in load_file(path).items()})
