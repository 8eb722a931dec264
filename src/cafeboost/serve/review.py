"""Sorts the inbox in the background. Each photo is encoded once, so a new version only has to score it again."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cafeboost.answers.prediction import Prediction
from cafeboost.core import limits
from cafeboost.core.arrays import digest_json
from cafeboost.core.files import write_atomically
from cafeboost.model.model import Model
from cafeboost.review import suggestions
from cafeboost.serve.inbox import Inbox
from cafeboost.serve.pictures import fault_of
from cafeboost.serve.replies import message_of, refusal_for
from cafeboost.serve.snapshot import Snapshot, Snapshots

_PHOTOS_AT_ONCE = 8
_SECONDS_PER_ROUND, _SECONDS_BETWEEN_SAVES = 1.0, 30.0
_MOST_UNUSABLE_LISTED = 100


class Review:
    def __init__(self, inbox: Inbox, snapshots: Snapshots, folder: Path, is_busy: Callable[[], bool]) -> None:
        self._folder = folder
        self._inbox, self._snapshots, self._is_busy = inbox, snapshots, is_busy
        self._file, self._key, self._saved, self._save_due = inbox.uploads.features, "", set[str](), 0.0
        self._features: dict[str, np.ndarray] = {}
        self._unreadable: dict[str, str] = {}
        # The version that answered, its answers by id, and the groups of unfamiliar photos. It is replaced whole.
        self._sorted: tuple[str | None, dict[str, Prediction], list[list[str]]] = None, {}, []
        self._error: str | None = None
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="cafeboost-review", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join()

    def summary(self, snapshot: Snapshot) -> dict[str, Any]:
        """Count the photos, with a `stamp` that changes whenever `groups` would."""
        (version, answers, _), watched = self._sorted, self._inbox.watched
        waiting = [each for each in self._inbox.waiting(snapshot.learned) if each not in self._unreadable]
        done, unusable = sum(each in answers for each in waiting), len(self._unreadable) + len(watched.unusable)
        discarded = len(self._inbox.discarded(snapshot.learned))
        stamp = digest_json([version, waiting, done, unusable, discarded, self._error])[:12]
        return {"photos": len(waiting) + watched.unread, "sorted": done, "stamp": stamp, "error": self._error}

    def groups(self, snapshot: Snapshot) -> dict[str, Any]:
        """List possible new classes, then the known ones with the least sure first, and then the rest."""
        summary, (version, answers, alike) = self.summary(snapshot), self._sorted
        waiting, reasons = self._inbox.waiting(snapshot.learned)[: limits.INBOX.most], dict(self._unreadable)
        names, new = set(snapshot.model.names), {photo: number for number, each in enumerate(alike) for photo in each}
        groups: dict[tuple[int, str, Any], list[dict[str, Any]]] = defaultdict(list)
        for photo in (each for each in waiting if each not in reasons):
            if not (answer := answers.get(photo)) or answer.top[0][0] not in names:
                groups[3, "unsorted", None].append({"id": photo})
                continue
            name, share = answer.top[0]
            usual = (2, "unknown", None) if answer.unknown else (1, "class", name)
            entry = {"id": photo, "suggested": name, "confidence": round(share, 4), "unsure": answer.unsure}
            groups[(0, "new", new[photo]) if photo in new else usual].append(entry | {"verdict": answer.verdict})
        for photos in groups.values():
            photos.sort(key=lambda each: each.get("confidence", 0))
        order = sorted(groups, key=lambda k: (k[0], groups[k][0]["confidence"] if k[1] == "class" else -len(groups[k])))
        listed = [{"kind": k[1], "label": k[2] if k[1] == "class" else None, "photos": groups[k]} for k in order]
        unusable = {str(path): why for photo, why in reasons.items() for path in self._inbox.paths_of(photo)}
        files = [{"path": path, "error": why} for path, why in (unusable | self._inbox.watched.unusable).items()]
        summary["discarded"] = self._inbox.discarded(snapshot.learned)
        return summary | {"version": version, "groups": listed, "unusable": files[:_MOST_UNUSABLE_LISTED]}

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                self._inbox.watched.scan()
                more, self._error = self._snapshots.reading(self._round) or bool(self._inbox.watched.unread), None
            except Exception as error:
                more, self._error = False, message_of(refusal_for(error))
            self._woken.wait(0 if more else 30 if self._error else 1)

    def _round(self, snapshot: Snapshot) -> bool:
        """Encode for a moment and sort what is encoded. Tell whether more photos wait."""
        if not snapshot.version:
            return False
        self._inbox.uploads.announce(self._folder)
        model, waiting = snapshot.model, self._inbox.waiting(snapshot.learned)[: limits.INBOX.most]
        if (key := suggestions.features_key(model)) != self._key:
            self._key, self._features = key, self._load(key)
        self._features = {each: self._features[each] for each in waiting if each in self._features}
        self._unreadable = {each: self._unreadable[each] for each in waiting if each in self._unreadable}
        missing = [each for each in waiting if each not in self._features and each not in self._unreadable]
        deadline = time.monotonic() + _SECONDS_PER_ROUND
        while missing and time.monotonic() < deadline and not self._stopped.is_set():
            self._encode(model, missing[:_PHOTOS_AT_ONCE])
            missing = missing[_PHOTOS_AT_ONCE:]
            if missing and self._is_busy():  # requests and changes come first
                self._stopped.wait(_SECONDS_PER_ROUND)
        self._sort(snapshot)
        if not missing or time.monotonic() > self._save_due or self._stopped.is_set():
            self._save()
        return bool(missing)

    def _encode(self, model: Model, photos: list[str]) -> None:
        usable = {}
        for photo in photos:
            if not (content := self._inbox.content(photo)):
                self._unreadable[photo] = "is empty, has changed or is gone"
            elif fault := fault_of(content):
                self._unreadable[photo] = fault.detail
            else:
                usable[photo] = content
        found = suggestions.features_or_reasons(model, list(usable.values())) if usable else []
        for photo, each in zip(usable, found, strict=True):
            if isinstance(each, str):
                self._unreadable[photo] = each
            else:
                self._features[photo] = each

    def _sort(self, snapshot: Snapshot) -> None:
        (version, old, _), features = self._sorted, self._features
        if version == snapshot.version and old.keys() == features.keys():
            return
        answers = {each: old[each] for each in features if each in old} if version == snapshot.version else {}
        fresh = [each for each in features if each not in answers]
        answers |= zip(fresh, suggestions.suggested(snapshot.model, [features[each] for each in fresh]), strict=True)
        strange = [each for each in features if answers[each].reason in ("unlike", "unfamiliar")]
        alike = suggestions.alike(snapshot.model, [features[each] for each in strange])
        self._sorted = snapshot.version, answers, [[strange[place] for place in group] for group in alike]

    def _load(self, key: str) -> dict[str, np.ndarray]:
        self._saved = set()
        with suppress(OSError, safetensors.SafetensorError):  # then they are encoded again
            stored = safetensors.numpy.load(self._file.read_bytes())
            self._saved = set(stored)
            return {name[-16:]: each for name, each in stored.items() if name.startswith(key)}
        return {}

    def _save(self) -> None:
        """Keep the features for the next start, and none of a photo that has left."""
        named = {self._key + photo: np.ascontiguousarray(each) for photo, each in self._features.items()}
        if named.keys() != self._saved:
            write_atomically(self._file, safetensors.numpy.save(named))
            self._saved, self._save_due = set(named), time.monotonic() + _SECONDS_BETWEEN_SAVES
