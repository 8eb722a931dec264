"""The parts of the turbo recipe, each of which works alone."""

import pytest
import torch
from golden_support import step
from support import (
    PROBE,
    TASKS,
    UNCACHED,
    Recorder,
    differences,
    labels,
    tiny,
    toy_dataset,
    trained,
    trained_with_stops,
)
from torch.nn import functional as F

from cafeboost import InputError, Learner, Recipe, run
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.augment import Augmenter, draw_views
from cafeboost.training.building import build_backbone
from cafeboost.training.engine.optimizer import Muon, orthogonalised
from cafeboost.training.losses.classification import CrossEntropy
from cafeboost.training.networks import winograd
from cafeboost.training.networks.net import Net
from cafeboost.training.networks.speednet import WIDTHS
from cafeboost.training.networks.winograd import WinogradConv
from cafeboost.training.stage import Plan, Stage, Task


@pytest.fixture(autouse=True)
def narrow_speednet(monkeypatch):
    """Muon and the read-out cost the cube of the width. The first stage stays wide enough for Winograd's method."""
    monkeypatch.setitem(WIDTHS, "speed-small", WIDTHS["speed-small"]._replace(stages=(40, 32, 64)))


def quick(method="rda", **settings):
    return tiny(method, "turbo-quick", **settings)


@pytest.mark.parametrize(("count", "side"), [(11, 16), (12, 7), (130, 4), (2, 32)])
@pytest.mark.parametrize("trains", [True, False])
def test_winograd_gives_the_ordinary_convolution_and_its_gradients(count, side, trains, monkeypatch):
    torch.manual_seed(0)
    layer, x = WinogradConv(40, 24).requires_grad_(trains), torch.randn(count, 40, side, side, requires_grad=True)
    layer.bias, gradient = torch.nn.Parameter(torch.randn(24)), torch.randn(count, 24, side, side)
    wanted, ordinary = [x, layer.bias, *[layer.weight] * trains], torch.nn.Conv2d.forward(layer, x)
    monkeypatch.setattr(winograd, "SUITS_PROCESSOR", True)
    monkeypatch.delattr(torch.nn.Conv2d, "forward")
    results = [(y, *torch.autograd.grad(y, wanted, gradient)) for y in (layer(x), ordinary)]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize(
    ("suits", "channels", "shape"),
    [(True, 8, (8, 8)), *((True, 40, each) for each in [(8, 12), (2, 2), (40, 40), (4, 4)]), (False, 40, (8, 8))],
)
def test_other_shapes_and_processors_get_the_ordinary_kernel(suits, channels, shape, monkeypatch):
    monkeypatch.setattr(winograd, "SUITS_PROCESSOR", suits)
    layer, x = WinogradConv(channels, 8), torch.randn(16, channels, *shape)
    assert layer(x).equal(torch.nn.functional.conv2d(x, layer.weight, padding=1))


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muons_step_keeps_the_directions_and_evens_out_their_sizes(shape):
    left, _, right = torch.linalg.svd(
        torch.randn(shape, generator=torch.Generator().manual_seed(0)), full_matrices=False
    )
    sizes = left.T @ orthogonalised(left * torch.linspace(1, 20, 8) @ right) @ right.T
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.3


@pytest.mark.parametrize("rate", [0.0, 1e-4, 0.1])
def test_muon_keeps_a_weights_length_and_moves_it_in_proportion_to_the_rate(rate):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(5 * torch.randn(8, 4, 3, 3))
    before, weight.grad = weight.detach().clone(), torch.randn_like(weight)
    Muon([{"params": [weight], "lr": rate}], momentum=0.8, nesterov=True).step()
    torch.testing.assert_close(weight.norm(), before.norm())
    assert 0.6 * rate <= (weight - before).norm() / before.norm() <= 1.3 * rate


def test_the_first_layer_whitens_the_patches_that_it_studied():
    images = torch.randn(200, 3, 8, 8, generator=torch.Generator().manual_seed(0)).cumsum(1).cumsum(3)
    backbone = build_backbone("speed-small", 3)
    backbone.study(images.split(64))
    white = torch.nn.functional.conv2d(images, backbone.whitening[:27], stride=2, padding=1).transpose(0, 1).flatten(1)
    torch.testing.assert_close(white @ white.T / white.shape[1], torch.eye(27), atol=0.01, rtol=0)


def test_alternating_shows_each_image_both_ways_in_any_two_epochs():
    augment, generator = Augmenter(alternate=True), torch.Generator().manual_seed(0)
    first = draw_views(100, generator)
    flips = torch.stack(
        [augment.flips(augment.alternated(draw_views(100, generator), first, each)) for each in range(4)]
    )
    assert (flips[1:] != flips[:-1]).all()
    assert 30 < flips[0].sum() < 70


