"""Data sets that a Python program holds: torch's, Hugging Face's, or `Images`."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cafeboost.core.arrays import as_array
from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.given import as_pixels
from cafeboost.data.handles import as_picture
from cafeboost.data.images import Dataset, Images
from cafeboost.data.origins import Indexed, fingerprint
from cafeboost.data.sources.contents import Contents, Split, choose_test_split, to_dataset
from cafeboost.data.sources.parquet import LABEL_COLUMNS, corrected

_READ_TWICE = 16  # images, which is how a random transform shows
_IMAGE_KEYS = ("image", "img")
_ADVICE = "give it with no transform, since the recipe augments and normalises"


def dataset_of(data: Any, progress: Progress) -> Dataset:
    """Read one training set, a pair of it and a test set, or a mapping with `train` and `test`."""
    if isinstance(data, tuple | list) and len(data) == 2:
        data = dict(zip(("train", "test"), data, strict=True))
    splits = data if isinstance(data, Mapping) else {"train": data}
    if "train" not in splits:
        raise InputError(f"the data has no 'train' split, only {', '.join(map(repr, splits))}")
    name = _name(splits["train"])
    labelled = [key for key, each in splits.items() if each is not None and not _is_unlabelled(each)]
    tested = choose_test_split(Path(name), labelled, progress)
    if unused := [key for key, each in splits.items() if key not in ("train", tested) and each is not None]:
        progress.note(f"{name}: not using its {' or '.join(map(repr, unused))} split")
    train, names = _split(splits["train"], f"the training split of {name}", progress)
    test = _split(splits[tested], f"the test split of {name}", progress)[0] if tested else None
    if test and _shape(train) != _shape(test):  # they will be resized, as photos are
        train, test = (each._replace(pixels=lazy.as_lazy(each.pixels)) for each in (train, test))
    return to_dataset(name, Path(name), Contents(train, test, names), progress)


def _split(source: Any, subject: str, progress: Progress) -> tuple[Split, list[str] | None]:
    """Read one split. If it names its classes, its labels become those names, since another may number them anew."""
    if isinstance(source, Images):
        images = source.checked()
        return Split(images.pixels, np.array(images.names)[images.labels]), list(images.names)
    if isinstance(source, str) or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise InputError(
            f"{subject} must be `Images`, or a data set with a length and an index, unlike {type(source).__name__}"
        )
    source, keys, names = _columns(source, subject) if _is_hugging_face(source) else (source, None, _classes(source))

    def item(index: int) -> tuple[np.ndarray, Any]:
        return _pair(source[index], keys, f"item {index} of {subject}")

    if not all(np.array_equal(item(index)[0], item(index)[0]) for index in range(min(_READ_TWICE, len(source)))):
        raise InputError(f"{subject} gives another image each time; {_ADVICE}")
    labels, digests, pixels = [], [], None
    for index in range(count := len(source)):
        image, label = item(index)
        if index == 0 and count * image.size <= lazy.MOST_IN_MEMORY:
            pixels = np.empty((count, *image.shape), np.uint8)
        if pixels is not None and image.shape == pixels.shape[1:]:
            pixels[index] = image
        else:
            pixels = None
        labels.append(label)
        digests.append(fingerprint(image))
        progress.counted("reading images", index + 1, count)
    every = lazy.LazyImages(Indexed(lambda index: item(index)[0], np.array(digests, np.int64)), np.arange(count))
    rows = np.flatnonzero([label not in (None, -1) for label in labels])
    if len(rows) < count:
        progress.note(f"{subject}: left out {count - len(rows)} unlabelled of its images")
    given = [_named(labels[row], names, subject) for row in rows]
    return Split(every[rows] if pixels is None else pixels[rows], np.array(given)), names


def _pair(item: Any, keys: tuple[str, str] | None, subject: str) -> tuple[np.ndarray, Any]:
    if isinstance(item, Mapping):
        item = [item[key] for key in keys or (_first(each, item, subject) for each in (_IMAGE_KEYS, LABEL_COLUMNS))]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"{subject} must be an image and its label, and nothing else")
    image, label = item
    label = label.item() if getattr(label, "shape", None) in ((), (1,)) else label
    if not isinstance(label, str | Integral | None):
        raise InputError(f"{subject} has a label of type {type(label).__name__}, not one name or whole number")
    if "float" in str(getattr(image, "dtype", "")):
        image = as_array(image)
        if not (image.min() >= 0 and image.max() <= 1):
            raise InputError(f"{subject} has values outside 0 to 1; {_ADVICE}")
        image = np.rint(255 * image).astype(np.uint8)
    handle = next(lazy.as_lazy(as_pixels([image], Progress())).handles())
    return handle if isinstance(handle, np.ndarray) else np.atleast_3d(np.array(as_picture(handle))), label


def _first(keys: tuple[str, ...], among: Any, subject: str) -> str:
    for key in keys:
        if key in among:
            return key
    raise InputError(f"{subject} needs one of {', '.join(keys)}, and has {', '.join(map(str, among))}")


def _named(label: int | str, names: list[str] | None, subject: str) -> int | str:
    if names is None or isinstance(label, str):
        return label
    if label not in range(len(names)):
        raise InputError(f"{subject} has the label {label}, which is not among the {len(names)} named classes")
    return names[label]


def _is_hugging_face(source: Any) -> bool:
    return hasattr(source, "features") and hasattr(source, "with_format")


def _keys(source: Any, subject: str) -> tuple[str, str]:
    """Find a Hugging Face data set's image and label columns, as in its Parquet files."""
    kinds = {name: type(feature).__name__ for name, feature in source.features.items()}
    images, labels = ([name for name in kinds if kinds[name] == kind] for kind in ("Image", "ClassLabel"))
    only = (*labels,) if len(labels) == 1 else ()
    image = images[0] if len(images) == 1 else _first(_IMAGE_KEYS, kinds, subject)
    return image, _first(LABEL_COLUMNS + only, kinds, subject)


def _columns(source: Any, subject: str) -> tuple[Any, tuple[str, str], list[str] | None]:
    if source.format["type"] == "custom":
        raise InputError(f"{subject} has a transform; {_ADVICE}")
    keys = _keys(source, subject)
    names = getattr(source.features[keys[1]], "names", None)
    return source.with_format(None, columns=list(keys)), keys, names and corrected(names)


def _is_unlabelled(source: Any) -> bool:
    """Tell whether it is like ImageNet's test split on the Hub, whose labels are all -1."""
    if not (_is_hugging_face(source) and hasattr(source, "__len__")):
        return False
    return set(source.unique(_keys(source, "the data")[1])) <= {None, -1}


def _whole(source: Any) -> Any:
    """Look through torch's `Subset`."""
    return _whole(source.dataset) if hasattr(source, "dataset") and hasattr(source, "indices") else source


def _classes(source: Any) -> list[str] | None:
    whole = _whole(source)
    # Such a transform numbers the classes anew, so the names no longer fit.
    classes = None if getattr(whole, "target_transform", None) else getattr(whole, "classes", None)
    return list(classes) if isinstance(classes, list | tuple) and all(isinstance(x, str) for x in classes) else None


def _name(source: Any) -> str:
    return getattr(getattr(source, "info", None), "dataset_name", None) or type(_whole(source)).__name__.lower()


def _shape(split: Split) -> tuple[int, ...] | None:
    return None if isinstance(split.pixels, lazy.LazyImages) else split.pixels.shape[1:]
