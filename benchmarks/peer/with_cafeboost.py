"""A real `run`, with its checkpoints, commits, result file and plot."""

import tempfile

import job

from cafeboost import Compute, Recipe, run
from cafeboost.data.images import Dataset, Images


def perform(data: job.Data, seed: int) -> float:
    shared = {"batch_size": job.BATCH, "momentum": job.MOMENTUM, "weight_decay": job.WEIGHT_DECAY, "warmup": 0.0}
    recipe = Recipe(
        "icarl",
        preset="cpu",
        icarl={"form": "sigmoid"},
        backbone=job.BACKBONE,
        seed=seed,
        memory_per_class=job.EXEMPLARS,
        readouts=["nme"],
        mean=job.MEAN,
        std=job.STD,
        augment={"pad": job.PAD},
        base_phase=shared | vars(job.BASE_PHASE),
        increments=shared | vars(job.INCREMENTS),
    )
    labels = range(sum(job.SIZES))
    names = tuple(map(str, labels))
    train, test = Images(data.train_pixels, data.train_labels, names), Images(data.test_pixels, data.test_labels, names)
    protocol = {"base": job.SIZES[0], "steps": len(job.SIZES) - 1, "class_order": list(labels)}
    with tempfile.TemporaryDirectory() as folder:
        dataset, compute = Dataset("peer", train, test), Compute(device="cpu", cache=False)
        return run(recipe, protocol, data=dataset, out=folder, compute=compute).average_accuracy
