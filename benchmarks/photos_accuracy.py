"""The default model's accuracy where no camera is tied to a class: five kinds of photo, thin classes and the audit.

DATA has `grocery` and `domains/NAME`, each with `train` and `test` class folders, and `grocery-catalogue`, with one
studio picture of each grocery class. Each photo is encoded once, and all that follows is the product's own code.
Accuracies are measured with the adjustment for task-induced bias and without it. RELEASED is any default model of
version 0.2.0, such as the one that photos.py makes, and gives the encoder to compare with.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from photos_features import (
    DEFAULT,
    FINAL,
    UNADJUSTED,
    FeatureCache,
    add_cache_option,
    fitted,
    in_updates,
    logistic_regression,
    named,
    percent,
    write,
)

from cafeboost import Progress, Recipe
from cafeboost.core.arrays import unit
from cafeboost.model.describing import texts_of, vectors_of
from cafeboost.model.photos import id_text
from cafeboost.review.audit import audit

SETS = ("grocery", "domains/coffee", "domains/omniglot", "domains/signdigits", "domains/elpv")
RECIPES = {"default": DEFAULT, "unadjusted": UNADJUSTED}
ON_THE_FINAL_FEATURE = {
    "lda": Recipe(preset="photos", lda={"layers": [], "spread": []}),
    **{name: Recipe(name, preset="photos") for name in ("ranpac", "ncm")},
}
DRAWS, GROUPS, MISFILED = 5, 4, 0.05


class Split(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.features[rows], self.labels[rows])

    def of_classes(self, labels: np.ndarray) -> "Split":
        return self.take(np.isin(self.labels, labels))

    def drawn(self, count: int, seed: int) -> "Split":
        """Return this many photos of each class."""
        order = np.random.default_rng(seed).permutation(len(self.labels))
        return self.take(np.concatenate([order[self.labels[order] == each][:count] for each in np.unique(self.labels)]))

    def likeness(self) -> np.ndarray:
        """Return the cosines between the class means."""
        means = unit(np.stack([self.features[self.labels == each].mean(0) for each in np.unique(self.labels)]))
        return means @ means.T


def sides(cache: FeatureCache, folder: Path, validation: bool) -> tuple[Split, Split]:
    """Return the photos to learn and to test on. For validation, the last third of each class's files is tested."""
    train = Split(*cache.of_classes(folder / "train")[:2])
    if not validation:
        return train, Split(*cache.of_classes(folder / "test")[:2])
    tested = np.concatenate([3 * np.arange(size) >= 2 * size for size in np.bincount(train.labels)])
    return train.take(~tested), train.take(tested)


def in_groups(train: Split, test: Split, groups: list[np.ndarray]) -> float:
    """Learn the groups of classes one after the other, and return the accuracy at the end."""
    model = in_updates([train.of_classes(group) for group in groups])
    return percent(named(model, test.features) == test.labels)


def whole_set(train: Split, test: Split) -> dict[str, float]:
    def accuracy(recipe: Recipe, width: int | None = None) -> float:
        model = fitted(recipe, train.features[:, :width], train.labels, calibrate=False)
        return percent(named(model, test.features[:, :width]) == test.labels)

    likeness, labels = train.likeness(), np.unique(train.labels)
    by_likeness = np.linalg.eigh(likeness).eigenvectors[:, -2].argsort()
    return {
        "classes": len(labels),
        "photos": len(train.labels),
        "test_photos": len(test.labels),
        **{name: accuracy(recipe) for name, recipe in RECIPES.items()},
        **{name: accuracy(recipe, FINAL.stop) for name, recipe in ON_THE_FINAL_FEATURE.items()},
        "logistic_regression": percent(logistic_regression(*train)(test.features) == test.labels),
        "one_class_at_a_time": in_groups(train, test, np.split(labels, len(labels))),
        "similar_classes_together": in_groups(train, test, np.array_split(by_likeness, GROUPS)),
    }


def encoders(new: tuple[Split, Split], old: tuple[Split, Split]) -> dict[str, float]:
    """Compare with the released encoder, and with a model that got the new one without its photos."""

    def accuracy(features: np.ndarray, test: Split) -> float:
        return percent(named(fitted(DEFAULT, features, new[0].labels, calibrate=False), test.features) == test.labels)

    half_learned_later = np.where(new[0].labels[:, None] % 2, new[0].features, old[0].features)
    return {
        "released": accuracy(old[0].features, old[1]),
        "upgraded": accuracy(old[0].features, new[1]),
        "upgraded_half_way": accuracy(half_learned_later, new[1]),
    }


