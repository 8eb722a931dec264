"""Class-incremental learning: teach an image classifier new classes without losing the old ones."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cafeboost.core import errors as _errors
from cafeboost.core.errors import CafeboostError, ConflictError, InputError, RefusedError, StaleError

if TYPE_CHECKING:
    from cafeboost import nn as nn  # not in __all__, or `import *` would need torch
    from cafeboost.answers.prediction import Prediction
    from cafeboost.classifier import Classifier as Classifier  # not in __all__, or `import *` would need scikit-learn
    from cafeboost.core.progress import Progress
    from cafeboost.data.images import Images
    from cafeboost.data.photos.decode import read_image
    from cafeboost.learner import Learner
    from cafeboost.nn.heads import Head
    from cafeboost.recipe.compute import Compute
    from cafeboost.recipe.recipe import Recipe
    from cafeboost.recipe.schedule import Schedule
    from cafeboost.study.bench.loggers import Logger
    from cafeboost.study.bench.run import run
    from cafeboost.training.actions.reservoir import Reservoir
    from cafeboost.training.losses.classification import CrossEntropy
    from cafeboost.training.method import AddOn, Base
    from cafeboost.training.networks.backbone import Backbone, BackboneOutput
    from cafeboost.training.networks.branches import Branches
    from cafeboost.training.networks.net import Calibrator, Neck, Net
    from cafeboost.training.networks.transformer import Transformer
    from cafeboost.training.stage import Loss, Phase, Plan, Stage, Step, Task, Watcher

# Unless told before they are imported, onnxruntime reports to its maker, the hub's client describes this machine, and
# transformers asks a public service to convert a backbone.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION"):
    os.environ.setdefault(_switch, "1")

__version__ = "0.3.0"
__all__ = [
    "AddOn",
    "Backbone",
    "BackboneOutput",
    "Base",
    "Branches",
    "CafeboostError",
    "Calibrator",
    "Compute",
    "ConflictError",
    "CrossEntropy",
    "Head",
    "Images",
    "InputError",
    "Learner",
    "Logger",
    "Loss",
    "Neck",
    "Net",
    "Phase",
    "Plan",
    "Prediction",
    "Progress",
    "Recipe",
    "RefusedError",
    "Reservoir",
    "Schedule",
    "Stage",
    "StaleError",
    "Step",
    "Task",
    "Transformer",
    "Watcher",
    "read_image",
    "run",
]

# Imported on first use, because torch takes seconds to load and `--help` does not need it.
_HOMES = {
    "run": "study.bench.run",
    "Logger": "study.bench.loggers",
    "Images": "data.images",
    "Compute": "recipe.compute",
    "read_image": "data.photos.decode",
    "Prediction": "answers.prediction",
    "Learner": "learner",
    "Classifier": "classifier",
    "Progress": "core.progress",
    "Recipe": "recipe.recipe",
    "Schedule": "recipe.schedule",
    "Head": "nn.heads",
    **dict.fromkeys(["AddOn", "Base"], "training.method"),
    **dict.fromkeys(["Loss", "Phase", "Plan", "Stage", "Step", "Watcher"], "training.stage"),
    "Task": "recipe.method",
    **dict.fromkeys(["Calibrator", "Neck", "Net"], "training.networks.net"),
    **dict.fromkeys(["Backbone", "BackboneOutput"], "training.networks.backbone"),
    "Branches": "training.networks.branches",
    "Transformer": "training.networks.transformer",
    "CrossEntropy": "training.losses.classification",
    "Reservoir": "training.actions.reservoir",
}


@_errors.explaining_missing_modules()
def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("cafeboost.nn")
    if name in _HOMES:
        return getattr(import_module(f"cafeboost.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'cafeboost' has no attribute {name!r}")
