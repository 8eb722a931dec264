"""Runs the backbone over many images without gradient, and keeps its output for all that need it."""

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor

from cafeboost.core.progress import Progress
from cafeboost.data.lazy import Pixels
from cafeboost.encoders.taps import Viewpoint
from cafeboost.recipe.general import Augment
from cafeboost.training.augment import Augmenter
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.net import Net, Output
from cafeboost.training.tensors import digest_tensors

_ROWS_PER_FINISH = 4096


class Extractor:
    """Runs a net as it is at the time of each call, in evaluation mode and with its backbone folded."""

    def __init__(self, net: Net, augment: Augment, runtime: Runtime, progress: Progress) -> None:
        self.net, self._augment, self._runtime, self._progress = net, Augmenter.of(augment), runtime, progress
        self._digest = ""
        self._backbone: Backbone
        self._kept: dict[tuple[int, bool], tuple[Pixels, BackboneOutput]] = {}

    def version(self) -> str:
        """Digest the backbone's weights, so that no stage or action can leave stale features behind."""
        return digest_tensors(self.net.backbone.state_dict())

    def backbone(self) -> Backbone:
        digest = self.version()
        if digest != self._digest:
            self._digest, self._backbone = digest, self._runtime.frozen(self.net.backbone)
            self._kept.clear()
        return self._backbone

    def trunk(self, pixels: Pixels, mirrored: bool = False, keep: bool = False) -> BackboneOutput:
        """Run the plain or mirrored `pixels`. With `keep`, the output is remembered until the backbone changes."""
        backbone, key = self.backbone(), (id(pixels), mirrored)
        if key in self._kept:
            return self._kept[key][1]
        batches = self._runtime.loader.plain(pixels, self._batches(pixels))
        trunk = self._extract(backbone, pixels, (self._augment.plain(each, Viewpoint(mirrored)) for each in batches))
        if keep:
            self._kept[key] = pixels, trunk  # holding the pixels keeps their id from being reused
        return trunk

    def trunk_of(self, pixels: Pixels, rows: Tensor | slice, mirrored: bool) -> BackboneOutput:
        """Return some rows of the kept output. A few rows of what is not yet known are extracted alone."""
        self.backbone()
        if (id(pixels), mirrored) not in self._kept and isinstance(rows, Tensor) and 0 < len(rows) < len(pixels):
            return self.trunk(pixels[rows.cpu()], mirrored)
        return self.trunk(pixels, mirrored, keep=True).take(rows)

    def augmented_trunk(self, pixels: Pixels, views: Tensor) -> BackboneOutput:
        shown = self._runtime.loader.augmented(pixels, self._batches(pixels), self._augment, views)
        return self._extract(self.backbone(), pixels, shown)

    @torch.no_grad()
    def finish(
        self, trunk: BackboneOutput, without: Collection[str] = (), calibrators: Collection[str] | None = None
    ) -> Output:
        parts = [self.net.finish(piece, without, calibrators) for piece in self._pieces(trunk)]
        names = ("pooled", "features", "similarities", "logits")
        pooled, features, similarities, logits = (torch.cat([getattr(part, name) for part in parts]) for name in names)
        return Output(trunk.maps, pooled, features, similarities, logits)

    @torch.no_grad()
    def features(self, trunk: BackboneOutput, without: Collection[str] = ()) -> Tensor:
        """Run the necks but not the head, whose scores for a million images would fill the memory."""
        return torch.cat([self.net.features(piece, without) for piece in self._pieces(trunk)])

    def _pieces(self, trunk: BackboneOutput) -> Iterator[BackboneOutput]:
        self.net.eval()
        starts = range(0, max(1, len(trunk.pooled)), _ROWS_PER_FINISH)
        return (trunk.take(slice(at, at + _ROWS_PER_FINISH)) for at in starts)

    def _batches(self, pixels: Pixels) -> Sequence[Tensor]:
        """Return this rank's rows, in batches."""
        rows = torch.arange(len(pixels))[self._runtime.group.share(len(pixels))]
        return rows.split(self._runtime.inference_batch(pixels.shape[1:]))

    @torch.no_grad()
    def _extract(self, backbone: Backbone, pixels: Pixels, shown: Iterator[Tensor]) -> BackboneOutput:
        group, size, taps = self._runtime.group, self._runtime.inference_batch(pixels.shape[1:]), self.net.needs_maps()
        count, done = len(range(len(pixels))[group.share(len(pixels))]), 0
        own: BackboneOutput | None = None
        for batch in shown:
            pooled, maps, _ = self._runtime.padded(backbone, self.net.prepare(batch), taps, size)
            own = own or BackboneOutput(pooled, maps[-1:]).each(lambda part: part.new_empty(count, *part.shape[1:]))
            for target, part in zip((own.pooled, *own.maps), (pooled, *maps[-1:]), strict=True):
                target[done : done + len(batch)] = part[: len(batch)]
            done += len(batch)
            self._progress.worked(len(batch) * group.size)
            self._progress.counted("reading features", done, count)
        assert own is not None, "there are no images"
        return own.each(lambda tensor: group.joined(tensor, len(pixels)))
