"""The routes that even a read-only server has."""

import logging
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from cafeboost.answers.prediction import Prediction
from cafeboost.core import limits
from cafeboost.core.errors import cause
from cafeboost.core.progress import Progress
from cafeboost.model.model import NONE_OF_THESE
from cafeboost.serve.pictures import BODY, Picture, fault_of, id_of, refuse_if_none_is_usable
from cafeboost.serve.replies import Json
from cafeboost.serve.routes import reply_schemas, schemas
from cafeboost.serve.service import Served, Service
from cafeboost.serve.snapshot import Snapshot

router = APIRouter(tags=["predicting"])
FULL_INSTALL = find_spec("torch") is not None


@router.post("/v1/predict", response_model=reply_schemas.Predictions, openapi_extra=BODY)
async def predict(request: Request, service: Served, asking: Annotated[schemas.Asking, Query()]) -> Json:
    """Name the class of one picture, sent as the body, or of several, sent as `file` parts."""
    if asking.similar and service.options.read_only:
        raise HTTPException(403, "this server is read-only, so it tells nothing of the learned photos")
    return Json(await service.with_pictures(request, lambda pictures: _answers(service, pictures, asking)))


@router.get("/v1/model", response_model=reply_schemas.Model)
def model(service: Served) -> Json:
    """What `cafeboost info --json` prints."""
    tags = {tag: each.version for each in service.learner.history() for tag in each.tags}
    live = {"tags": tags, "unfinished_update": bool(service.learner.unfinished)}  # these change within a version
    return Json(service.snapshots.reading(lambda now: now.info) | live)


@router.get("/v1/state", response_model=reply_schemas.State)
def state(service: Served) -> Json:
    """The version, a few counts, the unfinished jobs and the limits. It is quick, so it can be polled."""
    return Json(service.snapshots.reading(lambda now: _state(service, now)))


@router.get("/healthz", response_model=reply_schemas.Health)
async def health() -> Json:
    """Answer while the server runs. It needs no token."""
    return Json({"status": "ok"})


@router.get("/metrics", response_class=Response)
def metrics(service: Served) -> Response:
    """Counts and times, in Prometheus's text format."""
    now = service.snapshots.reading(lambda now: _state(service, now))
    levels = now | {
        "inbox_photos": now["inbox"]["photos"] if "inbox" in now else 0,
        "requests_in_queue": service.queued,
    }
    return Response(service.metrics.text(now["version"], levels), media_type=CONTENT_TYPE_LATEST)


def _answers(service: Service, pictures: list[Picture], asking: schemas.Asking) -> dict[str, Any]:
    faults = [fault_of(each.content) for each in pictures]
    service.metrics.pictures.labels("refused").inc(sum(map(bool, faults)))
    refuse_if_none_is_usable(pictures, faults)
    usable = [each.content for each, fault in zip(pictures, faults, strict=True) if not fault]

    def answered(now: Snapshot) -> tuple[Snapshot, list[Prediction]]:
        if not now.version:
            raise HTTPException(400, "the model has learned nothing yet")
        how = asking.model_dump(include={"readout", "top", "similar", "find", "explain"})
        unknown = asking.unknown_rate or asking.unknown
        return now, list(now.learner.predict_each(usable, unknown=unknown, progress=Progress(), **how))

    now, found = service.snapshots.reading(answered)
    service.metrics.predicted(found)
    remaining = iter(found)
    answers = [
        Prediction(picture.name, error=fault.detail) if fault else replace(next(remaining), path=picture.name)
        for picture, fault in zip(pictures, faults, strict=True)
    ]
    refuse_if_none_is_usable(pictures, [HTTPException(400, each.error) if each.error else None for each in answers])
    unsure = [place for place, each in enumerate(answers) if each.unsure]
    if unsure and asking.keep and service.options.keep_unsure:
        _keep(service, [pictures[place] for place in unsure])
    predictions = [each.to_json() for each in answers]
    reply: dict[str, Any] = {"version": now.version, "predictions": predictions, "unsure": unsure}
    if asking.similar:
        reply["learned"] = [next(map(vars, now.filings(id_of(each.content))), None) for each in pictures]
    return reply


def _keep(service: Service, pictures: list[Picture]) -> None:
    """Put pictures into the inbox while it has room. A full disk must not cost the answer."""
    room = max(0, limits.INBOX.most - len(service.inbox.waiting(service.snapshots.reading(lambda now: now.learned))))
    try:
        for picture in pictures[:room]:
            service.inbox.put(picture)
    except OSError as error:
        logging.getLogger("cafeboost").warning("cannot keep an unsure picture: %s", cause(error))


def _state(service: Service, now: Snapshot) -> dict[str, Any]:
    model, options = now.model, service.options
    public = {
        "name": service.name,
        "version": now.version,
        "classes": len(model.names),
        "photos": sum(each.images for each in model.classes if each.name != NONE_OF_THESE),
        "read_only": options.read_only,
        "full_install": FULL_INSTALL,
        "limits": {
            "bytes": limits.UPLOAD.most,
            "pictures": limits.UPLOAD_PICTURES.most,
            "megapixels": limits.UPLOAD_MEGAPIXELS.most,
            "inbox": limits.INBOX.most,
        },
    }
    if options.read_only:
        return public
    return public | {
        "can_undo": any(each.current and each.parent for each in service.learner.history()),
        "unfinished": service.learner.unfinished,
        "none_of_these": model.classes[model.labels[NONE_OF_THESE]].images if NONE_OF_THESE in model.labels else 0,
        "uploads": str(service.uploads.folder),
        "inbox": service.review.summary(now) | {"folder": options.inbox and str(options.inbox.resolve())},
        "jobs": [each.summary() for each in service.jobs.active()],
    }
