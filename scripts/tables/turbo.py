"""The turbo presets."""

from collections import defaultdict

from common import markdown, results_in
from runs import accuracies

from cafeboost.study.bench.result import Result

_PRESETS = ("turbo-quick", "turbo", "turbo-lean", "turbo-max", "turbo-cold")


def turbo_runs() -> dict[tuple[str, int], list[Result]]:
    """Group the runs by their label and their number of steps."""
    groups = defaultdict(list)
    for each in (*results_in("turbo"), *results_in("turbo-variants")):
        name = each.recipe["preset"] if each.headline == "rda" else f"ACIL on {each.recipe['preset']}"
        groups[name, len(each.phase_classes) - 1].append(each)
    return groups


def statistics_mb(result: Result) -> float:
    return result.costs.memory_bytes / 1e6


def turbo() -> str:
    groups, rows = turbo_runs(), []
    for name, steps in sorted(
        (key for key in groups if key[0] in _PRESETS), key=lambda key: (_PRESETS.index(key[0]), key[1])
    ):
        runs = groups[name, steps]
        rows.append([f"`{name}`", steps, len(runs), *accuracies(runs), f"{statistics_mb(runs[0]):.0f}"])
    return markdown(["preset", "steps", "orders", "pooled", "task-mean", "statistics, MB"], rows)


TABLES = (turbo,)
