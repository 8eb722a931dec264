"""A model that learns classes a few at a time, and the folder that holds it."""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cafeboost import registry
from cafeboost.data.images import Images
from cafeboost.engine import checkpoint
from cafeboost.engine.features import Extractor
from cafeboost.engine.perform import perform
from cafeboost.engine.runtime import Compute, Runtime
from cafeboost.engine.workspace import Workspace
from cafeboost.errors import InputError, unknown
from cafeboost.net.net import Net
from cafeboost.progress import Progress
from cafeboost.readouts.readout import Readout
from cafeboost.recipe import Recipe
from cafeboost.seeding import seeded
from cafeboost.stage import Task
from cafeboost.store.folder import Folder

_RECORD = "model"
PathLike = str | os.PathLike[str]


class Learner:
    """Made by `create` or `open`. Each `learn` is committed whole; after a kill, the same call resumes."""

    def __init__(self, path: PathLike, recipe: Recipe, compute: Compute | None) -> None:
        self.path, self.recipe = Path(path), recipe
        self.runtime = Runtime(compute or Compute())
        self.phases: list[dict[str, Any]] = []  # of each: the classes that it added, and its images by class
        self.image_shape: tuple[int, ...] = ()
        self.net: Net | None = None
        self.readouts: dict[str, Readout] = {}
        self.memory: Images | None = None
        self._folder = _model_folder(self.path)

    @classmethod
    def create(cls, path: PathLike, recipe: Recipe, *, compute: Compute | None = None) -> "Learner":
        learner = cls(path, recipe, compute)
        if not learner._folder.is_unused():
            raise InputError(f"{path} is not empty; open it, or choose another folder")
        with learner._folder.locked():
            learner._folder.write(_RECORD, {"recipe": recipe.to_json(), "image_shape": [], "phases": []})
        return learner

    @classmethod
    def open(
        cls, path: PathLike, *, method_files: Iterable[PathLike] = (), compute: Compute | None = None
    ) -> "Learner":
        """A folder names its methods but holds no code: pass the file of any that is not built in or installed."""
        folder = _model_folder(Path(path))
        if not folder.has(_RECORD):
            raise InputError(f"{path} is not a model folder: it has no {folder.file(_RECORD).name}")
        for file in method_files:
            registry.load_method(Path(file))
        stored = folder.read(_RECORD)
        for name in stored["recipe"]["method"].split("+"):
            if name not in registry.method_names():
                raise InputError(f"{path} uses the method {name!r}; install it, or pass its file in `method_files`")
        learner = cls(path, Recipe.from_json(stored["recipe"]), compute)
        learner._load(stored)
        return learner

    @property
    def classes(self) -> tuple[str, ...]:
        """Names, in the order of their labels."""
        return tuple(name for phase in self.phases for name in phase["classes"])

    def learn(self, images: Images, *, past: Images | None = None, progress: Progress | None = None) -> None:
        """Add the classes of `images`. A known name keeps its label. Only an oracle read-out sees `past`."""
        counts = {name: count for name, count in zip(images.names, images.counts(), strict=True) if count}
        new = [name for name in counts if name not in self.classes]
        if not new:
            raise InputError("these images hold no new class")
        self._check_shape(images.shape)
        *_, task = self.recipe.tasks([*(len(phase["classes"]) for phase in self.phases), len(new)])
        plan, classes = self.recipe.plan(task), (*self.classes, *new)
        for name in self.recipe.readouts:
            if registry.READOUTS[name].oracle and task.index and past is None:
                raise InputError(f"the {name!r} read-out needs every earlier image; pass `past`, or leave it out")

        with self._folder.locked():
            if self._folder.read(_RECORD)["phases"] != self.phases:
                raise InputError(f"{self.path} has changed since it was opened; open it again")
            past = past.relabelled(classes) if past else None
            work = self._workspace(task, images.relabelled(classes), past, progress or Progress())
            checkpoints = checkpoint.Checkpoints(self._folder, work, classes)
            perform(plan, work, checkpoints)
            readouts = self._blank_readouts(work.net, task)
            for readout in readouts.values():
                readout.fit(work)
            memory = Images(work.pixels[work.kept].cpu(), work.labels[work.kept].cpu(), classes)
            phases = [*self.phases, {"classes": new, "images": counts, "from_cache": checkpoints.from_cache}]
            self._commit(work.net, readouts, memory, phases, images.shape)

    def predict(self, pixels: ArrayLike, readout: str | None = None) -> list[str]:
        """The class name of each uint8 image (count x height x width x channels), by the headline read-out."""
        readout = readout or self.recipe.headline
        if readout not in self.recipe.readouts:
            raise unknown("read-out", readout, self.recipe.readouts)
        return [self.classes[label] for label in self.scores(pixels)[readout].argmax(1).tolist()]

    def scores(self, pixels: ArrayLike, progress: Progress | None = None) -> dict[str, Tensor]:
        """Every read-out's scores (images x classes), from one pass of the network."""
        if not self.net:
            raise InputError(f"{self.path} has learned nothing yet")
        batch = pixels if isinstance(pixels, Tensor) else torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        batch = batch[..., None] if batch.ndim == 3 and self.image_shape[2] == 1 else batch
        if batch.dtype != torch.uint8 or batch.ndim != 4 or not len(batch):
            raise InputError(
                f"expected uint8 images as count x height x width x channels, not {batch.dtype} {list(batch.shape)}"
            )
        self._check_shape(tuple(batch.shape[1:]))
        extractor = Extractor(self.net, self.recipe.general.augment, self.runtime, progress or Progress())
        out = extractor.finish(extractor.trunk(batch))
        return {name: readout(out).cpu() for name, readout in self.readouts.items()}

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.image_shape and shape != self.image_shape:
            raise InputError(f"the model takes images of shape {self.image_shape}, not {shape}")
        self.recipe.check_images(shape)

    def _workspace(self, task: Task, images: Images, past: Images | None, progress: Progress) -> Workspace:
        # A copy is trained, so that this learner is as it was if training fails.
        net = copy.deepcopy(self.net) if self.net else self._first_net(images)
        self._grow(net, task)
        self.runtime.place(net)
        return Workspace(
            net,
            self.net,
            task,
            images=images,
            memory=self.memory,
            past=past,
            augment=self.recipe.general.augment,
            seed=self.recipe.general.seed,
            runtime=self.runtime,
            progress=progress,
        )

    def _blank_net(self, channels: int) -> Net:
        with seeded(self.recipe.general.seed, "backbone"):
            backbone = registry.build_backbone(self.recipe.general.backbone, channels)
            return Net(backbone, self.recipe.base.head(backbone.width), channels)

    def _first_net(self, images: Images) -> Net:
        net, (mean, std) = self._blank_net(images.shape[2]), images.channel_statistics()
        net.normalise_by(self.recipe.general.mean or mean, self.recipe.general.std or std)
        return net

    def _grow(self, net: Net, task: Task) -> None:
        # Each part has its own random stream, so an add-on leaves the others' initial weights as they would be.
        with seeded(self.recipe.general.seed, task.index, "head"):
            net.head.grow(task.new)
        for method in self.recipe.methods:
            with seeded(self.recipe.general.seed, task.index, "grow", method.name):
                method.grow(net, task)

    def _blank_readouts(self, net: Net, task: Task) -> dict[str, Readout]:
        sizes, device = (task.classes, net.head.width), self.runtime.device
        return {name: registry.READOUTS[name](*sizes).to(device) for name in self.recipe.readouts}

    def _commit(
        self,
        net: Net,
        readouts: dict[str, Readout],
        memory: Images,
        phases: list[dict[str, Any]],
        shape: tuple[int, ...],
    ) -> None:
        state = net.state_dict()
        parts = {
            # Apart from the rest, so that a backbone that did not change keeps its file.
            "backbone": {name: tensor for name, tensor in state.items() if name.startswith("backbone.")},
            "net": {name: tensor for name, tensor in state.items() if not name.startswith("backbone.")},
            "readouts": nn.ModuleDict(readouts).state_dict(),
            "memory": {"pixels": memory.pixels, "labels": memory.labels},
        }
        self._folder.write(_RECORD, {"recipe": self.recipe.to_json(), "image_shape": shape, "phases": phases}, parts)
        self.net, self.readouts, self.memory = net.eval(), readouts, memory
        self.phases, self.image_shape = phases, shape
        self._folder.remove(checkpoint.RECORD)

    def _load(self, stored: dict[str, Any]) -> None:
        self.phases, self.image_shape = stored["phases"], tuple(stored["image_shape"])
        if not self.phases:
            return
        parts = {part: self._folder.tensors(stored, part) for part in stored["tensors"]}
        net = self._blank_net(self.image_shape[2])
        for task in self.recipe.tasks([len(phase["classes"]) for phase in self.phases]):
            self._grow(net, task)
        net.load_state_dict(parts["backbone"] | parts["net"])
        self.runtime.place(net)
        self.net, self.readouts = net.eval(), self._blank_readouts(net, task)
        nn.ModuleDict(self.readouts).load_state_dict(parts["readouts"])
        self.memory = Images(parts["memory"]["pixels"], parts["memory"]["labels"], self.classes)


def is_model(path: Path) -> bool:
    return _model_folder(path).has(_RECORD)


def _model_folder(path: Path) -> Folder:
    return Folder(path, (_RECORD, checkpoint.RECORD))
