"""What an update changed, and the check that can refuse it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cafeboost.answers.evaluation import encoded, of_known_classes
from cafeboost.answers.rule import REASONS, UNKNOWN
from cafeboost.answers.thresholds import rule_of
from cafeboost.core.errors import InputError, RefusedError
from cafeboost.core.words import plural, quoted, some
from cafeboost.data.images import Images
from cafeboost.model.encoding import Context
from cafeboost.model.intake import under_present_names
from cafeboost.model.model import NONE_OF_THESE, Model
from cafeboost.readouts.confidence import Estimate
from cafeboost.review.looks import Look, is_shown, looks_of


class Accuracy(NamedTuple):
    """Holds the accuracy, in percent, of the classes that were there before."""

    before: float
    after: float


@dataclass(frozen=True)
class ClassChange:
    name: str
    new: bool
    added: int
    images: int
    accuracy: float | None  # estimated on the images that calibrate the confidence; None if they are too few to tell
    taken_for: str | None  # its commonest wrong answer there
    range: tuple[float, float] | None = None  # of that accuracy


@dataclass(frozen=True)
class Change:
    classes: list[ClassChange] = field(default_factory=list)  # empty if every image was learned before
    estimated: Accuracy | None = None  # on the images that calibrate the confidence
    checked: Accuracy | None = None  # on the images of `check`
    moved: int = 0  # of the classes' added photos, those that came from another class
    known: int = 0  # photos that were left out, since their class has them already
    described: dict[str, str] = field(default_factory=dict)  # the new descriptions, by class
    estimated_range: tuple[float, float] | None = None  # of `estimated.after`
    none_of_these: int = 0  # photos that were added as none of these
    # Groups of new classes with a look of their own. The estimates have no old class's photo with such a look.
    looks: list[Look] = field(default_factory=list)


def change_between(before: Model, after: Model, checked: Accuracy | None = None) -> Change:
    old, changes, rivals = len(before.classes), [], defaultdict[int, Counter[int]](Counter)
    for truth, answer in after.confidences[after.recipe.headline].outcomes.tolist():
        rivals[truth].update([answer] if answer != truth else [])
    arrivals = Counter(after.ledger.labels[~np.isin(after.ledger.keys, before.ledger.keys)].tolist())
    for label, name in zip(after.known.tolist(), after.names, strict=True):
        if added := arrivals[label]:
            guess = estimate(after, np.array([label]))
            rival = after.classes[rivals[label].most_common(1)[0][0]].name if guess and rivals[label] else None
            accuracy, ends = (guess.accuracy, (guess.low, guess.high)) if guess else (None, None)
            changes.append(ClassChange(name, label >= old, added, after.classes[label].images, accuracy, rival, ends))
    was, now = (estimate(model, before.known) if before.updates else None for model in (before, after))
    none_of_these = arrivals[after.labels.get(NONE_OF_THESE, -1)]
    change = Change(changes, checked=checked, none_of_these=none_of_these, looks=looks_of(after, old))
    if not (was and now):
        return change
    return replace(change, estimated=Accuracy(was.accuracy, now.accuracy), estimated_range=(now.low, now.high))


def estimate(model: Model, labels: np.ndarray) -> Estimate | None:
    """Return what the trial says of these classes' accuracy. With one class there is nothing to get wrong."""
    return model.confidences[model.recipe.headline].estimate(labels) if len(model.names) > 1 else None


def new_texts(before: Model, after: Model) -> dict[str, str]:
    old = {(each.name, each.description) for each in before.classes}
    return {
        k.name: k.description for k in after.classes if k.name and k.description and (k.name, k.description) not in old
    }


def sentence_of(change: Change) -> str:
    """Say it for the history."""
    names, added = some([quoted(each.name) for each in change.classes]), sum(each.added for each in change.classes)
    moved = f", of which {change.moved:,} came from other classes" * bool(change.moved)
    sentences = [f"Learned {plural(added, 'photo')} as {names}{moved}."] * bool(added)
    sentences += [f"Learned {plural(change.none_of_these, 'photo')} as none of these."] * bool(change.none_of_these)
    return " ".join(sentences + [f"Described {some(list(map(quoted, change.described)))}."] * bool(change.described))


class Check:
    """Compares two models on images of the first one's classes."""

    def __init__(self, before: Model, images: Images, max_drop: float, context: Context) -> None:
        if not 0 <= max_drop <= 100:
            raise InputError(f"the largest drop must be between 0 and 100 points, unlike {max_drop}")
        self._before, self._max_drop, self._context, progress = before, max_drop, context, context.progress
        if not before.updates:
            progress.note("there are no old classes to check yet")
            return
        self._images = of_known_classes(under_present_names(before, images, progress), before, progress)
        counts = zip(before.names, self._images.counts(), strict=True)
        if unchecked := [repr(name) for name, count in counts if not count]:
            progress.note(
                f"the check has no image of {len(unchecked)} of the {len(before.names)} old classes: {some(unchecked)}"
            )

    def __call__(self, after: Model) -> Accuracy | None:
        before, name, how = self._before, after.recipe.headline, (self._context.strict, self._context.progress)
        if not before.updates:
            return None
        images, old = encoded(before, self._images, name, *how)
        new = old if after.encoder is before.encoder else encoded(after, images, name, *how)[1]
        labels, names = images.labels, before.names
        was, now = (
            _answers(model, name, each) == before.known[labels] for model, each in ((before, old), (after, new))
        )
        accuracy = Accuracy(*(100 * int(hits.sum()) / len(labels) for hits in (was, now)))
        if (drop := accuracy.before - accuracy.after) > self._max_drop + 1e-9:
            worst, lost = Counter(labels[was & ~now].tolist()).most_common(1)[0]
            raise RefusedError(
                f"the update was refused: the old classes would fall from {accuracy.before:.1f}% to "
                f"{accuracy.after:.1f}%, by {drop:.1f} points where {self._max_drop:g} is allowed; {names[worst]!r} "
                f"loses the most images, {lost}. The model is as it was"
            )
        if not all(is_shown(after, look, new, before.known[labels]) for look in looks_of(after, len(before.classes))):
            self._context.progress.note(
                "the check has no photo of an old class with the new classes' look, so it cannot tell how the old "
                "classes fare when they are shot that way"
            )
        return accuracy


def _answers(model: Model, readout: str, features: np.ndarray) -> np.ndarray:
    """Return each image's best label, or -1 if the model was taught to refuse things like it."""
    scores = model.readouts[readout].score(features)[:, model.known]
    answers = rule_of(model, readout)(features, scores, model.confidences[readout])
    refused = (answers.verdict == UNKNOWN) & (answers.reason == REASONS.index("none_of_these"))
    return np.where(refused, -1, model.known[scores.argmax(1)])
