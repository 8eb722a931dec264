"""`cafeboost export` and `upgrade`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cafeboost.cli.display import showing_progress
from cafeboost.cli.options import MethodFiles, ModelFolder, Readout, argument, open_model, option
from cafeboost.cli.text import print_line


def export(
    model: ModelFolder,
    file: Annotated[Path, argument("FILE.onnx", "The file to write.")],
    readout: Readout = None,
    int8: Annotated[bool, Option("--int8", help="Write the small file, whatever the model's own encoder is.")] = False,
    method_files: MethodFiles = None,
) -> None:
    """Write the model as one ONNX file, with its labels and preprocessing."""
    from cafeboost.answers.export import json_beside

    learner = open_model(model, method_files)
    learner.export(file, readout, int8=int8)
    nearly = "nearly " * (int8 and not learner.info()["encoder"].startswith("int8"))
    size = file.stat().st_size / 1e6
    print_line(f"Wrote {file} ({size:,.1f} MB). In onnxruntime it scores {nearly}as the model does.")
    print_line(f"{json_beside(file)} has its labels and preprocessing.")


def upgrade(
    model: ModelFolder,
    photos: Annotated[
        list[str] | None, argument("[PATH...]", "Where the model's photos are, or any to check it on.")
    ] = None,
    encoder: Annotated[str, option("NAME", "auto (the default), int8-merged, int8 or float32.")] = "auto",
    method_files: MethodFiles = None,
) -> None:
    """Convert an older model, so that it answers faster and needs no torch."""
    learner = open_model(model, method_files)
    with showing_progress(resumable=False) as progress:
        changed = learner.upgrade(photos or None, encoder=encoder, progress=progress)
    about = learner.info()
    state = f"format {about['format']}, with its encoder in {about['encoder']}"
    print_line(f"Upgraded {model} to {state}." if changed else f"Nothing to do: {model} has {state}.")
    if changed:
        print_line(f"`cafeboost rollback {model}` undoes it, and `cafeboost forget {model} --history` frees the space.")
