"""CafeBoost against its paper's equations, computed here with NumPy one image at a time, and its Algorithm 1."""

import copy
from functools import partial

import numpy as np
import pytest
import support
import torch
from support import PROBE, TASKS, differences, memory_of, state_of, trained

from cafeboost import InputError, Recipe
from cafeboost.nn import CausalDebias, attention_figures
from cafeboost.training.method import plan_of
from cafeboost.training.stage import Task

tiny = partial(support.tiny, backbone="tiny")


def array(tensor):
    return tensor.detach().double().numpy()


def equations_8_and_9(neck, x, positions=None):
    """In the paper's notation, where a layer is W transposed and the dictionary has a row for each class."""
    w0, w1, w2, w3, w4 = (array(getattr(neck, f"w{n}").weight).T if getattr(neck, f"w{n}") else None for n in range(5))
    dictionary, outputs = array(neck.dictionary), []
    for vector in [x] if positions is None else positions:
        query = w3.T @ vector
        scores = np.array([query @ (w4.T @ row) for row in dictionary]) / np.sqrt(len(query))
        attention = np.exp(scores) / np.exp(scores).sum()
        expectation = sum(share * row for share, row in zip(attention, dictionary, strict=True))
        joined = np.concatenate([w1.T @ vector, w2.T @ expectation])
        outputs.append(joined if w0 is None else w0.T @ joined)
    return np.mean(outputs, axis=0)


def means_by_class(features, labels, classes):
    return np.stack([array(features[labels == label]).mean(0) for label in range(classes)])


@pytest.mark.parametrize("settings", [{}, {"width": 24, "init": "random"}, {"w0": "head"}, {"input": "map"}], ids=str)
def test_equations_8_and_9(settings, tmp_path):
    net = trained(tmp_path / "model", tiny("lucir+cafeboost", cafeboost=settings), TASKS[:2]).model.encoder.net
    neck = net.necks["cafeboost"]
    out = net(PROBE.pixels)
    assert neck.attention(out.pooled).max() > 0.5
    for row in range(len(PROBE)):
        positions = array(out.maps[-1][row].flatten(1).T) if settings.get("input") else None
        expected = equations_8_and_9(neck, array(out.pooled[row]), positions)
        np.testing.assert_allclose(array(out.features[row]), expected, atol=1e-4)


@pytest.mark.parametrize(("source", "momentum"), [("x", 0.9), ("z", 0.9), ("x", 0.25)])
def test_equation_11(source, momentum, tmp_path):
    recipe = tiny("lucir+cafeboost", cafeboost={"refresh_from": source, "momentum": momentum})
    learner = trained(tmp_path / "model", recipe, TASKS[:1])
    before = learner.model.encoder.net.necks["cafeboost"].dictionary.clone()
    np.testing.assert_allclose(
        before, means_by_class(learner.model.encoder.net(TASKS[0].pixels).pooled, TASKS[0].labels, 4), atol=1e-4
    )

    learner.learn(TASKS[1])
    unrefreshed = copy.deepcopy(learner.model.encoder.net)
    unrefreshed.necks["cafeboost"].dictionary = before
    out = unrefreshed(memory_of(learner).pixels)
    means = means_by_class(out.pooled if source == "x" else out.features, memory_of(learner).labels, 4)
    assert np.abs(means - array(before)).max() > 0.01
    expected = momentum * array(before) + (1 - momentum) * means
    np.testing.assert_allclose(learner.model.encoder.net.necks["cafeboost"].dictionary, expected, atol=1e-4)


@pytest.mark.parametrize("host", ["lucir", "icarl"])
def test_algorithm_1_trains_what_it_should(host, tmp_path):
    with_batch_norm = {"backbone": "small"}  # whose statistics must stay too
    plain = trained(tmp_path / "host", tiny(host, **with_batch_norm), TASKS[:1])
    boosted = trained(tmp_path / "boosted", tiny(f"{host}+cafeboost", **with_batch_norm), TASKS[:1])
    changed = differences(plain, boosted)
    assert "head.weights.0" in changed
    assert not [name for name in changed if name.startswith("backbone.")]

    before = state_of(boosted)
    boosted.learn(TASKS[1])
    changed = differences(before, boosted)
    assert {"backbone.stem.conv.weight", *(f"necks.cafeboost.w{n}.weight" for n in range(5))} <= set(changed)
    assert not {"head.weights.0", "head.biases.0"} & set(changed)


def test_the_engine_starts_the_module_as_a_plain_loop_does(tmp_path):
    net = trained(
        tmp_path / "model", tiny("lucir+cafeboost", cafeboost={"module": {"lr": 0}}), TASKS[:1]
    ).model.encoder.net
    plain, pooled = CausalDebias(net.head.width), net(TASKS[0].pixels).pooled
    plain.fill(pooled, TASKS[0].labels)
    torch.testing.assert_close(net.necks["cafeboost"].attention(pooled), plain.attention(pooled), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("attention", "least", "most"), [("similarity", 1, 3), ("random", 3.9, 4.001)])
