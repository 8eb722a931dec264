"""`cafeboost relabel`, `rename`, `forget`, `merge`, `combine` and `rebuild`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cafeboost.cli.display import showing_progress
from cafeboost.cli.options import (
    Assignments,
    Device,
    MethodFiles,
    ModelFolder,
    argument,
    open_model,
    option,
    refuse_files_as_classes,
    settings_of,
)
from cafeboost.cli.text import print_line
from cafeboost.core.errors import InputError
from cafeboost.core.words import plural, quoted, some


def relabel(
    model: ModelFolder,
    name: Annotated[str, argument("CLASS", "The right class, which may be new.")],
    which: Annotated[list[str], argument("PHOTO...", "Files or folders, ids, or the paths that were learned.")],
    method_files: MethodFiles = None,
) -> None:
    """File learned photos under another class. The originals need not exist."""
    learner, order = open_model(model, method_files), "the class comes first: relabel MODEL CLASS PHOTO..."
    refuse_files_as_classes([name], learner.classes, order)
    if name not in learner.classes and any(name in (each.id, each.path) for each in learner.photos()):
        raise InputError(f"{name} is a photo, not a class; {order}")
    if name not in learner.classes and which[-1] in learner.classes and not Path(which[-1]).exists():
        raise InputError(f"{quoted(which[-1])} is a class, not a photo; {order}")
    with showing_progress(resumable=False) as progress:
        moved = learner.relabel(name, *which, progress=progress)
    print_line(
        f"Moved {plural(moved, 'photo')} to {quoted(name)}."
        if moved
        else f"Nothing changed: all are {quoted(name)} already."
    )


def rename(
    model: ModelFolder,
    old: Annotated[str, argument("OLD", "The class's name.")],
    new: Annotated[str, argument("NEW", "Its new name.")],
    method_files: MethodFiles = None,
) -> None:
    """Give a class another name."""
    open_model(model, method_files).rename(old, new)
    print_line(f"Renamed {quoted(old)} to {quoted(new)}.")


def forget(
    model: ModelFolder,
    classes: Annotated[list[str] | None, argument("CLASS...", "The classes to remove.")] = None,
    photos: Annotated[list[str] | None, option("PHOTO", "A file, an id or a learned path.", "--photo")] = None,
    history: Annotated[bool, Option("--history", help="Also erase all other versions, tagged ones too.")] = False,
    method_files: MethodFiles = None,
) -> None:
    """Remove classes or single photos, and say whether any trace of them remains."""
    from cafeboost.store.uploads import forget_uploads

    learner, names = open_model(model, method_files), classes or []
    deleted = 0

    def erase(ids: list[str]) -> None:
        nonlocal deleted
        deleted += forget_uploads(model, ids)

    tags = [quoted(tag) for version in learner.history() for tag in version.tags]
    refuse_files_as_classes(names, learner.classes, "`--photo FILE` forgets a photo")
    with showing_progress(resumable=False) as progress:
        traces = learner.forget(*names, photos=photos or (), history=history, progress=progress, erase=erase)
    if deleted:
        print_line(f"Deleted the server's copies of {plural(deleted, 'photo')}. A rollback does not bring those back.")
    if history:
        print_line("Erased the history." + f" With it went the tags {some(tags)}." * bool(tags))
    if forgotten := [*map(quoted, names), *(photos or ())]:
        print_line(f"Forgot {', '.join(forgotten)}. Classes left: {len(learner.classes)}.")
        print_line("Traces remain:" if traces else f"No trace remains in {model}.")
    for trace in traces:
        print_line(f"- {trace}")
    if not history:
        print_line(f"`cafeboost forget {model} --history` erases the history.")


def merge(
    model: ModelFolder,
    names: Annotated[list[str], argument("CLASS...", "The classes to join.")],
    into: Annotated[str, option("NAME", "Their name: one of theirs, another class's, or a new one.")],
    method_files: MethodFiles = None,
) -> None:
    """Join classes that are really one."""
    (learner := open_model(model, method_files)).merge(*names, into=into)
    print_line(
        f"Merged {', '.join(map(quoted, names))} into {quoted(into)}. Classes in {model}: {len(learner.classes)}."
    )


def combine(
    model: ModelFolder,
    others: Annotated[list[Path], argument("OTHER...", "Models on the same encoder. They stay as they are.")],
    with_forgotten: Annotated[bool, Option("--with-forgotten", help="Keep what only one of them forgot.")] = False,
    method_files: MethodFiles = None,
) -> None:
    """Add the photos and the corrections of other models."""
    with showing_progress(resumable=False) as progress:
        added = (learner := open_model(model, method_files)).combine(
            *others, with_forgotten=with_forgotten, progress=progress
        )
    print_line(f"Added {plural(added, 'photo')}. Classes in {model}: {len(learner.classes)}.")


def rebuild(
    model: ModelFolder,
    backbone: Annotated[str | None, option("NAME", "timm:NAME, hf:NAME or a folder. Default: the same.")] = None,
    places: Annotated[list[Path] | None, option("DIR", "Also look for the photos here.", "--photos")] = None,
    skip_missing: Annotated[bool, Option("--skip-missing", help="Go on without photos that are gone.")] = False,
    device: Device = None,
    assignments: Assignments = None,
    method_files: MethodFiles = None,
) -> None:
    """Encode the original photos again, for another backbone or other settings. Corrections are kept."""
    settings = settings_of({"backbone": backbone}, assignments)
    with showing_progress() as progress:
        learner = open_model(model, method_files, device)
        count = learner.rebuild(photos=places or (), skip_missing=skip_missing, progress=progress, **settings)
    print_line(f"Rebuilt {model} on {learner.recipe.general.backbone}, from {plural(count, 'photo')}.")
