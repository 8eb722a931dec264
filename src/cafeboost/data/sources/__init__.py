"""Data sets by name or by path."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from cafeboost.data.images import Dataset
from cafeboost.data.sources import cifar, idx, npz, parquet
from cafeboost.data.sources.catalogue import CATALOGUE, obtain
from cafeboost.data.sources.contents import Contents, reading, to_dataset
from cafeboost.errors import InputError, unknown
from cafeboost.progress import Progress

__all__ = ["NAMED", "load_dataset"]

NAMED: Mapping[str, str] = {name: known.description for name, known in CATALOGUE.items()}


class Format(NamedTuple):
    description: str
    recognises: Callable[[Path], bool]  # a quick look at a file or a folder; damage is for `read` to report
    read: Callable[[Path, Progress], Contents]


# The first that recognises a path reads it.
FORMATS = (
    Format("Parquet", parquet.recognises, parquet.read),
    Format(".npz", npz.recognises, npz.read),
    Format("a folder of IDX files", idx.recognises, idx.read),
    Format("CIFAR", cifar.recognises, cifar.read),
)


def load_dataset(source: str | os.PathLike[str], progress: Progress | None = None) -> Dataset:
    """Read a data set given by one of the names in `NAMED`, or by the path of a file or a folder."""
    progress = progress or Progress()
    if isinstance(source, str) and source in CATALOGUE:
        return _load(source, obtain(source, progress), progress, CATALOGUE[source].class_names)
    with reading(os.fspath(source)):
        path = Path(source).expanduser()
        if source == "" or not path.exists():
            if isinstance(source, str) and re.fullmatch(r"[\w-]*", source):
                raise unknown("data set", source, NAMED)
            raise InputError(f"{path}: no such file or folder")
    return _load(path.resolve().name if path.name in ("", "..") else path.name, path, progress)


def _load(name: str, path: Path, progress: Progress, class_names: tuple[str, ...] | None = None) -> Dataset:
    with reading(path):
        path, kind = _locate(path)
    with reading(path):
        contents = kind.read(path, progress)
    return to_dataset(name, path, contents._replace(names=class_names or contents.names), progress)


def _locate(path: Path) -> tuple[Path, Format]:
    if kind := _recognise(path):
        return path, kind
    # torchvision and the Hugging Face Hub keep the files one folder down.
    inside = sorted(path.iterdir()) if path.is_dir() else []
    found = [
        (sub, kind) for sub in inside if not sub.name.startswith(".") and sub.is_dir() and (kind := _recognise(sub))
    ]
    if len(found) > 1:
        raise InputError(f"{path}: holds several data sets ({', '.join(sub.name for sub, _ in found)}); name one")
    if found:
        return found[0]
    if not inside and (path.is_dir() or path.stat().st_size == 0):
        raise InputError(f"{path}: is empty")
    raise InputError(f"{path}: is not a known kind of data set ({', '.join(kind.description for kind in FORMATS)})")


def _recognise(path: Path) -> Format | None:
    with reading(path):
        return next((kind for kind in FORMATS if kind.recognises(path)), None)