def test_the_attention_outlasts_a_weight_decay_that_would_flatten_it(attention, least, most, tmp_path):
    heavy = {"weight_decay": 1.0, "lr": 0.05}
    recipe = tiny(
        "lucir+cafeboost", cafeboost={"attention": attention, "module": heavy, "backbone_rate": 0}, increments=heavy
    )
    net = trained(tmp_path / "model", recipe, TASKS[:2]).model.encoder.net
    figures = attention_figures(net.necks["cafeboost"].attention(net(TASKS[0].pixels).pooled))
    assert least < figures["rows_read"] < most


def test_the_backbone_moves_at_its_own_rate(tmp_path):
    """After a single step, the change is proportional to the rate."""

    def moved(rate):
        recipe = tiny("lucir+cafeboost", cafeboost={"backbone_rate": rate}, increments={"epochs": 1, "batch_size": 64})
        learner = trained(tmp_path / str(rate), recipe, TASKS[:1])
        before = learner.model.encoder.net.state_dict()
        learner.learn(TASKS[1])
        names = ("backbone.stem.conv.weight", "necks.cafeboost.w0.weight")
        return [(learner.model.encoder.net.state_dict()[name] - before[name]).norm().item() for name in names]

    (slow_backbone, slow_module), (backbone, module) = moved(0.1), moved(1.0)
    assert slow_backbone == pytest.approx(backbone / 10, rel=1e-2)
    assert slow_module == pytest.approx(module, rel=1e-4)


@pytest.mark.parametrize(
    "settings", [{"memory_per_class": 0}, {"cafeboost": {"control": "random-dictionary"}}], ids=str
)
def test_the_dictionary_stays_without_a_memory_or_as_a_control(settings, tmp_path):
    learner = trained(tmp_path / "model", tiny("lucir+cafeboost", **settings), TASKS[:1])
    before = learner.model.encoder.net.necks["cafeboost"].dictionary.clone()
    learner.learn(TASKS[1])
    assert before.norm(dim=1).min() > 0
    assert learner.model.encoder.net.necks["cafeboost"].dictionary.equal(before)


def test_a_growing_dictionary_has_a_row_for_every_class(tmp_path):
    net = trained(tmp_path / "model", tiny("lucir+cafeboost", cafeboost={"dictionary": "grow"})).model.encoder.net
    assert (net.necks["cafeboost"].dictionary.norm(dim=1) > 0).tolist() == [True] * 8


def test_without_a_dictionary_the_module_is_linear(tmp_path):
    net = trained(tmp_path / "model", tiny("lucir+cafeboost", cafeboost={"control": "no-dictionary"})).model.encoder.net
    out, neck = net(PROBE.pixels), net.necks["cafeboost"]
    torch.testing.assert_close(out.features, neck.w1(out.pooled) @ neck.w0.weight[:, : net.head.width].T)


def test_the_slow_backbone_control_at_full_rate_is_the_host(tmp_path):
    settings = {"increments": {"lr": 0.02}, "backbone": "small"}
    control = tiny("lucir+cafeboost", cafeboost={"control": "slow-backbone", "backbone_rate": 1}, **settings)
    assert differences(trained(tmp_path / "a", control), trained(tmp_path / "b", tiny("lucir", **settings))) == []


def test_the_control_has_a_name_of_its_own():
    spelled = Recipe("lucir+cafeboost", preset="paper-imagenet-full", cafeboost={"control": "slow-backbone"})
    assert Recipe("lucir+slow-backbone", preset="paper-imagenet-full") == spelled
    with pytest.raises(InputError, match=r"stands for cafeboost\.control=slow-backbone"):
        Recipe("lucir+slow-backbone", cafeboost={"control": "no-dictionary"})


@pytest.mark.parametrize("preset", ["photos", "laptop", "paper", "paper-imagenet-sub", "paper-imagenet-full"])
@pytest.mark.parametrize("host", ["lucir", "icarl", "replay"])
def test_no_stage_of_an_increment_trains_an_old_row(host, preset):
    plan = plan_of(Recipe(f"{host}+cafeboost", preset=preset), Task(2, 6, 2, 4))
    for stage in (each for each in plan if each.schedule.epochs):
        rates = [stage.rate_of(f"head.{kind}.{task}") for kind in ("weights", "biases") for task in range(3)]
        assert rates == [0, 0, 1] * 2, stage.name


@pytest.mark.parametrize(("preset", "augmented"), [("cpu", False), ("laptop", True), ("paper", True)])
def test_the_module_trains_on_augmented_images_where_the_papers_claims_are_judged(preset, augmented):
    stage = plan_of(Recipe("lucir+cafeboost", preset=preset), Task(0, 0, 4, 4))["module"]
    assert (stage.on_cached_features, stage.rate_of("backbone")) == (not augmented, 0)


def test_epochs_reach_the_modules_stage_unless_it_has_its_own():
    recipes = Recipe(preset="paper", epochs=2), Recipe(preset="paper", epochs=2, cafeboost={"module": {"epochs": 7}})
    assert [plan_of(each, Task(0, 0, 4, 4))["module"].schedule.epochs for each in recipes] == [2, 7]
