"""Reads an export of boxes: finds each annotation's photo and split, and puts its boxes on the upright photo."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np

from cafeboost.core.errors import InputError, cause
from cafeboost.core.progress import Progress
from cafeboost.core.words import plural, some
from cafeboost.data import regions
from cafeboost.data.boxes import formats
from cafeboost.data.boxes.formats import Annotation
from cafeboost.data.names import class_name, nfc
from cafeboost.data.photos import kinds, misreadings, table, tree
from cafeboost.data.photos.decode import UnreadableError, upright_size
from cafeboost.data.photos.listing import SPLITS, Listed, Photo, Reading, split_named, split_word
from cafeboost.data.photos.tree import Tree

_FORMATS = {"json": "COCO", "xml": "VOC", "txt": "YOLO", "yaml": "YOLO", "yml": "YOLO"}
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_ASPECT_TOLERANCE = 0.02
# By EXIF's orientation: which of x and y run backwards, once the two have changed places.
_TURNS = {5: (0, 0), 6: (1, 0), 7: (1, 1), 8: (0, 1)}


class Scene(NamedTuple):
    """A photo with the things in it, which may be none."""

    path: str
    things: list[tuple[str, regions.Box]]


class Export(NamedTuple):
    splits: dict[str, list[Scene]]
    sentence: str

    def listed(self) -> Listed:
        """List each box as a photo of its class."""
        splits = {
            split: [Photo(scene.path, name, box=box) for scene in scenes for name, box in scene.things]
            for split, scenes in self.splits.items()
        }
        return Listed({split: photos for split, photos in splits.items() if photos}, self.sentence)


def read_folder(top: Tree, sign: Path, progress: Progress, reading: Reading) -> Export:
    """Read all of a folder's boxes that are in the format of the file `sign`."""
    reading.refuse(f"{top.path}, which holds boxes", *reading.given)
    return _read(top, _texts(top), sign, progress)


def read_file(file: Path, progress: Progress, reading: Reading) -> Export:
    """Read one file of boxes, or with YOLO's `data.yaml` all that lie beside it."""
    reading.refuse(f"{file}, which holds boxes", *reading.given.keys() - {"images"})
    home = file.absolute().parent if file.parent == Path() else file.parent
    if reading.images is None and re.match("annot|label", home.name, re.I):
        home = home.parent
    top = tree.scan(home if reading.images is None else Path(reading.images).expanduser())
    if _FORMATS[kinds.extension(file.name)] != "YOLO":
        return _read(top, [file], file, progress, alone=True)
    texts = _texts(top if reading.images is None else tree.scan(home))
    if file.suffix == ".txt":
        return _read(top, [file, *filter(_has_names, texts)], file, progress, alone=True)
    return _read(top, [file, *(each for each in texts if not _has_names(each))], file, progress)


