"""Decodes a picture file into upright 8-bit pixels, or says why it cannot be used."""

import io
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cafeboost.core import limits
from cafeboost.core.errors import CafeboostError, InputError, cause, is_out_of_memory
from cafeboost.data.photos import depth, kinds, zips

NO_HEIC = "is HEIC, whose decoder is missing: pip install pillow-heif"
_END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_ZERO_TAIL = bytes(16)
_RAW = "is a camera RAW file, of which only a thumbnail can be read; export it as JPEG"
_JPEG_MARKER, _VIDEO = re.compile(rb"\xff[^\0\xd0-\xd7\xff]"), re.compile(rb"\0\0\0.ftyp", re.S)
_ONE_SCAN = "one scan"
_LOOKAHEAD = bytes(8)  # a JPEG decoder reads this far past the last pixel
_LARGEST_SIDE = 1024  # that a caller is expected to ask of `open_picture`
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"(PIL|pillow_heif)\b"), 0)
_lock = threading.Lock()
_earlier_limits: list[int | None] = []  # one for each thread inside, so the last one out puts back the process's own


class UnreadableError(InputError):
    """A picture cannot be used."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Return the picture in a file, upright and at full size, as height x width x 3 `uint8`."""
    image = open_picture(path)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def open_picture(
    source: str | os.PathLike[str] | BinaryIO,
    at_least: int | None = None,
    upright: bool = True,
    load: bool = True,
    bits: int | None = None,
) -> Image.Image:
    """Return the first frame: loaded, upright, over white, in mode "L" or "RGB".

    With `at_least`, a JPEG is decoded at the smallest scale that leaves both sides that long. Without `load`,
    only the header of an 8-bit picture is read. `bits` is the depth of a deeper grey one.
    """
    if isinstance(source, str | os.PathLike):
        with opened(source) as file:
            return open_picture(file, at_least, upright, load, bits)
    path = str(getattr(source, "name", "the picture"))
    with _explained(path), _decoding():
        image = _open(path, source if source.seekable() else io.BytesIO(source.read()))
        if not (load or depth.is_deep(image)):
            return image
        if at_least and image.format in ("JPEG", "MPO"):  # for HEIF, `draft` would give the embedded thumbnail
            image.draft(None, (at_least, at_least))
        image.load()
        return normalised(image, upright, bits)


def megapixels_to_decode(file: BinaryIO) -> float:
    """Return how much `open_picture` with `at_least` would hold in memory, without decoding anything."""
    with _explained(path := "the picture"), _decoding():
        image = _open(path, file)
        if image.info.get(_ONE_SCAN):  # any other JPEG is held whole, however small the result
            image.draft(None, (_LARGEST_SIDE, _LARGEST_SIDE))
        return image.width * image.height / 1e6


def upright_size(source: str | BinaryIO) -> tuple[tuple[int, int], int]:
    """Return the width and the height that `open_picture` would give, and the orientation that EXIF states."""
    orientation = 1
    with opened(source) if isinstance(source, str) else nullcontext(source) as file:
        image = open_picture(file, load=False)
        if image.format not in ("JPEG", "MPO"):  # the other decoders differ in when they turn a picture
            return open_picture(file).size, orientation
        with suppress(Exception), _decoding():
            orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return (image.height, image.width) if 5 <= orientation <= 8 else image.size, orientation


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader | io.BytesIO]:
    """Open a file, and turn any failure to open or read it into an `UnreadableError`."""
    # Pillow must get a file: given a path, it scrambles some turned TIFFs.
    with _explained(os.fspath(path)), zips.open_file(path) as file:
        yield file


@contextmanager
def _decoding() -> Iterator[None]:
    """Change Pillow's process-wide settings, but only while some thread is decoding."""
    filters: Any = warnings.filters  # `catch_warnings` swaps the whole list, which would undo what other threads do
    with _lock:
        _earlier_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = limits.MEGAPIXELS.most * 10**6 // 2  # Pillow refuses at twice its setting
        filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    finally:
        with _lock, suppress(ValueError):  # someone may have reset the filters
            Image.MAX_IMAGE_PIXELS = _earlier_limits.pop()
            filters.remove(_IGNORE_PILLOW)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (CafeboostError, MemoryError):
        raise
    except Exception as error:  # decoders raise almost anything on damaged input
        if is_out_of_memory(error):
            raise MemoryError from error
        raise UnreadableError(path, _reason(path, error)) from error


