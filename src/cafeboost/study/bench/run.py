"""Takes a data set through the class-incremental protocol."""

import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import DamagedError, InputError
from cafeboost.core.files import readable_json, write_atomically
from cafeboost.core.progress import Logged, Progress
from cafeboost.core.settings import flatten
from cafeboost.core.words import some
from cafeboost.data import lazy
from cafeboost.data.images import Dataset
from cafeboost.data.sources import load_dataset
from cafeboost.data.sources.objects import dataset_of
from cafeboost.migrations.runs import completed_run
from cafeboost.model import learning, torch_wing
from cafeboost.model.calibration import sample
from cafeboost.model.encoding import Context
from cafeboost.model.model import Model
from cafeboost.recipe.compute import Compute
from cafeboost.recipe.recipe import Recipe
from cafeboost.store.folder import Folder
from cafeboost.study.bench import environment
from cafeboost.study.bench.costs import Costs, carried, inference
from cafeboost.study.bench.diagnosis import attention_after
from cafeboost.study.bench.loggers import Curves, Logger, Wanted, loggers_of, opened
from cafeboost.study.bench.metrics import Bias, ByLook, Metrics
from cafeboost.study.bench.names import parse_name, with_name_expanded
from cafeboost.study.bench.planning import RECORD, RunFolders, difference, identity_of, planned_work, resolve_protocol
from cafeboost.study.bench.predictions import Answers, prediction_files
from cafeboost.study.bench.protocol import Protocol
from cafeboost.study.bench.result import RESULT, Result
from cafeboost.study.bench.scenario import Scenario, build_scenario, scored_rows
from cafeboost.study.bench.testing import Tester, confusion
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.method import plan_of
from cafeboost.training.shared_folder import folder_of
from cafeboost.versions.model_folder import ModelFolder

RUNS = Path("runs")


def run(
    recipe: Recipe,
    protocol: str | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    progress: Progress | None = None,
    log: Wanted = (),
    predictions: bool = False,
) -> Result:
    """Train and score every phase, and write `result.json`, `accuracy.png` and `model` into `out`.

    `protocol` is a name such as "cifar100-b50-5" or settings such as `{"base": 50, "steps": 5}`. `data` is a name, a
    path, or a pair of training and test sets (torch's, Hugging Face's or `Images`), by default the built-in sample.
    The same call resumes an unfinished run and returns a finished one.

    `log` sends the curves to "csv", "tensorboard", "wandb", a `Logger` or a list of these. `predictions` writes
    the last model's answer for each image to `predictions.csv`, and every phase's to `predictions-by-phase.csv`.
    """
    progress, compute, loggers = progress or Logged(), compute or Compute(), loggers_of(log)
    runtime = Runtime(compute.model_copy(update={"cache": compute.cache is not False}))
    given = flatten({"protocol.name": protocol} if isinstance(protocol, str) else {"protocol": protocol or {}})
    if "protocol.name" in given and (reading := parse_name(given["protocol.name"]).reading):
        progress.note(reading)
    given = with_name_expanded(given)
    data = given.get("data", "sample") if data is None else data
    settled = resolve_protocol(recipe, given)
    started = _clocks()
    settled, scenario, name, rows = _load(data, settled, progress)
    recipe = recipe.for_data(os.fspath(data) if isinstance(data, str | os.PathLike) else name)
    work, identity = planned_work(recipe, scenario), identity_of(recipe, settled, scenario)
    runtime.group.agree(digest_json(identity), "settings or images")
    path = runtime.group.from_first_rank(lambda: RunFolders(RUNS).of(name, identity)) if out is None else Path(out)
    folder = folder_of(runtime.group, path, (RECORD,))
    if not (folder.has(RECORD) or folder.is_unused()):
        raise InputError(f"{folder.path} exists and is not a run's folder; choose another")

    loggers = loggers if runtime.group.leads else []  # only the first of several ranks logs
    with folder.locked():
        under_way = _Run(folder, _open_state(folder, identity), recipe, scenario, runtime, progress)
        if not recipe.preset_was_named:
            progress.note(recipe.default_preset_note)
        with opened(loggers, folder.path, {"data": name, **identity["recipe"], "protocol": identity["protocol"]}):
            under_way.finish(work, loggers, started)
            for file, table in prediction_files(scenario, rows, under_way.answers()).items() if predictions else ():
                runtime.group.from_first_rank(partial(write_atomically, folder.path / file, table))
            result = _result(folder.path, recipe, scenario, name, under_way.state)
            runtime.group.from_first_rank(partial(_save, result))
        folder.sweep()
    return result