@pytest.mark.parametrize("method", ["rda", "lucir+cafeboost"])
@pytest.mark.thorough(every=2)
def test_resumed_equals_unbroken(method, tmp_path):
    unbroken = trained(tmp_path / "unbroken", quick(method), TASKS[:2], UNCACHED)
    assert differences(unbroken, trained_with_stops(tmp_path / "resumed", quick(method), TASKS[:2])) == []


@pytest.mark.thorough
def test_later_classes_leave_the_network_alone_and_it_exports(tmp_path):
    first, whole = trained(tmp_path / "first", quick(), TASKS[:1]), trained(tmp_path / "whole", quick())
    assert [name for name in differences(first, whole) if not name.startswith(("rda/", "statistics/"))] == []
    assert labels(whole.predict(PROBE.pixels)) == [PROBE.names[label] for label in PROBE.labels]
    assert whole.info()["retains"] == {"images": 0, "feature_vectors": 0}
    whole.export(tmp_path / "model.onnx")


def test_each_member_of_an_ensemble_learns_as_if_it_were_alone():
    torch.manual_seed(0)
    method, task = Recipe("ensemble", preset="turbo-quick").base, Task(0, 0, 3, 0)
    backbone = method.backbone_from(build_backbone("tiny", 3))
    net, images, truth = Net(backbone, method.head(backbone.width), 3), torch.randn(6, 3, 12, 12), torch.arange(6) % 3
    net.head.grow(3)
    plan = method.plan(
        Plan((Stage("main", "main", schedule=Schedule(epochs=1), criterion=CrossEntropy(smoothing=0.1)),)), task
    )
    plan["main"].criterion(step(task, net.finish(backbone(images)), labels=truth, net=net)).backward()
    assert not torch.equal(*(member.stem.conv.weight for member in backbone.members))
    for member, rows in zip(backbone.members, net.head.weights[0].chunk(2, dim=1), strict=True):
        alone = F.cross_entropy(F.linear(member(images).pooled, rows, net.head.biases[0]), truth, label_smoothing=0.1)
        torch.testing.assert_close(member.stem.conv.weight.grad, *torch.autograd.grad(alone, member.stem.conv.weight))


@pytest.mark.thorough
def test_an_ensemble_reads_every_members_maps_and_exports(tmp_path):
    learner = trained(tmp_path / "model", quick("ensemble", rda={"rank": 4, "grid": 1}), TASKS[:2])
    assert labels(learner.predict(TASKS[1].pixels)) == [TASKS[1].names[label] for label in TASKS[1].labels]
    learner.export(tmp_path / "model.onnx")


def test_an_ensemble_of_a_users_module_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs a built-in one"):
        trained(tmp_path / "model", Recipe("ensemble", preset="cpu", backbone=torch.nn.Conv2d(3, 4, 3)))


def test_a_compact_model_stores_no_solution_and_goes_on_as_if_it_had_stayed_open(tmp_path):
    recipe = quick(rda={"compact": True, "rank": 4, "layers": []})
    unbroken = trained(tmp_path / "unbroken", recipe, TASKS, UNCACHED)
    assert differences(unbroken, trained_with_stops(tmp_path / "resumed", recipe, TASKS)) == []
    answers = [each.predict(PROBE.pixels) for each in (unbroken, Learner.open(tmp_path / "unbroken"))]
    assert [each.confidence for each in answers[0]] == [each.confidence for each in answers[1]]
    assert labels(answers[1]) == [PROBE.names[label] for label in PROBE.labels]
    result = run(recipe, {"base": 4, "steps": 2}, data=toy_dataset(), out=tmp_path / "run")
    assert result.costs.bytes["readouts"] == 0


def test_a_run_on_a_frozen_net_describes_each_test_image_once(tmp_path):
    data, progress = toy_dataset(), Recorder()
    recipe = Recipe(preset="turbo-quick", epochs=0)
    result = run(recipe, {"base": 4, "steps": 4}, data=data, out=tmp_path / "run", progress=progress)
    assert progress.passes == 2 * (len(data.train) + len(data.test))  # plain and mirrored
    assert result.readouts["rda"].accuracy[-1] == Learner.open(tmp_path / "run" / "model").evaluate(data.test).accuracy


def test_settings_that_do_not_apply_are_refused():
    for method, settings in [
        ("podnet", {"label_smoothing": 0.1}),
        ("lucir", {"base_phase": {"adam_lr": 0.1}}),
        ("lucir", {"augment": {"flip": False, "alternate": True}}),
    ]:
        with pytest.raises(InputError, match="would have no effect"):
            Recipe(method, preset="cpu", **settings)
