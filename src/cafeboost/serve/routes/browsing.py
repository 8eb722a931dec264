"""The routes that show what a model has learned."""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from zipfile import ZipFile

import fastapi
from fastapi import APIRouter, Query, Response
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from cafeboost.data.photos.decode import UnreadableError, upright_size
from cafeboost.data.regions import Box
from cafeboost.serve.pictures import content_of, fault_of, thumbnail
from cafeboost.serve.replies import SOON, Json
from cafeboost.serve.routes import reply_schemas, schemas
from cafeboost.serve.service import Served, Service
from cafeboost.serve.snapshot import Snapshot

router = APIRouter(prefix="/v1", tags=["browsing"])
Photo = Annotated[str, fastapi.Path(pattern=schemas.ID_PATTERN)]
_decoding, _exporting = threading.Semaphore(4), threading.Lock()


@router.get("/classes", response_model=reply_schemas.Classes)
def classes(service: Served) -> Json:
    """Each class with its number of photos, its estimated accuracy and the ids of a few of its photos."""
    return Json(service.snapshots.reading(lambda now: {"version": now.version, "classes": now.classes}))


@router.get("/photos", response_model=reply_schemas.Photos)
def photos(service: Served, query: Annotated[schemas.Listing, Query()]) -> Json:
    """The learned photos, or one class's, the newest first."""

    def page(now: Snapshot) -> dict[str, Any]:
        total, own = now.photos(query.label, query.offset, query.limit)
        return {"version": now.version, "total": total, "photos": [vars(each) for each in own]}

    return Json(service.snapshots.reading(page))


@router.get("/photos/{photo}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def picture(service: Served, photo: Photo, query: Annotated[schemas.Sizing, Query()]) -> Response:
    """A photo of the ledger or of the inbox, as a JPEG."""
    service.last_shown = time.monotonic()
    with _decodable(service, photo) as (_, content, box):
        return Response(thumbnail(content, query.size, box), media_type="image/jpeg")


@router.get("/photos/{photo}/file", response_model=reply_schemas.File)
def file(service: Served, photo: Photo) -> Json:
    """The name of a photo's original, and its size when it is upright."""
    with _decodable(service, photo) as (path, content, _):
        (width, height), _ = upright_size(io.BytesIO(content))
    return Json({"name": path.name.removeprefix(f"{photo}-"), "bytes": len(content), "width": width, "height": height})


@router.get("/history", response_model=reply_schemas.History)
def history(service: Served, query: Annotated[schemas.Tracing, Query()]) -> Json:
    """The versions, the newest first, with what each did to the classes."""
    learner, versions = service.learner, service.learner.history()
    current = parent = next((each.version for each in versions if each.current), None)
    changes = []
    for each in versions[: query.limit]:
        is_undone = parent not in (None, each.version)
        parent = parent if is_undone else each.parent
        more = {"can_undo": bool(each.parent), "undone": is_undone, "classes": learner.differences(each.version)}
        changes.append(each.to_json() | more)
    return Json(
        {"version": current, "total": len(versions), "changes": changes, "unfinished_update": bool(learner.unfinished)}
    )


@router.get("/export", response_class=FileResponse)
def export(service: Served, query: Annotated[schemas.Exporting, Query()]) -> FileResponse:
    """The model as one ONNX file."""
    if not _exporting.acquire(blocking=False):
        raise HTTPException(503, "another export is being made", SOON)
    try:
        folder = TemporaryDirectory(prefix="cafeboost-")
        service.learner.export(file := Path(folder.name, f"{service.name}.onnx"), query.readout, int8=query.int8)
        if query.zip:
            parts = sorted(file.parent.iterdir())
            with ZipFile(file := file.with_suffix(".zip"), "w") as bundle:
                for each in parts:
                    bundle.write(each, each.name)
    finally:
        _exporting.release()
    return FileResponse(file, filename=file.name, background=BackgroundTask(folder.cleanup))


@contextmanager
def _decodable(service: Service, photo: str) -> Iterator[tuple[Path, bytes, Box]]:
    """Wait for a turn to decode a photo's original, and refuse one that is damaged or too large."""
    with _decoding, suppress(UnreadableError):
        path, content, box = _original(service, photo)
        if not fault_of(content):
            yield path, content, box
            return
    raise HTTPException(404, "the original of this photo cannot be read")


def _original(service: Service, photo: str) -> tuple[Path, bytes, Box]:
    filings, (whole, box) = service.snapshots.reading(lambda now: (now.filings(photo), now.whole_of(photo)))
    for path in [*service.inbox.paths_of(photo, bool(filings)), *(Path(each.path) for each in filings if each.path)]:
        if content := content_of(path, whole):
            return path, content, box
    raise HTTPException(404, "the original of this photo is not here, and a model keeps no picture")
