"""Plans many runs and performs them, one after another or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cafeboost.core.errors import BusyError, CafeboostError, InputError
from cafeboost.core.files import write_atomically
from cafeboost.core.progress import Progress
from cafeboost.core.words import plural
from cafeboost.data.images import Dataset
from cafeboost.study.bench.environment import forget_peak_memory
from cafeboost.study.bench.planning import Identity, RunFolders, identity_of
from cafeboost.study.bench.result import RESULT, Result, find_results
from cafeboost.study.bench.scenario import build_scenario
from cafeboost.study.config import Output, RunConfig
from cafeboost.study.estimate import Estimate, estimate

if TYPE_CHECKING:
    from cafeboost.study.cluster import Cluster

Load = Callable[[str, Progress], Dataset]


class Outcome(NamedTuple):
    failure: str | None = None
    elsewhere: bool = False  # another process was running it


@dataclass(frozen=True)
class Entry:
    config: RunConfig
    folder: Path
    seconds: float = 0.0  # estimated, if it is still to do
    base_phase: str | None = None  # the same for runs that will share it
    result: Result | None = None
    failure: str | None = None
    elsewhere: bool = False  # another process was running it


class Sweep:
    """Performs a list of runs. Making one refuses every run that can be refused beforehand.

    Runs go to folders under `out`. `results` gets a copy of each result file, and a run that has one there is done.
    """

    def __init__(
        self, configs: Sequence[RunConfig], load: Load, out: Path, results: Path | None, progress: Progress
    ) -> None:
        self._read, self._results = load, results
        self._load = lru_cache(1)(lambda source: load(source, progress))
        cut = lru_cache(1)(lambda source, protocol: build_scenario(self._load(source), protocol))
        kept = find_results([results], progress) if results and results.exists() else []
        folders, paces, planned = RunFolders(out), dict[str, float](), dict[Path, tuple[int, Entry, Estimate]]()
        # A scenario is a copy of the data, so those that share one are planned together.
        for place, config in sorted(enumerate(configs), key=lambda pair: repr((pair[1].data, pair[1].protocol))):
            try:
                config = replace(config, protocol=config.protocol.for_data(self._load(config.data)))
                identity = identity_of(config.recipe, config.protocol, cut(config.data, config.protocol))
                folder = folders.of(self._load(config.data).name, identity)
                entry = Entry(config, folder, result=_finished(identity, folder, kept))
                cost = Estimate(0.0) if entry.result else estimate(config, cut(config.data, config.protocol), paces)
            except InputError as error:
                raise InputError(f"{config.title}: {error}") from None
            first_place, first, _ = planned.setdefault(folder, (place, entry, cost))
            if first.config.compute != config.compute:
                raise InputError(
                    f"{first.config.title} and {config.title} are one run: compute.* does not tell runs apart"
                )
            if first_place != place:
                progress.note(f"{config.title} repeats an earlier run")
        self.entries, trained = list[Entry](), set[str | None]()
        for _, entry, (seconds, base_phase, saved) in sorted(planned.values()):
            self.entries.append(
                replace(entry, seconds=seconds - saved * (base_phase in trained), base_phase=base_phase)
            )
            trained.add(base_phase)
        self.base_phases = len(trained - {None})
        if done := sum(bool(entry.result and entry.config.output != Output()) for entry in self.entries):
            progress.note(f"{plural(done, 'finished run')} will get no new curves or predictions; `run` can add those")
        if older := sum(bool(entry.result and entry.result.by_other_code) for entry in self.entries):
            progress.note(
                f"cafeboost's code has changed since {older} of the finished runs. Their results are kept; "
                "to run them again, give an empty --out and --results"
            )

    def perform(self, starting: Callable[[int, Entry], Progress]) -> Iterator[Entry]:
        """Yields each entry as it has ended. `starting` hears of each run that begins, and gives its display."""
        self._keep_results(self.entries)
        for place, entry in enumerate(self.entries):
            if not entry.result:
                yield self._ended(place, attempt(entry.config, self._load, entry.folder, starting(place, entry)))

    def perform_on(self, cluster: "Cluster", progress: Progress) -> Iterator[Entry]:
        self._keep_results(self.entries)
        self._load.cache_clear()
        if runs := {place: entry for place, entry in enumerate(self.entries) if not entry.result}:
            for place, outcome in cluster.perform(runs, self._read, progress):
                yield self._ended(place, outcome)

    def _ended(self, place: int, outcome: Outcome) -> Entry:
        entry = replace(self.entries[place], failure=outcome.failure, elsewhere=outcome.elsewhere)
        if outcome == Outcome():
            try:
                entry = replace(entry, result=Result.read(entry.folder / RESULT))
            except FileNotFoundError:
                entry = replace(entry, failure=f"it ran, but {entry.folder} is not on a disk that this machine shares")
        self.entries[place] = entry
        self._keep_results([entry])
        return entry

    def _keep_results(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if self._results and entry.result and entry.result.file == entry.folder / RESULT:
                write_atomically(self._results / f"{entry.folder.name}.json", entry.result.file.read_bytes())


def _finished(identity: Identity, folder: Path, kept: Sequence[Result]) -> Result | None:
    """Find a run's result among the kept copies, or else in its folder."""
    result = next((each for each in kept if each.matches(identity)), None)
    if not result and (folder / RESULT).exists():
        with suppress(InputError):  # the run writes it again
            result = Result.read(folder / RESULT)
    return result if result and result.matches(identity) else None


def attempt(config: RunConfig, load: Callable[[str], Dataset], folder: Path, progress: Progress) -> Outcome:
    """Perform one run. A failure is an outcome, not an exception."""
    try:
        data = load(config.data)
        forget_peak_memory()
        config.run(data, folder, progress)
    except BusyError:
        return Outcome(elsewhere=True)
    except Exception as error:  # also a fault in someone's method, or a device out of memory
        known = isinstance(error, CafeboostError | OSError)
        return Outcome(str(error) if known else f"{type(error).__name__}: {error}")
    return Outcome()
