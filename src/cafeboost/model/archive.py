"""A model's folder: the model, the few before it, and an unfinished update."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cafeboost import registry
from cafeboost.data import pictures
from cafeboost.data.images import Images
from cafeboost.engine import checkpoint
from cafeboost.engine.runtime import Runtime
from cafeboost.errors import DamagedError, InputError
from cafeboost.framing import Framing
from cafeboost.model.building import blank_net, grow
from cafeboost.model.state import Class, Model, label_names
from cafeboost.net import pretrained
from cafeboost.net.backbone import Backbone
from cafeboost.readouts.confidence import Confidence
from cafeboost.recipe import Recipe
from cafeboost.store.folder import Folder, Tensors
from cafeboost.store.shared import folder_of
from cafeboost.team import ALONE, Team

HISTORY = 3
_RECORD = "model"
Record = dict[str, Any]


class Archive:
    """The history lies inside the model's own record, so one atomic write moves both."""

    def __init__(self, path: Path, team: Team = ALONE) -> None:
        self.folder, self._team = folder_of(team, path, (_RECORD, checkpoint.RECORD)), team
        self.record: Record = {}  # as it was last read or written here
        self._backbone: tuple[Backbone, str] | None = None  # the last one loaded or committed, and its digest

    def exists(self) -> bool:
        return self.folder.has(_RECORD)

    def is_free(self) -> bool:
        """True if making a model here would destroy nothing that was learned."""
        return not self.folder.read(_RECORD)["phases"] if self.exists() else self.folder.is_unused()

    def read(self) -> None:
        if not self.exists():
            raise InputError(f"{self.folder.path} is not a model folder: it has no {self.folder.file(_RECORD).name}")
        self.record = self.folder.read(_RECORD)

    @contextmanager
    def changing(self, first: Recipe | None = None) -> Iterator[None]:
        """Be the only writer. With `first`, a new folder becomes a model's, unless the input is refused."""
        with self.folder.locked():
            self.record = self._team.told(lambda: self.record)  # only the first rank takes back a refused beginning
            if (self.folder.read(_RECORD) != self.record) if self.record else not self.is_free():
                raise InputError(f"{self.folder.path} has changed since it was opened; open it again")
            if self.record or not first:
                yield
                return
            self.begin(first)
            try:
                yield
            except InputError:
                # Or the next attempt, without flags, would inherit this recipe.
                if (own := self.folder.own) and not self._is_updating(own):
                    own.remove(_RECORD)
                    self.record = {}
                raise

    def is_updating(self) -> bool:
        return self._is_updating(self.folder)

    def _is_updating(self, folder: Folder) -> bool:
        """A checkpoint can also be left from an update that was committed, if a kill came just then."""
        try:
            return folder.read(checkpoint.RECORD)["task"] >= len(self.record["phases"])
        except DamagedError:
            return False

    def begin(self, recipe: Recipe) -> None:
        """Mark the folder as a model's. An unfinished first update is kept only if it had this recipe."""
        if self.exists() and self.folder.read(_RECORD)["recipe"] != recipe.to_json():
            self.abandon_update()
        self._write({"recipe": recipe.to_json(), "classes": [], "phases": []})

    def commit(self, model: Model, change: str, history: int = HISTORY) -> None:
        backbone = model.net.backbone
        latest: Record = self.record | {"history": []}
        content = {
            "change": change,
            "recipe": model.recipe.to_json(),
            "framing": model.framing.model_dump(mode="json"),
            "pretrained": backbone.blueprint.model_dump(mode="json") if model.recipe.pretrained else None,  # type: ignore[union-attr,operator]
            "classes": [each._asdict() for each in model.classes],
            "phases": model.phases,
            "history": [latest, *self.history][:history] if latest["phases"] else [],
        }
        parts: dict[str, Tensors | str] = dict(_parts(model))
        if self._backbone and self._backbone[0] is backbone:
            parts["backbone"] = self._backbone[1]
        self._write(content, parts)
        self._backbone = backbone, self.record["tensors"]["backbone"]

    @property
    def history(self) -> list[Record]:
        return self.record.get("history", [])

    def earlier(self) -> Record:
        """The record that `rollback` would restore."""
        if not self.history:
            raise InputError(f"{self.folder.path} has no earlier version to go back to")
        return self.history[0] | {"history": self.history[1:]}

    def replace(self, record: Record) -> None:
        """Write a record whose tensors are already here."""
        self._write(record)

    def abandon_update(self) -> None:
        self.folder.remove(checkpoint.RECORD)

    def load(self, record: Record, runtime: Runtime) -> Model:
        recipe, classes = Recipe.from_json(record["recipe"]), tuple(Class(**each) for each in record["classes"])
        framing = Framing.model_validate_json(json.dumps(record["framing"]))
        blueprint = record["pretrained"] and pretrained.Blueprint.model_validate_json(json.dumps(record["pretrained"]))
        with ThreadPoolExecutor(1) as pool:  # the files are read while the backbone's library takes seconds to import
            reading = {part: pool.submit(self.folder.tensors, record, part) for part in record["tensors"]}
            if blueprint:
                pretrained.import_library(blueprint)
        parts = {part: future.result() for part, future in reading.items()}
        backbone = pretrained.rebuild(blueprint, parts["backbone"]) if blueprint else None
        net = blank_net(recipe, framing, backbone)
        for task in recipe.tasks([phase["new"] for phase in record["phases"]]):
            grow(net, recipe, task)
        own = backbone.state_dict() if backbone else parts["backbone"]
        net.load_state_dict({f"backbone.{name}": tensor for name, tensor in own.items()} | parts["net"])
        self._backbone = net.backbone, record["tensors"]["backbone"]
        runtime.place(net)
        readouts, confidences = {}, {}
        for name in recipe.readouts:
            readouts[name] = registry.READOUTS[name](recipe.readout_options[name])
            readouts[name].restore(_section(f"{name}/", parts["readouts"]))
            readouts[name].to(runtime.device)
            confidences[name] = Confidence(**_section(f"{name}/", parts["confidence"]))
        memory, held_out = (
            Images(pictures.from_tensors(each, framing), each["labels"], label_names(classes))
            for each in stored_images(parts["images"])
        )
        rest = (classes, tuple(record["phases"]), memory, held_out, parts["learned"]["rows"])
        return Model(recipe, runtime, framing, net.eval(), readouts, confidences, *rest)

    def _write(self, content: Record, parts: dict[str, Tensors | str] | None = None) -> None:
        self.folder.write(_RECORD, content, parts)
        self.record = self.folder.read(_RECORD)


def stored_images(part: Tensors) -> list[Tensors]:
    """The exemplars and the held-out images."""
    return [_section(f"{name}/", part) for name in ("memory", "held")]


def _parts(model: Model) -> dict[str, Tensors]:
    images = {"memory": model.memory, "held": model.held_out}
    return {
        # Apart from the rest, so that a backbone that did not change keeps its file.
        "backbone": model.net.backbone.state_dict(),
        "net": {name: each for name, each in model.net.state_dict().items() if not name.startswith("backbone.")},
        "readouts": _sections({name: each.state() for name, each in model.readouts.items()}),
        "confidence": _sections({name: each.state_dict() for name, each in model.confidences.items()}),
        "images": _sections(
            {name: pictures.to_tensors(each.pixels) | {"labels": each.labels} for name, each in images.items()}
        ),
        "learned": {"rows": model.learned},
    }


def _sections(sections: dict[str, Tensors]) -> Tensors:
    return {f"{section}/{name}": tensor for section, tensors in sections.items() for name, tensor in tensors.items()}


def _section(prefix: str, tensors: Tensors) -> dict[str, Any]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
