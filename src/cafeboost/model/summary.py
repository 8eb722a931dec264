"""What a model folder holds, told without building its network. Every file is checked on the way."""

from collections import Counter
from typing import Any

from cafeboost.engine import checkpoint
from cafeboost.model.archive import Archive
from cafeboost.recipe import Recipe


def summarise(archive: Archive) -> dict[str, Any]:
    record, folder = archive.record, archive.folder
    recipe = Recipe.from_json(record["recipe"])
    parts = {part: folder.tensors(record, part) for part in record.get("tensors", {})}
    stored, readouts = parts.get("images", {}), parts.get("readouts", {})
    images = Counter(label for key in stored if key.endswith("/labels") for label in stored[key].tolist())
    vectors = [len(tensor) for key, tensor in readouts.items() if key.endswith("/sample.labels")]
    trial = parts["confidence"][f"{recipe.headline}/typical"] if parts else ()
    return {
        "classes": [
            {"name": each["name"], "images": each["images"], "update": each["update"] + 1, "stored": images[label]}
            for label, each in enumerate(record["classes"])
            if each["name"] is not None
        ],
        "method": recipe.method,
        "backbone": recipe.general.backbone,
        "readouts": list(recipe.readouts),
        "headline": recipe.headline,
        "updates": len(record["phases"]),
        "retains": {"images": images.total(), "feature_vectors": max(vectors, default=0)},
        "calibrated": len(trial) > 0,
        "preprocessing": record.get("framing"),
        "can_undo": [each["change"] for each in [record, *archive.history][: len(archive.history)]],
        "unfinished_update": folder.has(checkpoint.RECORD),
        "bytes": sum(path.stat().st_size for path in folder.path.rglob("*") if path.is_file()),
        "recipe": record["recipe"],
    }
