import json
import re
from contextlib import nullcontext

import numpy as np
import pytest
from support import CPU, save_npz, tiny, toy_dataset, toy_images

from cafeboost import InputError, Recipe, run
from cafeboost.data.images import Dataset, Images
from cafeboost.study.bench.names import parse_name
from cafeboost.study.bench.planning import identity_of, resolve_protocol
from cafeboost.study.bench.protocol import Protocol, class_order, phase_sizes, shape_of
from cafeboost.study.bench.scenario import build_scenario
from cafeboost.study.grid import read_grid


@pytest.mark.parametrize(
    ("classes", "order", "beginning"),
    [
        (100, 1, [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]),
        (100, 2, [82, 14, 51, 9, 75, 45, 18, 99, 42, 76]),
        (100, 3, [14, 69, 22, 28, 55, 33, 85, 51, 8, 99]),
        (1000, 1, [54, 7, 894, 512, 126, 337, 988, 11, 284, 493]),
    ],
)
def test_published_class_orders(classes, order, beginning):
    assert class_order(classes, order)[:10] == beginning


def test_the_dde_preset_has_its_own_order_unless_one_is_asked_for():
    recipe = Recipe("lucir+dde", preset="paper-dde")
    order = resolve_protocol(recipe, {}).class_order
    assert order[:4] == (87, 0, 52, 58)
    assert sorted(order) == list(range(100))
    assert resolve_protocol(recipe, {"protocol.order": 2}).class_order is None


def test_phase_sizes():
    assert phase_sizes(100, None, 25) == [50] + [2] * 25
    assert phase_sizes(10, 10, 0) == [10]


@pytest.mark.parametrize(
    ("base", "steps", "message"),
    [
        (50, 7, "try 5 or 10 steps"),
        (101, 5, "more than the 100"),
        (100, 5, "try 0 steps"),
        (50, 0, "try 1 or 2"),
        (50, 60, "25 or 50"),
    ],
)
def test_impossible_protocols(base, steps, message):
    with pytest.raises(InputError, match=message):
        phase_sizes(100, base, steps)


def pictures(images):
    return {
        (images.names[label], np.asarray(pixels).tobytes())
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    }


def test_phases_divide_the_images_and_keep_their_names():
    dataset = toy_dataset()
    scenario = build_scenario(dataset, Protocol(steps=2))
    assert scenario.train.names == tuple(f"class {label}" for label in class_order(8, 1))
    assert [set(scenario.training_images(t).labels.tolist()) for t in range(3)] == [{0, 1, 2, 3}, {4, 5}, {6, 7}]
    assert pictures(scenario.earlier_images(2)) | pictures(scenario.training_images(2)) == pictures(dataset.train)
    assert pictures(scenario.test_images(2)) == pictures(dataset.test)
    assert scenario.test_counts == [16, 8, 8]


def test_validation_comes_from_the_training_images_and_is_the_same_for_every_order():
    dataset = toy_dataset()
    one, other = (build_scenario(dataset, Protocol(steps=2, validation=0.2, order=order)) for order in (1, 2))
    assert one.test.counts() == [2] * 8
    assert pictures(one.train) | pictures(one.test) == pictures(dataset.train)
    assert not pictures(one.train) & pictures(one.test)
    assert pictures(one.test) == pictures(other.test)


def test_data_that_cannot_be_scored_is_refused():
    train = toy_images(range(4))
    with pytest.raises(InputError, match="no test images; hold some out"):
        build_scenario(Dataset("toy", train, None), Protocol(steps=2))
    with pytest.raises(InputError, match="'class 3' of toy has no test image"):
        build_scenario(Dataset("toy", train, train.take(train.labels < 3)), Protocol(steps=2))
    with pytest.raises(InputError, match="0 to 3, once"):
        build_scenario(Dataset("toy", train, train), Protocol(steps=2, class_order=(0, 1, 1, 2)))


def test_seed_and_class_order_vary_separately(tmp_path):
    def outcome(seed, order):
        out = tmp_path / f"{seed}-{order}"
        result = run(
            tiny("replay", backbone="tiny", epochs=1, seed=seed),
            {"steps": 1, "order": order},
            data=toy_dataset(),
            out=out,
            compute=CPU,
        )
        return result.classes, sorted(path.name for path in (out / "model" / "tensors").iterdir())

    first, reseeded, reordered = outcome(0, 1), outcome(1, 1), outcome(0, 2)
    assert first[0] == reseeded[0] != reordered[0]
    assert first[1] != reseeded[1]


@pytest.mark.parametrize(
    ("method", "total", "message"), [("replay", 7, "each of 8 classes"), ("bic", 14, "at least 2")]
)
def test_a_budget_that_runs_out_in_a_late_phase_is_refused_before_training(method, total, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(tiny(method, memory_total=total), {"steps": 2}, data=toy_dataset(), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "data", "sizes", "stated"),
    [
        ("cifar100-b50-5", "cifar100", [50] + [10] * 5, True),
        ("cifar100-b0-10", "cifar100", [10] * 10, True),
        ("cifar100-b50-10", "cifar100", [50] + [5] * 10, True),
        ("CIFAR-100 B50 Inc10", "cifar100", [50] + [10] * 5, False),
        ("CIFAR100_B0S20", "cifar100", [5] * 20, False),
        ("b0-inc30", None, [30, 30, 30, 10], False),
        ("my/b1-data.npz-b50-2steps", "my/b1-data.npz", [50, 25, 25], False),
    ],
)
def test_short_names(name, data, sizes, stated):
    parsed = parse_name(name)
    assert (parsed.data, Protocol(**parsed.settings).sizes_for(100), bool(parsed.reading)) == (data, sizes, stated)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "cifar100-50-10"}, "a protocol's name is like"),
        ({"name": "b010"}, "a protocol's name is like"),
        ({"name": "b0-4", "base": 2}, "stands for protocol.base=0"),
        ({"name": "b0-3"}, "try 2 or 4 steps"),
        ({"name": "b0-0"}, "try 1 or 2 steps"),
        ({"steps": 2, "increment": 2}, "protocol.steps would have no effect"),
        ({"sizes": [3, 2]}, "add up to 5 classes, and there are 8; protocol.classes=5"),
        ({"classes": 9}, "more than the 8"),
        ({"classes": ["clas 1"]}, "did you mean 'class 1'"),
        ({"classes": []}, "one or more"),
        ({"steps": 2, "shots": 11}, "more than the 10 training images"),
        ({"tail": "ordered"}, "no protocol.imbalance"),
        ({"scenario": "domain", "shots": 1}, "would have no effect"),
        ({"steps": 2, "one_pass": True}, r"phase 0 of replay has 2 \(2 in stage 'main'\)"),
    ],
)
def test_a_protocol_that_cannot_be_is_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(tiny("replay"), settings, data=toy_dataset(), out=tmp_path / "out")


