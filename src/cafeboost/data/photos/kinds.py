"""Tells what kind a file is from its name or its first bytes."""

import re

HEAD_BYTES = 64  # enough for every signature here


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PICTURE_EXTENSIONS = _words(
    "jpg jpeg jpe jfif jif pjpeg mpo png apng webp bmp gif tif tiff avif heic heif hif jp2 j2k pbm pgm ppm pnm"
)
PICTURE_ENDING = re.compile(rf"\.(?:{'|'.join(sorted(PICTURE_EXTENSIONS))})\b", re.I)
RAW_EXTENSIONS = _words("3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf raw rw2 rwl sr2 srw x3f")
# These may hold pictures, so leaving them out is worth a word.
UNSUPPORTED_EXTENSIONS = RAW_EXTENSIONS | _words(
    "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts webm wmv "
    "ai dcm dds dicom eps exr fits hdr ico jxl nii pcx pdf psd qoi svg tga xcf "
    "7z gz h5 npy npz parquet rar tar tgz zip"
)
TEXT_EXTENSIONS = _words("aae csv json jsonl labels lst mat md names ods tsv txt xls xlsx xml xmp yaml yml")
SORTED = ".cafeboost-sorted.json"  # what `predict --sort-into` leaves in its folder

# Network disks keep deleted files, snapshots and thumbnails in folders such as #recycle and @eaDir.
_LITTER = re.compile(
    r"[#@$~](recycle(\.bin)?|(recently-)?snapshots?|eadir|tmp|sharebin|transcode)|network trash folder"
    r"|__macosx|thumbs\.db|desktop\.ini|system volume information|lost\+found",
    re.I,
)

# By Pillow's format names. Not all of its formats: EPS would run Ghostscript.
_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(?:....)*?avi[fs]",  # before HEIF, whose general brands it shares
    "HEIF": rb"....ftyp(?:hei[cmsx]|hev[cmsx]|m[is]f1)",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PPM": rb"P[1-6f]\s+[#\d]",
}
FORMATS = tuple(_SIGNATURES)


def picture_format(head: bytes) -> str | None:
    """Return Pillow's name for the format of a file that starts with `head`."""
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.S)), None)


def extension(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def is_picture_name(name: str) -> bool:
    return extension(name) in PICTURE_EXTENSIONS


def is_litter(name: str) -> bool:
    """Tell whether an operating system or a program left this file or folder behind."""
    return (name.startswith(".") and name != SORTED) or bool(_LITTER.fullmatch(name))
