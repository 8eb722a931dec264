"""Real commands on real files."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from support import CPU, cli, command, differences, save_npz, toy_dataset

from cafeboost import Learner
from cafeboost.recipe import registry
from cafeboost.study.bench import testing

EXAMPLE = Path(__file__).parents[2] / "examples" / "relations.py"


@pytest.fixture
def quick(tmp_path):
    """The arguments of a run that takes a moment."""
    data = save_npz(toy_dataset(), tmp_path / "toy.npz")
    return ["run", "--data", data, "--steps", "2", "--epochs", "2", "--device", "cpu", "--out", tmp_path / "out"]


def result_in(folder):
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("flags", "least"), [(["--epochs", 1], 20), pytest.param([], 55, marks=pytest.mark.thorough)])
def test_the_demo(flags, least, tmp_path, call, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = call("run", *flags)
    assert done.returncode == 0, done.stderr
    (out,) = (tmp_path / "runs").iterdir()
    result = result_in(out)
    assert (result["format"], result["headline"], result["recipe"]["method"]) == (1, "cnn", "lucir+cafeboost")
    assert len(result["classes"]) == 10
    assert result["seconds"] > 0
    assert {name: each["oracle"] for name, each in result["readouts"].items()} == {
        "cnn": False,
        "nme": False,
        "ame": True,
    }
    cnn = result["readouts"]["cnn"]
    assert cnn["accuracy"][-1] > least
    assert [len(row) for row in cnn["task_accuracy"]] == [1, 2, 3, 4, 5, 6]
    for key in ("average_incremental_accuracy", "average_forgetting", "final_forgetting", "base_class_drop"):
        assert f"{cnn[key]:.2f}" in done.stdout
    assert "ame (oracle)" in done.stdout
    assert "ETA" in done.stderr
    assert done.stderr.count(" done: ") == 6
    assert "\x1b" not in done.stdout + done.stderr
    with Image.open(out / "accuracy.png") as picture:
        assert picture.format == "PNG"
    assert list(Learner.open(out / "model").classes) == result["classes"]


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command(*arguments)[1:]], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "matplotlib", "pyarrow"}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killed_and_resumed_equals_unbroken(tmp_path, call):
    data = save_npz(toy_dataset(per_class=20), tmp_path / "toy.npz")
    arguments = [
        "run",
        "--data",
        data,
        "--steps",
        "2",
        "--epochs",
        "12",
        "--backbone",
        "tiny",
        "--device",
        "cpu",
        "--set",
        "compute.cache=false",
    ]
    assert call(*arguments, "--out", tmp_path / "unbroken").returncode == 0

    pending = (out := tmp_path / "killed") / "model" / "pending.json"
    with subprocess.Popen(command(*arguments, "--out", out), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(FileNotFoundError):
                if json.loads(pending.read_bytes())["task"] == 1:
                    process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.01)
    assert process.returncode == -signal.SIGKILL
    assert "resuming phase 1 after epoch" in call(*arguments, "--out", out).stderr
    assert result_in(out)["readouts"] == result_in(tmp_path / "unbroken")["readouts"]
    assert differences(*(Learner.open(each / "model", compute=CPU) for each in (out, tmp_path / "unbroken"))) == []


def test_a_phase_that_was_committed_but_not_scored_is_not_learned_twice(quick, call, tmp_path, monkeypatch):
    call(*quick[:-1], tmp_path / "unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(testing.Tester, "score", lambda *_: (_ for _ in ()).throw(OSError(28, "No space left on device")))
        failed = call(*quick)
    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "error: [Errno 28] No space left on device")
    assert call(*quick).returncode == 0
    assert result_in(tmp_path / "out")["readouts"] == result_in(tmp_path / "unbroken")["readouts"]


def test_a_finished_run_is_shown_again_and_other_settings_are_refused(quick, call, tmp_path):
    first = call(*quick)
    again = call(*quick)
    assert again.stdout == first.stdout
    assert "epoch" not in again.stderr
    before = result_in(tmp_path / "out")
    for arguments, difference in {
        ("--seed", "1"): "seed=0 (now 1)",
        ("--order", "2"): "protocol.order=1 (now 2)",
        ("--method", "icarl"): "method='lucir+cafeboost' (now 'icarl')",
        ("--set", "lucir.margin=0.3"): "lucir.margin=0.5 (now 0.3)",
        ("--data", save_npz(toy_dataset(per_class=9), tmp_path / "other.npz")): "other images",
    }.items():
        refused = call(*quick, *arguments)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert difference in refused.stderr
    assert result_in(tmp_path / "out") == before


def test_flags_win_over_the_config_and_the_config_over_the_preset(quick, call, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        'method = "icarl"\nseed = 3\nmemory_total = 40\n[increments]\nepochs = 9\nlr = 0.02\n[protocol]\norder = 2\n'
    )
    assert call(*quick, "--config", config, "--seed", "4", "--memory", "0").returncode == 0
    result = result_in(tmp_path / "out")
    recipe = result["recipe"]
    assert (recipe["method"], recipe["seed"], recipe["increments"]["epochs"], recipe["increments"]["lr"]) == (
        "icarl",
        4,
        2,
        0.02,
    )
    assert (recipe["memory_per_class"], recipe["memory_total"], result["protocol"]["order"]) == (0, None, 2)
    assert (result["headline"], list(result["readouts"])) == ("cnn", ["cnn", "ame"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--steps", "3"], "try 2 or 4 steps"),
        (["--order", "-1"], "protocol.order cannot be -1"),
        (["--data", "cifar1000"], "did you mean 'cifar100'"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--set", "protocol.step=2"], "did you mean 'protocol.steps'"),
        (["--set", "order=2"], "did you mean 'protocol.order'"),
        (["--set", "seed"], "expected KEY=VALUE"),
        (["--set", "self=1"], "unknown setting 'self'"),
        (["--seed", "1", "--set", "seed=2"], "given twice"),
        (["--set", "mean=[0.5]"], "3 channel"),
        (["--config", "missing.toml"], "cannot read missing.toml"),
        (["--method", "lucir+missing.py"], "no method file"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_writes_nothing(arguments, message, quick, call, tmp_path):
    refused = call(*quick, *arguments)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert message in refused.stderr
    assert not (tmp_path / "out").exists()


def test_someone_elses_folder_is_left_alone(quick, call, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "thesis.tex").write_text("")
    assert call(*quick).returncode == 2
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["thesis.tex"]


def test_divergence_has_status_1(quick, call):
    failed = call(*quick, "--method", "replay", "--set", "increments.lr=1e30")
    assert failed.returncode == 1
    assert failed.stderr.splitlines()[-1].startswith("error: training diverged")


def test_names_stay_text(quick, call, tmp_path):
    dataset, names = toy_dataset(), ("T-shirt/top", "[bold]", "$\\x$", "007", "..", "é", "a,b", "None")
    dataset = replace(dataset, train=replace(dataset.train, names=names))
    done = call(*quick, "--data", save_npz(dataset, tmp_path / "[red]$a^$\x1b.npz"))
    assert "on [red]$a^$\\x1b.npz" in done.stdout
    assert sorted(result_in(tmp_path / "out")["classes"]) == sorted(names)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.thorough
def test_a_terminal_gets_a_live_bar(quick):
    import pty

    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(
        command(*quick, "--backbone", "tiny"), stdout=subprocess.DEVNULL, stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", 0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
    assert process.wait() == 0
    assert all(part in shown for part in (b"\x1b[", b"ETA", b"phase 2/2 done: 8 classes"))


def test_list(call):
    shown = call("list").stdout
    for name in (
        *registry.BUILT_IN,
        *registry.BACKBONES,
        "dde",
        "cafeboost.backbone_rate",
        "paper-dde",
        "fashion-mnist",
    ):
        assert f"  {name} " in shown
    assert "resnet32-pod" in call("list", "settings", "--method", "podnet", "--preset", "paper").stdout
    assert call("list", "method").returncode == 2


def test_an_own_method_runs_from_its_file_with_caching_and_resume(quick, call, tmp_path):
    (file := tmp_path / "mine.py").write_text(EXAMPLE.read_text())
    call(*quick[:-1], tmp_path / "plain", "--method", "replay")
    arguments = [*quick, "--method", f"replay+{file}", "--set", "relations.weight=20"]
    assert call(*arguments).returncode == 0
    result = result_in(tmp_path / "out")
    assert (result["recipe"]["method"], result["recipe"]["relations"]) == ("replay+relations", {"weight": 20})
    assert result["base_phase_cached"]
    assert differences(
        Learner.open(tmp_path / "out" / "model", method_files=[file]), Learner.open(tmp_path / "plain" / "model")
    )
    assert "already holds this run" in call(*arguments).stderr

    file.write_text(EXAMPLE.read_text().replace("mse_loss", "l1_loss"))
    assert "other source code for relations" in call(*arguments).stderr
    file.write_text(EXAMPLE.read_text().replace("cb.AddOn", "cb.Addon"))
    assert "mine.py, line 20: AttributeError" in call(*arguments).stderr


@pytest.mark.thorough
def test_an_installed_method_is_found_by_its_entry_point(quick, tmp_path, monkeypatch):
    (metadata := tmp_path / "site" / "mine-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[cafeboost.methods]\nrelations = mine:Relations\n")
    (tmp_path / "site" / "mine.py").write_text(EXAMPLE.read_text())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    done = cli(*quick, "--method", "lucir+relations")
    assert done.returncode == 0, done.stderr
    assert result_in(tmp_path / "out")["recipe"]["relations"] == {"weight": 10}
