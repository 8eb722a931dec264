"""Class-incremental learning: teach an image classifier new classes without losing the old ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cafeboost.bench.run import run
    from cafeboost.data.images import Images
    from cafeboost.data.photos.decode import read_image
    from cafeboost.engine.runtime import Compute
    from cafeboost.errors import CafeboostError, InputError, RefusedError
    from cafeboost.learner import Learner
    from cafeboost.method import AddOn, Base
    from cafeboost.model.prediction import Prediction
    from cafeboost.net.heads import Head
    from cafeboost.net.net import Calibrator, Neck
    from cafeboost.progress import Progress
    from cafeboost.recipe import Recipe
    from cafeboost.schedule import Schedule
    from cafeboost.stage import Loss, Plan, Stage, Step, Task, Watcher

__version__ = "0.1.0"
__all__ = [
    "AddOn",
    "Base",
    "CafeboostError",
    "Calibrator",
    "Compute",
    "Head",
    "Images",
    "InputError",
    "Learner",
    "Loss",
    "Neck",
    "Plan",
    "Prediction",
    "Progress",
    "Recipe",
    "RefusedError",
    "Schedule",
    "Stage",
    "Step",
    "Task",
    "Watcher",
    "read_image",
    "run",
]

# Imported on first use, because torch takes seconds to load and `--help` does not need it.
_HOMES = {
    "run": "bench.run",
    "Images": "data.images",
    "Compute": "engine.runtime",
    "read_image": "data.photos.decode",
    "Prediction": "model.prediction",
    **dict.fromkeys(["CafeboostError", "InputError", "RefusedError"], "errors"),
    "Learner": "learner",
    "Progress": "progress",
    "Recipe": "recipe",
    "Schedule": "schedule",
    "Head": "net.heads",
    **dict.fromkeys(["AddOn", "Base"], "method"),
    **dict.fromkeys(["Loss", "Plan", "Stage", "Step", "Task", "Watcher"], "stage"),
    **dict.fromkeys(["Calibrator", "Neck"], "net.net"),
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"cafeboost.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'cafeboost' has no attribute {name!r}")
