"""What a person sees of a run: progress on standard error, results on standard output."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cafeboost.cli.text import percent, plain_console
from cafeboost.core.errors import printable
from cafeboost.core.progress import Progress
from cafeboost.training import launcher

if TYPE_CHECKING:
    from cafeboost.study.bench.result import Result

_SECONDS_BETWEEN_LINES = 2.0


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class Lines(Progress):
    """Shows progress as plain lines, for logs and pipes."""

    def __init__(self) -> None:
        self.console = plain_console(stderr=True)
        self.done = self.total = self._performed = 0.0
        self._started: float | None = None
        self._last_line = 0.0
        self._phase, self._stage, self._counting, self._epochs = "", "", "", 0

    def note(self, text: str) -> None:
        self.console.print(printable(text), soft_wrap=True)

    def download(self, name: str, received: int, total: int) -> None:
        self.status(f"downloading {name}: {received / 1e6:.1f} of {total / 1e6:.1f} MB", final=received == total)

    def counted(self, work: str, done: int, total: int) -> None:
        if work != self._counting:  # short work needs no line
            self._counting, self._last_line = work, time.monotonic()
        self.status(f"{self._phase} {work}: {done:,} of {total:,}".lstrip(), final=False)

    def phase_started(self, index: int, count: int, work_done: float, work_total: float) -> None:
        self._started = self._started or time.monotonic()
        self._phase, self.done, self.total = f"phase {index}/{count - 1}", work_done, work_total

    def stage_started(self, name: str, epoch: int, epochs: int) -> None:
        self._stage, self._epochs = name, epochs

    def worked(self, passes: float) -> None:
        self.done += passes
        self._performed += passes

    def skipped(self, passes: float) -> None:
        self.done += passes

    def epoch_ended(self, epoch: int, losses: Mapping[str, float]) -> None:
        text = f"{self._phase} {self._stage} epoch {epoch}/{self._epochs}  loss {sum(losses.values()):.3f}"
        self.status(text.lstrip(), final=epoch == self._epochs)

    def phase_scored(self, index: int, classes: int, accuracy: Mapping[str, float]) -> None:
        scores = "  ".join(f"{name} {value:.2f}" for name, value in accuracy.items())
        self.note(f"{self._phase} done: {classes} classes  {scores}")

    def eta(self) -> str:
        if not (self._started and self._performed):
            return ""
        pace = (time.monotonic() - self._started) / self._performed
        return f"ETA {duration(max(0.0, self.total - self.done) * pace)}"

    def status(self, text: str, final: bool) -> None:
        if final or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.note(f"{text}  {self.eta()}".rstrip())


class Bar(Lines):
    """Shows progress as one live line, for terminals."""

    def __init__(self) -> None:
        from rich import progress as bars

        super().__init__()
        self.live = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[eta]}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self.live.add_task("reading the data", total=None, eta="")

    def download(self, name: str, received: int, total: int) -> None:
        super().download(name, received, total)
        self.live.update(self._task, completed=received, total=total + 1)

    def counted(self, work: str, done: int, total: int) -> None:
        super().counted(work, done, total)
        if not self.total:  # a run shows its progress as a whole
            self.live.update(self._task, completed=done, total=total + 1)

    def stage_started(self, name: str, epoch: int, epochs: int) -> None:
        super().stage_started(name, epoch, epochs)
        self.status(f"{self._phase} {name}".lstrip(), final=False)

    def epoch_ended(self, epoch: int, losses: Mapping[str, float]) -> None:
        super().epoch_ended(epoch, losses)
        if not self.total:
            self.live.update(self._task, completed=epoch, total=self._epochs + 1)

    def worked(self, passes: float) -> None:
        super().worked(passes)
        if self.total:  # just short of the end, where the spinner would stop for good
            self.live.update(self._task, completed=min(self.done, self.total - 1), total=self.total, eta=self.eta())

    def status(self, text: str, final: bool) -> None:
        self.live.update(self._task, description=printable(text))


@contextmanager
def showing_progress(live: bool = True, resumable: bool = True) -> Iterator[Progress]:
    if not launcher.leads():
        yield Progress()
        return
    display = Bar() if live and plain_console(stderr=True).is_interactive else Lines()
    try:
        if isinstance(display, Bar):
            display.live.start()
        yield display
    except KeyboardInterrupt:
        display.note("interrupted" + "; the same command resumes" * resumable)
        raise
    finally:
        if isinstance(display, Bar):
            display.live.stop()


def print_result(result: "Result") -> None:
    from rich import box
    from rich.table import Table

    from cafeboost.study.bench.result import readout_label

    table = Table("read-out", box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False, show_edge=False)
    averages = "average\npooled", "average\ntask-mean", "last\npooled"
    for heading in (*averages, "average\nforgetting", "final\nforgetting", "base-class\ndrop"):
        table.add_column(heading, justify="right")
    rows = {readout_label(name) + " *" * (name == result.headline): each for name, each in result.readouts.items()}
    if result.task_incremental:
        rows["* task given"] = result.task_incremental[result.headline]
    for label, each in rows.items():
        accuracies = each.average_incremental_accuracy, each.average_task_mean_accuracy, each.accuracy[-1]
        figures = *accuracies, each.average_forgetting, each.final_forgetting, each.base_class_drop
        cells = ("-" if figure is None else f"{figure:.2f}" for figure in figures)
        table.add_row(label, *cells, style="bold" if label.endswith("*") else None)
    title = f"{result.recipe['method']} on {result.data['name']}: {result.shape}"
    console = plain_console()
    console.print(printable(f"{title}, percent of {result.data['scored_on']} images"), soft_wrap=True)
    console.print(table)
    console.print(f"* the method's headline read-out. Exemplars: {result.exemplars}.", soft_wrap=True)
    if looks := result.looks.get(result.headline):
        own, others = percent(looks.own_look[-1]), percent(looks.other_looks[-1])
        console.print(f"At the end: {own} under a class's own look, and {others} under the others'.", soft_wrap=True)
    for name, metrics in result.readouts.items():
        if collapse := metrics.collapse():
            console.print(f"Warning: by {name}, {collapse}.", soft_wrap=True)
    if costs := result.costs:
        asking = (
            f"{costs.parameters:,} parameters, {(costs.flops or 0) / 1e6:,.1f} MFLOPs an image; "
            if costs.parameters
            else ""
        )
        console.print(
            f"{asking}{costs.memory_bytes:,} bytes of exemplars, statistics and extra networks.", soft_wrap=True
        )
    console.print(printable(f"Took {duration(result.seconds)}. Result, curve and model: {result.path}"), soft_wrap=True)
