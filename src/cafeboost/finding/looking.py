"""Answers that say where: with the things in each photo, its heat map, or both."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from cafeboost.answers.prediction import Prediction, Predictor, Thing
from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.core.words import plural, some
from cafeboost.data import lazy, regions
from cafeboost.data.boxes.scenes import Scene
from cafeboost.data.handles import Encoded, FramedPicture, Handle, as_picture
from cafeboost.data.origins import fingerprint
from cafeboost.data.photos.decode import UnreadableError, upright_size
from cafeboost.finding import drawing
from cafeboost.finding.evaluation import FindingEvaluation, Truth, evaluation_of
from cafeboost.finding.finder import CROPS, Finder
from cafeboost.finding.heat import heat_of
from cafeboost.model.model import Model

_DECODE_SIDE = 1024  # so that the crop of a small thing still has the pixels that an encoder takes


class Looker:
    """`find` may be a number of crops to try, and `explain` a folder for drawings."""

    def __init__(
        self, predictor: Predictor, find: bool | int, explain: str | os.PathLike[str] | bool, progress: Progress
    ) -> None:
        self._folder = Path(explain) if isinstance(explain, str | os.PathLike) else None
        if self._folder and self._folder.exists() and not self._folder.is_dir():
            raise InputError(f"{explain} is a file; the explanations need a folder")
        self._predictor, self._explain, self._progress = predictor, explain, progress
        self._find = None if find is False else Finder(predictor, CROPS if find is True else find, progress)

    def __call__(self, pixels: lazy.Pixels) -> Iterator[Prediction]:
        for done, (handle, path) in enumerate(zip(lazy.as_lazy(pixels).handles(), lazy.paths(pixels), strict=True), 1):
            try:
                yield self.answer(handle, path)[0]
            except UnreadableError as error:
                yield Prediction(path, error=error.reason)
            self._progress.counted("predicting", done, len(pixels))

    def answer(self, handle: Handle, path: str | None) -> tuple[Prediction, tuple[int, int]]:
        """Return the answer for one photo, and the photo's width and height."""
        predictor, framing = self._predictor, self._predictor.framing
        picture = as_picture(handle, _DECODE_SIDE, framing.grey_bits)
        size = _original_size(handle, picture)
        (whole,) = predictor.features_of([FramedPicture(handle, framing).pixels()])
        answer = replace(next(predictor.of_features(whole)), path=path)
        if self._find:
            answer = replace(answer, things=self._find(picture, size, whole))
        if self._explain:
            heat = heat_of(predictor, picture, whole).astype(float).round(3)
            answer = replace(answer, heat=tuple(map(tuple, heat.tolist())))
        if self._folder:
            file = drawing.saved(drawing.drawn(picture, size, answer), self._folder, path)
            answer = replace(answer, explanation=str(file))
        return answer, size


def evaluate_finding(
    model: Model, predictor: Predictor, scenes: Sequence[Scene], crops: int | None, strict: bool, progress: Progress
) -> FindingEvaluation:
    names = {name: model.present_name(name) for scene in scenes for name, _ in scene.things}
    if set(names.values()).isdisjoint(model.names):
        raise InputError(f"the model has none of these classes: {some([*map(repr, names)])}")
    looker = Looker(predictor, True if crops is None else crops, False, progress)
    photos, ids = list[tuple[Sequence[Thing], Truth]](), []
    for done, scene in enumerate(scenes, 1):
        try:
            answer, size = looker.answer(handle := Encoded(scene.path), scene.path)
            ids.append(fingerprint(handle.read()))
        except UnreadableError as error:
            if strict:
                raise InputError(f"a file cannot be used: {error}") from error
            progress.note(f"cannot use {error}")
        else:
            photos.append((answer.things or (), [(names[k], regions.in_pixels(box, size)) for k, box in scene.things]))
        progress.counted("finding things", done, len(scenes))
    if not any(name in model.names for _, truth in photos for name, _ in truth):
        raise InputError("none of the photos with things of the model's classes can be used")
    if learned := int(np.isin(ids, model.ledger.photo_ids).sum()):
        progress.note(f"the model has learned from {learned:,} of {plural(len(ids), 'photo')}, which flatters it")
    return evaluation_of(photos, model.names)


def _original_size(handle: Handle, picture: Image.Image) -> tuple[int, int]:
    """Return the size that a picture had before it was decoded at a smaller scale."""
    may_be_reduced = min(picture.size) >= _DECODE_SIDE
    if may_be_reduced and isinstance(handle, Encoded) and handle.upright and handle.box == regions.WHOLE:
        return upright_size(handle.source())[0]
    return picture.size
