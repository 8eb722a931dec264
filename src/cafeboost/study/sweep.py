"""Plans many runs and performs them one after another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from cafeboost.bench.environment import forget_peak_memory
from cafeboost.bench.planning import folder_name, identity_of
from cafeboost.bench.protocol import Protocol
from cafeboost.bench.run import run
from cafeboost.bench.scenario import Scenario, build_scenario
from cafeboost.data.images import Dataset
from cafeboost.errors import BusyError, CafeboostError, InputError
from cafeboost.files import write_atomically
from cafeboost.progress import Progress
from cafeboost.study.estimate import Estimate, Estimator
from cafeboost.study.job import Job
from cafeboost.study.records import RESULT, Record, find_records


@dataclass(frozen=True)
class Entry:
    job: Job
    folder: Path
    seconds: float = 0.0  # estimated, if it is still to do
    record: Record | None = None
    failure: str | None = None
    elsewhere: bool = False  # another process was running it


class Sweep:
    """Making one refuses every run that can be refused beforehand.

    Runs go to folders under `out`. `results` gets a copy of each result file, and a run that has one there is done.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        load: Callable[[str], Dataset],
        out: Path,
        results: Path | None,
        progress: Progress,
    ) -> None:
        self._load, self._results = lru_cache(1)(load), results
        self._scenario = lru_cache(1)(self._cut)
        kept = find_records([results], progress) if results and results.exists() else []
        estimator, planned = Estimator(), dict[Path, tuple[int, Entry, Estimate]]()
        # A scenario is a copy of the data, so those that share one are planned together.
        for place, job in sorted(enumerate(jobs), key=lambda pair: repr((pair[1].data, pair[1].protocol))):
            try:
                entry = self._planned(job, out, kept)
                estimate = Estimate(0.0) if entry.record else estimator(job, self._scenario(job.data, job.protocol))
            except InputError as error:
                raise InputError(f"{job.title}: {error}") from None
            if planned.setdefault(entry.folder, (place, entry, estimate))[0] != place:
                progress.note(f"{job.title} repeats an earlier run")
        self._scenario.cache_clear()
        self.entries, trained = list[Entry](), set[str | None]()
        for _, entry, (seconds, base_phase, saved) in sorted(planned.values()):
            self.entries.append(replace(entry, seconds=seconds - saved * (base_phase in trained)))
            trained.add(base_phase)
        self.base_phases = len(trained - {None})

    def perform(self, starting: Callable[[int, Entry], Progress]) -> Iterator[Entry]:
        """Yields each entry as it has ended. `starting` hears of each run that begins, and gives its display."""
        for place, entry in enumerate(self.entries):
            if not entry.record:
                entry = self.entries[place] = self._performed(entry, starting(place, entry))
            if self._results and entry.record and entry.record.path == entry.folder / RESULT:
                write_atomically(self._results / f"{entry.folder.name}.json", entry.record.path.read_bytes())
            yield entry

    def _cut(self, data: str, protocol: Protocol) -> Scenario:
        return build_scenario(self._load(data), protocol)

    def _planned(self, job: Job, out: Path, kept: Sequence[Record]) -> Entry:
        identity = identity_of(job.recipe, job.protocol, self._scenario(job.data, job.protocol))
        folder = out / folder_name(self._load(job.data).name, identity)
        record = next((each for each in kept if each.matches(identity)), None)
        if not record and (folder / RESULT).exists():
            try:
                record = Record.read(folder / RESULT)
            except InputError:
                record = None  # the run writes it again
        return Entry(job, folder, record=record if record and record.matches(identity) else None)

    def _performed(self, entry: Entry, progress: Progress) -> Entry:
        job, protocol = entry.job, entry.job.protocol.to_json()
        try:
            data = self._load(job.data)
            forget_peak_memory()
            run(job.recipe, protocol, data=data, out=entry.folder, compute=job.compute, progress=progress)
        except BusyError:
            return replace(entry, elsewhere=True)
        except (CafeboostError, OSError) as error:
            return replace(entry, failure=str(error))
        except Exception as error:  # a fault in someone's method, or a device out of memory
            return replace(entry, failure=f"{type(error).__name__}: {error}")
        return replace(entry, record=Record.read(entry.folder / RESULT))
