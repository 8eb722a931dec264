"""The audit, made in the background. Until a new version's is ready, what still holds of the last one is shown."""

import threading
from concurrent.futures import wait
from typing import Any

from cafeboost.core.arrays import digest_json
from cafeboost.review.audit import confusions
from cafeboost.serve.jobs import Job, Jobs
from cafeboost.serve.snapshot import Snapshot, Snapshots
from cafeboost.store.uploads import Uploads


class Audits:
    def __init__(self, snapshots: Snapshots, uploads: Uploads) -> None:
        self._snapshots, self._uploads, self._jobs, self._lock = snapshots, uploads, Jobs(), threading.Lock()
        self._job: Job | None = None
        self._last: dict[str, Any] = {"version": None, "classes": [], "suspects": [], "duplicates": [], "looks": []}

    def findings(self, limit: int, seconds: float, dismissed: bool) -> dict[str, Any]:
        """Start an audit if the last is of another version, wait a little for it, and give the first findings."""
        with self._lock:
            if not self._job and self._snapshots.reading(lambda now: now.version or "") != self._last["version"]:
                self._job = self._jobs.submit("audit", self._audit)
            job = self._job
        if job and wait([job.future], seconds).done:
            self._job = None
            if job.refusal:
                raise job.refusal
        progress = job.summary()["progress"] if job and not job.ended else None
        return self._snapshots.reading(lambda now: self._holding(now, limit, dismissed)) | {"progress": progress}

    def stop(self) -> None:
        self._jobs.stop()

    def _audit(self, job: Job) -> dict[str, Any]:
        self._last = self._snapshots.reading(lambda now: now.learner.audit(job).to_json() | {"version": now.version})
        return {}

    def _holding(self, now: Snapshot, limit: int, dismissed: bool) -> dict[str, Any]:
        """Keys name a class by its label, which a rename does not change."""
        last, marks = self._last, self._uploads.dismissed.read()
        current = last["version"] == now.version
        labels = dict(zip(now.model.names, now.model.known.tolist(), strict=True))

        def keyed(finding: dict[str, Any], *subject: Any) -> dict[str, Any]:
            return finding | {"key": digest_json(subject)[:16]}

        def holds(suspect: dict[str, Any]) -> bool:
            return suspect["suggested"] in labels and suspect["label"] in [k.label for k in now.filings(suspect["id"])]

        suspects = [keyed(k, k["id"], labels[k["label"]]) for k in last["suspects"] if current or holds(k)]
        groups = ([photo for photo in group if photo in now.learned] for group in last["duplicates"])
        pairs = confusions((each["label"], each["suggested"]) for each in suspects if each["key"] not in marks)
        looks = (each for each in last["looks"] if labels.keys() >= set(each["classes"]))
        found = {
            "suspects": suspects,
            "duplicates": [keyed({"ids": group}, *sorted(group)) for group in groups if group[1:]],
            "confused": [keyed(vars(each), *sorted(labels[name] for name in each.classes)) for each in pairs],
            "looks": [keyed(each, "look", *sorted(map(labels.__getitem__, each["classes"]))) for each in looks],
        }
        shown = {kind: [each for each in own if (each["key"] in marks) == dismissed] for kind, own in found.items()}
        shown["needs_photos"] = [
            k for k in last["classes"] if k["needs_photos"] and k["name"] in labels and not dismissed
        ]
        for group in shown["duplicates"][:limit]:
            group["photos"] = [each.to_json() for photo in dict.fromkeys(group["ids"]) for each in now.filings(photo)]
        head = {"version": last["version"], "current": current, "totals": {k: len(v) for k, v in shown.items()}}
        head["dismissed"] = sum(each["key"] in marks for own in found.values() for each in own)
        return head | {kind: each[:limit] for kind, each in shown.items()}
