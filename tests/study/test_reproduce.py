"""`reproduce`."""

import json
import math
import re

import pytest
from made_up import TEMPLATE, falling, write_result
from support import Recorder, save_npz, toy_dataset

from cafeboost import InputError
from cafeboost.study import published


@pytest.mark.parametrize(
    ("name", "scale", "wanted"),
    [
        ("cafeboost-4", "cpu", False),
        ("cafeboost-5", "cpu", True),
        ("cafeboost-5", "laptop", True),
        ("cafeboost-4", "paper", True),
    ],
)
def test_the_oracle_runs_where_it_is_needed_or_cheap(name, scale, wanted):
    assert {"ame" in config.recipe.readouts for config in published.paper_table(name, scale, [1]).configs} == {wanted}


def test_every_published_cell_is_listed(call, tmp_path):
    done = call("reproduce", "--preset", "paper", "--out", tmp_path / "none")
    cells = [line.split() for line in done.stdout.splitlines() if " not run " in line]
    tables = published.published()["tables"].values()
    figures = [
        value for table in tables for row in table["rows"] for value in row.get("values", [0] * len(table["columns"]))
    ]
    assert len(cells) == sum(not math.isnan(value) for value in figures) == 458
    text = {" ".join(cell) for cell in cells}
    assert "CIFAR-100, 25 steps LUCIR+CafeBoost 62.37 +12.08 not run 0 of 3" in text
    assert "ImageNet-Full, 10 steps PODNet+DDE, 5 exemplars 58.34 +2.98 not run 0 of 1" in text
    assert "CIFAR-100, 5 steps LUCIR+CafeBoost, forgetting 6.99 -16.31 not run 0 of 3" in text
    assert {"last DER 65.22 not run 0 of 3", "average SLCA 92.49 not run 0 of 1"} <= text
    assert "nme, 10 steps iCaRL+CafeBoost 64.70 +7.79 not run 0 of 3" in text


def test_each_paper_has_its_own_set_up():
    ours, theirs = (published.paper_table(name, "paper").cells for name in ("cafeboost-2", "dde-1"))
    (config,), (other,), (large,) = ours[0].configs, theirs[4].configs, theirs[-1].configs
    assert (config.recipe.general.backbone, config.protocol.base, config.protocol.steps) == ("resnet18-cifar", 10, 9)
    assert (other.recipe.general.backbone, other.protocol.class_order[0], other.recipe.general.memory_per_class) == (
        "resnet32-pod",
        87,
        5,
    )
    assert (large.recipe.preset, large.protocol.base, large.protocol.steps) == ("paper-dde-imagenet-full", 500, 10)


def test_ddes_imagenet_cells_have_the_settings_of_its_supplement_and_code():
    cells = {
        (each.row, each.column): each.configs[0].settings for each in published.paper_table("dde-1", "paper").cells
    }
    for data in ("Sub", "Full"):
        podnet = cells["PODNet+DDE, 20 exemplars", f"ImageNet-{data}, 5 steps"]
        for stage, rate in {"base_phase": 0.1, "increments": 0.1, "podnet.finetune": 0.01}.items():
            assert [podnet[f"{stage}.{key}"] for key in ("lr", "weight_decay", "batch_size")] == [rate, 1e-4, 64]
            assert "cosine" in podnet[f"{stage}.decay"]
    weights = [
        cells[f"{row}, 20 exemplars", f"ImageNet-{data}, 5 steps"]["lucir.less_forget"]
        for row, data in [("LUCIR", "Sub"), ("LUCIR+DDE", "Sub"), ("LUCIR+DDE", "Full")]
    ]
    assert weights == [10, 5, 10]


