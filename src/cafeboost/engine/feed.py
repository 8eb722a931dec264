"""Turns rows of the pool into a `Step`, from augmented images or from cached features."""

from collections.abc import Callable
from functools import cache, cached_property

import torch
from torch import Tensor

from cafeboost.engine.features import Extractor
from cafeboost.engine.workspace import Workspace
from cafeboost.net.backbone import Backbone, Trunk
from cafeboost.net.net import Output
from cafeboost.stage import Stage, Step

Trunks = tuple[Trunk, Callable[[], Trunk]]  # the student's, and a way to get the teacher's


def passes_per_image(stage: Stage, has_teacher: bool) -> int:
    """A stage's rough cost, for the time estimate: a backward pass counts as two forward passes."""
    return 0 if stage.on_cached_features else 3 + has_teacher


class Feed:
    def __init__(self, work: Workspace) -> None:
        self.work, self.stage = work, work.stage

    def trunks(self, rows: Tensor) -> Trunks:
        raise NotImplementedError

    def step(self, rows: Tensor) -> Step:
        work, stage = self.work, self.stage
        trunk, teacher_trunk = self.trunks(rows)

        @cache
        @torch.no_grad()
        def teacher() -> Output:
            return work.teacher.net.finish(teacher_trunk(), stage.without, work.teaching_calibrators)

        out = work.net.finish(trunk, stage.without, stage.calibrators)
        return Step(work.net, work.task, work.notes, rows, work.labels[rows], out, teacher, self.peek)

    @torch.no_grad()
    def peek(self, rows: Tensor) -> Output:
        return self.work.net.finish(self.trunks(rows)[0], self.stage.without, self.stage.calibrators)


class ImageFeed(Feed):
    def __init__(self, work: Workspace, compiled: bool) -> None:
        super().__init__(work)
        self._compiled = compiled
        self._taps = self.stage.taps or work.net.needs_maps(self.stage.without)

    @cached_property
    def _teacher(self) -> Backbone:
        return self.work.teacher.backbone()

    def trunks(self, rows: Tensor) -> Trunks:
        work = self.work
        images = work.net.prepare(work.augment.apply(work.pixels.index_select(0, rows), work.epoch_views[rows]))
        # A short last batch runs uncompiled: its size differs from phase to phase.
        compiled = self._compiled and len(rows) == self.stage.schedule.batch_size
        trunk = work.runtime.trunk(work.net.backbone, images, self._taps, compiled)
        return trunk, lambda: work.runtime.trunk(self._teacher, images, self._taps, compiled)


class FeatureFeed(Feed):
    """For a frozen backbone: each image is seen plain or mirrored, and both are already extracted."""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._student = self._bank(work.student)

    @cached_property
    def _teacher(self) -> Trunk:
        return self._bank(self.work.teacher)

    def _bank(self, extractor: Extractor) -> Trunk:
        views = [extractor.trunk(self.work.pixels, mirrored, keep=True) for mirrored in self.work.mirrors]
        maps = zip(*(view.maps for view in views), strict=True)
        return Trunk(torch.cat([view.pooled for view in views]), tuple(torch.cat(each) for each in maps))

    def trunks(self, rows: Tensor) -> Trunks:
        work = self.work
        entries = rows + len(work.labels) * work.augment.flips(work.epoch_views[rows])
        return self._student.take(entries), lambda: self._teacher.take(entries)
