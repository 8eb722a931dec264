"""Fits each read-out's confidence on images that it had not learned."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from cafeboost.core.arrays import average_linkage, first_of_each_class, unit
from cafeboost.core.progress import Progress
from cafeboost.ledger.ledger import Ledger
from cafeboost.model.encoding import features_of
from cafeboost.model.model import Model
from cafeboost.readouts.confidence import Confidence, Trial
from cafeboost.readouts.lda import Discriminant
from cafeboost.readouts.readout import Readout
from cafeboost.readouts.thin_classes import head_starts

_MOST_SCORES = 5_000_000  # with many classes, the trial has the images of only some
_MOST_FOLDS = 4
_BURST = 0.4  # the distance within a burst, as a share of the upper quartile of those within its class
_ROUNDING = 1e-12
_BLANK_SIDE = 224


def calibrated(model: Model, progress: Progress) -> Model:
    """Calibrate on the held-out images or, for a closed-form read-out that has none, on a sample of the ledger."""
    held, own = model.images.get("held"), model.recipe.closed_form
    sampled = own if model.recipe.base.frozen or not held else ()
    others, trials = {name: each for name, each in model.readouts.items() if name not in sampled}, {}
    if held and others:
        _, features = features_of(model.encoder, others, held.pixels, progress)
        trials = {k: Trial(each.score(features[k]), held.labels, np.ones(len(held))) for k, each in others.items()}
    confidences = {k: Confidence.fitted(trials.get(k), model.known, each.usual_scale) for k, each in others.items()}
    return calibrated_on_ledger(model.changed(confidences=confidences), sampled)


def recalibrated(model: Model) -> Model:
    """Calibrate after a correction, with no pass through the encoder. A trained read-out keeps its temperature."""
    confidences = {name: old.take(np.isin(old.outcomes, model.known).all(1)) for name, old in model.confidences.items()}
    solved_again = model.recipe.closed_form if model.recipe.base.frozen else ()
    return calibrated_on_ledger(model.changed(confidences=confidences), solved_again)


def calibrated_on_ledger(model: Model, names: Iterable[str]) -> Model:
    """Calibrate these closed-form read-outs, which were just solved, and give thin classes their head start."""
    readouts, confidences = dict(model.readouts), dict(model.confidences)
    for name in names:
        readout, (scores, labels, weights) = readouts[name], trial(model, name)
        if len(thin := thin_labels(model, name)):
            starts = head_starts(scores, labels, thin, np.setdiff1d(model.known, thin))
            solution = readout.solution | {"offsets": readout.solution.get("offsets", 0) + starts}
            readouts[name], scores = model.recipe.readout(name, solution), scores + starts
        confidences[name] = Confidence.fitted(Trial(scores, labels, weights), model.known, readout.usual_scale)
    return model.changed(readouts=readouts, confidences=confidences)


def with_origin(model: Model) -> Model:
    """Measure the encoder on four blank pictures, unless that is done or no read-out needs it.

    An encoder's features have much in common, whatever they show. Seen from these, unrelated photos are about as
    unlike in one encoder as in another, so a threshold can be set before the model has any photos.
    """
    if model.origin is not None or not model.recipe.closed_form:
        return model
    random, framing = np.random.default_rng(0), model.encoder.framing
    plain = (np.full((1, 1, 3), shade, np.uint8) for shade in (0, 255))
    mottled = (random.integers(0, 256, (side, side, 3), np.uint8) for side in (8, _BLANK_SIDE))
    size = (_BLANK_SIDE, _BLANK_SIDE)
    pictures = (Image.fromarray(each).resize(size, Image.Resampling.BICUBIC) for each in (*plain, *mottled))
    pixels = np.stack([framing.apply(each) for each in pictures])
    _, features = features_of(model.encoder, {"final": Readout(None)}, pixels, Progress())
    return model.changed(origin=unit(features["final"]).mean(0))


def thin_labels(model: Model, name: str) -> np.ndarray:
    """Return the classes to which a read-out gives a head start."""
    readout, sizes = model.recipe.readout(name), model.sizes(model.ledger)
    return model.known[readout.thin(sizes)[model.known]] if isinstance(readout, Discriminant) else model.known[:0]


def sample(model: Model, name: str) -> np.ndarray:
    """Return the ledger's rows that calibrate a read-out, by class."""
    ledger, rows = model.ledger, np.flatnonzero(model.ledger.has(name) & ~model.is_none(model.ledger.labels))
    count = model.recipe.readout_options[name].sample  # type: ignore[attr-defined]
    return rows[first_of_each_class(ledger.labels[rows], ledger.ids[rows], count)]


def trial(model: Model, name: str) -> Trial:
    """Score the sample, each part as the read-out sees it without that part."""
    ledger, rows, most = model.ledger, sample(model, name), _MOST_SCORES // len(model.names)
    parts = [Trial(np.zeros((0, len(model.classes)), np.float32), ledger.labels[:0], np.zeros(0))]
    if len(rows):
        sizes = model.sizes(ledger)
        # Where even the smallest class has many photos beside its sample, one fold is enough.
        count = math.ceil(_MOST_FOLDS * (np.bincount(ledger.labels[rows], minlength=len(sizes)) / sizes.clip(1)).max())
        # Each fold costs a solve, so with many classes it is better to try fewer folds of more of them.
        rows = of_some_classes(ledger, rows, count * most)
        features, labels = ledger.features[name][rows], ledger.labels[rows]
        folds, weights = folds_of_bursts(features[:, 0], labels, count)
        for fold in (folds == each for each in np.unique(folds[folds >= 0])[: max(count * most // len(rows), 1)]):
            rest = model.fittable(name).held_out(features[fold], labels[fold], sizes)
            parts.append(Trial(rest.score(features[fold, 0].astype(np.float32)), labels[fold], weights[fold]))
    return Trial(*map(np.concatenate, zip(*parts, strict=True)))


def folds_of_bursts(features: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Deal each class, of sorted labels, to folds. Return each image's fold, and one over the size of its burst.

    A burst is a group of near copies, and stays together, or a fold would be far easier than next month's photos.
    A class that is a single burst cannot be tested, and its fold is -1.
    """
    folds, weights = np.full(len(labels), -1), np.zeros(len(labels))
    for rows in np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels)) + 1):
        vectors = unit(features[rows].astype(np.float64))
        cosines = vectors @ vectors.T
        apart = np.quantile(1 - cosines[np.triu_indices(len(rows), 1)], 0.75) if len(rows) > 1 else 0
        bursts = sorted(average_linkage(cosines, 1 - max(_BURST * apart, _ROUNDING)), key=len, reverse=True)
        filled = np.zeros(count)
        for burst in bursts if len(bursts) > 1 else ():
            folds[rows[burst]], weights[rows[burst]] = filled.argmin(), 1 / len(burst)
            filled[filled.argmin()] += len(burst)
    return folds, weights


def of_some_classes(ledger: Ledger, rows: np.ndarray, most: int) -> np.ndarray:
    """Keep whole classes up to `most` rows, chosen by their images' ids and so not by the order of learning."""
    labels, firsts, counts = np.unique(ledger.labels[rows], return_index=True, return_counts=True)
    order = ledger.ids[rows[firsts]].astype(np.uint32).argsort(kind="stable")
    return rows[np.isin(ledger.labels[rows], labels[order[counts[order].cumsum() - counts[order] < most]])]
