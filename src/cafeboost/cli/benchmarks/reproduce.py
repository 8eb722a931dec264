"""`cafeboost reproduce`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cafeboost.cli.benchmarks import sweep
from cafeboost.cli.options import Device, argument, option, settings_of
from cafeboost.cli.text import print_line, print_table
from cafeboost.core.errors import InputError, unknown
from cafeboost.core.files import write_atomically

if TYPE_CHECKING:
    from cafeboost.core.settings import Flat
    from cafeboost.study.bench.result import Result
    from cafeboost.study.published import Cell, PaperTable
    from cafeboost.study.sweep import Sweep


def reproduce(
    table: Annotated[
        str | None, argument("[TABLE]", "Such as cafeboost-1 or dde-1. Without it, list them all.")
    ] = None,
    preset: Annotated[str, Option(metavar="SCALE", help="laptop, cpu, or paper (the published settings).")] = "laptop",
    data: Annotated[
        list[str] | None, option("[NAME=]PATH", "Where cifar100, imagenet-sub or imagenet-full is.")
    ] = None,
    order: Annotated[list[int] | None, option("N", "Class orders for CIFAR-100. Default: the paper's.")] = None,
    device: Device = None,
    assignments: Annotated[list[str] | None, option("KEY=VALUE", "A compute.* setting.", "--set")] = None,
    out: sweep.Out = Path("runs"),
    results: sweep.Results = None,
    dry_run: sweep.DryRun = False,
    ray: sweep.OnRay = False,
    ray_address: sweep.RayAddress = None,
    cpus_per_run: sweep.Cpus = None,
    gpus_per_run: sweep.Gpus = None,
) -> None:
    """Run a paper's table, and print its figures beside ours. The same command resumes."""
    from cafeboost.cli.display import Lines
    from cafeboost.study.bench.result import find_results
    from cafeboost.study.published import claimed, paper_table, published

    compute, sources, notes = _compute(device, assignments), _sources(data or []), Lines()
    cluster = sweep.cluster_of(ray, ray_address, cpus_per_run, gpus_per_run)
    if table is None and (data or compute or cluster):
        raise InputError("name the table to run; without one, the tables are only listed")
    names, orders = [table] if table else published()["tables"], list(dict.fromkeys(order or []))
    tables = [paper_table(name, preset, orders, compute) for name in names]
    planned = _plan(tables[0], sources, out, results) if table else None
    running = None if dry_run else planned
    if running:
        sweep.carry_out(running, cluster)
    # Only a sweep would make the folder of results; to a listing, its absence means a slip.
    kept = [results] if results and (results.exists() or not planned) else []
    found = [claimed(each.result, each.config) for each in planned.entries if each.result] if planned else []
    found += [] if running else find_results(kept + [out] * out.exists(), notes)
    for each in tables:
        _print(each, preset, found)
    if running:
        if picture := tables[0].drawn(found):
            write_atomically(path := out / f"{table}.{preset}.png", picture)
            print_line(f"Wrote {path}")
        sweep.raise_failures(running)


def _compute(device: str | None, assignments: list[str] | None) -> "Flat":
    settings = settings_of({"compute.device": device}, assignments)
    if fixed := [key for key in settings if not key.startswith("compute.")]:
        raise InputError(f"a paper's table takes only compute.* settings; to change {fixed[0]}, use `sweep`")
    return settings


def _sources(given: list[str]) -> dict[str, str]:
    from cafeboost.study.published import CIFAR, published

    sources: dict[str, str] = {}
    for text in given:
        name, _, path = text.partition("=") if "=" in text and not Path(text).exists() else (CIFAR, "", text)
        if name not in published()["data"]:
            raise unknown("data set", name, published()["data"])
        if sources.setdefault(name, path) != path:
            raise InputError(f"--data gives {name} twice")
    return {CIFAR: CIFAR} | sources


def _plan(table: "PaperTable", sources: dict[str, str], out: Path, results: Path | None) -> "Sweep":
    from cafeboost.cli.display import Lines
    from cafeboost.study.published import CIFAR, load_named
    from cafeboost.study.sweep import Sweep

    notes, needed = Lines(), {config.data for config in table.configs}
    if unused := sorted(set(sources) - needed - {CIFAR}):
        raise InputError(f"{table.name} has no {unused[0]} cell at this scale")
    for name in sorted(needed - set(sources)):
        notes.note(f"leaving out the {name} cells; to run them, add --data {name}=PATH")
    configs = [config for config in table.configs if config.data in sources]
    planned = Sweep(configs, partial(load_named, sources), out, results, notes)
    sweep.print_plan(planned)
    print_line("")
    return planned


def _print(table: "PaperTable", scale: str, results: Sequence["Result"]) -> None:
    def measured(cell: "Cell | None") -> tuple[str, str]:
        ours, gain = (cell.ours(results), cell.gain(results)) if cell else (None, None)
        return ours.text() if ours else "", gain.text(signed=True) if gain else ""

    def row(cell: "Cell") -> tuple[str, ...]:
        (ours, gain), runs = measured(cell), [run.by(cell.readout) for run in cell.results(results).values()]
        lost = sum(bool(run.metrics.collapse()) for run in runs)
        return (
            cell.column,
            cell.row,
            "-" if cell.published is None else f"{cell.published:.2f}",
            "" if cell.published_gain is None else f"{cell.published_gain:+.2f}",
            ours or ("not run" if cell.configs else "paper scale only"),
            gain,
            *measured(cell.task_mean),
            measured(replace(cell, metric="forgetting", host=None))[0],
            f"{len(runs)} of {len(cell.configs)}" if cell.configs else "",
            *((cell.readout, runs[0].exemplars) if runs else ("", "")),
            f"a task collapsed in {lost}" * bool(lost),
        )

    print_line(f"{table.name}. {table.title}")
    print_line(table.source)
    if table.note:
        print_line(table.note)
    print_line(
        "Ours is pooled accuracy, unless the row names another figure. CafeBoost's formula is task-mean accuracy."
    )
    own = (f"ours ({scale})>", "our gain>", "task-mean>", "task-mean gain>", "forgetting>", "orders>")
    print_table(("column", "row", "published>", "its gain>", *own, "read-out", "exemplars", ""), map(row, table.cells))