def _reason(path: str, error: Exception) -> str:
    match error:
        case FileNotFoundError() | NotADirectoryError():
            return "is a link to something that does not exist" if Path(path).is_symlink() else "does not exist"
        case ModuleNotFoundError(name="pillow_heif"):
            return NO_HEIC
        case IsADirectoryError():
            return "is a folder, not a picture"
        case UnidentifiedImageError():
            return "cannot be read: its header is damaged, cut short or of an unsupported variety"
        case Image.DecompressionBombError():
            return f"has more than {limits.MEGAPIXELS.most} megapixels"
        case depth.OutOfRangeError():
            return str(error)
    return f"cannot be read: {cause(error)}"


def _open(path: str, file: BinaryIO) -> Image.Image:
    kind = _identify(path, file)
    if kind == "HEIF":
        import pillow_heif

        if kind not in Image.OPEN:
            pillow_heif.register_heif_opener()
    image = Image.open(file, formats=[kind])
    if kind == "TIFF" and _is_thumbnail(image):
        raise UnreadableError(path, _RAW)
    if kind == "JPEG" and _has_one_scan(file, image):
        if (whole := _without_video(file)) is not file:
            image = Image.open(file := whole, formats=[kind])
        image.info[_ONE_SCAN] = True
    if kind in _END_MARKERS and _ends_with(file, _ZERO_TAIL) and not _has_end_marker(file, image, _END_MARKERS[kind]):
        raise UnreadableError(path, "ends in zeros where the picture should go on, as after an interrupted copy")
    return image


def _is_thumbnail(tiff: Image.Image) -> bool:
    """Tell whether a TIFF is a DNG, or says that its first page is a reduced copy, as other RAW files do."""
    tags = getattr(tiff, "tag_v2", {})
    return ExifTags.Base.DNGVersion in tags or bool(tags.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _has_one_scan(file: BinaryIO, jpeg: Image.Image) -> bool:
    """Tell whether a JPEG's first scan has all its pixels, as cameras write it, and leave the file at that scan."""
    file.seek(2)
    while re.match(rb"\xff[^\xda]", segment := file.read(4)):
        file.seek(int.from_bytes(segment[2:]) - 2, os.SEEK_CUR)
    of_every_channel = b"\xff\xda" + (6 + 2 * len(jpeg.getbands())).to_bytes(2)
    return segment == of_every_channel and not jpeg.info.get("progressive")


def _without_video(file: BinaryIO) -> BinaryIO:
    """Cut off what stands in place of a JPEG's end marker, as in some phones' panoramas. The file is at its scan.

    The decoder then succeeds only if every pixel is there.
    """
    start = file.tell()
    if _ends_with(file, _END_MARKERS["JPEG"]):
        return file
    file.seek(0)
    content = file.read()
    marker = _JPEG_MARKER.search(content, start)
    end = _VIDEO.search(content, start, marker.start() if marker else len(content)) or marker
    return io.BytesIO(content[: end.start()] + _LOOKAHEAD) if end and end[0] != _END_MARKERS["JPEG"] else file


def normalised(image: Image.Image, upright: bool = True, bits: int | None = None) -> Image.Image:
    """Turn a loaded picture upright, which changes it in place, and return it in 8 bits over white."""
    if upright and image.info:  # looking for EXIF is slow beside decoding a tiny PNG
        with suppress(Exception):  # damaged EXIF must not cost a good picture
            ImageOps.exif_transpose(image, in_place=True)
    return depth.to_8_bits(image, bits) if depth.is_deep(image) else _flatten(image)


def _identify(path: str, file: BinaryIO) -> str:
    file.seek(0)
    head = file.read(kinds.HEAD_BYTES)
    kind = kinds.picture_format(head)
    if kind in (None, "TIFF") and kinds.extension(path) in kinds.RAW_EXTENSIONS:
        raise UnreadableError(path, _RAW)
    if kind:
        return kind
    if not head:
        raise UnreadableError(path, "is empty")
    if any(tag in head.lower() for tag in (b"<!doctype html", b"<html", b"<head")):
        raise UnreadableError(path, "is a web page (HTML), not a picture")
    raise UnreadableError(path, f"is not one of {', '.join(kinds.FORMATS)}")


def _ends_with(file: BinaryIO, tail: bytes) -> bool:
    file.seek(max(0, file.seek(0, os.SEEK_END) - len(tail)))
    return file.read() == tail


def _has_end_marker(file: BinaryIO, image: Image.Image, marker: bytes) -> bool:
    """Tell padding after a whole picture from zeros in its place, which can decode without an error."""
    in_thumbnails = sum(segment.count(marker) for _, segment in getattr(image, "applist", ()))
    file.seek(0)
    return file.read().count(marker) > in_thumbnails


def _flatten(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        layer = image.convert(mode + "A")
        image = Image.new(mode, image.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode != mode:
        image = image.convert(mode)
    image.info = {}  # orientation and transparency are spent
    return image
