"""`sweep`."""

import json
import shutil
from pathlib import Path

import pytest
from support import Recorder, StopAfterEpoch, Stopped, save_npz, toy_dataset

from cafeboost import Recipe, run
from cafeboost.data.sources import load_dataset
from cafeboost.store.folder import Folder
from cafeboost.study.bench import environment
from cafeboost.study.bench.result import find_results
from cafeboost.study.config import RunConfig
from cafeboost.study.grid import read_grid
from cafeboost.study.sweep import Sweep

ROOT = Path(__file__).parents[2]
SHARED = 'data = "toy.npz"\nbackbone = "tiny"\nepochs = 2\nprotocol.steps = 2\ncompute.device = "cpu"\n'
BROKEN = """
import cafeboost as cb

def fail(phase):
    raise RuntimeError("no good")

class Broken(cb.AddOn):
    name = "broken"

    def plan(self, plan, task):
        return plan.edit("main", setup=(fail,)) if task.index else plan
"""


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_npz(toy_dataset(), tmp_path / "toy.npz")

    def write(text):
        (path := tmp_path / "grid.toml").write_text(SHARED + text, encoding="utf-8")
        return path

    return write


def planned(path, results=None):
    return Sweep(read_grid(path, {}), load_dataset, Path("runs"), results, Recorder())


@pytest.mark.parametrize(
    ("axis", "key", "value"),
    [
        ("memory_per_class = [5, 10]", "memory_total", 2000),
        ("increments = [{ lr = 0.1, epochs = 1 }, { lr = 0.2, epochs = 3 }]", "increments.lr", 0.5),
    ],
)
def test_an_entry_wins_over_an_axis_of_another_name(axis, key, value, grid):
    for config in read_grid(grid(f"grid.{axis}\n[[runs]]\n{key} = {value}"), {}):
        assert config.settings[key] == value
        assert f"{key}={value}" in config.title


