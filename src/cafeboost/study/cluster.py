"""A sweep's runs as Ray tasks. Every machine must see the working folder, the data and the cache at the same paths."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from cafeboost.core.errors import CafeboostError, InputError, needs_extra
from cafeboost.core.files import cache_root
from cafeboost.core.progress import Progress
from cafeboost.core.settings import Flat
from cafeboost.study.config import RunConfig
from cafeboost.study.sweep import Entry, Load, Outcome, attempt

_RETRIES = 3


@dataclass(frozen=True)
class Cluster:
    address: str | None = None  # by default, an instance of its own on this machine
    cpus: int | None = None  # per run; by default 1, or with GPUs the same share of the cores
    gpus: float | None = None  # per run; by default 1 if there are any

    def __post_init__(self) -> None:
        if not find_spec("ray"):
            raise InputError(f"running on Ray {needs_extra('ray', 'ray')}")
        if self.cpus is not None and self.cpus < 1:
            raise InputError(f"a run needs at least 1 core, not {self.cpus}")
        if self.gpus is not None and not (0 <= self.gpus <= 1 or (self.gpus > 1 and float(self.gpus).is_integer())):
            raise InputError(f"a run takes a share of one GPU or a whole number of them, not {self.gpus:g}")

    def perform(self, runs: Mapping[int, Entry], load: Load, progress: Progress) -> Iterator[tuple[int, Outcome]]:
        """Yield each run's key and outcome as it ends. Runs that share a base phase wait until one has trained it."""
        groups: dict[str | int, list[int]] = defaultdict(list)
        for key, each in runs.items():
            groups[each.base_phase or key].append(key)
        with self._connected() as ray:
            cpus, gpus = self._resources(ray, [each.config for each in runs.values()], progress)
            remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_perform)
            pending: dict[Any, list[int]] = {}  # several keys for a base phase

            def submit(keys: list[int]) -> None:
                config, folder = runs[keys[0]].config, runs[keys[0]].folder
                task = _Task(config.given, load, folder, Path.cwd(), cache_root().resolve(), cpus, len(keys) > 1)
                pending[remote.remote(task, max(1, int(gpus)))] = keys

            for keys in groups.values():
                submit(keys)
            while pending:
                (done,), _ = ray.wait(list(pending))
                keys = pending.pop(done)
                try:
                    outcome, notes = ray.get(done)
                except ray.exceptions.RayError as error:
                    outcome, notes = Outcome(f"Ray gave up on it: {str(error).strip().splitlines()[-1]}"), []
                for note in notes:
                    progress.note(f"{runs[keys[0]].config.title}: {note}")
                if len(keys) == 1:
                    yield keys[0], outcome
                else:
                    for key in keys:
                        submit([key])

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        settings: dict[str, Any] = {"address": self.address}
        if not self.address:  # it stays on the loopback interface, and reports to nobody
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            settings = {"address": "local", "include_dashboard": False}
        import ray

        try:
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **settings)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise CafeboostError(f"cannot reach Ray at {self.address or 'this machine'}: {error}") from error
        try:
            yield ray
        finally:
            ray.shutdown()

    def _resources(self, ray: Any, configs: Sequence[RunConfig], progress: Progress) -> tuple[int, float]:
        nodes = [
            (each["Resources"].get("CPU", 0), each["Resources"].get("GPU", 0)) for each in ray.nodes() if each["Alive"]
        ]
        cores_per_gpu = [cores / cards for cores, cards in nodes if cards]
        wants_gpu = cores_per_gpu and any(config.compute.device != "cpu" for config in configs)
        gpus = float(bool(wants_gpu)) if self.gpus is None else self.gpus
        cpus = self.cpus or max(1, int(gpus * min(cores_per_gpu, default=0)))
        if not any(cores >= cpus and cards >= gpus for cores, cards in nodes):
            lack = f"no machine of Ray's has the {cpus} cores and {gpus:g} GPUs that a run asks for"
            if not self.address:
                raise InputError(lack)
            progress.note(f"{lack}; waiting for one to join")
        return cpus, gpus


class _BasePhaseDone(BaseException):
    pass


class _Listener(Progress):
    def __init__(self, only_base_phase: bool) -> None:
        self.notes: list[str] = []
        self._only_base_phase = only_base_phase

    def note(self, text: str) -> None:
        self.notes.append(text)

    def phase_started(self, index: int, count: int, work_done: float, work_total: float) -> None:
        if index and self._only_base_phase:
            raise _BasePhaseDone


@dataclass(frozen=True)
class _Task:
    """Carries a config's settings, so that a method's file is loaded, and digested, where it runs."""

    settings: Flat
    load: Load
    folder: Path
    home: Path
    cache: Path
    threads: int
    only_base_phase: bool


def _perform(task: _Task, ranks: int = 1) -> tuple[Outcome, list[str]]:
    if ranks > 1:
        return _on_ranks(replace(task, threads=max(1, task.threads // ranks)), ranks)
    outcome, listener = Outcome(), _Listener(task.only_base_phase)
    torch.set_num_threads(task.threads)
    os.environ["CAFEBOOST_CACHE"] = str(task.cache)
    try:
        os.chdir(task.home)
        config = RunConfig.parse({"compute.workers": task.threads * torch.cuda.is_available()} | task.settings)
    except (CafeboostError, OSError) as error:
        return Outcome(str(error)), []
    with suppress(_BasePhaseDone):
        outcome = attempt(config, lambda source: task.load(source, Progress()), task.folder, listener)
    return outcome, listener.notes


def _on_ranks(task: _Task, ranks: int, retries: int = _RETRIES) -> tuple[Outcome, list[str]]:
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    where: dict[str, Any] = {"rdzv_backend": "c10d", "rdzv_endpoint": "localhost:0", "local_addr": "localhost"}
    try:
        return elastic_launch(LaunchConfig(1, 1, ranks, run_id="run", max_restarts=0, **where), _as_rank)(task)[0]
    except ChildFailedError as error:
        cause = error.get_first_failure()[1].message
        if isinstance(cause, dict):  # a rank's own exception, rather than a signal
            return Outcome(cause["message"].partition(": ")[2]), []
        return _on_ranks(task, ranks, retries - 1) if retries else (Outcome(f"a rank was lost: {cause}"), [])


def _as_rank(task: _Task) -> tuple[Outcome, list[str]]:
    """Run as one rank, and raise a failure, so that the launcher stops the others and knows which came first."""
    outcome, notes = _perform(task)
    if outcome.failure:
        raise CafeboostError(outcome.failure)
    return outcome, notes
