"""`cafeboost predict` and `cafeboost embed`."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cafeboost.cli import streams
from cafeboost.cli.csv_output import print_predictions, print_things
from cafeboost.cli.display import showing_progress
from cafeboost.cli.options import AsJson, Device, MethodFiles, ModelFolder, Readout, argument, open_model, option
from cafeboost.cli.text import print_line, print_table
from cafeboost.core.errors import InputError
from cafeboost.core.files import replacing
from cafeboost.core.words import plural

if TYPE_CHECKING:
    from cafeboost.answers.prediction import Prediction, Thing

Crops = Annotated[int | None, option("N", "How many crops --find names in each photo. Default: 8.")]


def predict(
    model: ModelFolder,
    paths: Annotated[list[str], argument("PATH...", "Image files, or folders to search for them.")],
    top: Annotated[int, option("K", "How many of the likeliest classes to give. Default: 3.")] = 3,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    unknown: Annotated[
        bool, Option("--unknown/--no-unknown", help="Refuse an image unlike every class, or always name the best.")
    ] = True,
    unknown_rate: Annotated[
        float | None, option("SHARE", "Also refuse the least familiar images, at the cost of this share of known ones.")
    ] = None,
    similar: Annotated[int, option("K", "Also give this many of the nearest learned photos.")] = 0,
    sort_into: Annotated[
        Path | None, option("DIR", "Copy sure files into class folders, the rest into _unsure.")
    ] = None,
    find: Annotated[bool, Option("--find", help="List the known things in each image, with their boxes.")] = False,
    crops: Crops = None,
    explain: Annotated[Path | None, option("DIR", "Draw which parts of each image speak for its answer.")] = None,
    readout: Readout = None,
    device: Device = None,
    method_files: MethodFiles = None,
) -> None:
    """Name the class of each image, with a confidence and a verdict: sure, unsure or unknown."""
    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    if unknown_rate is not None and not unknown:
        raise InputError("give --unknown-rate or --no-unknown, not both")
    if similar and as_csv:
        raise InputError("--similar does not fit in CSV; use --json")
    if crops is not None and not find:
        raise InputError("--crops needs --find")
    from cafeboost.data.photos.folders import find_pictures

    rate = unknown if unknown_rate is None else unknown_rate
    failures: list[Prediction] = []
    # A live display would be written over by answers on the same terminal.
    with showing_progress(live=not (as_json or as_csv), resumable=False) as progress:
        learner, files = open_model(model, method_files, device), find_pictures(paths, progress)
        looking: dict[str, Any] = {"find": find if crops is None else crops, "explain": explain or False}
        answers = learner.predict_each(
            files, readout, top=top, unknown=rate, similar=similar, sort_into=sort_into, progress=progress, **looking
        )
        answers = _noting_failures(answers, failures, needs_reader=not (sort_into or explain))
        if as_json:
            for answer in answers:
                print(json.dumps(answer.to_json()), flush=True)
        elif as_csv and find:
            print_things(answers, progress)
        elif as_csv:
            print_predictions(answers, min(top, len(learner.classes)), progress)
        else:
            table = list(answers)
        if sort_into:
            progress.note(f"sorted {plural(len(files) - len(failures), 'photo')} into {sort_into}")
        if explain:
            progress.note(f"drew {plural(len(files) - len(failures), 'explanation')} in {explain}")
        if 0 < len(failures) < len(files):
            progress.note(f"{plural(len(failures), 'file')} could not be read")
    if not (as_json or as_csv):
        (_print_things if find else _print_table)(table)
    if len(failures) == len(files):
        raise InputError(f"no image could be read; {failures[0].path}: {failures[0].error}")


def embed(
    model: ModelFolder,
    paths: Annotated[list[str], argument("PATH...", "Image files, or folders to search for them.")],
    out: Annotated[Path, option("FILE", "A .npz file of `paths` and `features`, or a .npy file of the features.")],
    readout: Readout = None,
    device: Device = None,
    method_files: MethodFiles = None,
) -> None:
    """Write each image's features to a file."""
    if out.suffix.lower() not in (".npz", ".npy"):
        raise InputError(f"name a file that ends in .npz or .npy, unlike {out}")
    import numpy as np

    from cafeboost.data.photos.folders import find_pictures

    with showing_progress(resumable=False) as progress:
        learner, files = open_model(model, method_files, device), find_pictures(paths, progress)
        features = learner.embed(files, readout, progress=progress)
    with replacing(out) as file:
        np.save(file, features) if out.suffix.lower() == ".npy" else np.savez(file, paths=files, features=features)
    print_line(f"Wrote {out}: {len(features):,} images, {features.shape[1]:,} features each.")


def _noting_failures(
    answers: Iterable["Prediction"], failures: list["Prediction"], needs_reader: bool
) -> Iterator["Prediction"]:
    for answer in answers:
        if answer.error is not None:
            failures.append(answer)
        yield answer
        if needs_reader and not streams.is_read():
            return


def _print_things(answers: list["Prediction"]) -> None:
    def rows(answer: "Prediction") -> Iterator[tuple[object, ...]]:
        if answer.error is not None:
            yield _error_row(answer)
        elif not answer.things:
            yield answer.path, "(nothing known)", "", "", ""
        for each in answer.things or ():
            yield answer.path, each.label, f"{each.confidence:.1%}", _verdict(each), ", ".join(map(str, each.box))
            yield from _similar_rows(each.similar)

    headings = ("path", "label", "confidence>", "verdict", "left, top, right, bottom")
    print_table(headings, (each for answer in answers for each in rows(answer)))


def _verdict(answer: "Prediction | Thing") -> str:
    return f"{answer.verdict} ({answer.reason.replace('_', ' ')})" if answer.reason else str(answer.verdict)


def _similar_rows(similar: Iterable[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    for each in similar:
        title = f"box {each['id']} of {each['path']}" if "region" in each and each["path"] else each["path"]
        yield f"  like {title or each['id']}", each["label"], "", "", f"similarity {each['similarity']:.2f}"


def _error_row(answer: "Prediction") -> tuple[object, ...]:
    return answer.path, "", "", "", f"error: {answer.error}"


def _print_table(answers: list["Prediction"]) -> None:
    def row(answer: "Prediction") -> tuple[object, ...]:
        others = ", ".join(f"{name} {share:.1%}" for name, share in answer.top[0 if answer.unknown else 1 :])
        label, confidence = ("(unknown)", "") if answer.unknown else (answer.label, f"{answer.confidence:.1%}")
        return answer.path, label, confidence, _verdict(answer), others

    rows = ([row(each), *_similar_rows(each.similar)] if each.error is None else [_error_row(each)] for each in answers)
    print_table(("path", "label", "confidence>", "verdict", "next"), chain.from_iterable(rows))
