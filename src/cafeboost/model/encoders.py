"""Gives a frozen model its encoder. The default backbone needs no torch, and any other goes through the torch wing."""

from cafeboost.core.errors import CafeboostError, InputError, unknown
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.encoders.encoder import Encoder
from cafeboost.model import torch_wing
from cafeboost.model.model import Model
from cafeboost.recipe.compute import Compute
from cafeboost.recipe.recipe import Recipe

_CONVERSIONS = ("auto", "int8-merged", "int8", "float32")


def first_encoder(
    recipe: Recipe, photos: lazy.Pixels, compute: Compute, progress: Progress, in_torch: bool = False
) -> tuple[Recipe, Encoder]:
    """Fetch and convert a pretrained backbone, and return it with the recipe that suits such a network."""
    from cafeboost.encoders import default

    general = recipe.general
    in_torch = in_torch or general.encoder == "torch"
    if in_torch or general.image_size or general.augment.crop or not default.is_named(general.backbone):
        return torch_wing.first_encoder(recipe, photos, compute, progress)
    recipe, framing = recipe.for_network(default.IS_WIDE), lazy.with_depth(default.FRAMING, photos, progress)
    for_a_gpu = general.encoder == "auto" and compute.device not in ("auto", "cpu")  # which helps no merged encoder
    encoder = default.encoder(framing, recipe.taps, "int8" if for_a_gpu else general.encoder, progress)
    return recipe, torch_wing.on_device(encoder, recipe, compute)


def upgraded(model: Model, wanted: str, photos: lazy.Pixels | None, progress: Progress) -> Model:
    """Return the model with a converted encoder and the features that it has, or else the same model."""
    if wanted not in _CONVERSIONS:
        raise unknown("encoder", wanted, _CONVERSIONS)
    if model.encoder_kind != "torch":
        return _converted_again(model, wanted, photos, progress)
    if model.recipe.trains(0):
        if wanted != "auto":
            raise InputError(f"{model.recipe.method} trains this model's network, so it cannot be kept in {wanted}")
        progress.note(f"the backbone stays in torch: {model.recipe.method} trains it")
        return model
    encoder = torch_wing.upgraded_encoder(model, wanted, photos, progress)
    return model if encoder is model.encoder else model.changed(encoder=encoder)


def could_merge(model: Model) -> bool:
    """Tell whether the model has the default backbone in int8, where a new one would merge its tokens."""
    if model.encoder_kind != "int8" or model.recipe.general.encoder != "auto":
        return False
    from cafeboost.encoders import default

    return default.is_named(model.recipe.general.backbone) and default.can_merge(model.recipe.taps)


def _converted_again(model: Model, wanted: str, photos: lazy.Pixels | None, progress: Progress) -> Model:
    """Only the default backbone's weights can be had again for certain."""
    if wanted in ("auto", model.encoder_kind):
        return model
    from cafeboost.encoders import comparison, default

    own, taps = model.encoder, model.recipe.taps
    if not default.is_source(model.about_encoder.get("source", ""), own.framing):
        raise InputError(f"its encoder is in {model.encoder_kind}, and only one in torch can be converted")
    encoder, pixels = default.encoder(own.framing, taps, wanted, progress), comparison.samples(own.framing, photos)
    try:
        found, expected = (comparison.vectors(each, pixels, taps) for each in (encoder, own))
        comparison.check(found, expected, wanted, str(model.encoder_kind))
    except CafeboostError as error:
        raise CafeboostError(f"the model keeps its encoder: {error}") from error
    return model.changed(encoder=encoder)
