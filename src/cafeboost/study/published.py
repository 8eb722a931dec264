"""The papers' tables as cells: each has the runs that measure it, and the figure that was published."""

import math
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files
from operator import attrgetter
from typing import Any, Literal

from cafeboost.core.errors import InputError, unknown
from cafeboost.core.progress import Progress
from cafeboost.core.settings import Flat, flatten
from cafeboost.data.images import Dataset
from cafeboost.data.sources import load_dataset
from cafeboost.study.bench.result import Result, without_oracle
from cafeboost.study.comparison import Spread
from cafeboost.study.config import RunConfig
from cafeboost.study.grid import describe

SCALES = ("cpu", "laptop", "paper")
CIFAR = "cifar100"
_METRICS: dict[str, Callable[[Any], float]] = {
    "accuracy": attrgetter("average_incremental_accuracy"),
    "task-mean": attrgetter("average_task_mean_accuracy"),
    "forgetting": attrgetter("average_forgetting"),
    "last": lambda metrics: metrics.accuracy[-1],
}
_DEFAULTS = {"data": CIFAR, "protocol.steps": 5}


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    configs: tuple[RunConfig, ...]  # one for each class order; none if the cell does not exist at this scale
    readout: str
    metric: str
    published: float | None
    host: "Cell | None" = None  # the same cell for the base method alone

    @property
    def published_gain(self) -> float | None:
        alone = self.host.published if self.host else None
        return None if alone is None or self.published is None else self.published - alone

    @property
    def task_mean(self) -> "Cell | None":
        """The same cell under the other accuracy metric, or None if it holds no accuracy."""
        if self.metric != "accuracy":
            return None
        return replace(self, metric="task-mean", host=self.host and self.host.task_mean)

    def results(self, results: Sequence[Result]) -> dict[int, Result]:
        """Return the results of the configs that have run, by the config's position."""
        found = ((place, _result_of(config, self.readout, results)) for place, config in enumerate(self.configs))
        return {place: result for place, result in found if result}

    def ours(self, results: Sequence[Result]) -> Spread | None:
        return Spread.of(self._figures(results).values())

    def gain(self, results: Sequence[Result]) -> Spread | None:
        """Return the difference from the host, paired by class order."""
        own, hosts = self._figures(results), self.host._figures(results) if self.host else {}
        return Spread.of(own[place] - hosts[place] for place in own if place in hosts)

    def _figures(self, results: Sequence[Result]) -> dict[int, float]:
        found = self.results(results).items()
        return {place: _METRICS[self.metric](result.readouts[self.readout]) for place, result in found}


@dataclass(frozen=True)
class PaperTable:
    name: str
    title: str
    source: str
    note: str
    picture: Literal["curves", "rows"] | None
    cells: tuple[Cell, ...]

    @property
    def configs(self) -> list[RunConfig]:
        """List the configs, also those of hosts that have no cell of their own."""
        cells = (each for cell in self.cells for each in (cell.host, cell) if each)
        return list({config.title: config for cell in cells for config in cell.configs}.values())

    def drawn(self, results: Sequence[Result]) -> bytes | None:
        """Draw our version of the paper's figure as a PNG, from the cells that have run."""
        from cafeboost.study import charts

        columns = defaultdict[str, dict[str, list[Result]]](dict)
        for cell in self.cells if self.picture else ():
            if runs := [run.by(cell.readout) for run in cell.results(results).values()]:
                columns[cell.column][cell.row] = runs
        draw = charts.curves_by_column if self.picture == "curves" else partial(charts.averages_by_column, self.title)
        return charts.encoded(draw(columns), "png") if columns else None


@cache
def published() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("published.toml").read_text(encoding="utf-8"))