def _read(top: Tree, files: list[Path], sign: Path, progress: Progress, alone: bool = False) -> Export:
    kind, pictures = _FORMATS[kinds.extension(sign.name)], _Pictures(top)
    settings = _yolo_settings(sign, files, progress) if kind == "YOLO" else {}
    things, stated, missing, empty = dict[str, list[Any]](), {}, [], []
    for annotation in _annotations(kind, files, settings, pictures, progress):
        if (path := pictures.of(annotation)) is None:
            missing.append(f"{annotation.photos[0]} ({annotation.file})")
            continue
        placed = _placed(annotation, path)
        things.setdefault(path, []).extend((name, box) for name, box in placed if box)
        empty += [f"{name!r} in {path}" for name, box in placed if not box]
        stated[path] = split_word(annotation.file.stem) if kind == "COCO" and not alone else None
    if missing and not things:
        raise InputError(
            f"{top.path}: has none of the photos that the boxes are of, such as {missing[0]}; see --images"
        )
    if not any(things.values()):
        raise InputError(f"{sign}: no box lies in its photo") if things else formats.unsupported(sign)
    if missing:
        progress.note(f"left out the boxes of {plural(len(missing), 'photo')} that cannot be found: {some(missing, 3)}")
    if empty:
        progress.note(f"left out boxes that are empty or outside their photo, {len(empty):,} in all: {some(empty, 3)}")
    if not alone and (bare := [each for each in top.all_pictures() if each not in things]):
        if kind == "YOLO":  # whose custom is to write no file for a photo with nothing in it
            things |= {each: [] for each in bare}
        progress.note(f"{top.path}: no file has boxes for {plural(len(bare), 'picture')}: {some(bare, 3)}")

    places = _places(settings)
    listed, splits = _listed_splits(files, places, progress), defaultdict(list)
    for path, own in things.items():
        folders = Path(path).parent.relative_to(top.path)
        split = stated.get(path) or _split_in(places, folders) or split_word(str(folders)) or listed.get(_stem(path))
        splits["train" if alone else split or "train"].append(Scene(path, list(dict.fromkeys(own))))
    sentence = f"{sign if alone else top.path} has boxes in {kind}'s format, and each counts as a photo of its class"
    return Export({split: splits[split] for split in SPLITS if split in splits}, sentence)


class _Pictures:
    """Finds a photo by its name, since an export's paths are mostly those of another computer."""

    def __init__(self, top: Tree) -> None:
        self._top, self.by_name = top.path, defaultdict[str, list[str]](list)
        for path in top.all_pictures():
            for name in {_stem(path), nfc(Path(path).name).casefold()}:
                self.by_name[name].append(path)

    def of(self, annotation: Annotation) -> str | None:
        for photo in annotation.photos:
            given = PurePosixPath(nfc(photo).casefold().replace("\\", "/"))
            if len(found := self.by_name.get(given.name, [])) > 1:
                ranked = sorted((self._nearness(each, given, annotation.file), each) for each in found)
                if ranked[-1][0] == ranked[-2][0]:
                    raise InputError(f"{annotation.file}: its boxes may be of {ranked[-2][1]} or of {ranked[-1][1]}")
                return ranked[-1][1]
            if found:
                return found[0]
        return None

    def _nearness(self, path: str, given: PurePosixPath, file: Path) -> tuple[int, ...]:
        own, other = (Path(os.path.relpath(each, self._top)) for each in (path, file))
        has_ending = Path(str(own).casefold()).parts[-len(given.parts) :] == given.parts
        split = split_word(str(other if file.suffix == ".json" else other.parent)) or "train"
        shared = len(set(own.parent.parts) & set(other.parent.parts))
        return has_ending, (split_word(str(own.parent)) or "train") == split, shared, own.parent == other.parent


def _annotations(
    kind: str, files: list[Path], settings: dict[str, Any], pictures: _Pictures, progress: Progress
) -> Iterator[Annotation]:
    parse: Callable[[Path], Iterable[Annotation]] = formats.voc
    own = [each for each in files if _FORMATS.get(kinds.extension(each.name)) == kind and not _has_names(each)]
    if kind == "COCO":
        own, parse = list(filter(misreadings.has_boxes, own)), partial(formats.coco, progress=progress)
    elif kind == "YOLO":
        own = [each for each in own if _stem(each) in pictures.by_name or misreadings.has_boxes(each)]
        points = "kpt_shape" in settings
        parse = partial(formats.yolo, names=settings["names"], has_keypoints=points, progress=progress)
    for file in own:
        try:
            yield from parse(file)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, ParseError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else cause(error)
            raise InputError(f"{file}: cannot be read as {kind}'s boxes: {fault}") from error


