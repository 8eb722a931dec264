"""Lists photos that are labelled by the folders they are in."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from cafeboost.core.errors import InputError
from cafeboost.core.progress import Progress
from cafeboost.core.words import plural, some
from cafeboost.data.boxes import scenes
from cafeboost.data.names import class_name, nfc
from cafeboost.data.photos import kinds, label_files, misreadings, table, tree
from cafeboost.data.photos.listing import SPLITS, Listed, Listing, Photo, Reading, is_container, split_named, split_word
from cafeboost.data.photos.tree import Tree

_UNLABELLED = re.compile(r"no_label|_?unlabell?ed", re.I)  # as CVAT, FiftyOne and Roboflow call it
_TABLES = (".csv", ".tsv", ".json", ".jsonl")


def read(top: Tree, progress: Progress, reading: Reading) -> Listed:
    tree.note_skipped(top, progress)
    files, wrappers = label_files.find(top), _wrappers(top)
    by_name = reading.label or reading.depth or _sorting(wrappers[-1])
    if sign := None if by_name else misreadings.find_boxes(top):  # a table may still have a label for each photo
        files = [each for each in files if each.suffix in (".csv", ".tsv", ".jsonl")]
    # A zip's lone folder with pictures may be no class either, but the export's own folder.
    homes = wrappers + (wrappers[-1].filled if len(wrappers[-1].filled) == 1 and top.path.is_file() else [])
    choices = ((root, label_files.choose(root, files, reading)) for root in homes if not by_name)
    root, tables = next((each for each in choices if each[1]), (top, []))
    if sign and not tables:
        progress.note(f"{top.path}: reading its boxes; --depth or --label takes whole photos instead")
        return scenes.read_folder(top, sign, progress, reading).listed()
    if unused := [str(each.relative_to(top.path)) for each in files if each not in tables]:
        progress.note(
            f"{top.path}: not using {some(unused, 10)}; to take labels or splits from a table, give it as SOURCE"
        )
    if tables:
        return label_files.read(root, tables, progress, reading)
    reading.refuse(f"{top.path}, where no table has the labels", *reading.given.keys() - {"label", "depth"})
    return _read_folders(wrappers, progress, reading)


def classes_of(paths: Iterable[str]) -> dict[str, list[str]]:
    """Return each class's training pictures among these relative paths.

    No file is opened. Pictures whose folders name no class are listed under the name "".
    """
    top = tree.of_paths(paths)
    root = (wrappers := _wrappers(top))[-1]
    if not (pictures := top.all_pictures()):
        return {}
    if all(misreadings.is_store(each) and not each.filled for each in root.filled) and not root.filled[1:]:
        if tables := [file for folder in top.walk() for file in folder.texts if file.endswith(_TABLES)]:
            raise InputError(f"the labels seem to be in {tables[0]}; give this folder to `cafeboost learn`")
        return {"": pictures}
    splits = _read_folders(wrappers, Progress(), Reading()).splits
    if "train" not in splits:
        raise InputError(f"there are only {' and '.join(splits)} photos, and none to train on")
    classes: dict[str, list[str]] = {}
    for photo in (photo for photo in splits["train"] if not photo.placeholder):
        classes.setdefault(photo.name, []).append(photo.path)
    return classes


def find_pictures(paths: Iterable[str | os.PathLike[str]], progress: Progress) -> list[str]:
    """Replace each folder by the pictures below it; any other path stays as given."""
    found: list[str] = []
    for path in (os.fspath(each) for each in paths):
        # Unlike `Path.is_dir`, this never raises and does not take "" for the current folder.
        found += tree.note_skipped(tree.scan(Path(path)), progress).all_pictures() if os.path.isdir(path) else [path]  # noqa: PTH112
    return found


def _read_folders(wrappers: list[Tree], progress: Progress, reading: Reading) -> Listed:
    top, root, depth = wrappers[0], wrappers[-1], reading.depth
    if reading.label:
        photos = [Photo(picture, reading.label) for picture in top.all_pictures()]
        return Listed({"train": photos}, f"every photo in {top.path} is of the class {reading.label!r}")
    if (marker := _sorting(root)) and not depth:
        return Listed({"train": _read_sorted(root, marker, progress)}, f"{root.path} was sorted by `predict`")
    splits = _splits(root)
    if depth and not splits:
        wrappers, root = [top], top
    for level, (outer, inner) in enumerate(zip(wrappers, wrappers[1:], strict=False), 1):  # noqa: RUF007
        _note_unused(outer, [inner], progress)
        other = "" if splits else f"; if it is a class itself, give --depth {level}"
        progress.note(f"{outer.path}: going into {inner.name!r}, the only folder with pictures{other}")
    if splits:
        _note_unused(root, list(splits.values()), progress)
    listing: Listing = {}
    for split, folder in (splits or {"train": root}).items():
        inner, *others = folder.filled or [folder]
        if splits and not (depth or others or folder.pictures or inner.pictures) and _is_empty_name(inner, folder.name):
            _note_unused(folder, [inner], progress)
            progress.note(f"{folder.path}: going into {inner.name!r}, the only folder with pictures")
            folder = inner
        taught = {photo.name for photo in listing.get("train", ())}
        if taught and all(_is_empty_name(each) and each.name not in taught for each in folder.filled):
            count = plural(len(folder.all_pictures()), "picture")
            progress.note(f"{folder.path}: left out this split, which has {count} but no class folders")
        else:
            listing[split] = _read_classes(folder, depth, progress)
            if not depth:
                classes = [each for each in folder.filled if not _UNLABELLED.fullmatch(each.name)]
                misreadings.refuse_unlikely(folder.path, classes, 1 if splits else len(wrappers))
                _note_doubts(folder, progress)
    which = {None: "folder in", -1: "folder that holds photos below"}.get(depth, f"folder at depth {depth} below")
    return Listed(listing, f"each {which} {some([str(each.path) for each in splits.values() or [root]])} is a class")


def _wrappers(top: Tree) -> list[Tree]:
    """Return the folders from the top down to the one that holds the classes or the splits."""
    return [top, *_wrappers(top.filled[0])] if _is_wrapped(top) else [top]


def _is_wrapped(root: Tree) -> bool:
    """Tell whether the only sub-folder merely wraps the classes. If it holds pictures itself, it is a class."""
    if len(root.filled) != 1 or _sorting(root):
        return False
    (inner,) = root.filled
    holds_splits = any(map(_holds_classes, _splits(inner).values()))
    return holds_splits or not (inner.pictures or split_named(inner.name))


def _holds_classes(folder: Tree) -> bool:
    """Tell whether most of a folder's pictures are in its sub-folders."""
    return len(folder.all_pictures()) > 2 * len(folder.pictures)


