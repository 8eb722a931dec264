"""The only ways from a model into the training wing. Each imports torch when it is called, and not before."""

import ctypes
import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cafeboost.core.errors import explaining_missing_modules
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.framing import Framing
from cafeboost.data.images import Images
from cafeboost.encoders.encoder import Encoder
from cafeboost.model.model import Model
from cafeboost.recipe.compute import Compute
from cafeboost.recipe.recipe import Recipe
from cafeboost.store.folder import Folder
from cafeboost.training.launcher import shares_work

if TYPE_CHECKING:
    from cafeboost.training.update import Update

IMAGES_WORTH_A_GPU = 500  # about a minute on two cores, against the ten seconds that torch and a backbone take to load


@explaining_missing_modules()
def folder(path: Path, records: tuple[str, ...], compute: Compute) -> Folder:
    """Open a folder, together with any other processes of the job, and refuse a device that is not here."""
    if compute.device in ("auto", "cpu") and not shares_work(compute.distributed):
        return Folder(path, records)
    from cafeboost.training.engine.runtime import Runtime
    from cafeboost.training.shared_folder import folder_of

    return folder_of(Runtime(compute).group, path, records)


@explaining_missing_modules()
def first_encoder(recipe: Recipe, photos: lazy.Pixels, compute: Compute, progress: Progress) -> tuple[Recipe, Encoder]:
    """Fetch and convert a pretrained backbone, and return it with the recipe that suits such a network."""
    from cafeboost.training import conversion

    recipe, encoder = conversion.first_encoder(recipe, photos, compute, progress)
    return recipe, on_device(encoder, recipe, compute)


@explaining_missing_modules()
def text_vectors(recipe: Recipe, texts: list[str], progress: Progress) -> np.ndarray:
    from cafeboost.training import text_tower

    return text_tower.text_vectors(recipe.general.backbone, texts, progress)


@explaining_missing_modules()
def upgraded_encoder(model: Model, wanted: str, photos: lazy.Pixels | None, progress: Progress) -> Encoder:
    """Convert a stored model's torch encoder, or return it as it is if that fails."""
    from cafeboost.training import conversion

    return conversion.upgraded(model.encoder, model.recipe, wanted, photos, progress)


@explaining_missing_modules()
def on_device(encoder: Encoder, recipe: Recipe, compute: Compute, images: int = 0) -> Encoder:
    """Give a converted encoder the help of a GPU: of the one that was named, or of any for learning many images."""
    named = compute.device not in ("auto", "cpu")
    large = compute.device == "auto" and images >= IMAGES_WORTH_A_GPU
    if encoder.kind != "onnx" or not ((named and not images) or (large and _finds_cuda())):
        return encoder
    from cafeboost.training.conversion_gpu import with_gpu
    from cafeboost.training.engine.runtime import Runtime

    return with_gpu(encoder, recipe, Runtime(compute))


def _finds_cuda() -> bool:
    """Ask the driver, which takes milliseconds where importing torch takes seconds."""
    try:
        driver, count = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return bool(count.value and not failed and find_spec("torch"))


@explaining_missing_modules()
def stored_net(
    record: Mapping[str, Any], framing: Framing, read: Callable[[str], bytes], recipe: Recipe, compute: Compute
) -> Encoder:
    from cafeboost.training.encoder import stored_encoder
    from cafeboost.training.engine.runtime import Runtime

    return stored_encoder(record, framing, read, recipe, Runtime(compute))


@explaining_missing_modules()
def update(model: Model, images: Images, past: Images | None, compute: Compute, progress: Progress) -> "Update":
    """Prepare to train a phase. The model already has its classes, by which the images are labelled."""
    from cafeboost.training.engine.runtime import Runtime
    from cafeboost.training.update import Start, Update

    start = Start(model.parts["encoder"].value, model.images["memory"], model.images["held"]) if model.updates else None
    return Update(start, model.recipe, Runtime(compute), images, past, progress)
