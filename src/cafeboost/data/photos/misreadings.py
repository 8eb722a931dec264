"""Knows the signs that a source's folders are not its classes, where reading them so would teach nonsense.

Each error says what was seen, and then, after a semicolon, which flag settles it.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from cafeboost.core.errors import InputError
from cafeboost.data.photos import kinds, zips
from cafeboost.data.photos.listing import split_named, split_word
from cafeboost.data.photos.tree import Tree

_NAMES_OF_FILES = r"(jpe?g)?images?|imgs?|jpe?gs?|pngs?|data|annotations?"
_STORE = re.compile(rf"((train|val|test)[a-z]*[\W_])?({_NAMES_OF_FILES})([\W_]?(\d+|train|val|test))*", re.I)
_DATE = re.compile(r"(19|20)\d\d(\D(0\d|1[0-2]))(\D\d\d)?")
_MASK = re.compile(r"(?<![a-z])(masks?|gt|ground.?truth|seg|segmentations?|labels?|trimaps?)(?![a-z])(.?\d+$)?", re.I)
# By a file's extension: what shows that it holds boxes or outlines, and within how many bytes.
_BOXES = {
    "json": (rb'"bbox"\s*:\s*\[|"shape_type"', 50_000_000),  # COCO, which lists its photos first; LabelMe
    "xml": (rb"<(bndbox|box |polygon )", 50_000),  # VOC; CVAT
    "txt": (rb"\A\W*(?=.* 0\.\d*[1-9])\d+( +[01](\.\d+)?\b){4}", 200),  # YOLO
    "yaml": (rb"(?ms)\A(?=.*^names:)(?=.*^(train|val):.*?images)", 5_000),  # YOLO's list of classes
}
_BOXES["yml"] = _BOXES["yaml"]
_SAMPLED = 50  # files in each folder; a photo with nothing in it has no box


def refuse_unlikely(parent: Path, classes: list[Tree], depth: int) -> None:
    """Raise an error if these folders are probably no classes. `depth` is the flag that would insist on them."""
    if sign := _stores(classes) or _splits_inside(classes) or _masks(parent, classes):
        raise InputError(
            f"{parent}: {sign}; give the folder that holds only the classes, or --label NAME for one class, "
            f"or --depth {depth} if these folders are the classes"
        )


def is_store(folder: Tree) -> bool:
    """Tell whether a folder's whole name says that files are kept in it, rather than what they show."""
    return bool(_STORE.fullmatch(folder.name)) or folder.name.lower() in ("photos", "pictures")


def _stores(classes: list[Tree]) -> str | None:
    names = [each.name for each in classes]
    splits = {split_word(name) for name in names}
    # `photos` may be a class beside `documents`, `train` beside `bus`, and `valid` beside `invalid`.
    wrong = [name for name in names if _STORE.fullmatch(name) or name.lower() in ("test", "val", "validation")]
    all_wrong = all(is_store(each) or _DATE.fullmatch(each.name) for each in classes)
    if wrong or all_wrong or (None not in splits and len(splits) > 1):
        return f"{(wrong or names)[0]!r} does not look like the name of a class"
    return None


def _splits_inside(classes: list[Tree]) -> str | None:
    for each in classes:
        for folder in each.walk():
            if len({split_named(inner.name) for inner in folder.filled} - {None}) > 1:
                return f"{each.name!r} has splits of its own, whose test photos would be learned"
    return None


def _masks(parent: Path, classes: list[Tree]) -> str | None:
    """Look for a picture that is named after a photo and called a mask, by its own name or by a folder's."""
    paths = [picture.removeprefix(f"{parent}{os.sep}") for each in classes for picture in each.all_pictures()]
    masks = [path for path in paths if _MASK.search(path) and not kinds.extension(path).startswith("j")]  # not JPEG
    photos = {Path(path).stem for path in paths if not _MASK.search(path)} if masks else set()
    for path in masks:
        if _MASK.sub("", Path(path).stem).strip(" ._-") in photos:
            return f"{path} looks like the mask of another picture, and would be learned as a photo"
    return None


def find_boxes(top: Tree) -> Path | None:
    """Return a file below this folder that holds boxes, if there is one. COCO's comes first, then VOC's."""
    files = [Path(file) for folder in top.walk() for file in folder.texts[:_SAMPLED]]
    return next(
        (file for kind in _BOXES for file in files if kinds.extension(file.name) == kind and has_boxes(file)), None
    )


def has_boxes(path: Path) -> bool:
    if sign := _BOXES.get(kinds.extension(path.name)):
        with suppress(OSError):
            return bool(re.search(sign[0], zips.start_of(path, sign[1])))
    return False
