"""The study's runs on the test set, whatever the papers claim of them."""

from collections import defaultdict

from common import markdown, runs_of

from cafeboost.study.comparison import Spread
from cafeboost.study.job import Job
from cafeboost.study.records import Record

_USUAL_STEPS, _HOST = 5, "`lucir`"


def _label(job: Job) -> str:
    method = f"lucir+{control}" if (control := job.settings.get("cafeboost.control")) else job.given["method"]
    memory = f", {job.given['memory_per_class']} exemplars" if "memory_per_class" in job.given else ""
    return f"`{method}`" + ", the paper's rate" * ("increments.lr" in job.given) + memory


def _finished() -> list[tuple[Job, Record]]:
    return [(job, record) for job, record in runs_of("claims", "claims") if record]


def accuracies() -> str:
    found = defaultdict(list)
    for job, record in _finished():
        if job.protocol.steps == _USUAL_STEPS:
            found[_label(job)].append(record.metrics)
    rows = (
        [
            label,
            Spread.of(each.average_incremental_accuracy for each in runs).text(),
            Spread.of(each.average_forgetting for each in runs).text(),
            len(runs),
        ]
        for label, runs in found.items()
    )
    return markdown(["5 steps", "average", "forgetting", "orders"], rows)


def more_steps() -> str:
    found: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
    for job, record in _finished():
        if job.protocol.steps != _USUAL_STEPS:
            found[job.protocol.steps, job.protocol.order][_label(job)] = record.metrics.average_incremental_accuracy
    others = list(dict.fromkeys(label for runs in found.values() for label in runs if label != _HOST))
    rows = (
        [
            f"{steps} steps, order {order}",
            runs[_HOST],
            *(f"{runs[label] - runs[_HOST]:+.2f}" if label in runs else "not run" for label in others),
        ]
        for (steps, order), runs in sorted(found.items())
        if _HOST in runs
    )
    return markdown(["", _HOST, *(label.replace("lucir+", "") for label in others)], rows)


TABLES = (accuracies, more_steps)
