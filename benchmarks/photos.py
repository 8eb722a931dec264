"""The default model against version 0.2.0, a bare onnxruntime loop and OpenVINO's int8, which the `bench` extra has.

GROCERY has `train` and `test` folders of class folders. Every figure is from a new process, and within a round the
contestants take turns. The models and copies of the photos are made once, in --work.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from cafeboost import Learner, Progress
from cafeboost.core.arrays import unit
from cafeboost.core.files import size_of
from cafeboost.core.parallel import usable_cores
from cafeboost.encoders import default
from cafeboost.encoders.taps import Tap

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "42736f9"
LEARNED_PER_CLASS, IN_THE_FOLDER, ADDED = 3, 200, 20
COMPARED = 5  # one photo in so many
JOBS = ("one", "folder", "open", "add", "shares")
PEERS = ROOT / "benchmarks" / "photos_peers.py"
OPENVINO, IN_OPENVINO = PEERS.with_name("photos_openvino.py"), {"openvino": "whole", "openvino_merged": "merged"}


def measured(*words: object, source: Path = ROOT / "src") -> tuple[float, float, str]:
    """Run Python, and return its seconds, its peak memory in MB, and what it printed."""
    paths = os.pathsep.join([str(source), *filter(None, [os.environ.get("PYTHONPATH")])])
    started, command = time.perf_counter(), [sys.executable, *map(str, words)]
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": paths}, stdout=subprocess.PIPE, text=True
    ) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, printed


def spread(values: list[float]) -> dict[str, float]:
    return {"median": round(median(values), 3), "min": round(min(values), 3), "max": round(max(values), 3)}


def write(figures: dict[str, object], out: Path | None) -> None:
    about = Path("/proc/cpuinfo").read_text(encoding="utf-8") if sys.platform == "linux" else ""
    names = [line.partition(": ")[2] for line in about.splitlines() if line.startswith("model name")]
    machine = {"cpu": names[0] if names else platform.processor(), "cores": usable_cores(), "vnni": "vnni" in about}
    libraries = {name: version(name) for name in ("onnxruntime", "torch", "numpy")}
    text = json.dumps(figures | {"environment": machine | libraries}, indent=1)
    print(text)
    if out:
        out.write_text(text + "\n", encoding="utf-8")


def copy_photos(grocery: Path, work: Path) -> None:
    classes, tests = sorted((grocery / "train").iterdir()), sorted((grocery / "test").glob("*/*"))
    largest = max(classes, key=lambda folder: len(list(folder.iterdir())))
    wanted = {f"learned/{each.name}": sorted(each.iterdir())[:LEARNED_PER_CLASS] for each in classes if each != largest}
    wanted[f"added/{largest.name}"] = sorted(largest.iterdir())[:ADDED]
    wanted["folder"] = [tests[index * len(tests) // IN_THE_FOLDER] for index in range(IN_THE_FOLDER)]
    for name, files in wanted.items():
        (work / name).mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copyfile(file, work / name / f"{file.parent.name}-{file.name}")


def prepare(work: Path, sources: dict[str, Path]) -> None:
    if not (work / "src").exists():
        subprocess.run(["git", "-C", ROOT, "archive", "--output", work / "release.tar", RELEASE, "src"], check=True)
        shutil.unpack_archive(work / "release.tar", work)
    for name, source in sources.items():
        if not (work / name).exists():
            measured("-m", "cafeboost", "learn", work / name, work / "learned", source=source)
    if not (work / "bare").exists():
        measured("-m", "cafeboost", "export", work / "cafeboost", work / "bare" / "model.onnx")
    for name, form in IN_OPENVINO.items():
        if not (work / name).exists():
            measured(OPENVINO, form, work / name, work / "learned")


def cosines(work: Path) -> dict[str, float]:
    """Return each contestant's mean cosine with the float32 network, on the final features of some of the folder."""
    files, taps = sorted((work / "folder").iterdir())[::COMPARED], [Tap()]
    exact = default.encoder(default.FRAMING, taps, "float32", Progress())
    expected = unit(exact.encode(np.stack([exact.framing.apply(Image.open(file)) for file in files]), taps)[Tap()])
    found = {name: Learner.open(work / name).embed(files)[:, : expected.shape[1]] for name in ("release", "cafeboost")}
    found |= {name: np.load(work / name / "features.npy")[::COMPARED] for name in IN_OPENVINO}
    return {name: round(float(np.vecdot(unit(each), expected).mean()), 3) for name, each in found.items()}


def one_round(work: Path, sources: dict[str, Path], jobs: list[str]) -> dict[tuple[str, str], float]:
    found, photos = {}, {"one": min((work / "folder").iterdir()), "folder": work / "folder"}
    for job, path in photos.items():
        for name in ("release", "cafeboost", "bare") if job in jobs else ():
            words = ("-m", "cafeboost", "predict") if name in sources else (PEERS, name)
            seconds, peak, _ = measured(*words, work / name, path, source=sources.get(name, ROOT / "src"))
            found |= {(f"{job}_seconds", name): seconds, (f"{job}_peak_mb", name): peak}
    for name in IN_OPENVINO if "folder" in jobs else ():
        seconds, peak, _ = measured(OPENVINO, "encode", work / name, work / "folder")
        found |= {("folder_seconds", name): seconds, ("folder_peak_mb", name): peak}
    for name in sources if "shares" in jobs else ():
        shares = map(float, measured(PEERS, "shares", work / name, work / "folder")[2].split())
        found |= dict(zip([("integer_products", name), ("float_products", name)], shares, strict=True))
    for name, source in sources.items() if "open" in jobs else ():
        found["open_seconds", name] = float(measured(PEERS, "open", work / name, work / "folder", source=source)[2])
    for name, source in sources.items() if "add" in jobs else ():
        shutil.rmtree(work / "copy", ignore_errors=True)
        copy = shutil.copytree(work / name, work / "copy")
        found["add_seconds", name] = measured("-m", "cafeboost", "learn", copy, work / "added", source=source)[0]
        found["model_mb", name] = size_of(copy) / 1e6
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grocery", type=Path, metavar="GROCERY")
    parser.add_argument("--work", type=Path, default=ROOT / "runs" / "bench-photos")
    parser.add_argument("--rounds", type=int, default=5, help="with 0, only make the models")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS, help="--out keeps the others' figures")
    parser.add_argument("--out", type=Path, help="write the figures to this JSON file")
    options = parser.parse_args()
    work = options.work.resolve()
    sources = {"release": work / "src", "cafeboost": ROOT / "src"}
    copy_photos(options.grocery, work)
    prepare(work, sources)
    if not (rounds := [one_round(work, sources, options.jobs) for _ in range(options.rounds)]):
        return
    figures: dict[str, dict[str, object]] = defaultdict(dict)
    for measure, name in rounds[0]:
        figures[measure][name] = spread([each[measure, name] for each in rounds])
        if name != "cafeboost":
            ratios = [each[measure, name] / each[measure, "cafeboost"] for each in rounds]
            figures[measure][f"{name} / cafeboost"] = spread(ratios)
    if "folder" in options.jobs:
        figures["cosine"] |= cosines(work)
    setup = {"release": RELEASE, "rounds": options.rounds, "photos_in_the_folder": IN_THE_FOLDER, "added": ADDED}
    setup["openvino"] = version("openvino")
    earlier = json.loads(options.out.read_bytes()) if options.out and options.out.exists() else {}
    write(earlier | setup | figures, options.out)


if __name__ == "__main__":
    main()
