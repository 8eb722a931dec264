"""Shows which parts of a photo speak for its answer, by covering them in turn (Zeiler and Fergus, 2014)."""

import numpy as np
from PIL import Image

from cafeboost.answers.prediction import Predictor
from cafeboost.data import regions

CELLS = 5  # along each side
_RETRIED = 6
_GREY = "#808080"


def heat_of(predictor: Predictor, picture: Image.Image, whole: np.ndarray) -> np.ndarray:
    """Return how much each cell speaks for the best class, from 0 to 1, by the fall of its score when that is covered.

    Parts can stand in for each other, and then none counts for much alone. So the hottest cells are covered one after
    another, and each time the next few are tried again.
    """
    (scores,) = predictor.scores_of(whole)
    picture = picture.reduce(max(1, min(picture.size) // predictor.framing.decode_side))  # it is copied for each cell
    cells = np.arange(CELLS**2).reshape(CELLS, CELLS)

    def falls(hidden: list[int], tried: list[int]) -> np.ndarray:
        features = predictor.features_of([covered(picture, np.isin(cells, [*hidden, each])) for each in tried])
        return scores.max() - predictor.scores_of(np.concatenate(features))[:, scores.argmax()]

    alone = falls([], cells.ravel().tolist()).clip(min=0)
    order = (-alone).argsort(kind="stable").tolist()
    for place in range(1, CELLS):
        order.insert(place, order.pop(place + int(falls(order[:place], order[place:][:_RETRIED]).argmax())))
    heat = np.empty(cells.size)
    heat[order] = np.sort(alone)[::-1] / max(alone.max(), 1e-12)
    return heat.reshape(cells.shape)


def covered(picture: Image.Image, cells: np.ndarray) -> Image.Image:
    """Return a copy in which the true cells of a square grid are grey."""
    copy = picture.copy()
    for row, column in np.argwhere(cells):
        copy.paste(_GREY, regions.in_pixels(np.array([column, row, column + 1, row + 1]) / len(cells), copy.size))
    return copy