def _placed(annotation: Annotation, path: str) -> list[tuple[str, regions.Box | None]]:
    """Return each box's class and its place in the upright photo."""
    names = [class_name(name, where=annotation.file) for name, _ in annotation.boxes]
    corners = np.array([box for _, box in annotation.boxes]).reshape(-1, 2, 2)
    if not np.isfinite(corners).all():
        raise InputError(f"{annotation.file}: the boxes of {path} are not all numbers")
    try:
        size, orientation = upright_size(path)
    except UnreadableError:  # it is reported when it is used, like any other
        return [(name, regions.WHOLE) for name in names[:1]]
    if annotation.size:
        stated = annotation.size if min(annotation.size) > 0 else size
        corners, stretch = corners / stated, np.divide(stated, size)
        if not _are_alike(*stretch):
            if not (orientation in _TURNS and _are_alike(*np.divide(stated[::-1], size))):
                raise InputError(
                    f"{annotation.file}: its boxes are for {stated[0]:g} x {stated[1]:g} pixels, "
                    f"but {path} has {size[0]} x {size[1]}"
                )
            corners = abs(_TURNS[orientation] - corners[..., ::-1])  # the tool showed the photo on its side
    boxes = (np.sort(corners, axis=1) * size).reshape(-1, 4)
    return [(name, regions.in_shares(box, size)) for name, box in zip(names, boxes, strict=True)]


def _are_alike(one: float, other: float) -> bool:
    return abs(one / other - 1) <= _ASPECT_TOLERANCE


def _yolo_settings(sign: Path, files: list[Path], progress: Progress) -> dict[str, Any]:
    lists = sorted(filter(_has_names, files), key=lambda each: each.suffix not in (".yaml", ".yml"))
    found = {file: each for file in lists if (each := formats.yolo_settings(file, progress))["names"]}
    if not found:
        raise InputError(f"{sign}: has YOLO's boxes, but no data.yaml or classes.txt names their classes")
    (first, settings), *others = found.items()
    for file, other in others:
        if file.suffix == first.suffix and other["names"] != settings["names"]:
            raise InputError(f"{first} and {file} name different classes; give the folder of one of them")
    return settings


def _has_names(file: Path) -> bool:
    return file.name in _NAME_LISTS or file.suffix in (".yaml", ".yml")


def _places(settings: dict[str, Any]) -> dict[str, str]:
    """Return the split of each folder or list that a `data.yaml` names. One that is named twice is learned."""
    named = ((place, split) for split in reversed(SPLITS) for place in np.atleast_1d(settings.get(split, [])).tolist())
    return {str(place).replace("\\", "/").strip("./"): split for place, split in named}


def _split_in(places: dict[str, str], folders: Path) -> str | None:
    """Go by the fullest name that fits, since `images` also fits `images/held` and `held/images`."""
    here = f"/{folders.as_posix()}/"
    if fitting := [place for place in places if f"/{place}/" in here]:
        return places[max(fitting, key=lambda place: place.count("/"))]
    from_elsewhere = [split for place, split in places.items() if f"{place}/".endswith(here)]
    return from_elsewhere[0] if len(from_elsewhere) == 1 else None


def _listed_splits(files: list[Path], places: dict[str, str], progress: Progress) -> dict[str, str]:
    """Return the split of each photo that a file like `train.txt` lists. VOC has such lists for other tasks too."""
    named = {PurePosixPath(place).name: split for place, split in places.items()}
    texts = (each for each in files if each.suffix == ".txt")
    lists = {each: split for each in texts if (split := named.get(each.name) or split_named(each.stem))}
    main, splits = [each for each in lists if each.parent.name == "Main"], {}
    for file in sorted(main or lists, key=lambda each: lists[each] == "train"):
        for line in map(str.strip, table.read_text(file, None, progress).replace("\\", "/").splitlines()):
            splits[_stem(line if kinds.is_picture_name(line) else f"{line}.jpg")] = lists[file]
    return splits


def _texts(top: Tree) -> list[Path]:
    return [Path(file) for folder in top.walk() for file in folder.texts]


def _stem(path: str | Path) -> str:
    return nfc(Path(path).stem).casefold()
