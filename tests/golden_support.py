"""Loads the values that the methods' authors' code gives, and feeds them to the objects that a plan holds."""

import json
from pathlib import Path
from types import SimpleNamespace

import torch

from cafeboost import Recipe
from cafeboost.core.progress import Progress
from cafeboost.training.method import plan_of
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.net import Net, Output
from cafeboost.training.stage import Notes, Step, Task

FOLDER = Path(__file__).parent / "golden"
_OF_UNEQUAL_SHAPES = ("feature_batches", "student_maps", "teacher_maps")


def _numbers(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


class Case:
    def __init__(self, file, name):
        content = json.loads((FOLDER / f"{file}.json").read_text(encoding="utf-8"))
        (case,) = (each for each in content["cases"] if each["name"] == name)
        self.inputs, self.expected = case["inputs"], case["expected"]
        self._tolerances = {"atol": content["atol"], "rtol": content.get("rtol", 0)}
        for key, value in self.inputs.items():
            if key in _OF_UNEQUAL_SHAPES:
                value = [_numbers(each) for each in value]
            elif key == "phases":
                value = [(_numbers(each["features"]), torch.tensor(each["labels"])) for each in value]
            elif isinstance(value, list):
                value = torch.tensor(value) if key in ("labels", "exemplar_rows") else _numbers(value)
            setattr(self, key, value)

    def check(self, **actual):
        for key, value in actual.items():
            expected = torch.tensor(self.expected[key], dtype=torch.float64)
            torch.testing.assert_close(torch.as_tensor(value, dtype=torch.float64), expected, **self._tolerances)

    def check_loss(self, loss, **wrt):
        """The loss and, for each keyword, its gradient."""
        gradients = torch.autograd.grad(loss, list(wrt.values())) if wrt else ()
        self.check(loss=loss, **{f"grad_{name}": gradient for name, gradient in zip(wrt, gradients, strict=True)})


def planned(method, old, new, exemplars=20, **settings):
    """The plan, with the published settings, of a phase that adds `new` classes to `old`."""
    task = Task(int(old > 0), old, new, exemplars)
    return plan_of(Recipe(method, preset="paper", **settings), task), task


def output(features=None, logits=None, similarities=None, maps=()):
    return Output(tuple(maps), features, features, similarities, logits)


def step(task, out, teacher=None, labels=None, net=None, notes=None, rows=None, peek=None):
    return Step(net, task, notes, rows, labels, out, lambda: teacher, peek, {}, None, None)


def total(stage, batch):
    return sum(loss(batch) for loss in stage.losses.values())


def net_with(method, blocks, scale=None, **settings):
    """A float64 net with no backbone, grown by the method, whose head has these blocks of weights."""
    recipe = Recipe(method, preset="paper", **settings)
    net = Net(Backbone(), recipe.base.head(blocks[0].shape[-1]), 3)
    for task in recipe.tasks([len(block) for block in blocks]):
        net.head.grow(task.new)
        for each in recipe.methods:
            each.grow(net, task)
    net.double()
    for weights, block in zip(net.head.weights, blocks, strict=True):
        weights.data.copy_(block)
    if scale is not None:
        net.head.scale.data.fill_(scale)
    return net


def phase(task, labels, features, net=None, **extra):
    """A phase whose pool has these features, whatever the backbone."""

    def pool_output(rows=slice(None), mirrored=False):
        return net.finish(BackboneOutput(features[rows])) if net else output(features[rows])

    shared = {
        "fresh": len(labels),
        "notes": Notes(),
        "progress": Progress(),
        "features": lambda: pool_output().features,
    }
    return SimpleNamespace(net=net, task=task, labels=labels, output=pool_output, **(shared | extra))


@torch.no_grad()
def act(actions, on):
    for action in actions:
        action(on)
