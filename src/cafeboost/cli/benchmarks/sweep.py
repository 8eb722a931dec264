"""`cafeboost sweep`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cafeboost.cli.options import Assignments, Device, Log, Predictions, argument, option, settings_of
from cafeboost.cli.text import print_line, print_table
from cafeboost.core.errors import CafeboostError
from cafeboost.core.words import plural

if TYPE_CHECKING:
    from cafeboost.core.progress import Progress
    from cafeboost.study.cluster import Cluster
    from cafeboost.study.sweep import Entry, Sweep

Out = Annotated[Path, Option(metavar="DIR", help="Where the runs' folders go.")]
Results = Annotated[Path | None, option("DIR", "Keep a copy of each result file here, and skip runs that have one.")]
DryRun = Annotated[bool, Option("--dry-run", help="Run nothing.")]
OnRay = Annotated[bool, Option("--ray", help="Run many at once, on a local Ray instance. The next three imply it.")]
RayAddress = Annotated[str | None, option("ADDRESS", "Of a Ray cluster that shares this folder.")]
Cpus = Annotated[int | None, option("N", "Default: 1, or a GPU's share of the cores.")]
Gpus = Annotated[float | None, option("N", "A share of one, or several. Default: 1 if there are any.")]


def sweep(
    file: Annotated[Path, argument("FILE", "A TOML file of settings, with a grid or a list of runs.")],
    data: Annotated[str | None, option("SOURCE", "A data set's name or path, in place of the file's.")] = None,
    device: Device = None,
    assignments: Assignments = None,
    method_files: Annotated[
        list[Path] | None, option("FILE", "Allow this Python file, which FILE names as a method.", "--method-file")
    ] = None,
    out: Out = Path("runs"),
    results: Results = None,
    dry_run: DryRun = False,
    ray: OnRay = False,
    ray_address: RayAddress = None,
    cpus_per_run: Cpus = None,
    gpus_per_run: Gpus = None,
    log: Log = None,
    predictions: Predictions = False,
) -> None:
    """Run a grid of methods, protocols, orders and seeds. The same command resumes, or shares the work."""
    from cafeboost.cli.display import Lines
    from cafeboost.data.sources import load_dataset
    from cafeboost.study.grid import read_grid
    from cafeboost.study.sweep import Sweep

    cluster = cluster_of(ray, ray_address, cpus_per_run, gpus_per_run)
    flags = {
        "data": data,
        "compute.device": device,
        "output.log": log or None,
        "output.predictions": predictions or None,
    }
    configs = read_grid(file, settings_of(flags, assignments), method_files or ())
    planned = Sweep(configs, load_dataset, out, results, Lines())
    print_plan(planned)
    if not dry_run:
        if carry_out(planned, cluster):
            print_line("")
            _print_entries(planned)
        raise_failures(planned)


def cluster_of(asked: bool, address: str | None, cpus: int | None, gpus: float | None) -> "Cluster | None":
    from cafeboost.study.cluster import Cluster

    return Cluster(address, cpus, gpus) if asked or (address, cpus, gpus) != (None, None, None) else None


def print_plan(planned: "Sweep") -> None:
    from cafeboost.cli.display import duration

    _print_entries(planned)
    waiting = [entry for entry in planned.entries if not entry.result]
    bases = f" from {plural(planned.base_phases, 'base phase')}" * bool(planned.base_phases)
    total = duration(sum(entry.seconds for entry in waiting))
    rest = f", {len(waiting)} to do{bases}, in roughly {total} if nothing is cached" if waiting else ""
    print_line(f"{plural(len(planned.entries), 'run')}: {len(planned.entries) - len(waiting)} done{rest}")


def _print_entries(planned: "Sweep") -> None:
    from cafeboost.cli.display import duration

    def row(entry: "Entry") -> tuple[str, ...]:
        if not (run := entry.result):
            state = "failed" if entry.failure else "running elsewhere" if entry.elsewhere else "to do"
            return entry.config.title, state, f"~{duration(entry.seconds)}", *[""] * 6
        metrics = run.metrics
        figures = run.average_accuracy, metrics.average_task_mean_accuracy, metrics.accuracy[-1]
        texts = ("-" if each is None else f"{each:.2f}" for each in (*figures, metrics.average_forgetting))
        state = "done" + " by other code" * run.by_other_code + ", collapsed" * bool(metrics.collapse())
        return entry.config.title, state, duration(run.seconds), *texts, run.headline, run.exemplars

    headings = "run", "state", "time>", "pooled>", "task-mean>", "last>", "forgetting>", "read-out", "exemplars"
    print_table(headings, map(row, planned.entries))


def carry_out(planned: "Sweep", cluster: "Cluster | None") -> bool:
    """Perform the sweep, and tell whether there was anything to do."""
    from cafeboost.cli.display import Lines, duration, showing_progress

    sys.stdout.flush()
    started, waiting = time.monotonic(), [entry for entry in planned.entries if not entry.result]
    expected = 0.0  # for the runs that have been tried here

    def starting(place: int, entry: "Entry") -> "Progress":
        nonlocal expected
        left = sum(each.seconds for each in planned.entries[place:] if not each.result)
        pace = (time.monotonic() - started) / expected if expected else 1.0
        notes.note(
            f"run {place + 1} of {len(planned.entries)}, about {duration(pace * left)} left: {entry.config.title}"
        )
        expected += entry.seconds
        return Lines()

    with showing_progress(live=False) as notes:
        for ended, entry in enumerate(planned.perform_on(cluster, notes) if cluster else planned.perform(starting), 1):
            if cluster and entry.result:
                notes.note(f"{ended} of {len(waiting)} ended: {entry.config.title}")
            if entry.failure:
                notes.note(f"failed: {entry.config.title}: {entry.failure}")
            expected -= entry.seconds * entry.elsewhere
    return bool(waiting)


def raise_failures(planned: "Sweep") -> None:
    if failed := [entry for entry in planned.entries if entry.failure]:
        first = f"{failed[0].config.title}: {failed[0].failure}"
        raise CafeboostError(f"{len(failed)} of {len(planned.entries)} runs failed; the first is {first}")
