"""Stops training that is no longer finite, before any of it is saved as a model."""

import torch
from torch import Tensor

from cafeboost.core.errors import DivergedError
from cafeboost.training.engine.optimizer import Optimizer
from cafeboost.training.engine.workspace import Workspace

_IMAGES_CHECKED = 256


def check_losses(work: Workspace, history: Tensor, epoch: int) -> None:
    faults = history.isfinite().logical_not().nonzero().tolist()
    if faults:
        step, term = faults[0]
        what = f"the {list(work.stage.losses)[term]!r} loss is {history[step, term].item()} at step {step + 1} of"
        raise _diverged(work, what, epoch)


def check_weights(work: Workspace, optimizer: Optimizer, epoch: int) -> None:
    """Stop if a weight is not finite, as it can be after an epoch's last update with every loss finite."""
    checks = [parameter.isfinite().all() for parameter in optimizer.parameters.values()]
    if checks and not all(finite := torch.stack(checks).tolist()):
        raise _diverged(work, f"{list(optimizer.parameters)[finite.index(False)]} is not finite after", epoch)


def check_outputs(work: Workspace) -> None:
    """Stop if the net's outputs overflow, as they can with finite weights. Herding reuses these features."""
    some = slice(None, None, max(1, len(work.labels) // _IMAGES_CHECKED))
    if work.task.exemplars:
        out, features = work.output(some), work.features()
    else:
        out = work.student.finish(work.student.trunk(work.pixels[some]), work.stage.without, work.stage.calibrators)
        features = out.features
    if not (out.logits.isfinite().all() and features.norm(dim=1).isfinite().all()):
        raise _diverged(work, "the net's outputs are not finite after", work.stage.schedule.epochs - 1)


def _diverged(work: Workspace, what: str, epoch: int) -> DivergedError:
    where = f"epoch {epoch + 1} (phase {work.task.index}, stage {work.stage.name!r})"
    return DivergedError(f"training diverged: {what} {where}; try a lower learning rate or loss weight")
