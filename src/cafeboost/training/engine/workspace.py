"""Holds one phase's net, teacher and images on the device. Actions know it as `Phase`."""

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from cafeboost.core.arrays import as_array, digest_arrays
from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.images import Images
from cafeboost.data.lazy import LazyImages, Pixels
from cafeboost.data.memory import Memory
from cafeboost.recipe.general import Augment
from cafeboost.training import seeding
from cafeboost.training.augment import Augmenter, draw_views
from cafeboost.training.engine.features import Extractor
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.networks.net import Net, Output, Source
from cafeboost.training.stage import Loss, Notes, Stage, Task
from cafeboost.training.tensors import in_torch, loaded, pixels_in_torch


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
        self.net, self.task, self.past = net, task, past and in_torch(past)
        self.augment, self.seed, self.runtime, self.progress = Augmenter.of(augment), seed, runtime, progress
        self._parts = [in_torch(part) for part in ([images, memory] if memory else [images])]
        labels = torch.cat([part.labels for part in self._parts])
        contents = {str(index): lazy.contents(part.pixels) for index, part in enumerate(self._parts)}
        self.digest, self.labels = digest_arrays(contents | {"labels": labels}), labels.to(runtime.device)
        self.framing = images.pixels.framing if isinstance(images.pixels, lazy.LazyImages) else None
        runtime.group.agree(self.digest, "images")
        self.fresh = len(images)
        self.kept = self.labels.new_empty(0)
        self.carried: dict[str, Tensor] = {}
        for name, array in memory.carried.items() if isinstance(memory, Memory) else ():
            stored = torch.tensor(array, device=runtime.device)
            self.carried[name] = torch.cat([stored.new_zeros(self.fresh, *stored.shape[1:]), stored])
        self.student = Extractor(net, augment, runtime, progress)
        self._teacher = Extractor(teacher.eval(), augment, runtime, progress) if teacher else None
        self.mirrors = (False, True) if augment.flip else (False,)
        self.epoch_views = draw_views(len(labels), self.stream("views")).to(runtime.device)
        self.enter(Stage("start", "main"))

    @cached_property
    def pixels(self) -> Pixels:
        """Holds the pool's images, on the device if they fit. They are decoded when first asked for."""
        pool = pixels_in_torch(lazy.joined([part.pixels for part in self._parts]))
        # A random crop is cut from the whole picture, which only its file has.
        if (self.augment.crop and isinstance(pool, LazyImages)) or not self.runtime.has_room_for(math.prod(pool.shape)):
            return pool
        return loaded(pool, self.runtime.device)

    @property
    def pool(self) -> Images:
        return Images(lazy.joined([part.pixels for part in self._parts]), as_array(self.labels), self._parts[0].names)

    def memory(self) -> Memory:
        """Return the exemplars that the phase leaves, with their rows of what is carried."""
        for name, tensor in self.carried.items():
            if tensor.shape[:1] != self.labels.shape:
                raise InputError(f"carried[{name!r}] needs a row for each of the pool's {len(self.labels)} images")
        kept = self.pixels[self.kept.cpu()]
        pixels = lazy.copied(kept) if isinstance(kept, LazyImages) and self.augment.crop else lazy.loaded(kept)
        carried = {name: as_array(tensor[self.kept]) for name, tensor in self.carried.items()}
        return Memory(pixels, as_array(self.labels[self.kept]), self._parts[0].names, carried)

    def follow_leader(self) -> None:
        """Copy the first rank's state, since BatchNorm's statistics and a GPU's rounding differ between ranks."""
        # A checkpoint gives these back in any order.
        notes = (each[name] for each in (self.notes, self.carried) for name in sorted(each))
        self.runtime.group.follow([*self.net.state_dict().values(), *notes, self.kept])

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

    def features(self, rows: Tensor | slice = slice(None), source: Source = "features") -> Tensor:
        if source == "map":
            return self.output(rows).read(source)
        trunk = self.student.trunk_of(self.pixels, rows, False)
        return trunk.pooled if source == "pooled" else self.student.features(trunk, self.stage.without)

    def views(self, rows: Tensor | slice | Images) -> list[Tensor]:
        student = self.student
        if isinstance(rows, Images):
            return [student.features(student.trunk(pixels_in_torch(rows.pixels), each)) for each in self.mirrors]
        trunks = (student.trunk_of(self.pixels, rows, each) for each in self.mirrors)
        return [student.features(trunk, self.stage.without) for trunk in trunks]

    def teacher_features(self, augmented: bool) -> Tensor:
        if augmented:
            trunk = self.teacher.augmented_trunk(self.pixels, self.epoch_views)
        else:
            # Until the first update the student's backbone is the teacher's, and its features are wanted anyway.
            owner = self.student if self.student.version() == self.teacher.version() else self.teacher
            trunk = owner.trunk(self.pixels, keep=True)
        return self.teacher.features(trunk, self.stage.without)

    def images(self, rows: Tensor) -> Tensor:
        return self.augment.plain(next(self.runtime.loader.plain(self.pixels, [rows])))

    def gradients(self, loss: Loss, rows: Tensor, batch_size: int) -> Iterator[dict[str, Tensor]]:
        from cafeboost.training.engine.loop import gradients  # the loop is built on this class

        return gradients(self, loss, rows, batch_size)

    def stream(self, purpose: str) -> torch.Generator:
        return seeding.stream(self.seed, self.task.index, purpose)

    def idle_modules(self) -> tuple[str, ...]:
        """Return the name prefixes of the modules that the stage leaves off."""
        off = [name for name in self.net.calibrators if name not in self.stage.calibrators]
        without = (f"{place}.{name}." for name in self.stage.without for place in ("necks", "lasting", "temporary"))
        return (*without, *(f"calibrators.{name}." for name in off))
