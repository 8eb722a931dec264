"""Inference: the backbone's output for many images, computed once for all that need it."""

from collections.abc import Callable, Collection
from dataclasses import fields

import torch
from torch import Tensor

from cafeboost.data.augment import Augment, Viewpoint
from cafeboost.engine.runtime import Runtime
from cafeboost.net.backbone import Backbone, Trunk
from cafeboost.net.net import Net, Output
from cafeboost.progress import Progress
from cafeboost.store.folder import digest_tensors

_ROWS_PER_FINISH = 4096


class Extractor:
    """Runs a net as it is at the time of each call, in evaluation mode and with its backbone folded."""

    def __init__(self, net: Net, augment: Augment, runtime: Runtime, progress: Progress) -> None:
        self.net, self._augment, self._runtime, self._progress = net, augment, runtime, progress
        self._digest = ""
        self._backbone: Backbone
        self._kept: dict[tuple[int, bool], tuple[Tensor, Trunk]] = {}

    def version(self) -> str:
        """Weights are compared by content, so no stage or action can leave stale features behind."""
        return digest_tensors(self.net.backbone.state_dict())

    def backbone(self) -> Backbone:
        digest = self.version()
        if digest != self._digest:
            self._digest, self._backbone = digest, self._runtime.frozen(self.net.backbone)
            self._kept.clear()
        return self._backbone

    def trunk(self, pixels: Tensor, mirrored: bool = False, keep: bool = False) -> Trunk:
        """The plain or mirrored view of `pixels`. With `keep`, it is remembered until the backbone changes."""
        backbone, key = self.backbone(), (id(pixels), mirrored)
        if key in self._kept:
            return self._kept[key][1]
        trunk = self._extract(backbone, pixels, lambda rows: self._augment.plain(pixels[rows], Viewpoint(mirrored)))
        if keep:
            self._kept[key] = pixels, trunk  # holding the pixels keeps their id from being reused
        return trunk

    def trunk_of(self, pixels: Tensor, rows: Tensor | slice, mirrored: bool) -> Trunk:
        """As `trunk`, kept. A few rows of what is not yet known are extracted alone instead, to the same result."""
        self.backbone()
        if (id(pixels), mirrored) not in self._kept and isinstance(rows, Tensor) and 0 < len(rows) < len(pixels):
            return self.trunk(pixels[rows], mirrored)
        return self.trunk(pixels, mirrored, keep=True).take(rows)

    def augmented_trunk(self, pixels: Tensor, views: Tensor) -> Trunk:
        return self._extract(self.backbone(), pixels, lambda rows: self._augment.apply(pixels[rows], views[rows]))

    def looking(self, viewpoints: Collection[Viewpoint], taps: bool) -> Callable[[Tensor], dict[Viewpoint, Output]]:
        """A function from one batch to its outputs, padding included. It holds until the net is trained again."""
        backbone, taps = self._runtime.frozen(self.net.backbone), taps or self.net.needs_maps()
        self.net.eval()

        @torch.no_grad()
        def look(pixels: Tensor) -> dict[Viewpoint, Output]:
            self._progress.worked(len(viewpoints) * len(pixels))
            size, pixels = self._runtime.inference_batch(pixels.shape[1:]), pixels.to(self._runtime.device)
            views = {viewpoint: self._augment.plain(pixels, viewpoint) for viewpoint in viewpoints}
            return {each: self.net.finish(self._padded(backbone, views[each], size, taps)) for each in views}

        return look

    @torch.no_grad()
    def finish(self, trunk: Trunk, without: Collection[str] = (), calibrators: Collection[str] | None = None) -> Output:
        self.net.eval()
        starts = range(0, max(1, len(trunk.pooled)), _ROWS_PER_FINISH)
        parts = [self.net.finish(trunk.take(slice(at, at + _ROWS_PER_FINISH)), without, calibrators) for at in starts]
        names = [each.name for each in fields(Output) if each.name != "maps"]
        return Output(trunk.maps, **{name: torch.cat([getattr(part, name) for part in parts]) for name in names})

    @torch.no_grad()
    def _extract(self, backbone: Backbone, images: Tensor, view: Callable[[slice], Tensor]) -> Trunk:
        count, size, taps = len(images), self._runtime.inference_batch(images.shape[1:]), self.net.needs_maps()
        whole: Trunk | None = None
        for start in range(0, count, size):
            rows, real = slice(start, start + size), min(size, count - start)
            pooled, maps = self._padded(backbone, view(rows).to(self._runtime.device), size, taps)
            if whole is None:
                last_map = tuple(each.new_empty(count, *each.shape[1:]) for each in maps[-1:])
                whole = Trunk(pooled.new_empty(count, pooled.shape[1]), last_map)
            for target, part in zip((whole.pooled, *whole.maps), (pooled, *maps[-1:]), strict=True):
                target[rows] = part[:real]
            self._progress.worked(real)
        assert whole is not None, "there are no images"
        return whole

    def _padded(self, backbone: Backbone, pixels: Tensor, size: int, taps: bool) -> Trunk:
        """One shape for every batch: kernels are chosen once, and no image's result depends on the others."""
        if len(pixels) < size:
            pixels = torch.cat([pixels, pixels.new_zeros(size - len(pixels), *pixels.shape[1:])])
        return self._runtime.trunk(backbone, self.net.prepare(pixels), taps)
