"""Converts a frozen backbone to ONNX, once, and checks the result against the original."""

import copy
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import CafeboostError, InputError, is_out_of_memory
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.encoders import default, onnx_cache, onnx_graphs, onnx_int8
from cafeboost.encoders.comparison import check, samples, vectors
from cafeboost.encoders.encoder import Encoder
from cafeboost.encoders.onnx_encoder import MERGED, OnnxEncoder
from cafeboost.encoders.taps import Tap, Viewpoint, split_by_viewpoint
from cafeboost.recipe.compute import Compute, on_the_cpu
from cafeboost.recipe.recipe import Recipe
from cafeboost.training import encoder as encoder_module
from cafeboost.training.building import pretrained_net
from cafeboost.training.encoder import NetEncoder, Tapped, traced
from cafeboost.training.engine.runtime import Runtime

WIDE = 768


def first_encoder(recipe: Recipe, photos: lazy.Pixels, compute: Compute, progress: Progress) -> tuple[Recipe, Encoder]:
    """Fetch a pretrained backbone for a model that never trains, and convert it unless it is to stay in torch."""
    runtime, wanted = Runtime(compute), recipe.general.encoder
    runtime.group.agree(digest_json(recipe.to_json()), "settings")
    if runtime.group.size > 1 and wanted not in ("auto", "torch"):
        raise InputError(f"encoder={wanted} cannot be used under torchrun; `upgrade` converts the model afterwards")
    net, framing = pretrained_net(recipe, progress)
    framing = lazy.with_depth(framing, photos, progress)
    original = NetEncoder(net, [], framing, recipe, Runtime(on_the_cpu()))
    recipe = recipe.for_network(_is_wide_transformer(original))
    converts = wanted != "torch" and runtime.group.size == 1
    encoder = _converted(original, recipe, wanted, recipe.framed(photos, framing), progress) if converts else None
    return recipe, encoder or NetEncoder(net, [], framing, recipe, runtime)


def upgraded(own: Encoder, recipe: Recipe, wanted: str, photos: lazy.Pixels | None, progress: Progress) -> Encoder:
    """Convert a stored model's torch encoder, or return it as it is if that fails."""
    assert isinstance(own, NetEncoder)
    original = NetEncoder(copy.deepcopy(own.net), own.grown, own.framing, recipe, Runtime(on_the_cpu()))
    # Merged tokens would fit the model's stored features less well, so they must be asked for.
    return _converted(original, recipe, wanted, photos, progress, may_merge=wanted == MERGED) or own


def _converted(
    original: NetEncoder,
    recipe: Recipe,
    wanted: str,
    photos: lazy.Pixels | None,
    progress: Progress,
    may_merge: bool = True,
) -> OnnxEncoder | None:
    """Convert as the setting `encoder` asks. `auto` takes the first way that works, if any, and says why."""
    taps, pixels = recipe.taps, samples(original.framing, photos)
    steps = {"int8": "in float32", "float32": "in torch"}
    if may_merge and default.is_source(original.identity, original.framing) and default.can_merge(taps):
        steps = {MERGED: "in int8"} | steps
    if wanted not in ("auto", *steps):
        raise InputError(f"only the default backbone can be kept in {MERGED}, and only without a grid or a late spread")
    expected = vectors(original, pixels, taps)
    for precision, otherwise in steps.items():
        if wanted not in ("auto", precision):
            continue
        try:
            encoder = _in_onnx(original, taps, precision, progress)
            check(vectors(encoder, pixels, taps), expected, precision)
        except Exception as error:  # the exporter raises almost anything
            if isinstance(error, OSError) or is_out_of_memory(error):  # no fault of the backbone's
                raise
            reason = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            if wanted != "auto":
                raise CafeboostError(f"the backbone cannot be converted to {precision}: {reason}") from error
            progress.note(f"the backbone stays {otherwise}: {reason}")
        else:
            return encoder
    return None


def _in_onnx(original: NetEncoder, taps: Sequence[Tap], precision: str, progress: Progress) -> OnnxEncoder:
    weights, (plain, viewpoints) = dict(original.net.backbone.named_parameters()), split_by_viewpoint(taps)
    if default.is_source(original.identity, original.framing):  # a copy of it, or a model that has it in torch
        arrays = {
            re.sub(r"^model\.(vision_model\.)?", "", k): v.detach().contiguous().numpy() for k, v in weights.items()
        }
        return default.encoder(original.framing, taps, precision, progress, arrays)
    if precision == "int8" and sum(each.numel() * (1 if each.ndim == 2 else -1) for each in weights.values()) <= 0:
        raise CafeboostError("most of its weights are in convolutions, which gain no speed from int8")

    def make() -> bytes:
        progress.note(f"converting the backbone to {precision}; this is done once")
        module = _Viewed(original, plain, viewpoints)
        model = onnx_graphs.folded(traced(module, original.framing, plain, view=torch.zeros(1, dtype=torch.int64)))
        if precision == "int8":
            model = onnx_int8.fused(onnx_int8.quantised(model, original.framing))
        return onnx_graphs.packed(model)

    key = [original.identity, [tap.name for tap in taps], precision]
    content = onnx_cache.converted(key, make, __file__, encoder_module.__file__)
    return OnnxEncoder(content, original.framing, original.identity, precision, viewpoints)


@torch.no_grad()
def _is_wide_transformer(encoder: NetEncoder) -> bool:
    """Tell whether the network's last three maps are as wide as its feature, and that is as wide as a ViT-Base's."""
    view = encoder.augment.plain(torch.zeros(1, *encoder.framing.shape))
    trunk = encoder.net.backbone(encoder.net.prepare(view), True)
    widths = [each.shape[1] for each in (trunk.pooled, *trunk.maps[-3:])]
    return widths[0] >= WIDE and widths == widths[:1] * 4


class _Viewed(Tapped):
    """Takes the viewpoint as an input, so that one copy of the backbone serves all and runs only for those needed."""

    def __init__(self, encoder: NetEncoder, taps: Sequence[Tap], viewpoints: Sequence[Viewpoint]) -> None:
        super().__init__(encoder.net, encoder.augment, taps)
        self.viewpoints = viewpoints

    def forward(self, pixels: Tensor, view: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        views = torch.stack([self.augment.plain(pixels.float(), each) for each in self.viewpoints])
        return super().forward(views.index_select(0, view)[0])
