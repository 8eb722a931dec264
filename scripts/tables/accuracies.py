"""The study's runs on the test set, as accuracies rather than differences."""

from collections import defaultdict

from common import markdown, runs_of

from cafeboost.study.comparison import Spread
from cafeboost.study.job import Job

_STEPS = (5, 10, 25)


def _label(job: Job) -> str:
    method = f"lucir+{control}" if (control := job.settings.get("cafeboost.control")) else job.given["method"]
    return f"`{method}`" + ", the paper's rate" * ("increments.lr" in job.given)


def _text(averages: list[float] | None) -> str:
    if averages is None:  # not part of the study
        return ""
    return f"{spread.text()} ({spread.runs})" if (spread := Spread.of(averages)) else "not run"


def accuracies() -> str:
    found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for job, record in runs_of("claims", "claims"):
        found[_label(job)][job.protocol.steps] += [record.metrics.average_incremental_accuracy] if record else []
    rows = ([label, *(_text(by_steps.get(steps)) for steps in _STEPS)] for label, by_steps in found.items())
    return markdown(["method", *(f"{steps} steps" for steps in _STEPS)], rows)


TABLES = (accuracies,)
