"""Task-induced bias: its measures, the three scenarios and their graphs."""

import json

import pytest
import torch
from support import CPU, save_npz, scores_of, tiny, toy_dataset

from cafeboost import Learner, run
from cafeboost.study.bench.metrics import Bias


def test_bias_from_counts():
    bias = Bias.from_counts([8, 12, 10], [[[10]], [[6, 4], [1, 4]], [[5, 2, 3], [0, 2, 3], [0, 0, 5]]])
    assert (bias.task_given_accuracy, bias.pulled_to_newest) == ([80, 80, 50], [40, 40])


def test_the_diagnosis_agrees_with_the_models_own_scores(tmp_path, call):
    data, out = save_npz(toy_dataset(), tmp_path / "toy.npz"), tmp_path / "run"
    recipe = tiny(
        "replay+cafeboost+mer", mer={"alpha": 1.0}, increments={"epochs": 1, "lr": 0.001}, base_phase={"lr": 0.001}
    )
    result = run(recipe, {"steps": 2}, data=data, out=out, compute=CPU)
    found = json.loads(call("diagnose", out, "--data", data, "--device", "cpu", "--json").stdout)
    test, learner = toy_dataset().test.relabelled(tuple(result.classes)), Learner.open(out / "model", compute=CPU)
    scores, tasks = scores_of(learner, test.pixels)["cnn"], [0, 0, 0, 0, 1, 1, 2, 2]
    confusion, given = [[0] * 3 for _ in range(3)], [0] * 3
    for row, label in zip(scores.tolist(), test.labels.tolist(), strict=True):
        confusion[tasks[label]][tasks[row.index(max(row))]] += 1
        given[tasks[label]] += row[label] == max(
            score for score, task in zip(row, tasks, strict=True) if task == tasks[label]
        )
    assert found["bias"]["task_confusion"] == confusion
    assert found["bias"]["task_given_accuracy"][-1] == 100 * sum(given) / len(test) > found["accuracy"][-1]
    in_task = result.task_incremental["cnn"]
    assert in_task.task_accuracy[-1] == [100 * right / count for right, count in zip(given, (16, 8, 8), strict=True)]
    assert in_task.accuracy == found["bias"]["task_given_accuracy"]
    assert found["attention"]["accuracy"] == found["accuracy"][-1]
    recorded = json.loads((out / "result.json").read_bytes())["attention"]
    assert (len(recorded), recorded[-1]) == (3, found["attention"])
    assert [each["accuracy"] for each in recorded] == found["accuracy"]
    assert found["removal"]["accuracy_after"] == found["task_accuracy"][-1]

    net = learner.model.encoder.net
    with torch.no_grad():
        output = net(test.pixels)
        attention, removed = (
            net.necks["cafeboost"].attention(output.pooled),
            net.head(output.features)[1] - output.logits,
        )
    own = torch.stack([attention[image, label] for image, label in enumerate(test.labels) if label < 4])
    assert found["attention"]["on_own_class"] == pytest.approx(100 * float(own.mean()), rel=1e-3)
    assert 1 < found["attention"]["rows_read"] <= found["attention"]["rows"] == 4
    assert 0 < found["attention"]["share_of_variance"] < 100
    assert found["removal"]["logit_removed"][2] == pytest.approx(float(removed[:, 6:].mean()), abs=1e-4)

    text = call("diagnose", out, "--data", data).stdout
    assert all(part in text for part in ("X ← T → Y is open", "task given", "dictionary's 4 rows", "without MER"))
    without = call("diagnose", out)
    assert ("add --data" in without.stderr, "task given" in without.stdout) == (True, True)
    (tmp_path / "kept.json").write_bytes((out / "result.json").read_bytes())
    copy = call("diagnose", tmp_path / "kept.json")
    assert ("give the run's folder" in copy.stderr, copy.stdout) == (True, without.stdout)
    other = save_npz(toy_dataset(per_class=9), tmp_path / "other.npz")
    assert "other images than the run had" in call("diagnose", out, "--data", other).stderr
    assert "not a finished run's folder" in call("diagnose", out / "model").stderr
    learner.forget(learner.classes[0])
    assert "has changed since the run ended" in call("diagnose", out, "--data", data).stderr


def test_figures_that_would_mean_nothing_are_left_out(tmp_path, call):
    data, out = save_npz(toy_dataset(), tmp_path / "toy.npz"), tmp_path / "run"
    recipe = tiny("rda+cafeboost", backbone="tiny", cafeboost={"control": "random-dictionary"})
    run(recipe, {"steps": 2}, data=data, out=out, compute=CPU)
    found = json.loads(call("diagnose", out, "--data", data, "--json").stdout)["attention"]
    assert (found["accuracy"], found["on_own_class"], found["favourites"][0][0][0][:4]) == (None, None, "row ")
