"""CafeBoost beside its controls and our own variation, on the validation split."""

from collections.abc import Collection, Sequence

from common import markdown, runs_of
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cafeboost.study import charts
from cafeboost.study.job import Job
from cafeboost.study.records import Record

ROWS = ("lucir", "cafeboost", "slow-backbone", "no-dictionary", "random-dictionary", "refill")
NOT_RUN = "not run"


def _average(record: Record | None) -> float | None:
    return record and record.metrics.average_incremental_accuracy


def _regime(job: Job) -> str:
    general = job.recipe.general
    words = [
        f"{job.protocol.steps} steps of {general.increments.epochs} epochs",
        f"{general.memory_per_class} exemplars",
    ]
    return ", ".join(words + ["the paper's rate"] * ("increments.lr" in job.given))


def _averages() -> dict[str, dict[str, float | None]]:
    found: dict[str, dict[str, float | None]] = {}
    for job, record in runs_of("regimes", "validation"):
        row = job.settings.get("cafeboost.control") or job.recipe.methods[-1].name
        found.setdefault(_regime(job), {})[row] = _average(record)
    return found


def regimes() -> str:
    rows = []
    for regime, averages in _averages().items():
        host, *others = (averages[name] for name in ROWS)
        gains = [NOT_RUN if None in (host, each) else f"{each - host:+.2f}" for each in others]
        rows.append([regime, host or NOT_RUN, *gains])
    return markdown(["regime", *(f"`{name}`" for name in ROWS)], rows)


def _against_the_first(sweep: str) -> str:
    runs = runs_of(sweep, "validation")
    usual, rows = _average(runs[0][1]), []
    for job, record in runs:
        words = [
            word.removeprefix("cafeboost.") for word in job.title.split() if not word.endswith(("=none", "=false"))
        ]
        difference = f"{_average(record) - usual:+.2f}" if record and usual and words else ""
        rows.append([f"`{' '.join(words)}`" if words else "the defaults", _average(record) or NOT_RUN, difference])
    return markdown(["`cafeboost.`", "average", "difference"], rows)


def choices() -> str:
    return _against_the_first("choices")


def choices_without_exemplars() -> str:
    return _against_the_first("choices-no-exemplars")


def _draw_gains(axes: Axes, regimes: Collection[dict[str, float]], names: Sequence[str], over: str) -> None:
    colours = {name: colour for name, (_, colour) in zip(ROWS[1:], charts.styles(5), strict=True)}
    for place, name in enumerate(names):
        gains = [each[name] - each[over] for each in regimes]
        rows = [row + 0.2 * (place - (len(names) - 1) / 2) for row in range(len(gains))]
        bars = axes.barh(rows, gains, 0.19, color=colours[name], label=f"{name} (ours)" if name == "refill" else name)
        axes.bar_label(bars, fmt="%+.1f", padding=2, fontsize="x-small")
    axes.axvspan(-1, 1, color="0.92", zorder=0, label="noise of one run")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.grid(axis="y", visible=False)
    axes.set(xlabel=f"points over {over}")


def gain_by_regime() -> Figure:
    ran = {regime: each for regime, each in _averages().items() if None not in each.values()}
    figure, (left, right) = charts.panels(2, size=(4.3, 1.3 + 0.65 * len(ran)))
    _draw_gains(left, ran.values(), ("cafeboost", "slow-backbone"), over="lucir")
    _draw_gains(right, ran.values(), ("cafeboost", *ROWS[3:]), over="slow-backbone")
    left.set_title("Where CafeBoost gains", fontsize="medium")
    right.set_title("What is left beyond its slow backbone", fontsize="medium")
    left.set_yticks(range(len(ran)), [regime.replace(", ", ",\n", 1) for regime in ran], fontsize="small")
    right.set(yticks=[], ylim=left.set_ylim(len(ran) - 0.5, -0.5))
    keys = {label: key for axes in (left, right) for key, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(keys.values(), keys, frameon=False, ncols=3, fontsize="small", loc="outside upper center")
    figure.supxlabel("average incremental accuracy on a validation split of CIFAR-100", fontsize="medium")
    return figure


TABLES = (regimes, choices, choices_without_exemplars)
PLOTS = (gain_by_regime,)