def test_every_spelling_of_a_protocol_is_one_run():
    def spelled(**settings):
        protocol = Protocol(**settings)
        return identity_of(tiny("replay"), protocol, build_scenario(toy_dataset(), protocol))["protocol"]

    for settings in (
        {"base": 2, "steps": 3},
        {"base": 0, "steps": 4},
        {"base": 0, "increment": 2},
        {"sizes": (2,) * 4},
    ):
        assert spelled(**settings) == Protocol(base=2, steps=3).to_json()
    assert spelled(base=0, increment=3) == spelled(sizes=(3, 3, 2))
    assert shape_of([3, 3, 3, 2]) == "3 + 2 x 3 + 2 classes"


def test_a_subset_is_the_same_classes_in_every_order():
    one, other = (build_scenario(toy_dataset(), Protocol(classes=4, steps=2, order=order)) for order in (1, 2))
    assert one.train.names == tuple(f"class {label}" for label in class_order(8, 1)[:4]) != other.train.names
    assert one.unordered_digest == other.unordered_digest
    named = build_scenario(toy_dataset(), Protocol(classes=("class 5", "class 2"), steps=1, order=0))
    assert (named.test.names, named.test_counts) == (("class 2", "class 5"), [4, 4])


def test_few_shot_classes_keep_the_same_images_in_every_order():
    dataset = toy_dataset()
    one, other, more = (
        build_scenario(dataset, Protocol(base=2, steps=2, shots=shots, order=order))
        for shots, order in ((3, 1), (3, 2), (5, 1))
    )
    assert (one.train.counts(), one.train_counts, one.test_counts) == ([10] * 2 + [3] * 6, [20, 9, 9], [8, 12, 12])
    both = set(one.train.names[2:]) & set(other.train.names[2:])
    kept = [{pair for pair in pictures(each.train) if pair[0] in both} for each in (one, other)]
    assert kept[0] == kept[1] != set()
    assert pictures(one.train) < pictures(more.train) < pictures(dataset.train)
    assert one.unordered_digest == other.unordered_digest


def test_a_long_tail_has_the_published_counts():
    labels = np.arange(10).repeat(5000)
    images = Images(np.zeros((len(labels), 1, 1, 1), np.uint8), labels, tuple("0123456789"))
    cifar_10_lt = [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]  # Cao et al., 2019
    ordered, shuffled = (
        build_scenario(Dataset("flat", images, images), Protocol(imbalance=0.01, tail=tail))
        for tail in ("ordered", "shuffled")
    )
    assert (ordered.train.counts(), ordered.test.counts()) == (cifar_10_lt, [5000] * 10)
    assert shuffled.train.counts() == [cifar_10_lt[label] for label in class_order(10, 1)]


def test_a_name_on_the_command_line_wins_over_the_file_and_one_pass_is_one_epoch(call, tmp_path):
    (config := tmp_path / "run.toml").write_text("[protocol]\nsteps = 2\none_pass = true\nper_class = 6\n")
    data = save_npz(toy_dataset(), tmp_path / "toy.npz")
    done = call(
        "run",
        "--protocol",
        f"{data}-b0-inc3",
        "--method",
        "replay",
        "--backbone",
        "tiny",
        "--config",
        config,
        "--out",
        tmp_path / "a",
    )
    assert "3 + 3 + 2 classes" in done.stdout
    assert set(re.findall(r"main epoch \S+", done.stderr)) == {"main epoch 1/1"}
    assert json.loads((tmp_path / "a" / "result.json").read_bytes())["data"]["training_images"] == 48
    assert "at most 6 images a class, one pass" in call("report", tmp_path / "a", "--out", tmp_path / "report").stdout


@pytest.mark.parametrize(("method", "allowed"), [("er-ace", True), ("slca", True), ("podnet", True), ("foster", False)])
def test_one_pass_counts_only_the_stages_over_new_images(method, allowed):
    protocol = Protocol(steps=2, one_pass=True)
    with nullcontext() if allowed else pytest.raises(InputError, match="in stage 'boost'"):
        assert identity_of(tiny(method, epochs=1), protocol, build_scenario(toy_dataset(), protocol))["protocol"][
            "one_pass"
        ]


def test_a_grid_takes_names(tmp_path):
    (file := tmp_path / "grid.toml").write_text('protocol.steps = 1\ngrid.protocol.name = ["b0-5", "mnist-b4-inc3"]')
    configs = read_grid(file, {})
    assert [(config.data, config.protocol.sizes_for(10)) for config in configs] == [
        ("sample", [2] * 5),
        ("mnist", [4, 3, 3]),
    ]
    assert configs[0].title == "protocol.base=0 protocol.steps=5"
