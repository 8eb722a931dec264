"""Refill's means and stand-ins, against the formulas in the docs."""

import pytest
import torch
from golden_support import step
from support import PROBE, TASKS, labels, tiny, toy_images, trained

from cafeboost import Recipe
from cafeboost.training.method import plan_of
from cafeboost.training.stage import Notes, Task
from cafeboost.training.tensors import in_torch


def means_of(learner):
    return learner.model.encoder.net.calibrators["refill"].means


@pytest.mark.parametrize(("stack", "exemplars"), [("lucir+refill", 0), ("lucir+cafeboost+refill", 4)])
@torch.no_grad()
def test_new_means_are_measured_and_old_ones_move_with_the_features(stack, exemplars, tmp_path):
    with torch.enable_grad():
        learner = trained(tmp_path / "model", tiny(stack, memory_per_class=exemplars), TASKS[:1])
        before, first = learner.model, means_of(learner).clone()
        learner.learn(TASKS[1])
    for images, net, means in (
        (TASKS[0], before.encoder.net, first),
        (TASKS[1], learner.model.encoder.net, means_of(learner)[4:]),
    ):
        torch.testing.assert_close(means, net(images.pixels).features.view(len(means), 10, -1).mean(1))
    for label in range(4):
        witnesses = (
            in_torch(before.images["memory"]).pixels[in_torch(before.images["memory"]).labels == label]
            if exemplars
            else TASKS[1].pixels
        )
        moved = (learner.model.encoder.net(witnesses).features - before.encoder.net(witnesses).features).mean(0)
        assert moved.norm() > 0.01
        torch.testing.assert_close(means_of(learner)[label], first[label] + moved)


def test_the_stand_ins_loss_trains_only_the_head(tmp_path):
    recipe = tiny("lucir+refill", backbone="tiny", refill={"weight": 0.25})
    net, task = trained(tmp_path / "model", recipe, TASKS[:2]).model.encoder.net.requires_grad_(), Task(1, 4, 2, 4)
    means, out = net.calibrators["refill"].means, net(PROBE.pixels[[12, 15]])
    notes = Notes({"stands for": torch.tensor([3, 0, 1])})
    batch = step(task, out, labels=torch.tensor([4, 5]), net=net, notes=notes, rows=torch.tensor([2, 0]))
    loss = plan_of(recipe, task)["main"].terms["stand-ins"](batch)

    surprises = [
        -net.head((out.features[row] - means[own] + means[old])[None])[1].log_softmax(1)[0, old]
        for row, (own, old) in enumerate([(4, 1), (5, 3)])
    ]
    torch.testing.assert_close(loss, 0.25 * (4 / 2) * sum(surprises) / 2)
    net.zero_grad()
    loss.backward()
    assert {name.split(".")[0] for name, each in net.named_parameters() if each.grad is not None} == {"head"}


def test_it_keeps_old_classes_without_an_old_image(tmp_path):
    def old_images_right(weight):
        settings = {"epochs": 15, "increments.lr": 0.1, "refill.weight": weight}
        learner = trained(tmp_path / str(weight), tiny("finetune+refill", backbone="tiny", **settings), TASKS[:2])
        old = toy_images(range(4), 5, seed=3)
        answers = labels(learner.predict(old.pixels, "cnn"))
        return sum(answer == old.names[label] for answer, label in zip(answers, old.labels, strict=True))

    assert old_images_right(0.0) <= 10 < 18 <= old_images_right(1.0)


@pytest.mark.parametrize("preset", ["cpu", "paper"])
@pytest.mark.parametrize("exemplars", [0, 20])
def test_cafeboosts_control_is_its_control_too(preset, exemplars):
    own, control = (
        Recipe(stack, preset=preset, memory_per_class=exemplars, **settings)
        for stack, settings in [("lucir+refill", {}), ("lucir+cafeboost", {"cafeboost.control": "slow-backbone"})]
    )
    assert (own.general, own.methods[1].backbone_rate) == (control.general, control.methods[1].backbone_rate)
