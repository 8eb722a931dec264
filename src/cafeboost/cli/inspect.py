"""`cafeboost info`, `photos` and `audit`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cafeboost.cli.csv_output import print_csv
from cafeboost.cli.display import Lines, showing_progress
from cafeboost.cli.options import AsJson, MethodFiles, ModelFolder, argument, open_model
from cafeboost.cli.text import percent, print_line, print_table
from cafeboost.core.errors import InputError
from cafeboost.core.words import plural, some

if TYPE_CHECKING:
    from cafeboost.review.audit import Audit

_ROWS_SHOWN = 30


def info(model: ModelFolder, as_json: AsJson = False, method_files: MethodFiles = None) -> None:
    """Show a model's classes, how it learns, and what it retains of the images."""
    from cafeboost.answers.policy import Policy

    about = open_model(model, method_files).info()
    if as_json:
        print(json.dumps(about))
        return
    columns = {"name": "class", "images": "images>", "update": "update>", "stored": "stored images>"}
    columns |= {"description": "description"} if any("description" in each for each in about["classes"]) else {}
    print_table([*columns.values()], ([each.get(key, "") for key in columns] for each in about["classes"]))
    calibration = "calibrated on {images:,} images of {classes} class(es)".format(**about["calibrated_on"])
    if len(about["classes"]) == 1:
        calibration = "always 100%, since there is one class"
    elif not about["calibrated"]:
        calibration = f"not calibrated, since {_why_uncalibrated(about)}"
    lines = {
        "Method": f"{about['method']} on {about['backbone']}",
        "Encoder": about["encoder"] or "none yet",
        "Classes": f"{len(about['classes'])}, from {about['updates']} update(s)",
        "Retains": _retained(about["ledger"]["paths"], **about["retains"]),
        "Corrections": _corrections(about),
        "Confidence": calibration,
        "Version": f"{about['version']}; `history` lists the others" if about["version"] else "none yet",
        "Rollback can undo": some(about["can_undo"], 3) or "nothing",
        "Size": f"{about['bytes'] / 1e6:,.0f} MB, history included",
    }
    if about["none_of_these"]:
        lines["None of these"] = plural(about["none_of_these"], "photo")
    if about["policy"]:
        lines["Policy"] = str(Policy(**about["policy"]))
    if any(about["history_retains"].values()):
        more = "{images:,} more images, and feature vectors of {feature_vectors:,} more"
        lines["The history retains"] = more.format(**about["history_retains"])
    if about["traces"]:
        lines["Of a forgotten class"] = "; ".join(about["traces"])
    if about["unfinished_update"]:
        lines["Unfinished update"] = "repeat its command to finish it, or give it up with `abandon`"
    for title, text in lines.items():
        print_line(f"{title}: {text}")


def photos(
    model: ModelFolder,
    name: Annotated[str | None, argument("[CLASS]", "Only this class's photos.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    method_files: MethodFiles = None,
) -> None:
    """List the photos that a model has learned: id, class, path and update."""
    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    learned = open_model(model, method_files).photos(name)
    more = ["bbox"] * any(each.region for each in learned)
    rows = ([k.id, k.label, k.path, k.update, *[" ".join(map(str, k.region or ()))] * len(more)] for k in learned)
    if as_json:
        for each in learned:
            print(json.dumps(each.to_json()))
    elif as_csv:
        print_csv(["id", "label", "path", "update", *more], rows, Lines())
    else:
        print_table(("id", "class", "path", "update>", *more), ([cell or "-" for cell in each] for each in rows))


def audit(model: ModelFolder, as_json: AsJson = False, method_files: MethodFiles = None) -> None:
    """Find probably wrong labels, near duplicates, confused classes, camera bias, and classes that need photos."""
    learner = open_model(model, method_files)
    with showing_progress(resumable=False) as progress:
        found = learner.audit(progress=progress)
    if as_json:
        print(json.dumps(found.to_json()))
    else:
        _print_audit(found, {each.id: each.path for each in learner.photos()} if found.duplicates else {})


def _print_audit(found: "Audit", paths: dict[str, str | None]) -> None:
    suspects = [
        (s.id, s.label, s.suggested, f"{s.doubt:.0%}", (s.path or "-") + (f", box {s.region}" if s.region else ""))
        for s in found.suspects
    ]
    duplicates = [(n, each, paths.get(each) or "-") for n, group in enumerate(found.duplicates, 1) for each in group]
    confused = [(*each.classes, each.images) for each in found.confused]
    weak = [(each.name, each.images, percent(each.accuracy)) for each in found.classes if each.needs_photos]
    sections: dict[str, tuple[tuple[str, ...], list[tuple[object, ...]]]] = {
        "Doubtful labels, which `relabel` corrects": (("id", "class", "looks like", "doubt>", "path"), [*suspects]),
        "Near duplicates, which `forget --photo` removes": (("group>", "id", "path"), [*duplicates]),
        "Confused classes, which `merge` joins if they are one": (("class", "and", "photos>"), [*confused]),
        "Classes that need more photos": (("class", "photos>", "estimated accuracy>"), [*weak]),
    }
    for title, (headings, rows) in sections.items():
        if rows:
            more = f" ({_ROWS_SHOWN} of {len(rows):,}; --json lists all)" * (len(rows) > _ROWS_SHOWN)
            print_line(f"{title}{more}:")
            print_table(headings, rows[:_ROWS_SHOWN])
    for look in found.looks:
        print_line(f"Note that {look}.")
    print_line(
        f"Examined {plural(found.examined, 'photo')}: {plural(len(suspects), 'doubtful label')}, "
        f"{plural(len(found.duplicates), 'group')} of near duplicates, {plural(len(confused), 'confused pair')}. "
        f"Classes that need photos: {len(weak):,}."
    )


def _corrections(about: dict[str, Any]) -> str:
    if about["ledger"]["complete"] or not about["classes"]:
        return "any photo can be relabelled or forgotten, and classes merged"
    if about["retains"]["feature_vectors"]:
        return "only of the photos whose features are kept; `rebuild --photos FOLDER` gets the others'"
    return "classes can be renamed and forgotten, but single photos cannot be changed without their features"


def _retained(paths: int, images: int, feature_vectors: int) -> str:
    kept = f"{images:,} images, at the network's input size" if images else "no images, only weights and statistics"
    vectors = f"; feature vectors of {feature_vectors:,} images" if feature_vectors else ""
    vectors += f"; the paths of {paths:,}" if paths else ""
    return f"{kept}{vectors}; a checksum of each image learned"


def _why_uncalibrated(about: dict[str, Any]) -> str:
    recipe = about["recipe"]
    if recipe.get("held_out") == 0:
        return "it was made with held_out=0"
    if recipe.get(about["headline"], {}).get("sample") == 0:
        return f"it was made with {about['headline']}.sample=0"
    return "it has had too few images per class"
