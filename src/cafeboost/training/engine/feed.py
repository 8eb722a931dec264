"""Turns rows of the pool into a `Step`, from augmented images, from cached features or from drawn ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from cafeboost.core.errors import InputError
from cafeboost.training.augment import draw_views
from cafeboost.training.engine.distributed import student_pass
from cafeboost.training.engine.features import Extractor
from cafeboost.training.engine.workspace import Workspace
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.net import Output
from cafeboost.training.seeding import seeded
from cafeboost.training.stage import Stage, Step


class Trunks(NamedTuple):
    """Holds the student backbone's output for a batch, and can get the teacher's, or this rank's input."""

    student: BackboneOutput
    teacher: Callable[[], BackboneOutput]
    images: Callable[[], Tensor]


def passes_per_image(stage: Stage, has_teacher: bool) -> int:
    """Estimate a stage's cost in forward passes. A backward pass counts as two."""
    return 0 if stage.on_cached_features else 3 + has_teacher


class Feed:
    static = True  # as for a loss: a CUDA graph can replay it

    def __init__(self, work: Workspace) -> None:
        self.work, self.stage = work, work.stage

    def epoch(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Begin an epoch, and return its batches, each of which comes when its images are ready."""
        return iter(batches)

    def trunks(self, rows: Tensor, views: Tensor | None = None) -> Trunks:
        """Run these rows as the epoch shows them, or in other `views`, which have a row for every image."""
        raise NotImplementedError

    def again(self, rows: Tensor) -> Step:
        """Return a step for rows that are outside the epoch's order, in views that are drawn now."""
        return self.step(rows, draw_views(len(self.work.labels), torch.default_generator).to(rows.device))

    def step(self, rows: Tensor, views: Tensor | None = None) -> Step:
        work, stage = self.work, self.stage
        trunk, teacher_trunk, images = self.trunks(rows, views)

        def run(backbone: Backbone) -> BackboneOutput:
            own = work.runtime.trunk(backbone, images(), stage.taps)
            return own.each(partial(work.runtime.group.joined, count=len(rows)))

        @cache
        @torch.no_grad()
        def teacher() -> Output:
            return work.teacher.net.finish(teacher_trunk(), stage.without, work.teaching_calibrators)

        out = work.net.finish(trunk, stage.without, stage.calibrators)
        labels = work.labels[rows]
        return Step(
            work.net, work.task, work.notes, rows, labels, out, teacher, self.peek, work.carried, self.again, run
        )

    @torch.no_grad()
    def peek(self, rows: Tensor) -> Output:
        return self.work.net.finish(self.trunks(rows)[0], self.stage.without, self.stage.calibrators)


class ImageFeed(Feed):
    def __init__(self, work: Workspace, compiled: bool, together: bool = True) -> None:
        super().__init__(work)
        self._compiled = compiled
        self._taps = self.stage.taps or work.net.needs_maps(self.stage.without)
        self._alone = partial(work.runtime.trunk, work.net.backbone)
        self._student = student_pass(work.net.backbone, work.runtime) if together else self._alone
        self.static = work.runtime.loader.holds(work.pixels)
        self._ready: tuple[Tensor, Tensor] | None = None  # a batch's rows, and this rank's share of its images

    @cached_property
    def _teacher(self) -> Backbone:
        return self.work.teacher.backbone()

    def epoch(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        if self.static:
            yield from batches
            return
        for rows, shown in zip(batches, self._streamed(batches, self.work.epoch_views), strict=True):
            self._ready = rows, shown
            yield rows

    def trunks(self, rows: Tensor, views: Tensor | None = None) -> Trunks:
        """Run the backbones on this rank's share, and gather the whole batch's results."""
        work, joined = self.work, partial(self.work.runtime.group.joined, count=len(rows))
        images = work.net.prepare(self._shown(rows, views))
        # A short last batch runs uncompiled: its size differs from phase to phase.
        compiled = self._compiled and len(rows) == self.stage.schedule.batch_size
        # DistributedDataParallel expects one pass a step, and averages the gradients of any others with that one's.
        trunk = (self._student if views is None else self._alone)(images, self._taps, compiled).each(joined)
        teacher = partial(work.runtime.trunk, images=images, taps=self._taps, compiled=compiled)
        return Trunks(trunk, lambda: teacher(self._teacher).each(joined), lambda: images)

    def _shown(self, rows: Tensor, views: Tensor | None) -> Tensor:
        work = self.work
        if views is None and self._ready and self._ready[0] is rows:
            return self._ready[1]
        views = work.epoch_views if views is None else views
        if self.static and isinstance(work.pixels, Tensor):
            own = rows[work.runtime.group.share(len(rows))]
            return work.augment.apply(work.pixels.index_select(0, own), views[own])
        return next(self._streamed([rows], views))

    def _streamed(self, batches: Sequence[Tensor], views: Tensor) -> Iterator[Tensor]:
        work = self.work
        shares = [rows[work.runtime.group.share(len(rows))] for rows in batches]
        return work.runtime.loader.augmented(work.pixels, shares, work.augment, views)


class FeatureFeed(Feed):
    """Feeds a stage whose backbone is frozen from the cached features of the plain and mirrored images."""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._student = self._bank(work.student)

    @cached_property
    def _teacher(self) -> BackboneOutput:
        return self._bank(self.work.teacher)

    def _bank(self, extractor: Extractor) -> BackboneOutput:
        views = [extractor.trunk(self.work.pixels, mirrored, keep=True) for mirrored in self.work.mirrors]
        maps = zip(*(view.maps for view in views), strict=True)
        return BackboneOutput(torch.cat([view.pooled for view in views]), tuple(torch.cat(each) for each in maps))

    def trunks(self, rows: Tensor, views: Tensor | None = None) -> Trunks:
        work = self.work
        flips = work.augment.flips((work.epoch_views if views is None else views)[rows])
        entries = rows + len(work.labels) * flips

        def images() -> Tensor:
            own = work.runtime.group.share(len(rows))
            plain = work.images(rows[own])
            return work.net.prepare(torch.where(flips[own, None, None, None], plain.flip(2), plain))

        return Trunks(self._student.take(entries), lambda: self._teacher.take(entries), images)


class DrawnFeed(Feed):
    """Feeds the head with the features that the stage draws for each epoch."""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        with torch.no_grad(), seeded(work.seed, work.task.index, self.stage.name, "count"):
            self._features, self._labels = (each.clone() for each in self._drawn())
        self.rows = torch.arange(len(self._labels), device=work.runtime.device)

    def epoch(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        features, labels = self._drawn()
        if features.shape != self._features.shape:
            raise InputError(f"stage {self.stage.name!r} must draw as many features in every epoch")
        self._features.copy_(features)  # in place, for a CUDA graph's sake
        self._labels.copy_(labels)
        return iter(batches)

    def step(self, rows: Tensor, views: Tensor | None = None) -> Step:
        work = self.work
        out = work.net.finish(BackboneOutput(self._features[rows]), list(work.net.necks), self.stage.calibrators)
        absent = self._no_image
        return Step(work.net, work.task, work.notes, rows, self._labels[rows], out, absent, absent, {}, absent, absent)

    def _drawn(self) -> tuple[Tensor, Tensor]:
        assert self.stage.draw
        features, labels = self.stage.draw(self.work)
        if features.ndim != 2 or labels.shape != features.shape[:1] or not len(labels):
            raise InputError(f"stage {self.stage.name!r} must draw count x width features, and as many labels")
        return features.to(self.work.runtime.device), labels.to(self.work.runtime.device)

    def _no_image(self, *_: object) -> NoReturn:
        raise InputError(f"stage {self.stage.name!r} draws features, so it has no image to show to any network")
