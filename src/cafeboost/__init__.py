"""Class-incremental learning: teach an image classifier new classes without losing the old ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cafeboost.bench.run import run
    from cafeboost.learner import Learner
    from cafeboost.recipe import Recipe

__version__ = "0.1.0"
__all__ = ["Learner", "Recipe", "run"]

# Imported on first use, because torch takes seconds to load and `--help` does not need it.
_HOMES = {"Learner": "cafeboost.learner", "Recipe": "cafeboost.recipe", "run": "cafeboost.bench.run"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'cafeboost' has no attribute {name!r}")