def paper_table(name: str, scale: str, orders: Sequence[int] = (), compute: Flat | None = None) -> PaperTable:
    """Build one of the papers' tables. `orders` replace the paper's own class orders for CIFAR-100."""
    if name not in published()["tables"]:
        raise unknown("table", name, published()["tables"])
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    table = published()["tables"][name]
    # Beside such short training, the oracle would take two fifths of the time.
    needs_oracle = any(each.get("readout") == "ame" for each in (*table["rows"], *table["columns"]))
    readouts = {"readouts": ["cnn", "nme"] + ["ame"] * (needs_oracle or scale == "paper")}
    shared = ({} if table.get("pretrained") else readouts) | (compute or {})

    @cache
    def configs(settings: tuple[tuple[str, Any], ...]) -> tuple[RunConfig, ...]:
        data = dict(settings)["data"]
        if (data != CIFAR or table.get("pretrained")) and scale != "paper":
            return ()
        preset = table["preset"] + f"-{data}" * (data != CIFAR) if scale == "paper" else scale
        wanted = orders or table["orders"] if data == CIFAR else [1]
        # The DDE paper has a class order of its own, which its preset holds.
        variants = [{}] if preset == "paper-dde" and not orders else [{"protocol.order": order} for order in wanted]
        fixed = {"preset": preset, "protocol.base": published()["data"][data]["classes"] // 2} | shared
        return tuple(
            RunConfig.parse(fixed | own, describe(own)) for own in (dict(settings) | each for each in variants)
        )

    def cell(settings: Flat, row: Flat, column: Flat, figure: float | None, readout: str | None) -> Cell:
        own = configs(tuple(sorted((settings | (row.get("at_paper_scale", {}) if scale == "paper" else {})).items())))
        readout = readout or (own[0].recipe.headline if own else "")
        return Cell(row["label"], column["label"], own, readout, (column | row).get("metric", "accuracy"), figure)

    cells, spots = [], list(_spots(table))
    for settings, row, column, figure in spots:
        own = cell(settings, row, column, figure, row.get("readout", column.get("readout")))
        base, *add_ons = settings["method"].split("+")
        if add_ons:
            alone = {key: value for key, value in settings.items() if key.split(".")[0] not in add_ons}
            alone["method"] = base
            wanted = alone, row.get("metric"), column
            alike = (value for made, of, at, value in spots if (made, of.get("metric"), at) == wanted)
            own = replace(own, host=cell(alone, row, column, next(alike, None), own.readout))
        cells.append(own)
    source = published()["sources"][table["source"]]
    return PaperTable(name, table["title"], source, table.get("note", ""), table.get("picture"), tuple(cells))


def claimed(result: Result, config: RunConfig) -> Result:
    """A sweep has found that it ran on this config's very images, whatever they were called then."""
    return result.model_copy(update={"data": result.data | {"name": config.data}})


def load_named(sources: Mapping[str, str], name: str, progress: Progress) -> Dataset:
    """Load a data set under the name by which its results are found again, if it can be that data set."""
    dataset = load_dataset(sources[name], progress)
    known, found = published()["data"][name], {"classes": len(dataset.train.names), "images": len(dataset.train)}
    for kind, count in found.items():
        if not known.get("subset") and known.get(kind, count) != count:
            raise InputError(f"{dataset.name} is not {name}: it has {count:,} {kind} to train on, not {known[kind]:,}")
    return replace(dataset, name=name)


def _spots(table: dict[str, Any]) -> Iterator[tuple[Flat, Flat, Flat, float | None]]:
    for place, column in enumerate(table["columns"]):
        for row in table["rows"]:
            figure = row["values"][place] if "values" in row else None
            if figure is None or not math.isnan(figure):
                parts = (flatten(each.get("set", {})) for each in (table, row, column))
                yield _DEFAULTS | {key: value for part in parts for key, value in part.items()}, row, column, figure


def _result_of(config: RunConfig, readout: str, results: Sequence[Result]) -> Result | None:
    settings = without_oracle(config.settings, readout)
    same_method = (result for result in results if result.recipe["method"] == config.recipe.method)
    same_protocol = (result for result in same_method if result.protocol.to_json() == config.protocol.to_json())
    return next((each for each in same_protocol if _ran_on(each, config.data) and each.has(settings)), None)


def _ran_on(result: Result, name: str) -> bool:
    """Match a run's data by size and name, so that none need be read. `cifar-100-python` and `cifar100.npz` count."""
    known, found = published()["data"][name], {"classes": len(result.classes), "images": result.data["training_images"]}
    own, wanted = (re.sub(r"[\W_]|(npz|python|binary)$", "", each.lower()) for each in (result.data["name"], name))
    return own == wanted and all(known.get(kind, count) == count for kind, count in found.items())
