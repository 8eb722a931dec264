"""Pictures on their way in, from a request, and on their way out, from a file."""

import hashlib
import io
import re
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request

from cafeboost.core import limits
from cafeboost.data import regions
from cafeboost.data.handles import Encoded, as_picture
from cafeboost.data.photos import kinds
from cafeboost.data.photos.decode import UnreadableError, megapixels_to_decode, open_picture

_EXTENSIONS = {"JPEG": "jpg", "JPEG2000": "jp2", "HEIF": "heic"}
# The ways in which other services take a picture.
_TEXT = re.compile(rb'(?P<JSON>\s*[{\["])|(?P<base64>data:|[A-Za-z0-9+/]{64})')
_BINARY = {"type": "string", "format": "binary"}
_PARTS = {"type": "object", "properties": {"file": {"type": "array", "items": _BINARY}}}
# For OpenAPI, since the routes read these bodies themselves.
BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": _BINARY}, "multipart/form-data": {"schema": _PARTS}},
    }
}


class Picture(NamedTuple):
    name: str | None  # as the sender called it
    content: bytes


async def pictures_of(request: Request) -> list[Picture]:
    """Read one picture from the body, or several from its `file` parts."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        if text := _TEXT.match(body := await request.body()):
            remedy = "send a picture's own bytes, as the body or as `file` parts"
            raise HTTPException(400, f"the body is {text.lastgroup}; {remedy}")
        return [Picture(None, body)]
    try:
        async with request.form(max_files=limits.UPLOAD_PICTURES.most) as form:
            parts = [each for each in form.getlist("file") if not isinstance(each, str)]
            if not parts or len(parts) < len(form.multi_items()):
                raise HTTPException(400, "each part must be a file, with the name `file`; options go in the query")
            return [Picture(each.filename, await each.read()) for each in parts]
    except HTTPException as error:
        if error.detail.startswith("Too many files"):
            raise HTTPException(413, str(limits.UPLOAD_PICTURES.error("the request"))) from None
        raise


def fault_of(content: bytes, decode: bool = False) -> HTTPException | None:
    """Tell why a picture is refused, from its header alone unless it is to be decoded too."""
    try:
        if megapixels_to_decode(io.BytesIO(content)) > limits.UPLOAD_MEGAPIXELS.most:
            return HTTPException(413, f"has more than {limits.UPLOAD_MEGAPIXELS.most} megapixels, which is the limit")
        if decode:
            open_picture(io.BytesIO(content), at_least=1)
    except UnreadableError as error:
        return HTTPException(413 if "megapixels" in error.reason else 400, error.reason)
    return None


def refuse_if_none_is_usable(pictures: list[Picture], faults: list[HTTPException | None]) -> None:
    if (first := faults[0]) and all(faults):
        raise HTTPException(first.status_code, f"{pictures[0].name or 'the picture'}: {first.detail}")


def id_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def extension_of(content: bytes) -> str:
    kind = str(kinds.picture_format(content[: kinds.HEAD_BYTES]))
    return _EXTENSIONS.get(kind, kind.lower())


def content_of(path: Path, photo: str) -> bytes | None:
    """Read a file only if it still is that photo. A model may come from anyone, and its ledger may name any path."""
    try:
        content = path.read_bytes() if path.is_file() and 0 < path.stat().st_size <= limits.UPLOAD.most else b""
    except OSError:
        return None
    return content if content and id_of(content) == photo else None


def thumbnail(content: bytes, side: int, box: regions.Box) -> bytes:
    """Return a new JPEG, which has nothing of the file but its pixels."""
    picture = as_picture(Encoded("the picture", content=content, box=box), side)
    picture.thumbnail((side, side), Image.Resampling.BILINEAR)
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