def test_results_fill_their_cells_and_only_the_oracles_own_cells_need_it(tmp_path, call):
    data = TEMPLATE["data"] | {"name": "cifar-100-python", "training_images": 50_000}
    for config in published.paper_table("cafeboost-5", "laptop", [1]).configs:
        recipe, protocol = config.recipe.without_readouts(["ame"]), config.protocol.to_json()
        if recipe.base.name == "lucir" and protocol["steps"] == 5:
            right = {"cnn": falling(52 + 2 * len(recipe.methods), 6), "nme": falling(80, 6)}
            others = {"data": data, "protocol": protocol, "classes": list(map(str, range(100)))}
            write_result(tmp_path, recipe, right, [50] + [10] * 5, **others)
    done = call("reproduce", "--results", tmp_path, "--order", 1, "--out", tmp_path / "none")
    table = done.stdout.partition("cafeboost-5.")[2].partition("\n\n")[0]
    cnn, nme, ame = (
        " ".join(each.split()[6:]) for each in table.splitlines() if re.search(r", 5 steps +LUCIR\+", each)
    )
    assert cnn == "31.00 +2.00 31.00 +2.00 20.00 1 of 1 cnn 20 a class"
    assert (nme, ame) == ("55.00 +0.00 55.00 +0.00 20.00 1 of 1 nme 20 a class", "not run 0 of 1")


def test_reproduce_runs_a_table_and_draws_its_figure(call, tmp_path, monkeypatch, drawing):
    rows = [
        {"label": name, "set": {"method": name}, "values": [value, value]}
        for name, value in (("lucir", 50.0), ("lucir+mer", 52.5))
    ]
    columns = [{"label": "1", "set": {}}, {"label": "2", "set": {"data": "imagenet-sub"}}]
    table = {"title": "Toy", "source": "dde", "preset": "paper", "orders": [1, 2], "rows": rows, "columns": columns}
    table["set"] = {"epochs": 1, "protocol.steps": 2, "backbone": "tiny"}
    small = published.published() | {"tables": {kind: table | {"picture": kind} for kind in ("curves", "rows")}}
    data = save_npz(toy_dataset(), tmp_path / "a=b.npz")
    monkeypatch.setattr(published, "published", lambda: small)
    arguments = ("--data", data, "--out", tmp_path / "runs", "--device", "cpu", "--set", "compute.precision=bfloat16")
    assert "is not cifar100: it has 8 classes" in call("reproduce", "curves", *arguments).stderr
    small["data"] = small["data"] | {"cifar100": {"classes": 8}}
    plan = call("reproduce", "curves", *arguments, "--dry-run", "--results", tmp_path / "none").stdout
    assert ("4 runs: 0 done, 4 to do" in plan, plan.count(" not run ")) == (True, 2)
    assert not (tmp_path / "runs").exists()
    assert call("reproduce", "curves", *arguments).returncode == 0  # so that no run ends while figures are drawn
    for kind in ("curves", "rows"):
        with drawing():
            done = call("reproduce", kind, *arguments)
        assert done.returncode == 0, done.stderr
        assert (tmp_path / "runs" / f"{kind}.laptop.png").read_bytes().startswith(b"\x89PNG")
    results = [json.loads(path.read_bytes()) for path in (tmp_path / "runs").glob("*/result.json")]
    assert {each["environment"]["precision"] for each in results} == {"bfloat16"}
    signed = [
        each["readouts"]["cnn"]["average_incremental_accuracy"] * (1 if "mer" in each["recipe"] else -1)
        for each in results
    ]
    (line,) = (line for line in done.stdout.splitlines() if "+2.50" in line and "2 of 2" in line)
    assert f" {sum(signed) / 2:+.2f} ± " in line
    assert done.stdout.count("paper scale only") == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cafeboost-4", "--set", "seed=1"], "to change seed, use `sweep`"),
        (["cafeboost-4", "--set", "compute.precison=float32"], "compute.precision"),
        (["cafeboost-4", "--set", "compute.precision=half"], "compute.precision"),
        (["--set", "compute.precision=float32"], "name the table"),
        (["cafeboost-4", "--data", "absent/cifar"], "absent/cifar"),
        (["--results", "mistyped", "--order", "1"], "mistyped: no such file or folder"),
    ],
)
def test_reproduce_refuses_settings_that_it_would_not_use(call, arguments, cause):
    done = call("reproduce", "--dry-run", *arguments)
    assert done.returncode != 0
    assert cause in done.stderr


def test_only_the_whole_data_set_passes_for_it(tmp_path):
    with pytest.raises(InputError, match="100 images to train on, not 50,000"):
        published.load_named({"cifar100": save_npz(toy_dataset(100, 1), tmp_path / "part.npz")}, "cifar100", Recorder())
