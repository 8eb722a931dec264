"""Each network's speed with Winograd's convolution, relative to its speed with torch's own, on one CPU thread.

The two alternate, and each round gives one ratio of CPU times. Winograd's is forced on, also on a processor where
cafeboost would not use it.
"""

import argparse
import platform
import time
from pathlib import Path
from unittest.mock import patch

import torch
from common import spread, write

from cafeboost import Compute
from cafeboost.training.building import build_backbone
from cafeboost.training.engine.allocator import keeping_freed_memory
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.networks import winograd

BATCHES = {"small": 128, "speed-small": 128, "speed": 128, "resnet18-cifar": 32}


def seconds(backbone: torch.nn.Module, images: torch.Tensor) -> float:
    started = time.process_time()
    features = backbone(images).pooled
    if features.requires_grad:
        features.sum().backward()
    return time.process_time() - started


def speed_up(backbone: torch.nn.Module, images: torch.Tensor, rounds: int) -> dict[str, float]:
    ratios = []
    for _ in range(1 + rounds):
        with patch.object(winograd, "SUITS_PROCESSOR", False):
            ordinary = seconds(backbone, images)
        with patch.object(winograd, "SUITS_PROCESSOR", True):
            ratios.append(ordinary / seconds(backbone, images))
    return spread(ratios[1:])  # the first round warms up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="write the figures to this folder, in a file named for the processor")
    options, runtime, figures = parser.parse_args(), Runtime(Compute(device="cpu")), {}
    torch.set_num_threads(1)
    for name, batch in BATCHES.items():
        runtime.place(backbone := build_backbone(name, 3))
        images = torch.randn(batch, 3, 32, 32).contiguous(memory_format=torch.channels_last)
        with keeping_freed_memory():
            uses = {"training": backbone, "inference": runtime.frozen(backbone)}
            figures[name] = {use: speed_up(each, images, options.rounds) for use, each in uses.items()}
    capability = torch.backends.cpu.get_cpu_capability()
    file = options.out and options.out / f"winograd-{capability.lower()}.json"
    write(
        {"rounds": options.rounds, "processor": f"{platform.machine()}, {capability}", "speed_up": figures},
        runtime,
        file,
    )


if __name__ == "__main__":
    main()
