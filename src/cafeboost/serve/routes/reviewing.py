"""The routes of the inbox and the audit, which change no model."""

from collections.abc import Collection
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.exceptions import HTTPException

from cafeboost.data.photos.folders import classes_of
from cafeboost.serve.pictures import BODY, Picture, fault_of, id_of, refuse_if_none_is_usable
from cafeboost.serve.replies import Json
from cafeboost.serve.routes import reply_schemas, schemas
from cafeboost.serve.service import Served, Service
from cafeboost.serve.snapshot import Snapshot

router = APIRouter(prefix="/v1", tags=["reviewing"])


@router.get("/inbox", response_model=reply_schemas.Inbox)
def inbox(service: Served) -> Json:
    """The photos that wait for review, in groups, and those that were discarded."""
    return Json(service.snapshots.reading(service.review.groups))


@router.post("/inbox", response_model=reply_schemas.Uploads, openapi_extra=BODY)
async def upload(request: Request, service: Served, query: Annotated[schemas.Uploading, Query()]) -> Json:
    """Put pictures into the inbox."""
    return Json({"photos": await service.with_pictures(request, lambda sent: saved(service, sent, query.hold))})


@router.post("/inbox/discard", response_model=reply_schemas.Discarded)
def discard(service: Served, body: schemas.Discard) -> Json:
    """Take photos out of the inbox. The files of `--inbox` stay where they are."""
    service.inbox.refuse_claimed(body.photos)  # first, or their job could end between the two checks
    learned = service.snapshots.reading(lambda now: now.learned)
    if not learned.isdisjoint(body.photos):
        raise HTTPException(404, "the inbox no longer has all of these photos: some have been learned")
    deleted = service.inbox.discard(photos := _present(service, body.photos), body.delete)
    service.review.wake()
    return Json({"discarded": len(photos), "deleted": deleted})


@router.post("/inbox/restore", response_model=reply_schemas.Restored)
def restore(service: Served, body: schemas.Restore) -> Json:
    """Put discarded photos back."""
    service.uploads.dismissed.change(remove=(photos := _present(service, body.photos)))
    service.review.wake()
    return Json({"restored": len(photos)})


@router.post("/layout", response_model=reply_schemas.Layout)
def layout(body: schemas.Layout) -> Json:
    """Sort the names of files into classes, as `learn` would read a folder with them. No file is opened."""
    paths = (f"{folder}/{name}".lstrip("/") for folder, names in body.folders.items() for name in names)
    return Json({"classes": classes_of(paths)})


@router.get("/audit", response_model=reply_schemas.Audit)
def audit(service: Served, query: Annotated[schemas.Auditing, Query()]) -> Json:
    """Doubtful labels, duplicates, confused classes and classes that need photos. Ask again until it is `current`."""
    return Json(service.audits.findings(query.limit, query.wait, query.dismissed))


@router.post("/audit/dismiss")
def dismiss(service: Served, body: schemas.Dismiss) -> Json:
    """Leave the findings with these keys out of later audits here."""
    service.uploads.dismissed.change(add=body.keys)
    return Json({})


@router.post("/audit/restore")
def restore_findings(service: Served, body: schemas.Dismiss) -> Json:
    """Show dismissed findings again."""
    service.uploads.dismissed.change(remove=body.keys)
    return Json({})


def saved(service: Service, pictures: list[Picture], hold: bool, strict: bool = False) -> list[dict[str, Any]]:
    """Keep the pictures that can be read, and say of each its id and any class that has it, or else its fault."""
    faults, entries = [fault_of(each.content, decode=True) for each in pictures], list[dict[str, Any]]()
    refuse_if_none_is_usable(pictures, faults)
    for each, fault in zip(pictures, faults, strict=True) if strict else ():
        refuse_if_none_is_usable([each], [fault])
    for each, fault in zip(pictures, faults, strict=True):
        if fault:
            entries.append({"path": each.name, "error": fault.detail})
            continue
        photo, is_new = id_of(each.content), service.inbox.put(each, hold)
        labels = [own.label for own in service.snapshots.reading(partial(Snapshot.filings, photo=photo))]
        entries.append({"path": each.name, "id": photo, "new": is_new and not labels, "learned_as": labels})
    service.review.wake()
    return entries


def _present(service: Service, photos: Collection[str]) -> set[str]:
    if not (present := set(filter(service.inbox.paths_of, photos))):
        raise HTTPException(404, f"the inbox has no photo {min(photos)}")
    return present
