"""Chooses the device, and the precision and compilation that are fastest on it."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.core.errors import InputError
from cafeboost.core.parallel import usable_cores
from cafeboost.data import lazy
from cafeboost.recipe.compute import Compute
from cafeboost.training import launcher
from cafeboost.training.engine.loading import Loader
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.process_group import ALONE, assembled

# Compiling takes most of a minute and saves about a millisecond a step, over several stages. On a CPU it saves nothing.
_STEPS_WORTH_COMPILING = 5000
_MOST_WORKERS = 16


class Runtime:
    def __init__(self, compute: Compute) -> None:
        self.compute = compute
        place = launcher.place() if compute.distributed else None
        self.device = _choose(compute.device, place)
        self.cuda = self.device.type == "cuda"
        native_bfloat16 = self.cuda and torch.cuda.get_device_capability(self.device)[0] >= 8
        self.precision = compute.precision
        if self.precision == "auto":
            self.precision = "bfloat16" if native_bfloat16 else "float32"
        if self.cuda:
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
        self.group = assembled(self.cuda) if place else ALONE
        cores = usable_cores() // (place.on_this_machine if place else 1)
        workers = min(_MOST_WORKERS, cores) * self.cuda if compute.workers is None else compute.workers
        self.loader = Loader(self.device, workers)

    def has_room_for(self, size: int) -> bool:
        """Tell whether this many bytes of images fit on the device."""
        if self.compute.resident_mb is not None:
            return size <= self.compute.resident_mb * 10**6
        return size <= (torch.cuda.mem_get_info(self.device)[0] // 2 if self.cuda else lazy.MOST_IN_MEMORY)

    def inference_batch(self, shape: Sequence[int]) -> int:
        """Choose the batch size for images of this shape. Short batches are padded, so large images get few."""
        most, pixels = (64, 4 * 224**2) if self.device.type == "cpu" else (512, 64 * 224**2)
        return max(1, min(most, pixels // (shape[0] * shape[1])))

    def place(self, module: nn.Module) -> None:
        module.to(self.device)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)

    def frozen(self, backbone: Backbone) -> Backbone:
        twin = backbone.frozen()
        self.place(twin)
        if self.precision == "bfloat16":  # autocast would convert these anew at every call
            for layer in twin.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.bfloat16()
        return twin

    def compiles(self, steps: int) -> bool:
        if self.compute.compile is None:
            return self.cuda and steps >= _STEPS_WORTH_COMPILING and not _lacking_to_compile()
        if self.compute.compile and self.cuda and (lacking := _lacking_to_compile()):
            raise InputError(f"compute.compile needs {lacking}; install that, or leave the setting out")
        return self.compute.compile

    def trunk(self, backbone: Backbone, images: Tensor, taps: bool, compiled: bool = False) -> BackboneOutput:
        """Run a backbone. Only it runs in reduced precision; necks, head and losses stay in float32."""
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16", cache_enabled=False):
            return (_compiled() if compiled else _forward)(backbone, images, taps)

    def padded(self, backbone: Backbone, images: Tensor, taps: bool, size: int) -> BackboneOutput:
        """Run a batch padded to one size, so kernels are chosen once and no image's result depends on the others."""
        if len(images) < size:
            images = F.pad(images.permute(0, 2, 3, 1), (0, 0) * 3 + (0, size - len(images))).permute(0, 3, 1, 2)
        return self.trunk(backbone, images, taps)


def _forward(backbone: Backbone, images: Tensor, taps: bool) -> BackboneOutput:
    return backbone(images, taps)


@cache
def _compiled() -> Callable[[Backbone, Tensor, bool], BackboneOutput]:
    """Compile one function for all backbones of a shape, so that each phase's new teacher compiles nothing."""
    return torch.compile(_forward, dynamic=False)


def _lacking_to_compile() -> str | None:
    """Name what Triton lacks to build its small Python extension, which it does at the first step."""
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    needs = {
        "the package triton": find_spec("triton"),
        f"a C compiler ({' or '.join(compilers)})": any(map(shutil.which, compilers)),
        "Python's C headers": Path(sysconfig.get_path("include"), "Python.h").is_file(),
    }
    return next((need for need, met in needs.items() if not met), None)


@cache
def _runs_on(device: torch.device) -> bool:
    """Try a kernel on the card, since torch also lists cards for which it has none."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        return False
    return True


def _choose(name: str, place: launcher.Place | None) -> torch.device:
    available = ["cpu"]
    if name != "cpu":
        available += ["mps"] * torch.backends.mps.is_available()
        if torch.cuda.is_available():
            available += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    # Never MPS unasked: torch has open bugs there in batch normalisation's backward pass and in adaptive pooling.
    chosen = name if name != "auto" else "cuda" if "cuda" in available else "cpu"
    if chosen not in available:
        raise InputError(f"there is no device {name!r} here; choose from auto, {', '.join(available)}")
    if place and chosen == "mps":
        raise InputError("several ranks cannot use mps; choose the device cpu")
    if place and chosen != "cpu":
        if chosen != "cuda" or place.on_this_machine > torch.cuda.device_count():
            raise InputError(f"each of this machine's {place.on_this_machine} ranks needs its own GPU, by device=cuda")
        chosen = f"cuda:{place.local_rank}"
    device = torch.device("cuda", torch.cuda.current_device()) if chosen == "cuda" else torch.device(chosen)
    if device.type != "cuda" or _runs_on(device):
        return device
    reason = f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}"
    if name != "auto" or place:
        raise InputError(f"{reason}; install a build that has (see pytorch.org), or choose the device cpu")
    _warn_once(f"{reason}, so the CPU is used; pytorch.org has builds for other cards")
    return torch.device("cpu")


_warn_once = cache(logging.getLogger("cafeboost").warning)
