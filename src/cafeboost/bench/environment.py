"""What a result was measured on."""

import platform
import sys
from typing import Any

import torch

from cafeboost import __version__
from cafeboost.engine.runtime import Runtime


def describe(runtime: Runtime) -> dict[str, Any]:
    return {
        "cafeboost": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "device": torch.cuda.get_device_name(runtime.device) if runtime.cuda else runtime.device.type,
        "precision": runtime.precision,
        "threads": torch.get_num_threads(),
        "peak_memory_mb": peak_memory_mb(),
    }


def peak_memory_mb() -> int | None:
    """The process's largest resident size so far, where the system tells."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
