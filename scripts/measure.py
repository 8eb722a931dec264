"""Makes the result files behind docs/results.md: CIFAR-100, 50 base classes and 5 steps, scored on the test set.

A run whose file exists is skipped, and an unfinished one resumes.
"""

import json
from concurrent.futures import as_completed

from pool import Job, parser, perform, workers

_HOSTS = ["lucir", "lucir+cafeboost", "icarl", "icarl+cafeboost"]
_OTHERS = ["finetune", "replay", "lwf", "bic", "wa", "podnet", "joint"]
_ADD_ONS = ["mer", "dde", "geodl", "cwd", "cscct", "balanced"]
ROWS = {name: (name, {}) for name in [*_HOSTS, *_OTHERS, *(f"lucir+{add_on}" for add_on in _ADD_ONS)]} | {
    "lucir+slow-backbone": ("lucir+cafeboost", {"cafeboost.control": "slow-backbone"}),
    "lucir+dce-fast": ("lucir+dce", {"dce.form": "fast"}),
    "lucir+dce-exact": ("lucir+dce", {"dce.form": "exact"}),
    "icarl-sigmoid": ("icarl", {"icarl.form": "sigmoid"}),
}
TABLES = {"methods": ("cpu", list(ROWS)), "paper": ("paper", ["lucir", "lucir+cafeboost", "lucir+slow-backbone"])}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("table", choices=TABLES)
    arguments.add_argument("--orders", type=int, nargs="+", default=[1])
    arguments.add_argument("--rows", nargs="+", choices=ROWS, help="by default, all of the table's")
    options = arguments.parse_args()
    preset, rows = TABLES[options.table]
    (folder := options.results / options.table).mkdir(parents=True, exist_ok=True)
    with workers(options) as pool:
        running = {}
        for order in options.orders:
            for row in options.rows or rows:
                method, settings = ROWS[row]
                if not (path := folder / f"{row}.order{order}.json").exists():
                    job = Job(method, preset, settings, {"base": 50, "steps": 5, "order": order})
                    running[pool.submit(perform, job, options)] = path
        for future in as_completed(running):
            if result := future.result():
                running[future].write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
                print(running[future], flush=True)


if __name__ == "__main__":
    main()