@dataclass
class _Run:
    """A run's locked folder, and the phases that are still to do in it."""

    folder: Folder
    state: dict[str, Any]
    recipe: Recipe
    scenario: Scenario
    runtime: Runtime
    progress: Progress

    def __post_init__(self) -> None:
        self._tester, self._scored = Tester(self.scenario, self.runtime.device, self.progress), self.state["phases"]

    def finish(self, work: list[float], loggers: list[Logger], started: tuple[float, float]) -> None:
        scenario, scored, state, path = self.scenario, self._scored, self.state, self.folder.path
        curves = Curves(
            self.progress, loggers, [plan_of(self.recipe, task) for task in self.recipe.tasks(scenario.sizes)]
        )
        code = environment.code_digest()
        if scored and state["environment"]["code"] != code:
            self.progress.note(f"cafeboost's code has changed since {path} was trained; for a fresh run, delete it")
            code = "mixed"
        for phase in range(len(scored)):
            self._log(curves, phase)
        if len(scored) == len(scenario.sizes):
            self.progress.note(f"{path} already holds this run, finished")
        for phase in range(len(scored), len(scenario.sizes)):
            curves.phase_started(phase, len(scenario.sizes), sum(work[:phase]), sum(work))
            if self._model.updates == phase:  # or else it was committed, but not yet scored
                self._learn(phase, curves)
            counts, answers = self._tester.score(self._model, phase)
            attention = attention_after(phase, self._model, scenario)
            seconds, cpu_seconds = (round(now - then, 2) for now, then in zip(_clocks(), started, strict=True))
            scored.append({"readouts": counts, "seconds": seconds, "cpu_seconds": cpu_seconds})
            scored[-1]["attention"] = attention and asdict(attention)
            state["environment"] = environment.describe(self.runtime) | {"code": code}
            state["cached"] = self._model.from_cache
            scored[-1]["bytes"] = carried(self._stored.folder, self._stored.history.record)
            if len(scored) == len(scenario.sizes):
                state["inference"] = inference(self._model)
            started = _clocks()
            self._save(phase, answers)
            self.progress.phase_scored(phase, sum(scenario.sizes[: phase + 1]), self._log(curves, phase))

    def answers(self) -> dict[int, Answers]:
        """Return each phase's answers. A run from before they were kept has only the last model to ask."""
        stored, last = self.folder.read(RECORD), len(self._scored) - 1
        parts = {phase: part for phase in range(last + 1) if (part := f"answers-{phase}") in stored["tensors"]}
        if len(parts) <= last:
            self.progress.note(f"{self.folder.path} did not keep the answers of its earlier phases")
        kept: dict[int, Answers] = {phase: self.folder.arrays(stored, part) for phase, part in parts.items()}
        final = kept.get(last) or self._tester.score(self._model, last)[1]
        return kept | {last: {name: final[name] for name in self.recipe.readouts}}

    def _save(self, phase: int, answers: Answers) -> None:
        labels, classes = self.scenario.test.labels, sum(self.scenario.sizes[: phase + 1])
        confusions = {name: confusion(labels[: len(each)], each, classes) for name, each in answers.items()}
        earlier = self.folder.read(RECORD).get("tensors", {})
        self.folder.write(RECORD, self.state, earlier | {"confusion": confusions, f"answers-{phase}": answers})

    def _learn(self, phase: int, progress: Progress) -> None:
        """Train a phase and save the model, with no features but those that calibrate it."""
        stored, images = self._stored, self.scenario.training_images(phase).checked()
        with stored.changing(["learn"]), stored.updating():
            model, recipe = self._model, self._model.recipe
            context = Context(stored.folder, stored.compute, progress, phase, strict=True, precision="float32")
            if not (phase or recipe.trains(0)) and recipe.general.encoder == "auto":  # published figures are torch's
                in_torch = Recipe.from_json(recipe.to_json() | {"encoder": "torch"})
                model = model.changed(
                    encoder=torch_wing.first_encoder(in_torch, images.pixels, stored.compute, progress)[1]
                )
            past = self.scenario.earlier_images(phase).checked() if phase else None
            model = learning.learn(model, images, lazy.fingerprints(images.pixels), past, context)
            ledger = model.ledger.without_paths()
            for name in ledger.features:
                ledger = ledger.keeping(name, sample(model, name))
            change = f"Learned phase {phase} of a run."
            stored.commit(
                model.changed(ledger=ledger.erased()), f"update {phase + 1}", change, ends_update=True, alone=True
            )

    @property
    def _model(self) -> Model:
        return self._stored.model(self._stored.history)

    @cached_property
    def _stored(self) -> ModelFolder:
        path = self.folder.inside(self.folder.path / "model")
        stored = ModelFolder(path, Recipe.from_json(self.recipe.to_json()), self.runtime.compute)
        if self._scored or stored.exists():
            history = stored.read()
            if history.record["model"]["updates"] - len(self._scored) not in (0, 1) or len(history.entries) > 1:
                raise InputError(f"{path} is not the model that this run left; choose another folder")
            with stored.changing():  # this finishes what a kill just after a commit left undone
                pass
        return stored

    def _log(self, curves: Curves, phase: int) -> dict[str, float]:
        """Log a phase that has been scored, and return each read-out's accuracy."""
        tested, entry = sum(self.scenario.test_counts[: phase + 1]), self._scored[phase]
        accuracy = {readout: 100 * sum(each["correct"]) / tested for readout, each in entry["readouts"].items()}
        others = {"classes": sum(self.scenario.sizes[: phase + 1]), "seconds": entry["seconds"]}
        curves.log("phase", phase, {f"accuracy/{readout}": each for readout, each in accuracy.items()} | others)
        return accuracy


