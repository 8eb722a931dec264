"""Trains one phase: from the last phase's net and some images to the next encoder. Only checkpoints are written."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cafeboost.core.arrays import as_array, digest_json, first_of_each_class
from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.images import Images
from cafeboost.nn.means import class_sums
from cafeboost.readouts.readout import ExemplarMeans, Readout
from cafeboost.recipe.recipe import Recipe
from cafeboost.store.folder import Folder
from cafeboost.training.building import first_net, grow
from cafeboost.training.encoder import NetEncoder
from cafeboost.training.engine.checkpoint import Checkpoints
from cafeboost.training.engine.perform import perform
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.engine.workspace import Workspace
from cafeboost.training.method import plan_of

MOST_HELD_OUT = 8
_IMAGES_AT_ONCE = 8192


class Start(NamedTuple):
    """What training takes over from the last phase."""

    encoder: NetEncoder
    memory: Images
    held_out: Images


class Trained(NamedTuple):
    encoder: NetEncoder
    readouts: dict[str, Readout]  # all but the closed-form ones
    memory: Images
    held_out: Images
    pool: Images  # what the phase trained on
    from_cache: bool


class Update:
    """Trains one phase in `carry_out`. Making it already refuses whatever can be refused before any work.

    All images are labelled by position in the same names, which are those of every class so far.
    """

    def __init__(
        self,
        start: Start | None,
        recipe: Recipe,
        runtime: Runtime,
        images: Images,
        past: Images | None,
        progress: Progress,
    ) -> None:
        runtime.group.agree(digest_json([recipe.to_json(), runtime.compute.cache, len(past or ())]), "settings")
        self._recipe, self._names, earlier = recipe, images.names, start.encoder.grown if start else []
        self._grown = [*earlier, len(images.names) - sum(earlier)]
        *_, task = recipe.tasks(self._grown)
        self._plan = plan_of(recipe, task)
        for method in (each for each in recipe.methods if each.needs_new_classes and not task.new):
            progress.note(f"there is no new class, so {method.name} leaves out {method.needs_new_classes}")
        if start:  # a copy is trained, so that the model before stays as it is
            net, self._framing = copy.deepcopy(start.encoder.net), start.encoder.framing
        else:
            net, self._framing = first_net(recipe, images, progress)
        grow(net, recipe, task)
        runtime.place(net)
        images = self._framed(images)
        self._nothing = self._stored(images.take(slice(0)))
        self._held_out = start.held_out if start else self._nothing
        if recipe.held_out:
            held = _held_out_rows(images, recipe.held_out, self._held_out.labels)
            self._held_out, images = self._stored(self._held_out, images.take(held)), images.take(~held)
        self.work = Workspace(
            net,
            start.encoder.net if start else None,
            task,
            images=images,
            memory=start.memory if start else None,
            past=self._framed(past) if past else None,
            augment=recipe.general.augment,
            seed=recipe.general.seed,
            runtime=runtime,
            progress=progress,
        )

    def carry_out(self, folder: Folder) -> Trained:
        work, recipe = self.work, self._recipe
        checkpoints = Checkpoints(folder, work, self._names)
        perform(self._plan, work, checkpoints)
        work.net.temporary.clear()
        readouts = {name: recipe.readout(name) for name in recipe.readouts if name not in recipe.closed_form}
        # The exemplars' means come last, when their features may already be known.
        for readout in sorted(readouts.values(), key=lambda each: each.needs_exemplars):
            if isinstance(readout, ExemplarMeans):
                readout.solution["means"] = _means(work, readout.oracle)
        return Trained(
            NetEncoder(work.net, self._grown, self._framing, recipe, work.runtime),
            readouts,
            work.memory() if len(work.kept) else self._nothing,
            self._nothing if work.task.exemplars == 0 else self._held_out,
            work.pool,
            checkpoints.from_cache,
        )

    def _framed(self, images: Images) -> Images:
        return Images(self._recipe.framed(images.pixels, self._framing), images.labels, images.names)

    def _stored(self, *parts: Images) -> Images:
        pixels, labels = [part.loaded() for part in parts], [part.labels for part in parts]
        return Images(np.concatenate(pixels), np.concatenate(labels), self._names)


def _means(work: Workspace, of_all: bool) -> np.ndarray:
    """Return the direction of each class's mean unit feature, over the exemplars or over all images so far."""
    sums = torch.tensor(0.0)
    for images, labels in _all_images(work) if of_all else [(work.kept, work.labels[work.kept])]:
        for features in work.views(images):
            sums = sums + class_sums(F.normalize(features), labels.to(features.device), work.task.classes)
    return as_array(F.normalize(sums))


def _all_images(work: Workspace) -> Iterator[tuple[slice | Images, Tensor]]:
    own = slice(work.fresh if work.task.exemplars is not None else None)
    yield own, work.labels[own]
    if work.task.index and work.task.exemplars is not None:
        if work.past is None:
            raise InputError("the 'ame' read-out needs every earlier image")
        for start in range(0, len(work.past), _IMAGES_AT_ONCE):
            images = work.past.take(slice(start, start + _IMAGES_AT_ONCE))
            yield images, images.labels


def _held_out_rows(images: Images, share: float, already: np.ndarray) -> np.ndarray:
    """Return a mask of each class's share, rounded down, up to the most that it may have with those held `already`."""
    held, labels = np.zeros(len(images), bool), images.labels
    candidates = first_of_each_class(labels, lazy.fingerprints(images.pixels), MOST_HELD_OUT)
    for label in np.unique(labels):
        wanted = min(int(share * (labels == label).sum() + 1e-9), MOST_HELD_OUT - (already == label).sum())
        held[candidates[labels[candidates] == label][:wanted]] = True
    return held
