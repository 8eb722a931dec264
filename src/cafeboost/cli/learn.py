"""`cafeboost learn` and `describe`."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cafeboost.cli.display import showing_progress
from cafeboost.cli.options import (
    AsJson,
    Assignments,
    Config,
    Device,
    MethodFiles,
    Source,
    Strict,
    argument,
    option,
    reads_source,
    refuse_files_as_classes,
    settings_of,
)
from cafeboost.cli.text import percent, print_line, print_table
from cafeboost.core.errors import InputError
from cafeboost.core.words import plural
from cafeboost.training import launcher

if TYPE_CHECKING:
    from cafeboost.core.settings import Flat
    from cafeboost.learner import Learner
    from cafeboost.recipe.recipe import Recipe
    from cafeboost.review.change import Change

Afresh = Annotated[list[str] | None, option("NAME", "Make a new class of this former name of another class.")]


@reads_source
def learn(
    model: Annotated[Path, argument("MODEL", "The model's folder; it is made if it is not there.")],
    source: Source,
    method: Annotated[str | None, option("STACK", "For a new model. Default: lda, which keeps no image.")] = None,
    backbone: Annotated[str | None, option("NAME", "For a new model: timm:NAME, hf:NAME or a folder.")] = None,
    none_of_these: Annotated[
        bool, Option("--none-of-these", help="Learn the photos as things to refuse. They are no class.")
    ] = False,
    move: Annotated[bool, Option("--move", help="Move photos that were learned in another class.")] = False,
    afresh: Afresh = None,
    strict: Strict = False,
    check: Annotated[str | None, option("SOURCE", "Test the old classes on this, and refuse harm to them.")] = None,
    max_drop: Annotated[float | None, option("POINTS", "How far --check lets them fall. Default: 1.")] = None,
    preset: Annotated[str | None, option("NAME", "For a new model. Default: photos.")] = None,
    memory: Annotated[
        int | None, option("PER_CLASS", "For a new model: exemplars that a trained method keeps.")
    ] = None,
    epochs: Annotated[int | None, option("N", "For a new model: epochs of every update.")] = None,
    seed: Annotated[int | None, option("N", "For a new model: seed for weights, batches and augmentation.")] = None,
    device: Device = None,
    config: Config = None,
    assignments: Assignments = None,
    method_files: MethodFiles = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show how SOURCE is read, and change nothing.")] = False,
    as_json: AsJson = False,
    **reading: Any,
) -> None:
    """Make a model from labelled photos, or add them to one. The same command resumes an unfinished update."""
    started = time.monotonic()
    if max_drop is not None and check is None:
        raise InputError("--max-drop needs --check, which names the images to measure the drop on")
    if as_json and not dry_run:
        raise InputError("--json needs --dry-run; `info --json` describes the model after an update")
    flags = {"method": method, "preset": preset, "backbone": backbone, "memory_per_class": memory}
    values = settings_of(
        flags | {"epochs": epochs, "seed": seed, "compute.device": device}, assignments, config, method_files
    )
    how: dict[str, Any] = dict(reading, move=move, afresh=afresh or (), strict=strict, none_of_these=none_of_these)
    if dry_run:
        with showing_progress(resumable=False) as progress:
            preview = learner_for(model, values, method_files or []).preview(source, progress=progress, **how)
            if check:
                progress.note("a dry run does not try --check")
        _print_preview(preview, as_json)
        return
    with showing_progress() as progress:
        learner = learner_for(model, values, method_files or [])
        allowed: dict[str, Any] = {} if max_drop is None else {"max_drop": max_drop}
        change = learner.learn(source, check=check, progress=progress, **allowed, **how)
    if launcher.leads():
        _print_change(change, learner, time.monotonic() - started)


def describe(
    model: Annotated[Path, argument("MODEL", "The model's folder; it is made if it is not there.")],
    names: Annotated[list[str] | None, argument("[NAME...]", "Classes whose names say what they look like.")] = None,
    file: Annotated[
        Path | None, Option("--from", metavar="FILE", help="A name on each line, or a table of label and description.")
    ] = None,
    backbone: Annotated[
        str | None, option("NAME", "For a new model: a SigLIP or CLIP, as hf:NAME or a folder.")
    ] = None,
    afresh: Afresh = None,
    assignments: Assignments = None,
) -> None:
    """Make classes from words alone. Photos that are learned later take over."""
    from cafeboost.data.descriptions import read_descriptions
    from cafeboost.model.describing import texts_of

    texts = texts_of([names or [], *(read_descriptions(file) if file else ())])
    with showing_progress(resumable=False) as progress:
        learner = learner_for(model, settings_of({"backbone": backbone}, assignments), [])
        refuse_files_as_classes(names or (), learner.classes, "`--from FILE` reads the classes in a file")
        before, changed = set(learner.classes), learner.describe(texts, afresh=afresh or (), progress=progress)
    if not changed:
        print_line(f"Nothing changed: {model} already has these descriptions.")
        return
    print_table(
        ("class", "change", "description"), ((k, "described" if k in before else "new", v) for k, v in changed.items())
    )
    print_line(f"Classes in {model}: {len(learner.classes)}. A few photos of each will make it more accurate.")


def learner_for(path: Path, values: "Flat", method_files: list[Path]) -> "Learner":
    from cafeboost.learner import Learner
    from cafeboost.recipe import presets, registry
    from cafeboost.recipe.compute import Compute
    from cafeboost.recipe.recipe import Recipe
    from cafeboost.versions.model_folder import ModelFolder

    of_compute = {key: values.pop(key) for key in list(values) if key.startswith("compute.")}
    compute = Compute.parse(of_compute, "compute.")
    folder = ModelFolder(path, None, compute)
    if folder.is_free() and (values or not folder.exists()):
        for file in method_files:
            registry.load_method(file)
        recipe = Recipe(**{"preset": presets.FOR_PHOTOS} | values)
        recipe.preset_was_named = "preset" in values
        return Learner(path, recipe, compute)
    if not folder.exists():
        raise InputError(f"{path} exists and is not a model's folder; MODEL comes first, then SOURCE")
    if "method" in values:  # this also loads the files that it names
        values["method"] = "+".join(each.name for each in registry.parse_stack(values["method"]))
    learner = Learner.open(path, method_files=method_files, compute=compute, lazy=True)
    _refuse_other_settings(path, learner.recipe, values)
    return learner


def _refuse_other_settings(path: Path, recipe: "Recipe", values: "Flat") -> None:
    """Accept the flags that made a model, however they were spelt, so that one script can make it and extend it."""
    from cafeboost.recipe import registry
    from cafeboost.recipe.recipe import Recipe

    stored, meant = recipe.settings() | {"readouts": list(recipe.readouts)}, {}
    with suppress(InputError):  # some of the flags alone may make no sense
        made = Recipe(**{"preset": recipe.preset, "method": recipe.method} | values)
        lasting = [name for name in made.readouts if name in recipe.readouts or not registry.READOUTS[name].oracle]
        meant = made.settings() | {"readouts": lasting}
    for key, value in values.items():
        if key == "increments.epochs" and recipe.base.frozen and value == values.get("base_phase.epochs"):
            continue  # --epochs sets both, and a frozen model has no increments to train
        if key not in stored:
            raise InputError(f"{path} has no setting {key!r}; `info --json` shows its recipe")
        same_folder = key == "backbone" and _resolved(value) == _resolved(stored[key])
        if stored[key] not in (value, meant.get(key, value)) and not same_folder:
            raise InputError(f"{path} was made with {key}={stored[key]!r}, and cannot change to {value!r}")


def _resolved(folder: object) -> Path:
    return Path(str(folder)).expanduser().resolve()


def _print_preview(preview: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(preview))
        return
    print_table(("class", "photos>"), preview["classes"].items())
    print_line(f"Reading: {preview['reading']}.")
    print_line(f"Would learn {plural(sum(preview['classes'].values()), 'photo')}. Nothing was changed.")


def _print_change(change: "Change", learner: "Learner", seconds: float) -> None:
    if change.none_of_these:
        print_line(f"Learned {plural(change.none_of_these, 'image')} as none of these.")
    elif not change.classes:
        print_line(f"Nothing changed: {learner.path} has already learned all of these images.")
    if change.classes:
        _print_classes(change, learner, seconds)
    if change.moved:
        print_line(f"Of those, {change.moved:,} came from other classes.")
    if change.classes and change.estimated:
        was, now = change.estimated
        how = "estimated, with their own cameras only" if change.looks else "estimated"
        print_line(f"Old classes, {how}: {was:.0f}% before, {_estimate(now, change.estimated_range)} now.")
    if change.checked:
        was, now = change.checked
        print_line(f"Old classes, on the --check images: {percent(was)} before, {percent(now)} now.")


def _print_classes(change: "Change", learner: "Learner", seconds: float) -> None:
    rows = [
        (
            each.name,
            "new" if each.new else "extended",
            each.added,
            each.images,
            _estimate(each.accuracy, each.range) if len(learner.classes) > 1 else percent(None),
            each.taken_for or "",
        )
        for each in change.classes
    ]
    print_table(("class", "change", "added>", "images>", "estimated accuracy>", "most taken for"), rows)
    new = sum(each.new for each in change.classes)
    print_line(
        f"Learned {plural(sum(each.added for each in change.classes), 'image')} in {seconds:.0f} s. "
        f"Classes in {learner.path}: {len(learner.classes)} ({new} new, {len(change.classes) - new} extended)."
    )


def _estimate(accuracy: float | None, ends: tuple[float, float] | None) -> str:
    return "too few photos to tell" if ends is None else f"{accuracy:.0f}% ({ends[0]:.0f} to {ends[1]:.0f})"