def test_runs_are_crossed_with_the_grid_and_their_own_values_win(grid):
    path = grid(
        '[grid]\nseed = [0, 1]\nprotocol.order = [1, 2]\n[[runs]]\nmethod = "icarl"\nseed = 7\n'
        '[[runs]]\nmethod = "lucir"\ngrid = { protocol.order = [3], memory_total = [16, 32] }'
    )
    found = [
        (config.recipe.method, config.recipe.general.seed, config.protocol.order, config.recipe.general.memory_total)
        for config in read_grid(path, {})
    ]
    lucir = [("lucir", seed, 3, total) for seed in (0, 1) for total in (16, 32)]
    assert found == [("icarl", 7, 1, None), ("icarl", 7, 2, None), *lucir]
    assert [config.recipe.general.seed for config in read_grid(path, {"seed": 5})] == [5] * 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("grid.seed = 3", "grid.seed should be a list"),
        ("grid.seed = []", "one or more values"),
        ("grid.epochs = [1]", "both fixed and in the grid"),
        ("seed = [1, 2]", "go under [grid]"),
        ("grid.sed = [1]", "did you mean 'seed'"),
        ("runs = 3", "[[runs]]"),
        ('[runs]\nmethod = "icarl"', "[[runs]]"),
        ('lucir.margin = 0.1\ngrid.method = ["lucir", "icarl"]', "icarl: lucir.margin would have no effect"),
        ("grid.protocol.base = [4, 5]", "protocol.base=5: the 3 classes"),
        (f"grid = {{ seed = {list(range(101))}, protocol.order = {list(range(1, 101))} }}", "more than 10,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_grid_is_refused_before_anything_runs(text, cause, grid, call):
    done = call("sweep", grid(text))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert not Path("runs").exists()


def test_a_sweep_shares_base_phases_goes_past_a_failure_and_skips_what_is_done(grid, call):
    Path("broken.py").write_text(BROKEN, encoding="utf-8")
    path = grid('grid.method = ["lucir", "lucir+broken.py", "lucir+mer", "icarl", "lucir"]')
    plan = call("sweep", path, "--method-file", "broken.py", "--dry-run")
    assert "4 runs: 0 done, 4 to do from 2 base phases, in roughly 0:" in plan.stdout
    assert "repeats an earlier run" in plan.stderr
    assert not Path("runs").exists()

    done = call("sweep", path, "--method-file", "broken.py", "--results", "kept")
    assert done.returncode == 1
    assert done.stderr.endswith("1 of 4 runs failed; the first is lucir+broken.py: RuntimeError: no good\n")
    kept = {each.recipe["method"]: each for each in find_results([Path("kept")], Recorder())}
    assert {name: each.base_phase_cached for name, each in kept.items()} == {
        "lucir": False,
        "lucir+mer": True,
        "icarl": False,
    }

    alone = call("run", "--config", grid('method = "lucir+mer"'), "--set", "compute.cache=false", "--out", "alone")
    assert alone.returncode == 0
    assert find_results([Path("alone")], Recorder())[0].readouts == kept["lucir+mer"].readouts
    for where in (["--out", "runs"], ["--out", "new", "--results", "kept"]):
        again = call("sweep", grid('grid.method = ["lucir", "icarl"]'), *where)
        assert (again.returncode, again.stderr) == (0, "")
        assert again.stdout.endswith("2 runs: 2 done\n")
    save_npz(toy_dataset(per_class=11), Path("toy.npz"))
    assert "0 done" in call("sweep", path, "--results", "kept", "--dry-run").stdout


def test_a_run_with_the_oracle_stands_for_one_without_it(grid, call):
    def planned(readouts, *where):
        return call("sweep", grid(f'method = "lucir"\nreadouts = {readouts}'), *where).stdout

    planned(["cnn", "nme", "ame"], "--results", "with")
    planned(["cnn", "nme"], "--results", "without")
    full, plain = find_results([Path("with"), Path("without")], Recorder())
    assert plain.readouts == {name: full.readouts[name] for name in ("cnn", "nme")}
    assert "1 done" in planned(["cnn", "nme"], "--results", "with", "--out", "new", "--dry-run")
    assert "0 done" in planned(["cnn", "nme", "ame"], "--results", "without", "--out", "new", "--dry-run")
    assert not full.model_copy(update={"headline": "ame"}).has(plain.settings)


@pytest.mark.parametrize("home", ["format-1", "format-2"])
def test_a_released_run_is_found_under_the_name_that_it_had(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home, name = ROOT / "tests" / "fixtures" / home, "runs/data-npz-lucir+dce+mer+cafeboost-0123abcd"
    stored = json.loads((shutil.copytree(home / "run", Path(name)) / "result.json").read_bytes())
    recipe, data = Recipe.from_json(stored["recipe"]), str(home / "data.npz")
    Path("grid.json").write_text(json.dumps(recipe.to_json() | {"protocol": {"steps": 2}, "data": data}))
    (entry,) = planned(Path("grid.json")).entries
    assert (entry.folder, bool(entry.result)) == (Path(name), True)
    assert run(recipe, {"steps": 2}, data=data).path == Path(name)


def test_a_stopped_sweep_resumes_within_its_run(grid):
    path, progress = grid('method = "replay"'), Recorder()
    with pytest.raises(Stopped):
        list(planned(path).perform(lambda *_: StopAfterEpoch()))
    (entry,) = planned(path).perform(lambda *_: progress)
    assert entry.result
    assert [epoch for _, epoch, _ in progress.epochs] == [2, 1, 2, 1, 2]


def test_results_of_other_code_are_kept_and_said_to_be(grid, call):
    path = grid('method = "finetune"')
    assert "other code" not in call("sweep", path, "--results", "kept").stdout
    for file in (*Path("kept").iterdir(), *Path("runs").glob("*/result.json")):
        file.write_text(file.read_text(encoding="utf-8").replace(environment.code_digest(), "old"), encoding="utf-8")
    again = call("sweep", path, "--results", "kept")
    assert "code has changed since 1 of the finished runs" in again.stderr
    assert ("done by other code" in again.stdout, again.stdout.endswith("1 run: 1 done\n")) == (True, True)


def test_a_run_that_resumes_with_other_code_says_so(grid, monkeypatch):
    class StopAfterPhase(Recorder):
        def phase_scored(self, *_):
            raise Stopped

    path, progress = grid('method = "replay"'), Recorder()
    with pytest.raises(Stopped):
        list(planned(path).perform(lambda *_: StopAfterPhase()))
    monkeypatch.setattr(environment, "code_digest", lambda: "newer")
    (entry,) = planned(path).perform(lambda *_: progress)
    assert any("code has changed" in note for note in progress.notes)
    assert entry.result.environment["code"] == "mixed"


def test_the_codes_digest_sees_training_and_not_reports(tmp_path, monkeypatch):
    def digest_after_editing(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("edited = True", encoding="utf-8")
        return environment.code_digest.__wrapped__()

    monkeypatch.setattr(environment, "_PACKAGE", tmp_path)
    names = ("training/loop.py", "cli/run.py", "study/report.py", "study/bench/run.py")
    first, *same, last = map(digest_after_editing, names)
    assert same == [first, first] != [last, last]


def test_a_run_that_another_process_holds_is_left_to_it(grid):
    sweep = planned(grid('method = "ncm"\ngrid.protocol.order = [1, 2]'))
    with Folder(sweep.entries[0].folder, ()).locked():
        ended = list(sweep.perform(lambda *_: Recorder()))
    assert [(each.elsewhere, bool(each.result), each.failure) for each in ended] == [
        (True, False, None),
        (False, True, None),
    ]


def test_an_axis_that_makes_no_other_run_is_refused(grid, call):
    done = call("sweep", grid('grid.compute.precision = ["float32", "bfloat16"]'), "--dry-run")
    assert (done.returncode, "compute.* does not tell runs apart" in done.stderr) == (2, True)


@pytest.mark.parametrize("path", sorted((ROOT / "sweeps").glob("*.toml")), ids=lambda path: path.stem)
def test_our_own_sweeps_are_valid(path):
    assert read_grid(path, {})


@pytest.mark.parametrize(
    ("settings", "preset"),
    [
        ({}, "demo"),
        ({"data": "cifar100"}, "laptop"),
        ({"protocol.name": "CIFAR-100-b0-10", "method": "lda"}, "laptop"),
        ({"data": "data/cifar-100-python/"}, "laptop"),
        ({"data": "cifar100", "preset": "cpu"}, "cpu"),
        ({"data": "cifar100", "method": "lda", "backbone": "timm:resnet18"}, "photos"),
    ],
)
def test_the_default_preset_is_the_one_for_the_data(settings, preset):
    recipe = RunConfig.parse(settings).recipe
    assert (recipe.preset, recipe.preset_was_named) == (preset, "preset" in settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "lucir+slow-backbone", "memory_total": 16},
        {"method": "rda+cafeboost"},
        {"method": "lda"},
        {},
        {"method": "replay", "preset": "cpu"},
    ],
    ids=str,
)
def test_python_takes_the_preset_that_the_command_line_takes(settings, tmp_path):
    class StopAtOnce(Recorder):
        def phase_started(self, *_):
            raise Stopped

    data, settings = str(save_npz(toy_dataset(), tmp_path / "cifar.npz")), settings | {"epochs": 1}
    with pytest.raises(Stopped):
        run(Recipe(**settings), {"steps": 2}, data=data, out=tmp_path / "run", progress=(notes := StopAtOnce()))
    stored = json.loads((tmp_path / "run" / "run.json").read_bytes())["recipe"]
    assert stored == RunConfig.parse(settings | {"data": data}).recipe.to_json()
    assert stored["preset"] == settings.get("preset", "laptop")
    assert any("takes the settings of 'laptop'" in note for note in notes.notes) == ("preset" not in settings)


def test_a_method_for_transformers_names_the_preset_that_its_settings_come_from():
    recipe = Recipe("l2p").for_data("cifar100")
    assert recipe == RunConfig.parse({"method": "l2p", "data": "cifar100"}).recipe
    assert recipe.default_preset_note.endswith("'laptop-vit'")
