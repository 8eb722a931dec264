"""Several ranks, as real processes under torchrun on the loopback interface."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import ranks_script
from safetensors.torch import load_file
from support import (
    ON_A_CLUSTER,
    UNCACHED,
    as_files,
    free_port,
    save_npz,
    state_of,
    torchrun,
    toy_dataset,
    toy_images,
    trained,
)

import cafeboost as cb
from cafeboost.core.arrays import as_array
from cafeboost.training.process_group import ProcessGroup

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
# An add-on that changes nothing. While the file `stall` exists, the ranks stop in the second increment's second epoch.
STALLS = """
import os, time
from dataclasses import dataclass
from pathlib import Path
import cafeboost as cb

epochs = []

@dataclass(frozen=True)
class Wait:
    def __call__(self, phase):
        epochs.append(1)
        if len(epochs) == 2 and Path(__file__).with_name("stall").exists() and os.environ["RANK"] == "1":
            Path(__file__).with_name("pid").write_text(str(os.getpid()))
            time.sleep(600)

class Stalls(cb.AddOn):
    name = "stalls"

    def plan(self, plan, task):
        return plan.edit("main", before_epoch=(Wait(),)) if task.index == 2 else plan
"""


def far_apart(one, other):
    assert one.keys() == other.keys()
    pairs = {name: (as_array(one[name]), as_array(other[name])) for name in one}
    # An inverse covariance has large entries, whose rounding reaches its small ones.
    return [name for name, (a, b) in pairs.items() if not np.allclose(a, b, 1e-3, 2e-4 * np.max(abs(a), initial=1))]


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_shares_are_equal_and_leave_no_row_out(size):
    for count in range(1, 40):
        shares = [range(count)[ProcessGroup(rank, size).share(count)] for rank in range(size)]
        assert set().union(*shares) == set(range(count))
        assert {len(share) for share in shares} == {min(count, max(2, -(-count // size)))}


@pytest.mark.thorough
def test_two_ranks_train_as_one_does(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    agent = torchrun(2, ranks_script.__file__, tmp_path, **PIPES)
    assert agent.communicate(timeout=300) == ("", "")
    assert agent.returncode == 0
    # A thread of gloo's that outlives the interpreter can abort a rank whose work is done.
    assert [rank for rank in "01" if "gloo" in (tmp_path / f"threads.{rank}").read_text()] == []

    def ended_with(case):
        first, second = (load_file(tmp_path / f"{case}.{rank}") for rank in "01")
        assert [name for name in first if not first[name].equal(second[name])] == [], case
        return first

    for case in ranks_script.CASES:
        alone = trained(tmp_path / "alone" / case, ranks_script.recipe(case), compute=UNCACHED)
        assert far_apart(ended_with(case), state_of(alone)) == [], case
        assert far_apart(state_of(cb.Learner.open(tmp_path / "0" / case, compute=UNCACHED)), state_of(alone)) == []
    unbroken, resumed = ended_with("unbroken"), ended_with("resumed")
    assert all(unbroken[name].equal(resumed[name]) for name in unbroken)
    assert len(unbroken["memory/labels"]) == 8  # of a budget of 15

    recipe, together = ranks_script.recipe("cafeboost"), json.loads((tmp_path / "0/run/result.json").read_text())
    alone = cb.run(recipe, {"steps": 2}, data=ranks_script.DATA, out=tmp_path / "run", compute=UNCACHED).to_json()
    assert (together["readouts"], together["bias"]) == (alone["readouts"], alone["bias"])
    assert together["environment"]["ranks"] == 2
    assert [(tmp_path / f"error.{rank}").read_text() for rank in "01"] == ["rank 1 has other images than rank 0"] * 2
    assert list((tmp_path / "1").iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
@ON_A_CLUSTER
def test_two_nodes_fail_soon_after_a_kill_and_resume(tmp_path, call):
    (method := tmp_path / "stalls.py").write_text(STALLS)
    data = save_npz(toy_dataset(), tmp_path / "toy.npz")
    flags = [
        "run",
        "--data",
        data,
        "--method",
        f"lucir+{method}",
        "--backbone",
        "tiny",
        "--steps",
        2,
        "--device",
        "cpu",
    ]

    def nodes():
        port, agents = free_port(), []
        for node in range(2):
            (home := tmp_path / f"node {node}").mkdir(exist_ok=True)
            own = {"cwd": home, "environment": {"CAFEBOOST_CACHE": str(home / "cache")}}
            # The second agent's own stderr is no evidence: torchrun complains there if the first one exits before it.
            logs = ["--redirects=3", f"--log-dir={tmp_path / 'logs'}"] * node
            words = [*logs, "-m", "cafeboost", *flags, "--out", "out"]
            agents.append(torchrun(1, *words, nodes=2, node=node, port=port, **own, **PIPES))
        return agents

    (tmp_path / "stall").touch()
    agents, deadline = nodes(), time.monotonic() + 200
    while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text())):
        assert time.monotonic() < deadline
        assert [agent.poll() for agent in agents] == [None, None], agents[0].communicate()
        time.sleep(0.05)
    os.kill(int(pid), signal.SIGKILL)
    errors = [agent.communicate(timeout=60)[1] for agent in agents]
    assert all(agent.returncode for agent in agents)
    assert "error: rank 0: lost contact with another rank; the same command resumes" in errors[0]

    (tmp_path / "stall").unlink()
    shutil.rmtree(tmp_path / "logs")
    agents = nodes()
    (first, progress), _ = (agent.communicate(timeout=200) for agent in agents)
    assert [agent.returncode for agent in agents] == [0, 0], progress
    assert "resuming phase 2 after epoch 1" in progress
    assert "headline read-out" in first
    assert [log.read_text() for log in (tmp_path / "logs").rglob("std*.log")] == ["", ""]
    assert list((tmp_path / "node 1").iterdir()) == []
    assert call(*flags, "--out", tmp_path / "alone").returncode == 0
    models = (tmp_path / each / "model" for each in ("alone", "node 0/out"))
    assert far_apart(*(state_of(cb.Learner.open(each, compute=UNCACHED)) for each in models)) == []


@pytest.mark.thorough
def test_learn_streams_on_three_ranks(tmp_path, call):
    photos = as_files(toy_images(range(3), 7), tmp_path / "photos")
    flags = [photos, "--method", "icarl", "--backbone", "tiny", "--preset", "demo", "--device", "cpu"]
    flags += ["--set", "augment.crop=10", "--set", "base_phase.batch_size=8"]
    # Forked ranks share the agent's import of torch, which is most of this test's time.
    start = ["--start-method", "fork" if sys.platform == "linux" else "spawn", "--run-path"]
    agent = torchrun(
        3, *start, Path(cb.__file__).with_name("__main__.py"), "learn", tmp_path / "together", *flags, **PIPES
    )
    printed, progress = agent.communicate(timeout=200)
    assert (agent.returncode, printed.count("Learned 21 images")) == (0, 1), progress
    assert call("learn", tmp_path / "alone", *flags).returncode == 0
    assert far_apart(*(state_of(cb.Learner.open(tmp_path / name)) for name in ("alone", "together"))) == []


def test_other_commands_refuse_to_run_as_ranks(call, monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    done = call("rollback", Path("model"))
    assert (done.returncode, done.stderr.count("only `run` and `learn` work under torchrun")) == (2, 1)
