import subprocess
import sys

import pytest
import torch

from cafeboost.cli import main

# The networks here are tiny, and the tests run in parallel.
torch.set_num_threads(1)
pytest.register_assert_rewrite("support", "golden_support", "photo_support")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAFEBOOST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The folder of a tiny ResNet, as timm saves one."""
    from photo_support import save_timm

    return str(save_timm(tmp_path_factory.mktemp("backbone")))


@pytest.fixture
def call(monkeypatch, capsys):
    """The command line in this process, which saves importing torch again."""

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["cafeboost", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return subprocess.CompletedProcess(arguments, exit_info.value.code or 0, *capsys.readouterr())

    return run_main
