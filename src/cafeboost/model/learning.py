"""One update, from top to bottom: from a model and new images to the next model. Only checkpoints are written."""

import os
from dataclasses import replace

import numpy as np

from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.images import Images
from cafeboost.ledger.features import Features
from cafeboost.ledger.ledger import Ledger
from cafeboost.model import encoders, intake, torch_wing
from cafeboost.model.calibration import calibrated, with_origin
from cafeboost.model.encoding import Context, Encoding
from cafeboost.model.fitting import fitted_afresh, refitted
from cafeboost.model.held_out import encoded_again
from cafeboost.model.model import NONE_OF_THESE, Model
from cafeboost.recipe import registry


def learn(model: Model, images: Images, ids: np.ndarray, past: Images | None, context: Context) -> Model:
    """Return the model that knows these images too. Only an oracle read-out sees `past`."""
    progress = context.progress
    if model.updates and not model.about_encoder["framing"].get("grey_bits") and lazy.grey_bits(images.pixels):
        progress.note(
            "this model has no depth for 16-bit grey pictures, so one with no value above 4095 counts as 12-bit"
        )
    if dict(zip(images.names, images.counts(), strict=True)).get(NONE_OF_THESE):
        _check_none_of_these(model, images)
    if model.updates and past is None:
        model = _without_oracles(model, progress)
    if model.recipe.trains(model.updates):
        model = encoded_again(_trained(model, images, ids, past, context), model.held_out, progress)
    else:
        model = with_encoder(model, images.pixels, context)
        rows, features = _encoded(model, images, ids, context)
        if not len(rows):
            raise InputError("none of the photos can be used")
        model, images = intake.with_classes_of(model, intake.readable(images, rows, progress), progress)
        model = _fitted(model, _rows(images, ids[rows], features, model.updates), progress)
    return with_origin(model).changed(updates=model.updates + 1)


def with_encoder(model: Model, pixels: lazy.Pixels, context: Context) -> Model:
    """Give a new model that never trains its encoder, and the settings that suit that network."""
    if model.about_encoder:
        return model
    recipe, encoder = encoders.first_encoder(
        model.recipe, pixels, context.compute, context.progress, context.folder.shared
    )
    return model.changed(recipe=recipe, encoder=encoder)


def _check_none_of_these(model: Model, images: Images) -> None:
    recipe = model.recipe
    if recipe.trains(1) or not all(recipe.readout(name).options.sample for name in recipe.closed_form):
        raise InputError("only a frozen model that keeps its photos' features can learn photos as none of these")
    if not (model.names or np.count_nonzero(images.counts()) > 1):
        raise InputError("a model needs a class before it can learn what is none of them")


def _trained(model: Model, images: Images, ids: np.ndarray, past: Images | None, context: Context) -> Model:
    """Train a phase, which gives a new encoder and head, and then fit any closed-form read-outs to that encoder."""
    progress, update, recipe = context.progress, model.updates, model.recipe
    model, images = intake.with_classes_of(model, images, progress)
    past = past and past.relabelled(model.label_names)
    trained = torch_wing.update(model, images, past, context.compute, progress).carry_out(context.folder)
    model = model.changed(
        encoder=trained.encoder,
        readouts={**model.readouts, **trained.readouts},
        images={"memory": trained.memory, "held": trained.held_out},
        from_cache=model.from_cache or trained.from_cache,
    )
    if recipe.base.frozen and recipe.closed_form:
        return _fitted(model, _rows(images, ids, _encoded(model, images, ids, context)[1], update), progress)
    ledger = model.ledger.joined(Ledger.of(ids, images.labels, {}, update))
    if recipe.closed_form:  # features hold only as long as their net, so these are not kept
        pool, pool_ids = trained.pool, lazy.fingerprints(trained.pool.pixels)
        _, features = _encoded(model, pool, pool_ids, replace(context, precision="float32"))
        model = fitted_afresh(model, Ledger.of(pool_ids, pool.labels, features))
    return calibrated(model, progress).changed(ledger=ledger)


def _encoded(model: Model, images: Images, ids: np.ndarray, context: Context) -> tuple[np.ndarray, dict[str, Features]]:
    readouts = {name: model.changed(statistics={}).fittable(name) for name in model.recipe.closed_form}
    pixels = model.recipe.framed(images.pixels, model.encoder.framing)
    encoder = torch_wing.on_device(model.encoder, model.recipe, context.compute, len(images))
    return Encoding(encoder, readouts, context)(pixels, ids)


def _rows(images: Images, ids: np.ndarray, features: dict[str, Features], update: int) -> Ledger:
    paths = np.array([os.path.abspath(path) if path else "" for path in lazy.paths(images.pixels)], object)  # noqa: PTH100
    return replace(Ledger.of(ids, images.labels, features, update), paths=paths, boxes=lazy.boxes(images.pixels))


def _fitted(model: Model, new: Ledger, progress: Progress) -> Model:
    """Add rows to the ledger and fit them. With `sample=0` their features and paths are then dropped."""
    ledger = model.ledger.joined(new)
    model = calibrated(refitted(model, ledger, progress, added=np.arange(len(model.ledger), len(ledger))), progress)
    private = [name for name in model.recipe.closed_form if not model.recipe.readout(name).options.sample]
    for name in private:
        ledger = ledger.keeping(name, np.arange(0))
    return model.changed(ledger=ledger.without_paths() if len(private) == len(model.recipe.closed_form) else ledger)


def _without_oracles(model: Model, progress: Progress) -> Model:
    oracles = [name for name in model.recipe.readouts if registry.READOUTS[name].oracle]
    if not oracles:
        return model
    if len(oracles) == len(model.recipe.readouts):
        raise InputError(f"the {oracles[0]!r} read-out needs every earlier image; pass `past`")
    progress.note(f"dropping the {oracles[0]!r} read-out, which needs every earlier image")
    readouts = {name: each for name, each in model.readouts.items() if name not in oracles}
    return model.changed(recipe=model.recipe.without_readouts(oracles), readouts=readouts)
