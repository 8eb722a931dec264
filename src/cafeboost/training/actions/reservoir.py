"""A memory that is a uniform sample of all the images so far, and that fills while they are trained on."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cafeboost.core.errors import InputError
from cafeboost.training.stage import Phase, Plan, Stage, Step, Task


@dataclass(frozen=True)
class Reservoir:
    """Holds `size` images. Each new image arrives once, in a random epoch, and draws a priority; the highest stay.

    That is Vitter's reservoir in distribution. Unlike his, it stays uniform when its size grows with the classes.
    """

    size: int

    @classmethod
    def of(cls, task: Task) -> "Reservoir":
        if not task.capacity:
            raise InputError("this method replays exemplars, and there are none")
        return cls(task.capacity)

    def replacing_herding(self, plan: Plan, online: bool = True) -> Plan:
        """Train `main` on the new images alone, which arrive during it. Unless `online`, they just arrive after it."""
        plan = plan.edit("remember", setup=(partial(_keep, reservoir=self),))
        if not online:
            return plan
        main = plan["main"]
        plan = plan.add(Stage("reservoir", "prepare", (partial(_choose_epochs, epochs=max(1, main.schedule.epochs)),)))
        return plan.edit("main", rows=_new_images, watch=(*main.watch, _arrive))

    def rows(self, view: Step | Phase) -> Tensor:
        """Return the rows of the pool that it holds now."""
        priorities, rows = view.carried["priority"].topk(min(self.size, len(view.carried["priority"])))
        return rows[priorities > 0]

    def replayed(self, step: Step, count: int) -> Step | None:
        """Run the net on up to `count` different exemplars. There is no batch until it holds two."""
        rows = self.rows(step)
        return step.batch(rows[torch.randperm(len(rows))[:count].to(rows.device)]) if len(rows) > 1 else None

    @staticmethod
    def waiting(view: Step | Phase, rows: Tensor) -> Tensor:
        """Tell for each of these rows whether it has yet to arrive."""
        return view.carried["priority"][rows] == 0 if "priority" in view.carried else torch.ones_like(rows).bool()


def _new_images(phase: Phase) -> Tensor:
    return torch.arange(phase.fresh, device=phase.labels.device)


def _choose_epochs(phase: Phase, epochs: int) -> None:
    phase.carried.setdefault("priority", torch.zeros(len(phase.labels), device=phase.labels.device))
    phase.carried["epochs to wait"] = torch.randint(epochs, phase.labels.shape).to(phase.labels.device)


def _arrive(step: Step) -> None:
    arriving = step.rows[step.carried["epochs to wait"][step.rows] == 0]
    step.carried["priority"][arriving] = _priorities(arriving)
    step.carried["epochs to wait"][step.rows] -= 1


def _keep(phase: Phase, reservoir: Reservoir) -> None:
    priority = phase.carried.get("priority", torch.zeros(len(phase.labels), device=phase.labels.device))
    phase.carried["priority"] = torch.where(priority > 0, priority, _priorities(priority))
    phase.carried.pop("epochs to wait", None)
    phase.kept = reservoir.rows(phase)


def _priorities(rows: Tensor) -> Tensor:
    return (1 - torch.rand(len(rows))).to(rows.device)  # above 0, which marks an image that has not arrived
