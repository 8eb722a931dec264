"""Copies photos into a folder for each answer, in a layout that `learn` takes back."""

import filecmp
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from cafeboost.answers.prediction import Prediction
from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import InputError
from cafeboost.core.files import readable_json, write_atomically

INDEX, UNSURE = ".cafeboost-sorted.json", "_unsure"
# What some file system refuses, hides or drops, and Windows' names for devices.
_UNSAFE = re.compile(r'(?i)[/\\:*?"<>|%\x00-\x1f]|^[._ ]|[. ]$|^(?=(aux|con|nul|prn|com\d|lpt\d)(\.|$)).')
_LONGEST_NAME = 50  # characters, of up to four bytes each


def sorted_into(answers: Iterable[Prediction], home: Path) -> Iterator[Prediction]:
    """Copy each answer's file, and yield the answer with the copy's path. No file is ever replaced.

    A photo that is already in a class's folder stays there alone, since a person may have moved it.
    """
    if home.exists() and not home.is_dir():
        raise InputError(f"{home} is a file; sorting needs a folder")
    folders, written, filed = _known_folders(home), None, _filed_by_size(home)
    for answer in answers:
        if answer.error is not None:
            yield answer
            continue
        if answer.path is None:
            raise InputError("only files can be sorted into folders")
        alike = filed.get(Path(answer.path).stat().st_size, ())
        if copy := next((each for each in alike if filecmp.cmp(answer.path, each, shallow=False)), None):
            yield replace(answer, copied_to=str(copy))
            continue
        name = None if answer.unsure else answer.label
        if name is not None and name not in folders:
            folders[name] = _folder_name(name, folders.values())
        if (index := {"classes": {each: label for label, each in folders.items()}, "unsure": UNSURE}) != written:
            write_atomically(home / INDEX, readable_json(written := index))
        folder = home / (UNSURE if name is None else folders[name])
        if Path(os.path.realpath(folder)).parent != Path(os.path.realpath(home)):
            raise InputError(f"{folder} leads out of {home}, so nothing is copied there")
        yield replace(answer, copied_to=str(_copied(Path(answer.path), folder)))


def _known_folders(home: Path) -> dict[str, str]:
    try:
        return {str(name): str(folder) for folder, name in json.loads((home / INDEX).read_bytes())["classes"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{home / INDEX} is damaged; sort into another folder") from None


def _filed_by_size(home: Path) -> dict[int, list[Path]]:
    """Return the files in the class folders of an earlier sorting, by their size."""
    filed = defaultdict(list)
    for each in sorted(home.glob("*/*")) if (home / INDEX).exists() else ():
        if each.parent.name != UNSURE and each.is_file():
            filed[each.stat().st_size].append(each)
    return filed


def _folder_name(name: str, taken: Iterable[str]) -> str:
    safe = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name)
    if len(safe) > _LONGEST_NAME or safe.casefold() in map(str.casefold, taken):  # many file systems ignore case
        return f"{safe[:_LONGEST_NAME]}-{digest_json(name)[:8]}"
    return safe


def _copied(source: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder) as hidden:  # so that a kill leaves no half of a photo to be learned
        copy = Path(shutil.copy2(source, hidden))
        for number in count(1):
            target = folder / (source.name if number == 1 else f"{source.stem}-{number}{source.suffix}")
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                break
            try:
                target.touch(exist_ok=False)
            except FileExistsError:
                continue
            copy.replace(target)
            break
    return target