class Grocery:
    def __init__(self, cache: FeatureCache, data: Path, validation: bool) -> None:
        self.train, self.test = sides(cache, data / "grocery", validation)
        catalogue = cache.of_classes(data / "grocery-catalogue")
        self.catalogue, self.labels = Split(*catalogue[:2]), catalogue.labels
        self.words = vectors_of(DEFAULT, dict(enumerate(texts_of(catalogue.names).values())), Progress())

    def thin_classes(self) -> Iterator[dict[str, Any]]:
        order = np.random.default_rng(0).permutation(self.labels)
        cases = {
            "quarter": (np.split(order, 4), ("name", "catalogue", "photo", "two photos")),
            "one": (np.split(order[:10], 10), ("name", "catalogue")),
            "beside one large": (np.split(order[:24], 8), ("photo", "catalogue")),
        }
        for case, (groups, kinds) in cases.items():
            for kind in kinds:
                found = {name: self.thin(recipe, kind, groups, "large" in case) for name, recipe in RECIPES.items()}
                yield {"case": case, "kind": kind, "models": len(groups), **found}

    def thin(self, recipe: Recipe, kind: str, groups: list[np.ndarray], one_large: bool) -> dict[str, float]:
        """Make each group of classes thin in turn. With `one_large`, all the others are one class."""
        own, others = [], []
        for seed, group in enumerate(groups):
            rest, relabel = np.setdiff1d(self.labels, group), np.zeros_like(self.labels)
            relabel[rest] = 0 if one_large else np.arange(len(rest))
            relabel[group] = relabel.max() + 1 + np.arange(len(group))
            count = {"name": 0, "photo": 1, "two photos": 2}.get(kind)
            pictures = (self.catalogue if count is None else self.train.drawn(count, seed)).of_classes(group)
            features, labels = map(np.concatenate, zip(self.train.of_classes(rest), pictures, strict=True))
            words = {int(relabel[each]): self.words[each] for each in group if kind == "name"}
            model = fitted(recipe, features, relabel[labels], words)
            hits, is_thin = (
                named(model, self.test.features) == relabel[self.test.labels],
                np.isin(self.test.labels, group),
            )
            own.append(hits[is_thin])
            others.append(hits[~is_thin])
        return {"thin": percent(np.concatenate(own)), "others": percent(np.concatenate(others))}

    def few(self, count: int, recipe: Recipe, with_names: bool) -> float:
        """Give every class the same few photos."""
        trains = (self.train.drawn(count, seed) for seed in range(DRAWS if count else 1))
        models = (fitted(recipe, *train, self.words if with_names else None, calibrate=False) for train in trains)
        return percent([named(model, self.test.features) == self.test.labels for model in models])

    def misfiled(self) -> dict[str, float]:
        """File some photos under the class that is most like their own, and look for them in the audit's list."""
        (features, labels), found = self.train, []
        alike, count = (self.train.likeness() - 2 * np.eye(len(self.labels))).argmax(1), round(MISFILED * len(labels))
        for seed in range(DRAWS):
            rows, wrong = np.random.default_rng(seed).choice(len(labels), count, replace=False), labels.copy()
            wrong[rows] = alike[labels[rows]]
            model = fitted(DEFAULT, features, wrong)
            truth = {id_text(model.ledger.ids[row]): str(labels[row]) for row in rows}
            suspects = audit(model, Progress()).suspects
            first = sum(each.id in truth for each in suspects[:count])
            found.append([first / count, sum(truth.get(each.id) == each.suggested for each in suspects) / count])
        return {
            "photos": len(labels),
            "misfiled": count,
            "at_the_top": percent(np.array(found)[:, 0]),
            "listed_with_the_right_class": percent(np.array(found)[:, 1]),
            "suspects_when_clean": len(audit(fitted(DEFAULT, *self.train), Progress()).suspects),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("released", type=Path, metavar="RELEASED")
    parser.add_argument("--validation", action="store_true", help="read no test photo")
    parser.add_argument("--out", type=Path, help="write the figures to this JSON file")
    add_cache_option(parser)
    options = parser.parse_args()
    grocery = Grocery(options.cache, options.data, options.validation)
    caches, sets = (options.cache, FeatureCache(options.cache.folder / "released", options.released)), {}
    for name in SETS:
        new, old = (sides(cache, options.data / name, options.validation) for cache in caches)
        sets[Path(name).name] = whole_set(*new) | encoders(new, old)
    few = {name: {count: grocery.few(count, recipe, False) for count in (1, 2, 5)} for name, recipe in RECIPES.items()}
    few["with_names"] = {count: grocery.few(count, DEFAULT, True) for count in (0, 1, 2, 5)}
    figures = {"sets": sets, "thin": list(grocery.thin_classes()), "few": few, "audit": grocery.misfiled()}
    write({"recipe": DEFAULT.to_json(), **figures}, options.out)


if __name__ == "__main__":
    main()