def _clocks() -> tuple[float, float]:
    return time.monotonic(), time.process_time()


def _load(data: Any, protocol: Protocol, progress: Progress) -> tuple[Protocol, Scenario, str, np.ndarray]:
    if isinstance(data, str | os.PathLike):
        data = load_dataset(data, progress)
    dataset = data if isinstance(data, Dataset) else dataset_of(data, progress)
    protocol = protocol.for_data(dataset)
    scenario = build_scenario(dataset, protocol)
    if scenario.tasks:
        progress.note(f"the phases are the tasks of {dataset.name}: {some(list(map(repr, scenario.tasks)))}")
    elif dataset.tasks:
        why = "the protocol cuts it by class" if Protocol().for_data(dataset).by_task else "it trains on only one task"
        progress.note(f"the `task` column of {dataset.name} is not used, since {why}")
    if unscored := [
        repr(name) for name, count in zip(scenario.test.names, scenario.test.counts(), strict=True) if not count
    ]:
        progress.note(f"no image scores these classes: {some(unscored)}")
    return protocol, scenario, dataset.name, scored_rows(dataset, protocol)


def _open_state(folder: Folder, identity: dict[str, Any]) -> dict[str, Any]:
    if not folder.has(RECORD):
        folder.write(RECORD, {**identity, "phases": []})
    try:
        state = completed_run(folder.read(RECORD))
    except DamagedError as error:
        raise DamagedError(
            f"{error}; its model folder does not need it, but the run must start again elsewhere"
        ) from None
    if changed := difference(state, identity):
        raise InputError(f"{folder.path} holds a run with {changed}; choose another folder, or delete that one")
    return state | identity


def _result(path: Path, recipe: Recipe, scenario: Scenario, data: str, state: dict[str, Any]) -> Result:
    def counted(readout: str, key: str) -> list[Any]:
        return [phase["readouts"][readout][key] for phase in state["phases"]]

    seconds, cpu_seconds, sizes, attention = (
        [phase[key] for phase in state["phases"]] for key in ("seconds", "cpu_seconds", "bytes", "attention")
    )
    protocol, readouts, in_task, bias, looks = Protocol.parse(state["protocol"]), {}, {}, {}, {}
    for name in recipe.readouts:
        readouts[name] = Metrics.from_counts(counted(name, "correct"), scenario.test_counts)
        if protocol.scenario == "class" and all(correct := counted(name, "correct_in_task")):
            in_task[name] = Metrics.from_counts(correct, scenario.test_counts)
        if not scenario.classes_return:
            bias[name] = Bias.from_counts(counted(name, "correct_given_task"), counted(name, "task_confusion"))
        if scenario.looks:
            looks[name] = ByLook(*map(list, zip(*counted(name, "looks"), strict=True)))
    return Result(
        file=path / RESULT,
        seconds=round(sum(seconds), 2),
        recipe=state["recipe"],
        protocol=protocol,
        data={
            "name": data,
            "digest": state["data"],
            "unordered_digest": scenario.unordered_digest,
            "training_images": len(scenario.train),
            "scored_images": len(scenario.test),
            "scored_on": "validation" if protocol.validation else "test",
        },
        classes=list(scenario.train.names),
        tasks=scenario.tasks,
        phase_classes=scenario.sizes,
        phase_seconds=seconds,
        cpu_seconds=None if None in cpu_seconds else round(sum(cpu_seconds), 2),
        base_phase_cached=state["cached"],
        environment=state["environment"],
        costs=state["inference"] and Costs.of(list(filter(None, sizes)), **state["inference"]),
        sources=state["sources"],
        titles={method.name: method.title for method in recipe.methods},
        headline=recipe.headline,
        readouts=readouts,
        task_incremental=in_task,
        bias=bias,
        looks=looks,
        attention=attention if any(attention) else [],
    )


def _save(result: Result) -> None:
    from cafeboost.study import charts

    write_atomically(result.path / "accuracy.png", charts.encoded(charts.readout_curves(result), "png"))
    write_atomically(result.file, readable_json(result.to_json()))  # last, since it means "done"
