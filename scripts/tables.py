"""Writes the tables in the README and the docs from the files in results/. With --check, only compares."""

import csv
import json
import re
import statistics
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "results"
PUBLISHED = ROOT / "src" / "cafeboost" / "study" / "published.toml"
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "docs" / "photo-results.md")
HOSTS = ("lucir", "lucir+cafeboost", "icarl", "icarl+cafeboost")

Result = dict[str, Any]


def load(path: str) -> Result:
    return json.loads((RESULTS / path).read_text(encoding="utf-8"))


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(
        "| " + " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in line) + " |" for line in lines
    )


def average(result: Result, readout: str | None = None) -> float | str:
    metrics = result["readouts"].get(readout or result["headline"])
    return metrics["average_incremental_accuracy"] if metrics else "–"  # noqa: RUF001


def headline(result: Result) -> list[Any]:
    metrics = result["readouts"][result["headline"]]
    return [result["headline"], average(result), metrics["accuracy"][-1], metrics["average_forgetting"]]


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


def published_row(table: str, method: str) -> list[float]:
    rows = tomllib.loads(PUBLISHED.read_text(encoding="utf-8"))["tables"][table]["rows"]
    return next(row["values"] for row in rows if row["set"]["method"] == method)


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


def _range(figures: dict[str, float]) -> str:
    return f"{figures['median']:.2f} ({figures['min']:.2f} to {figures['max']:.2f})"


def engine() -> str:
    rows = []
    for name in ("engine-cpu", "engine-gpu", "engine-gpu-compiled"):
        figures = load(f"benchmarks/{name}.json")
        setup = f"`{figures['backbone']}`, {figures['environment']['device']}" + ", compiled" * figures["compile"]
        speeds = (f"{figures[f'{loop}_images_per_second']['median']:,.0f}" for loop in ("engine", "bare"))
        rows.append([setup, *speeds, _range(figures["ratio"])])
    return markdown(["network and device", "engine, images/s", "bare loop, images/s", "ratio"], rows)


def steps() -> str:
    ratios = load("benchmarks/methods-cpu.json")["step_time_over_lucir"]
    return markdown(["method", "step time / LUCIR's"], [[f"`{name}`", _range(each)] for name, each in ratios.items()])


def turbo() -> str:
    rows = []
    for path in sorted((RESULTS / "turbo").glob("*.json"), key=lambda path: (len(path.name), path.name)):
        result = load(f"turbo/{path.name}")
        protocol, width = result["protocol"], result["recipe"]["lda"]["features"]
        numbers = width * (width + 1) // 2 + width * len(result["classes"])  # the scatter's triangle and the sums
        minutes = f"{result['seconds'] / 60:.1f}" + " (base phase reused)" * result["base_phase_cached"]
        peak = f"{result['environment']['peak_memory_mb'] / 1000:.1f}"
        rows.append(
            [protocol["steps"], protocol["order"], *headline(result)[1:3], minutes, peak, round(8 * numbers / 1e6)]
        )
    return markdown(["steps", "order", "average", "last", "minutes", "peak GB", "statistics, MB"], rows)


def _photo_rows(names: Iterable[str]) -> str:
    rows = []
    for name in names:
        result = load(f"photos/{name}.json")
        recipe, scored = result["recipe"], result["evaluation"]
        figures = (scored["accuracy"], scored["calibration_error"], statistics.mean(result["learn_seconds"]))
        rows.append(
            [
                f"`{recipe['method']}` on `{recipe['backbone']}`" + " (default)" * (name == "default"),
                *(f"{figure:.1f}" for figure in figures),
                f"{scored['images'] / result['evaluate_seconds']:.1f}",
                result["retains"]["images"],
                round(result["bytes"] / 1e6),
            ]
        )
    header = ["model", "accuracy", "calibration error", "seconds per call", "photos scored per second", "photos stored"]
    return markdown([*header, "folder, MB"], rows)


