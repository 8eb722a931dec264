"""What a run measured: `result.json` and its picture."""

import json
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from cafeboost.bench.metrics import Metrics
from cafeboost.errors import printable
from cafeboost.files import replacing, write_atomically
from cafeboost.registry import READOUTS
from cafeboost.store.folder import FORMAT


@dataclass(frozen=True)
class Result:
    path: Path  # the run's folder
    recipe: dict[str, Any]
    protocol: dict[str, Any]
    data: dict[str, Any]
    classes: list[str]
    phase_classes: list[int]
    phase_seconds: list[float]
    base_phase_cached: bool
    environment: dict[str, Any]
    headline: str
    readouts: dict[str, Metrics]

    @property
    def seconds(self) -> float:
        return sum(self.phase_seconds)

    @property
    def average_accuracy(self) -> float:
        """The average incremental accuracy of the read-out that the method is published with."""
        return self.readouts[self.headline].average_incremental_accuracy

    def label(self, readout: str) -> str:
        return f"{readout} (oracle)" if READOUTS[readout].oracle else readout

    def to_json(self) -> dict[str, Any]:
        content = {"format": FORMAT, "seconds": round(self.seconds, 2), **asdict(self)}
        del content["path"]
        for name, metrics in content["readouts"].items():
            metrics["oracle"] = READOUTS[name].oracle
        return content

    def save(self) -> None:
        write_atomically(self.path / "result.json", (json.dumps(self.to_json(), indent=1) + "\n").encode())
        self._plot(self.path / "accuracy.png")

    def _plot(self, path: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure(figsize=(6.4, 4), dpi=130, layout="constrained")
        axes = figure.subplots()
        for name, metrics in self.readouts.items():
            axes.plot(
                list(accumulate(self.phase_classes)),
                metrics.accuracy,
                "o--" if READOUTS[name].oracle else "o-",
                markersize=4,
                linewidth=2.4 if name == self.headline else 1.2,
                label=f"{self.label(name)}: {metrics.average_incremental_accuracy:.2f} on average",
            )
        axes.set_title(printable(f"{self.recipe['method']} on {self.data['name']}"), parse_math=False)
        axes.set(xlabel="classes learned", ylabel=f"{self.data['scored_on']} accuracy (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
        with replacing(path) as file:
            figure.savefig(file, format="png")
