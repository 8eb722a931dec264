"""One phase's net, teacher and images, on the device. Actions know it as `Phase`."""

from collections.abc import Collection, Iterator
from functools import cached_property

import torch
from torch import Tensor

from cafeboost import seeding
from cafeboost.data import pictures
from cafeboost.data.augment import Augment, Viewpoint, draw_views
from cafeboost.data.images import Images
from cafeboost.engine.features import Extractor
from cafeboost.engine.runtime import Runtime
from cafeboost.errors import InputError
from cafeboost.net.net import Net, Output
from cafeboost.progress import Progress
from cafeboost.stage import Notes, Stage, Task
from cafeboost.store.folder import digest_tensors


class Workspace:
    def __init__(
        self,
        net: Net,
        teacher: Net | None,
        task: Task,
        *,
        images: Images,
        memory: Images | None = None,
        past: Images | None = None,
        augment: Augment,
        seed: int,
        runtime: Runtime,
        progress: Progress,
    ) -> None:
        self.net, self.task, self.past = net, task, past
        self.augment, self.seed, self.runtime, self.progress = augment, seed, runtime, progress
        self._parts = [images, memory] if memory else [images]
        labels = torch.cat([part.labels for part in self._parts])
        contents = {str(index): pictures.contents(part.pixels) for index, part in enumerate(self._parts)}
        self.digest, self.labels = digest_tensors(contents | {"labels": labels}), labels.to(runtime.device)
        self.framing = images.pixels.framing if isinstance(images.pixels, pictures.Pictures) else None
        self.fresh = len(images)
        self.kept = self.labels.new_empty(0)
        self.student = Extractor(net, augment, runtime, progress)
        self._teacher = Extractor(teacher.eval(), augment, runtime, progress) if teacher else None
        self.mirrors = (False, True) if augment.flip else (False,)
        self.epoch_views = draw_views(len(labels), self.stream("views")).to(runtime.device)
        self.enter(Stage("start", "main"))

    @cached_property
    def pixels(self) -> Tensor:
        """Decoded when first asked for, which a phase that trains nothing never does."""
        return torch.cat([part.loaded() for part in self._parts]).to(self.runtime.device)

    @cached_property
    def fingerprints(self) -> Tensor:
        return torch.cat([pictures.fingerprints(part.pixels) for part in self._parts])

    def outputs(self, viewpoints: Collection[Viewpoint], taps: bool) -> Iterator[dict[Viewpoint, Output]]:
        done, size = 0, self.runtime.inference_batch(self._parts[0].shape)
        parts = [self.pixels] if "pixels" in vars(self) else [part.pixels for part in self._parts]
        look = self.student.looking(viewpoints, taps)
        for batch in (batch for part in parts for batch in pictures.batches(part, size)):
            yield {viewpoint: out.take(slice(len(batch))) for viewpoint, out in look(batch).items()}
            done += len(batch)
            self.progress.counted("learning images", done, len(self.labels))

    def enter(self, stage: Stage) -> None:
        self.stage, self.notes = stage, Notes()

    @property
    def teacher(self) -> Extractor:
        if self._teacher is None:
            raise InputError("a loss or an action asked for the teacher in the base phase, which has none")
        return self._teacher

    @property
    def teaching_calibrators(self) -> list[str]:
        return [name for name, each in self.teacher.net.calibrators.items() if each.in_teacher]

    def output(self, rows: Tensor | slice = slice(None), mirrored: bool = False) -> Output:
        trunk = self.student.trunk_of(self.pixels, rows, mirrored)
        return self.student.finish(trunk, self.stage.without, self.stage.calibrators)

    def views(self, rows: Tensor | slice | Images) -> list[Tensor]:
        if isinstance(rows, Images):
            pixels = rows.loaded()
            return [self.student.finish(self.student.trunk(pixels, each)).features for each in self.mirrors]
        return [self.output(rows, each).features for each in self.mirrors]

    def teacher_features(self, augmented: bool) -> Tensor:
        if augmented:
            trunk = self.teacher.augmented_trunk(self.pixels, self.epoch_views)
        else:
            # Until the first update the student's backbone is the teacher's, and its features are wanted anyway.
            owner = self.student if self.student.version() == self.teacher.version() else self.teacher
            trunk = owner.trunk(self.pixels, keep=True)
        return self.teacher.finish(trunk, self.stage.without).features

    def stream(self, purpose: str) -> torch.Generator:
        return seeding.stream(self.seed, self.task.index, purpose)

    def idle_modules(self) -> tuple[str, ...]:
        """Name prefixes of the necks and calibrators that the stage leaves off."""
        off = [name for name in self.net.calibrators if name not in self.stage.calibrators]
        return (*(f"necks.{name}." for name in self.stage.without), *(f"calibrators.{name}." for name in off))
