"""A torch network as an encoder."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cafeboost.core.arrays import digest_arrays
from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.framing import Framing
from cafeboost.encoders.encoder import Batch, Encoder, identity_of
from cafeboost.encoders.taps import Tap
from cafeboost.recipe.recipe import Recipe
from cafeboost.training.augment import Augmenter
from cafeboost.training.building import stored_net
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.networks import pretrained
from cafeboost.training.networks.backbone import Backbone, BackboneOutput
from cafeboost.training.networks.net import Net
from cafeboost.training.tensors import digest_tensors, file_of, pixels_in_torch

if TYPE_CHECKING:
    import onnx


class NetEncoder(Encoder):
    """Runs a finished net in evaluation mode. `grown` has the number of classes that each phase added to the net."""

    kind = "torch"

    def __init__(self, net: Net, grown: Sequence[int], framing: Framing, recipe: Recipe, runtime: Runtime) -> None:
        self.net, self.grown, self.framing, self.runtime = net.eval(), list(grown), framing, runtime
        self.batch_size, self.augment = runtime.inference_batch(framing.shape), Augmenter.of(recipe.general.augment)
        runtime.place(net)

    def encode(self, pixels: np.ndarray, taps: Collection[Tap]) -> dict[Tap, np.ndarray]:
        return {tap: each.cpu().numpy() for tap, each in self._tapped(torch.from_numpy(pixels), taps).items()}

    def stream(self, pixels: lazy.Pixels, taps: Collection[Tap], progress: Progress) -> Iterator[Batch]:
        """Use the engine's loader, unless a picture may be unreadable. Each rank encodes its share, and all get all."""
        if isinstance(pixels, lazy.LazyImages) and not pixels.verified:
            yield from super().stream(pixels, taps, progress)
            return
        group, pixels = self.runtime.group, pixels_in_torch(lazy.framed(pixels, self.framing))
        if group.size > 1:
            group.agree(digest_arrays({"pixels": lazy.contents(pixels)}), "images")
        batches = torch.arange(len(pixels)).split(self.batch_size * group.size) if len(pixels) else ()
        shares = self.runtime.loader.plain(pixels, [rows[group.share(len(rows))] for rows in batches])
        for rows, own in zip(batches, shares, strict=True):
            outputs = {
                tap: group.joined(each, len(rows)).cpu().numpy() for tap, each in self._tapped(own, taps).items()
            }
            progress.worked(len({tap.viewpoint for tap in taps}) * len(rows))
            yield Batch(rows.tolist(), outputs, {})

    @cached_property
    def identity(self) -> str:
        weights = {name: each for name, each in self.net.state_dict().items() if not name.startswith("head.")}
        return identity_of(digest_tensors(weights), self.framing, self.augment.crop)

    def graph(self, taps: Collection[Tap]) -> "onnx.ModelProto":
        return traced(Tapped(copy.deepcopy(self.net).cpu(), self.augment, taps), self.framing, taps)

    def record(self) -> dict[str, Any]:
        return {"grown": self.grown, "pretrained": self.net.blueprint and self.net.blueprint.model_dump(mode="json")}

    def files(self) -> dict[str, bytes]:
        rest = {name: each for name, each in self.net.state_dict().items() if not name.startswith("backbone.")}
        # Apart from the rest, so that a backbone that did not change keeps its file.
        return {"backbone": file_of(self.net.backbone.state_dict()), "net": file_of(rest)}

    @cached_property
    def _backbone(self) -> Backbone:
        return self.runtime.frozen(self.net.backbone)

    @torch.no_grad()
    def _tapped(self, pixels: Tensor, taps: Collection[Tap]) -> dict[Tap, Tensor]:
        run = partial(self.runtime.padded, self._backbone, size=self.batch_size)
        outputs = tapped(self.net, run, self.augment, pixels.to(self.runtime.device), taps)
        return {tap: each[: len(pixels)] for tap, each in outputs.items()}


class Tapped(nn.Module):
    """A net from uint8 pixels to some taps, in a form that can be exported."""

    def __init__(self, net: Net, augment: Augmenter, taps: Collection[Tap]) -> None:
        super().__init__()
        self.net, self.augment, self._taps = net, augment, list(taps)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        outputs = tapped(self.net, self.net.backbone, self.augment, pixels.float(), self._taps)
        return tuple(outputs[tap] for tap in self._taps)


def tapped(
    net: Net, run: Callable[[Tensor, bool], BackboneOutput], augment: Augmenter, pixels: Tensor, taps: Collection[Tap]
) -> dict[Tap, Tensor]:
    """Compute these taps with one pass of the backbone, which `run` makes, for each of their viewpoints."""
    maps, outputs = net.needs_maps() or any(tap.layer for tap in taps), {}
    viewpoints = dict.fromkeys(tap.viewpoint for tap in taps)
    trunks = {each: run(net.prepare(augment.plain(pixels, each)), maps) for each in viewpoints}
    for tap in taps:
        trunk = trunks[tap.viewpoint]
        if tap.layer > len(trunk.maps):
            raise InputError(
                f"this backbone has only {len(trunk.maps)} maps; set the read-out's `layers` to lower ones"
            )
        if not tap.layer:
            outputs[tap] = net.features(trunk) if tap.kind == "feature" else net.finish(trunk).logits
            continue
        layer = trunk.maps[-tap.layer].float()
        cells = F.adaptive_avg_pool2d(layer, tap.grid)
        if tap.kind == "spread":
            cells = (F.adaptive_avg_pool2d(layer * layer, tap.grid) - cells * cells).clamp(min=0).sqrt()
        outputs[tap] = cells.flatten(1)
    return outputs


def traced(module: Tapped, framing: Framing, taps: Collection[Tap], **more: Tensor) -> "onnx.ModelProto":
    """Export a module that takes any number of images, and `more` inputs of a fixed shape."""
    from cafeboost.encoders.onnx_builder import OPSET

    with quiet_exporter():
        program = torch.onnx.export(
            module.eval().requires_grad_(False),
            (torch.zeros(2, *framing.shape, dtype=torch.uint8), *more.values()),
            input_names=["pixels", *more],
            output_names=[tap.name for tap in taps],
            dynamic_shapes=({0: torch.export.Dim("batch")}, *[None] * len(more)),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    for node in proto.graph.node:  # these hold stack traces, with the paths of this machine
        del node.metadata_props[:]
    return proto


def stored_encoder(
    record: Mapping[str, Any], framing: Framing, read: Callable[[str], bytes], recipe: Recipe, runtime: Runtime
) -> NetEncoder:
    blueprint = record["pretrained"] and pretrained.Blueprint.model_validate_json(json.dumps(record["pretrained"]))
    backbone, rest = (safetensors.torch.load(read(file)) for file in ("backbone", "net"))
    net = stored_net(recipe, framing, blueprint, record["grown"], backbone, rest)
    return NetEncoder(net, record["grown"], framing, recipe, runtime)


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Silence the exporter, which warns of its own internals."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)
