"""Data sets by name or by path."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from cafeboost.core.errors import InputError, unknown
from cafeboost.core.progress import Progress
from cafeboost.data.boxes import scenes
from cafeboost.data.images import Dataset, Images
from cafeboost.data.photos import folders, kinds, manifests, misreadings, tree, zips
from cafeboost.data.photos.listing import Listed, Listing, Photo, Reading, check_classes
from cafeboost.data.sources import cifar, cub, idx, imagenet, imagenet_r, npz, parquet, photos
from cafeboost.data.sources.catalogue import CATALOGUE, obtain
from cafeboost.data.sources.contents import Contents, choose_test_split, errors_of, to_dataset

NAMED = {name: known.description for name, known in CATALOGUE.items()}
# Each has `recognises(path)`, a quick look, and `read(path, progress)`. The first that recognises a path reads it.
PACKED = {parquet: "Parquet", npz: ".npz", idx: "a folder of IDX files", cifar: "CIFAR"}
# These are picture files, so a flag that says how to read them makes them plain class folders.
OF_PICTURES = {imagenet: "ImageNet", cub: "CUB-200", imagenet_r: "ImageNet-R"}
FORMATS = OF_PICTURES | PACKED
_NO_FLAGS = Reading()
_LARGE = ("cub200", "imagenet-r")  # a local folder of such a name spares a download of gigabytes


def load_dataset(source: str | os.PathLike[str], progress: Progress | None = None, strict: bool = False) -> Dataset:
    """Read a data set given by one of the names in `NAMED`, or by the path of a file or a folder."""
    progress = progress or Progress()
    name, path, contents, _ = _read(source, progress, _NO_FLAGS)
    if isinstance(contents, Contents):
        return to_dataset(name, path, contents, progress)
    return photos.to_dataset(name, path, contents, strict, progress)


def read_images(
    source: str | os.PathLike[str],
    split: str,
    strict: bool,
    progress: Progress,
    verify: bool = True,
    flags: Reading = _NO_FLAGS,
) -> tuple[Images, str]:
    """Return the `train` or the `test` split, and a sentence on how the source was understood.

    A source without splits is both. `verify` decodes each file first.
    """
    name, path, contents, sentence = _read(source, progress, flags)
    if not isinstance(contents, Contents):
        return photos.to_images(path, contents, split, strict, progress, verify), sentence
    dataset = to_dataset(name, path, contents, progress)
    return dataset.test if split == "test" and dataset.test else dataset.train, sentence


def read_scenes(source: str | os.PathLike[str], progress: Progress, flags: Reading = _NO_FLAGS) -> list[scenes.Scene]:
    """Return the photos of an export of boxes, or of its test split, with the things in each."""
    with errors_of(path := _existing(source)):
        top = tree.note_skipped(tree.scan(path), progress) if path.is_dir() or zips.around(path) else None
        if top and (sign := misreadings.find_boxes(top)):
            export = scenes.read_folder(top, sign, progress, flags)
        elif not top and misreadings.has_boxes(path):
            export = scenes.read_file(path, progress, flags)
        else:
            raise InputError(f"{path}: has no boxes in the format of COCO, YOLO or VOC, to compare the found ones with")
    labelled = [split for split, own in export.splits.items() if any(each.things for each in own)]
    return export.splits[choose_test_split(path, labelled, progress) or "train"]


def _read(
    source: str | os.PathLike[str], progress: Progress, flags: Reading
) -> tuple[str, Path, Contents | Listing, str]:
    if isinstance(source, str) and source in CATALOGUE and not (source in _LARGE and Path(source).exists()):
        name, path, class_names = source, obtain(source, progress), CATALOGUE[source].class_names
    else:
        path, class_names = _existing(source), None
        name = path.resolve().name if path.name in ("", "..") else path.name
    with errors_of(path):
        kind = _recognise(path, PACKED if flags.given else FORMATS)
        root = tree.scan(path) if path.is_dir() and kind not in OF_PICTURES else None
        if kind and root and (root.filled or root.pictures):  # either the pictures or the packed files are strays
            try:
                contents = _read_packed(path, kind, progress, flags)
                progress.note(f"{path}: read as {FORMATS[kind]}; to learn the pictures in it, give --depth or --label")
                return name, path, contents, f"{path} is {FORMATS[kind]}"
            except InputError as error:
                kind = None
                progress.note(f"reading the pictures instead: {error}")
        if not kind and (listed := _read_photos(path, root, progress, flags)):
            check_classes(path, listed.splits, progress)
            return name, path, *listed
        path, kind = (path, kind) if kind else _below(path)
    contents = _read_packed(path, kind, progress, flags)
    return name, path, contents._replace(names=class_names or contents.names), f"{path} is {FORMATS[kind]}"


def _read_packed(path: Path, kind: ModuleType, progress: Progress, flags: Reading) -> Contents:
    with errors_of(path):
        if kind is parquet and flags.given.keys() == {"label_column"}:
            return parquet.read(path, progress, flags.label_column)
        flags.refuse(f"{path}, which is {FORMATS[kind]}", *flags.given)
        return kind.read(path, progress)


def _read_photos(path: Path, root: tree.Tree | None, progress: Progress, flags: Reading) -> Listed | None:
    if root:
        return folders.read(root, progress, flags) if root.filled or root.pictures else None
    if kinds.is_picture_name(path.name):
        if not flags.label:
            raise InputError(f"{path}: is one photo; give its class with --label NAME")
        flags.refuse("one photo", *flags.given.keys() - {"label"})
        return Listed({"train": [Photo(str(path), flags.label)]}, f"{path} is a photo of {flags.label!r}")
    if (archive := zips.around(path)) and not {"xl", "mimetype"} & archive.folders.get(path, {}).keys():  # a workbook
        if not archive.is_utf8:
            progress.note(f"{path}: its names are not UTF-8, and were read as cp437; if they look wrong, unpack it")
        return folders.read(tree.scan(path), progress, flags)
    if path.is_file() and flags.given.keys() <= {"images"} and misreadings.has_boxes(path):
        return scenes.read_file(path, progress, flags).listed()
    return manifests.read(path, progress, flags) if path.is_file() and manifests.recognises(path) else None


def _existing(source: str | os.PathLike[str]) -> Path:
    with errors_of(os.fspath(source)):
        path = Path(source).expanduser()
        if source != "" and path.exists():
            return path
    if isinstance(source, str) and re.fullmatch(r"[\w-]*", source):
        raise InputError(f"no such file or folder, and {unknown('data set', source, NAMED)}")
    raise InputError(f"{path}: no such file or folder")


def _below(path: Path) -> tuple[Path, ModuleType]:
    """Find the files one folder down, where torchvision and the Hugging Face Hub keep them."""
    inside = sorted(path.iterdir()) if path.is_dir() else []
    below = [sub for sub in inside if not sub.name.startswith(".") and sub.is_dir()]
    found = [(sub, kind) for sub in below if (kind := _recognise(sub, PACKED))]
    if len(found) > 1:
        raise InputError(f"{path}: holds several data sets ({', '.join(sub.name for sub, _ in found)}); name one")
    if found:
        return found[0]
    if not inside and (path.is_dir() or path.stat().st_size == 0):
        raise InputError(f"{path}: is empty")
    known = ", ".join(["class folders", "a zip", "a manifest", *FORMATS.values()])
    raise InputError(f"{path}: is not a known kind of data set ({known})" + "; it has no pictures" * path.is_dir())


def _recognise(path: Path, formats: Iterable[ModuleType]) -> ModuleType | None:
    return next((kind for kind in formats if kind.recognises(path)), None)
