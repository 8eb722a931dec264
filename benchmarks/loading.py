"""What loading costs when the ImageNet preset trains LUCIR's ResNet-18 at 224 pixels from files.

Half of the classes are the base phase and the rest one increment, each of `--epochs`. `waiting` is the share of the
epochs' time in which the loop waited for a batch. Decoding in the background can still take cores from training, so
`decoding` is the time of the same batches with no training at all, as a share of the same time.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from common import now, write
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from trees import write_tree

from cafeboost import Compute, Learner, Recipe
from cafeboost.core.progress import Progress
from cafeboost.data.sources import read_images
from cafeboost.training.building import build_backbone
from cafeboost.training.engine.loading import Loader
from cafeboost.training.engine.runtime import Runtime


class TimedLoader(Loader):
    """Only training asks for augmented images here, once an epoch."""

    def __init__(self, like: Loader) -> None:
        vars(self).update(vars(like))
        self.epochs: list[dict[str, float]] = []

    def augmented(self, *arguments: Any) -> Iterator[torch.Tensor]:
        started = now()
        images = sum(map(len, super().augmented(*arguments)))
        decoding, started, waiting = now() - started, now(), 0.0
        asked = started
        for batch in super().augmented(*arguments):
            waiting += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()
        self.epochs.append({"images": images, "seconds": now() - started, "waiting": waiting, "decoding": decoding})


def plain_loop(data: Path, recipe: Recipe, runtime: Runtime) -> float:
    """Images per second in the last epoch of the usual torchvision loop, with the same network and precision."""
    general, steps = recipe.general, [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(general.mean, general.std)]
    images = datasets.ImageFolder(data / "train", transforms.Compose(steps))
    workers = {"num_workers": runtime.loader.workers, "persistent_workers": runtime.loader.workers > 0}
    batches = DataLoader(images, general.base_phase.batch_size, shuffle=True, pin_memory=runtime.cuda, **workers)
    backbone = build_backbone(general.backbone, 3)
    runtime.place(network := torch.nn.ModuleList([backbone, torch.nn.Linear(backbone.width, len(images.classes))]))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, fused=True)
    for _ in range(general.base_phase.epochs):
        started = now()
        for pixels, labels in batches:
            pixels = pixels.to(runtime.device, non_blocking=True, memory_format=torch.channels_last)
            logits = network[1](runtime.trunk(backbone, pixels, taps=False).pooled)
            F.cross_entropy(logits, labels.to(runtime.device, non_blocking=True)).backward()
            optimizer.step()
            optimizer.zero_grad()
    return round(len(images) / (now() - started), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="class folders under train/; by default a generated tree")
    parser.add_argument("--per-class", type=int, default=128, help="files in each of the generated tree's 100 classes")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--epochs", type=int, default=1, help="of each phase; only the last is reported")
    parser.add_argument("--plain", action="store_true", help="also time a plain DataLoader loop")
    parser.add_argument("--out", type=Path, help="write the figures to this JSON file")
    options = parser.parse_args()
    recipe = Recipe("lucir", preset="paper-imagenet-sub", epochs=options.epochs, memory_per_class=2, readouts=["cnn"])
    with tempfile.TemporaryDirectory() as folder:
        data = options.data or write_tree(Path(folder) / "data", 100, {"train": options.per_class}, (500, 375))
        images, figures = read_images(data, "train", False, Progress())[0], dict[str, Any]()
        learner = Learner.create(Path(folder) / "model", recipe, compute=Compute(device=options.device, cache=False))
        runtime, first = Runtime(Compute(device=options.device)), images.labels < len(images.names) // 2
        timed = TimedLoader(runtime.loader)
        for phase, rows in (("base_phase", first), ("increment", ~first)):
            with patch("cafeboost.training.engine.runtime.Loader", return_value=timed):
                learner.learn(images.take(rows))
            last = timed.epochs[-1]
            shares = {key: round(last[key] / last["seconds"], 4) for key in ("waiting", "decoding")}
            figures[phase] = {"images": last["images"], "images_per_second": round(last["images"] / last["seconds"], 1)}
            figures[phase] |= shares
        if options.plain:
            figures["plain_images_per_second"] = plain_loop(data, recipe, runtime)
    write({"data": options.data.name if options.data else "generated", **figures}, runtime, options.out)


if __name__ == "__main__":
    main()