def photos_brief() -> str:
    return _photo_rows(["default", "lda-dinov2", "lda-resnet18", "lucir+cafeboost-resnet18"])


def photos() -> str:
    methods = ("lda", "ranpac", "fecam", "ncm", "lucir", "lucir+cafeboost")
    return _photo_rows(["default", "lda-dinov2", *(f"{method}-resnet18" for method in methods)])


def photo_checks() -> str:
    checks = load("photos/default-checks.json")
    unknown = checks["unknown"]

    def agreement(key: str) -> str:
        found = checks[key]
        return f"{found['same_label']} of {checks['images']}; confidence within {found['largest_confidence_gap']:.6f}"

    rows = [
        ["Same label as one call with all 40 classes", agreement("one_call")],
        ["Same label from the ONNX file, with photos prepared by Pillow alone", agreement("export")],
        ['"Unknown": AUROC on ten classes left out', f"{unknown['auroc']:.1f}%"],
        ["`--unknown`: their photos that get that answer", f"{unknown['left_out_called_unknown']:.1f}%"],
        ["`--unknown`: known classes' photos that get it (the aim is 5%)", f"{unknown['known_called_unknown']:.1f}%"],
    ]
    return markdown(["on the test photos", "result"], rows)


def photo_speed() -> str:
    figures = load("benchmarks/photos-cpu.json")
    titles = {
        "add_seconds": f"Adding a class of {figures['photos']} photos to {figures['classes']}, whole command, seconds",
        "predict_one_photo_seconds": "`predict` on one photo, whole command, seconds",
        "bare_images_per_second": "Bare backbone, images per second",
        "predict_images_per_second": "`predict` on a folder, images per second",
        "ratio": "`predict` / bare backbone",
    }
    return markdown(["measure", "result"], [[title, _range(figures[key])] for key, title in titles.items()])


def _trials(name: str) -> list[dict[str, Any]]:
    with (RESULTS / "photos" / name).open(encoding="utf-8", newline="") as file:
        return [row | {"settings": json.loads(row["settings"])} for row in csv.DictReader(file)]


def photo_readouts() -> str:
    words, rows = {"layers": "layers", "mirror": "second look"}, defaultdict(list)
    trials = _trials("readouts.csv")
    for trial in trials:
        settings = (words.get(key, f"`{key}={value}`") for key, value in trial["settings"].items() if key != "zoom")
        rows[", ".join([f"`{trial['method']}`", *settings])].append(f"{float(trial['accuracy']):.1f}")
    backbones = dict.fromkeys(f"`{trial['backbone']}`" for trial in trials)
    return markdown(["read-out", *backbones], [[title, *rows[title]] for title in sorted(rows)])


def photo_finetuning() -> str:
    found = {
        (each["method"], each["settings"]["backbone_rate"]): each["accuracy"] for each in _trials("finetuning.csv")
    }
    methods, rates = (sorted(set(column)) for column in zip(*found, strict=True))
    rows = [[f"`{method}`", *(found.get((method, rate), "") for rate in rates)] for method in methods]
    return markdown(["`backbone_rate`", *(f"{rate:g}" for rate in rates)], rows)


_ON_PHOTOS = (photos_brief, photos, photo_checks, photo_speed, photo_readouts, photo_finetuning)
TABLES = {table.__name__: table for table in (cpu, paper, published, methods, dce, engine, steps, turbo, *_ON_PHOTOS)}


def main() -> None:
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        fresh = re.sub(
            r"<!-- table: (\w+) -->.*?<!-- end -->",
            lambda found: f"<!-- table: {found[1]} -->\n{TABLES[found[1]]()}\n<!-- end -->",
            text,
            flags=re.DOTALL,
        )
        if "--check" not in sys.argv:
            page.write_text(fresh, encoding="utf-8")
        elif fresh != text:
            sys.exit(f"{page.name} does not match results/; run scripts/tables.py")


if __name__ == "__main__":
    main()
