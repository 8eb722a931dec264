"""`cafeboost evaluate` and `calibrate`."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cafeboost.cli.display import showing_progress
from cafeboost.cli.options import (
    AsJson,
    Device,
    MethodFiles,
    ModelFolder,
    Readout,
    Source,
    Strict,
    argument,
    open_model,
    option,
    reads_source,
)
from cafeboost.cli.predict import Crops
from cafeboost.cli.text import percent, print_line, print_table
from cafeboost.core.errors import InputError
from cafeboost.core.words import plural, some

if TYPE_CHECKING:
    from cafeboost.answers.evaluation import Evaluation
    from cafeboost.finding.evaluation import FindingEvaluation

_MISTAKES_SHOWN = 30


@reads_source
def evaluate(
    model: ModelFolder,
    source: Source,
    as_json: AsJson = False,
    find: Annotated[bool, Option("--find", help="Measure `predict --find` against the source's boxes.")] = False,
    crops: Crops = None,
    strict: Strict = False,
    readout: Readout = None,
    device: Device = None,
    method_files: MethodFiles = None,
    **reading: Any,
) -> None:
    """Measure accuracy on labelled images, and the verdicts on known and on unlearned classes."""
    if crops is not None and not find:
        raise InputError("--crops needs --find")
    with showing_progress(resumable=False) as progress:
        learner = open_model(model, method_files, device)
        measure = partial(learner.evaluate_finding, crops=crops) if find else learner.evaluate
        result: Any = measure(source, readout, strict=strict, progress=progress, **reading)
    if as_json:
        print(json.dumps(result.to_json()))
    elif find:
        _print_finding(result)
    else:
        if result.images:
            _print_accuracy(result)
        _print_verdicts(result)


@reads_source
def calibrate(
    model: ModelFolder,
    source: Annotated[str | None, argument("SOURCE", "Labelled photos that the model has not learned.")] = None,
    precision: Annotated[float | None, option("PERCENT", "How often a sure answer is to be right.")] = None,
    clear: Annotated[bool, Option("--clear", help="Go back to the default rule, and drop the features.")] = False,
    as_json: AsJson = False,
    strict: Strict = False,
    device: Device = None,
    method_files: MethodFiles = None,
    **reading: Any,
) -> None:
    """Make sure answers as often right as you need, with a bound from held-out photos."""
    if clear:
        if source is not None or precision is not None or as_json or reading:
            raise InputError("--clear takes no source and no other flag")
        cleared = open_model(model, method_files).clear_policy()
        print_line(f"{model} has the default rule again." if cleared else f"Nothing changed: {model} has no policy.")
        return
    if source is None or precision is None:
        raise InputError("give SOURCE and --precision, as in `calibrate shop held-out --precision 99`, or --clear")
    with showing_progress(resumable=False) as progress:
        learner = open_model(model, method_files, device)
        policy = learner.calibrate(source, precision, strict=strict, progress=progress, **reading)
        if not policy.unlearned:
            progress.note("every photo is of a known class, so the bound says nothing of other things")
    if as_json:
        print(json.dumps(policy.to_json()))
    else:
        print_line(f"{policy}.")


def _print_finding(result: "FindingEvaluation") -> None:
    shares = ("precision", "recall", "average_precision")
    print_table(
        ("class", "things>", "found>", *(f"{each.replace('_', ' ')}>" for each in shares)),
        (
            (name, k["things"], k["found"], *(percent(k[each]) for each in shares))
            for name, k in result.per_class.items()
        ),
    )
    if result.left_out:
        print_line(f"The model lacks {some([repr(name) for name in result.left_out])}.")
    print_line(
        f"Of {plural(result.things, 'thing')} in {plural(result.images, 'image')}, at an overlap of a half: "
        f"precision {percent(result.precision)}, recall {percent(result.recall)}, F1 {percent(result.f1)}, "
        f"average precision {percent(result.average_precision)}."
    )
    print_line(
        f"Sure ones alone: precision {percent(result.sure['precision'])}, recall {percent(result.sure['recall'])}."
    )


def _print_accuracy(result: "Evaluation") -> None:
    print_table(("class", "accuracy>"), ((name, percent(share)) for name, share in result.per_class.items()))
    updates = (
        (each["update"], each["classes"], each["images"], percent(each["accuracy"])) for each in result.per_update
    )
    print_table(("update>", "classes>", "images>", "accuracy>"), updates)
    if result.confused:
        print_table(("class", "taken for", "images>"), (each.values() for each in result.confused))
    _print_mistakes("wrong answers", result.mistakes)
    which = " of known classes" * bool(result.left_out)
    print_line(
        f"Accuracy: {percent(result.accuracy)} of {result.images:,} images{which}. "
        f"Calibration error: {result.calibration_error:.1f} points."
    )


def _print_verdicts(result: "Evaluation") -> None:
    _print_mistakes("wrong but sure answers", result.sure_mistakes)
    kinds = {"known": result.known, "unlearned": result.unlearned}
    verdicts = ("sure", "unsure", "unknown")
    print_table(
        ("classes", "images>", *(f"{each}>" for each in verdicts)),
        (
            (kind, each["images"], *(percent(each[k]) for k in verdicts))
            for kind, each in kinds.items()
            if each["images"]
        ),
    )
    if result.left_out:
        print_line(f"The model lacks {some([repr(name) for name in result.left_out])}.")
    is_any = result.precision is not None
    print_line(f"Precision: {percent(result.precision)} of sure answers are right." if is_any else "No answer is sure.")


def _print_mistakes(title: str, mistakes: list[dict[str, Any]]) -> None:
    if wrong := [each.values() for each in mistakes if each["path"]]:
        print_table((title, "class", "taken for"), wrong[:_MISTAKES_SHOWN])
    if len(wrong) > _MISTAKES_SHOWN:
        print_line(f"--json lists all {len(wrong):,} {title}.")
