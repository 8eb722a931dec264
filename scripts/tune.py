"""The search behind the `cpu` preset, on a tenth of CIFAR-100's training images held out (50 + 5 x 10 classes).

It goes in rounds. Each starts from the best of the round before, by average incremental accuracy:
1. the base phase, once for each kind of head;
2. the increments, with six trials for every base method;
3. the add-ons, with six trials for CafeBoost and for its control and two for the others; and four more for WA;
4. DCE's two forms, over three class orders;
5. WA with a faster head and LwF at a higher rate, because their best trials so far hardly learned the new classes.

Trials that results/tuning.csv already holds are skipped.
"""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

from pool import Job, parser, perform, workers

Settings = dict[str, Any]

# Where the search starts, so that it does not depend on the preset that it produces.
START: Settings = {"increments.lr": 0.03, "increments.batch_size": 128, "readouts": ["cnn", "nme"]}
SIGMOID: Settings = {"icarl.form": "sigmoid", "increments.lr": 1.0, "increments.weight_decay": 2e-5}
RATES = [0.01, 0.03, 0.1]


def grid(**axes: list[Any]) -> list[Settings]:
    keys = [key.replace("__", ".") for key in axes]
    return [dict(zip(keys, values, strict=True)) for values in product(*axes.values())]


BASE_PHASE = grid(base_phase__lr=[0.1, 0.2, 0.4], base_phase__weight_decay=[5e-4, 2e-3])
BY_BATCH = grid(increments__lr=RATES, increments__batch_size=[64, 128])
CAFEBOOST = grid(increments__lr=RATES, cafeboost__backbone_rate=[0.1, 0.3])


def main() -> None:
    options = parser(__doc__).parse_args()
    path = options.results / "tuning.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = list(csv.reader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []
    recorded = {(row[1], row[2], *row[6:8]): float(row[3]) for row in rows[1:]}
    with workers(options) as pool, ThreadPoolExecutor(64) as threads, path.open("a", 1, "utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        if not rows:
            table.writerow(
                ["round", "method", "order", "average", "base phase", "last", "tried", "starting from", "newest"]
            )

        def attempt(number: int, method: str, start: Settings, trial: Settings, order: int) -> float:
            settings = json.dumps(trial), json.dumps(start)
            if (key := (method, str(order), *settings)) in recorded:
                return recorded[key]
            job = Job(method, "cpu", start | trial, {"base": 50, "steps": 5, "order": order, "validation": 0.1})
            figures, newest = [0.0] * 3, 0.0  # for a run that diverged
            if result := pool.submit(perform, job, options).result():
                metrics = result["readouts"][result["headline"]]
                figures = [metrics["average_incremental_accuracy"], metrics["accuracy"][0], metrics["accuracy"][-1]]
                newest = metrics["task_accuracy"][-1][-1]
            table.writerow(
                [number, method, order, *(f"{figure:.2f}" for figure in figures), *settings, f"{newest:.2f}"]
            )
            return figures[0]

        def best(number: int, method: str, start: Settings, trials: list[Settings], order: int = 1) -> Settings:
            averages = list(threads.map(lambda trial: attempt(number, method, start, trial, order), trials))
            return start | trials[averages.index(max(averages))]

        def together(*searches: tuple[Any, ...]) -> list[Settings]:
            return list(threads.map(lambda search: best(*search), searches))

        cosine, linear, proxy, sigmoid = together(
            (1, "lucir", START | {"lucir.less_forget": 5.0}, BASE_PHASE),
            (1, "icarl", START | {"icarl.beta": 0.25}, BASE_PHASE),
            (1, "podnet", START | {"podnet.spatial": 3.0}, BASE_PHASE),
            (1, "icarl", START | SIGMOID, grid(base_phase__lr=[2.0, 5.0, 12.0], base_phase__weight_decay=[2e-5])),
        )
        plain = {key: value for key, value in linear.items() if not key.startswith("icarl.")}
        lucir, icarl, *_ = together(
            (2, "lucir", cosine, grid(increments__lr=RATES, lucir__less_forget=[5.0, 15.0])),
            (2, "icarl", linear, grid(increments__lr=RATES, icarl__beta=[0.25, 1.0])),
            (2, "podnet", proxy, grid(increments__lr=RATES, podnet__spatial=[1.0, 3.0])),
            (2, "icarl", sigmoid, grid(increments__lr=[0.3, 1.0, 3.0], increments__batch_size=[64, 128])),
            (2, "lwf", plain, grid(increments__lr=[0.001, 0.003, 0.01], lwf__weight=[3.0, 10.0])),
            *((2, method, plain, BY_BATCH) for method in ("replay", "bic", "wa")),
        )
        together(
            (3, "lucir+cafeboost", lucir, CAFEBOOST),
            (3, "lucir+cafeboost", lucir | {"cafeboost.control": "slow-backbone"}, CAFEBOOST),
            (3, "icarl+cafeboost", icarl, CAFEBOOST),
            (3, "lucir+cwd", lucir, grid(cwd__weight=[0.1, 0.5])),
            (3, "lucir+geodl", lucir, grid(geodl__weight=[0.25, 1.0])),
            (3, "lucir+cscct", lucir, grid(cscct__clustering=[1.0, 3.0])),
            (3, "lucir+mer", lucir, grid(mer__alpha=[0.2, 0.5])),
            (3, "lucir+balanced", lucir, grid(balanced__finetune__lr=[0.01, 0.05])),
            (3, "wa", plain, grid(increments__lr=[0.1, 0.3], increments__weight_decay=[5e-3, 2e-2])),
            *((4, "lucir+dce", lucir, grid(dce__form=["exact", "fast"]), order) for order in (1, 2, 3)),
            (5, "wa", plain, grid(increments__lr=[0.03], wa__head_rate=[80.0, 240.0])),
            (5, "lwf", plain, grid(increments__lr=[0.1], lwf__weight=[3.0, 10.0])),
        )


if __name__ == "__main__":
    main()