def _is_empty_name(folder: Tree, parent: str = "") -> bool:
    return folder.name in (parent, "unknown") or is_container(folder.name) or bool(_UNLABELLED.fullmatch(folder.name))


def _splits(root: Tree) -> dict[str, Tree]:
    named = [(split, folder) for folder in root.filled if (split := split_named(folder.name))]
    if len(named) == 1 < len(root.filled) and not _holds_classes(named[0][1]):
        return {}  # bus, car, train
    if not named:
        # seg_train and seg_test, or train_images and test_images: telling only as a pair.
        paired = [each for each in root.filled if _holds_classes(each) or is_container(each.name)]
        if len(dict(named := [(split, each) for each in paired if (split := split_word(each.name))])) < 2:
            return {}
    splits: dict[str, Tree] = {}
    for split, folder in sorted(named, key=lambda pair: SPLITS.index(pair[0])):
        if (first := splits.setdefault(split, folder)) is not folder:
            raise InputError(f"{root.path}: {first.name!r} and {folder.name!r} are both the {split} split; keep one")
    return splits


def _read_classes(parent: Tree, depth: int | None, progress: Progress) -> list[Photo]:
    classes, loose = [parent], []
    for _ in range(min(abs(depth or 1), 100)):
        loose += [picture for folder in classes for picture in folder.pictures]
        classes = [inner for folder in classes for inner in folder.folders]
    if depth == -1:
        classes = [Tree(each.path, each.pictures) for folder in classes for each in folder.walk() if each.pictures]
    if unlabelled := [each for each in classes if _UNLABELLED.fullmatch(each.name)]:
        progress.note(f"left out {some([str(k.path) for k in unlabelled])}; --label NAME learns a folder as one class")
    classes = [each for each in classes if not _UNLABELLED.fullmatch(each.name)]
    if not any(each.all_pictures() for each in classes):
        raise InputError(
            f"{parent.path}: holds {plural(len(parent.all_pictures()), 'picture')} but no class folders"
            f"{f' at depth {depth}' if depth else ''}; each class needs its own folder, or give --label NAME for one"
        )
    if loose:
        names = some([Path(picture).name for picture in loose])
        progress.note(f"{parent.path}: left out {plural(len(loose), 'picture')} in no class folder: {names}")
    return [photo for folder in classes for photo in _photos(folder, folder.name)]


def _photos(folder: Tree, name: str) -> list[Photo]:
    name = class_name(name, where=folder.path.parent)
    return [Photo(each, name) for each in folder.all_pictures()] or [Photo(str(folder.path), name, placeholder=True)]


def _note_unused(parent: Tree, used: list[Tree], progress: Progress) -> None:
    unused = [f"{k.name!r} ({plural(len(k.all_pictures()), 'picture')})" for k in parent.folders if k not in used]
    if unused := unused + [Path(picture).name for picture in parent.pictures]:
        beside = ", ".join(repr(folder.name) for folder in used)
        progress.note(f"{parent.path}: not using what lies beside {beside}: {some(unused, 20)}")


def _note_doubts(root: Tree, progress: Progress) -> None:
    """Say which reading was taken where a layout has two, and the flag for the other."""
    filled = root.filled
    if odd := [repr(k.name) for k in filled if is_container(k.name)]:
        progress.note(
            f"{root.path}: {some(odd)} taken as a class, not a split; if all are of one class, give --label NAME"
        )
    if nested := [f"{folder.name}/{inner.name}" for folder in filled for inner in folder.filled]:
        progress.note(
            f"{root.path}: {some(nested, 3)} taken as part of the class above; if the inner folders are the classes, "
            "give --depth -1"
        )


def _sorting(root: Tree) -> str | None:
    return next((file for file in root.texts if file.endswith(kinds.SORTED)), None)


def _read_sorted(root: Tree, marker: str, progress: Progress) -> list[Photo]:
    """Read what `predict --sort-into` wrote. Its marker has the names that a folder's name cannot hold."""
    about = json.loads(table.read_text(Path(marker), "utf-8", progress))
    names = {nfc(folder): name for folder, name in about["classes"].items()}
    classes = [folder for folder in root.filled if folder.name != about["unsure"]]
    if left := len(root.all_pictures()) - sum(len(folder.all_pictures()) for folder in classes):
        progress.note(f"{root.path}: left out {plural(left, 'picture')} still in {about['unsure']} or in no folder")
    if not classes:
        raise InputError(f"{root.path}: has no photo in a class folder yet")
    return [photo for folder in classes for photo in _photos(folder, names.get(folder.name, folder.name))]
