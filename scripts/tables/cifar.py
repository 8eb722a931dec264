"""The published methods on CIFAR-100."""

import csv

from common import RESULTS, average, headline, load, markdown, published_row

HOSTS = ("lucir", "lucir+cafeboost", "icarl", "icarl+cafeboost")


def cpu() -> str:
    rows = []
    for name in HOSTS:
        result = load(f"cpu/{name}.order1.json")
        minutes = f"{result['seconds'] / 60:.1f}" + " (base phase reused)" * result["base_phase_cached"]
        rows.append([f"`{name}`", *headline(result), minutes, f"{result['environment']['peak_memory_mb'] / 1000:.1f}"])
    return markdown(["method", "read-out", "average", "last", "forgetting", "minutes", "peak GB"], rows)


def paper() -> str:
    rows = []
    for name in ("lucir", "lucir+cafeboost", "lucir+slow-backbone"):
        result = load(f"paper/{name}.order1.json")
        rows.append([f"`{name}`", *headline(result)[1:], average(result, "nme"), average(result, "ame")])
    return markdown(["method", "average", "last", "forgetting", "`nme` average", "`ame` average (oracle)"], rows)


def published() -> str:
    rows = [[f"`{name}`", *published_row("cafeboost-5", name)[::3]] for name in HOSTS[:2]]
    return markdown(["published", "`cnn`", "`nme`", "`ame` (oracle)"], rows)


def methods() -> str:
    rows = []
    for path in sorted((RESULTS / "methods").glob("*.order1.json")):
        result = load(f"methods/{path.name}")
        last_row = result["readouts"][result["headline"]]["task_accuracy"][-1]
        device = "CPU" if result["environment"]["device"] == "cpu" else "GPU"
        rows.append([f"`{path.name.split('.')[0]}`", *headline(result), last_row[0], last_row[-1], device])
    rows.sort(key=lambda row: -row[2])
    header = ["method", "read-out", "average", "last", "forgetting", "base classes", "newest classes", "ran on"]
    return markdown(header, rows)


def dce() -> str:
    with (RESULTS / "tuning.csv").open(encoding="utf-8", newline="") as file:
        trials = sorted(
            (row for row in csv.DictReader(file) if row["method"] == "lucir+dce"), key=lambda row: row["order"]
        )
    rows = [[f"`{form}`", *(row["average"] for row in trials if form in row["tried"])] for form in ("exact", "fast")]
    return markdown(["`dce.form`", "order 1", "order 2", "order 3"], rows)


TABLES = (cpu, paper, published, methods, dce)
