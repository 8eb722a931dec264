"""Renaming and forgetting classes."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch

from cafeboost.data.images import Images
from cafeboost.errors import InputError
from cafeboost.model.state import Class, Model, known_labels, label_names
from cafeboost.readouts.closed_form.base import ClosedForm
from cafeboost.readouts.confidence import Confidence


def renamed(model: Model, old: str, new: str) -> Model:
    label = model.label_of(old)
    if not new.strip() or not new.replace(" ", "").isprintable():
        raise InputError(f"{new!r} cannot be a class's name")
    if new in model.names:
        raise InputError(f"the model already has a class named {new!r}")
    classes = tuple(each._replace(name=new) if at == label else each for at, each in enumerate(model.classes))
    return _with_classes(model, classes)


def without(model: Model, names: Sequence[str]) -> tuple[Model, list[str]]:
    """The model less these classes, and the traces of them that it still holds."""
    labels = sorted({model.label_of(name) for name in names})
    if len(labels) == len(model.names):
        raise InputError("that would leave no class; delete the model's folder instead")
    classes = tuple(Class(None, 0, each.update) if at in labels else each for at, each in enumerate(model.classes))
    traces, known = [], known_labels(classes)
    in_base = any(model.classes[label].update == 0 for label in labels)
    if not model.recipe.base.frozen or (in_base and model.recipe.general.base_phase.epochs):
        traces.append("the network's weights were trained on its images")
    elif in_base and not model.recipe.pretrained:
        traces.append("the network's normalisation was measured on its images")
    readouts, confidences = copy.deepcopy(model.readouts), {}
    for name, readout in readouts.items():
        if not all([readout.cpu().forget(label) for label in labels]):  # noqa: C419 - every label must be forgotten
            traces.append(f"how its images varied is still part of {name}'s shared statistics")
        if isinstance(readout, ClosedForm):
            confidences[name] = Confidence.fitted(*readout.trial(), known, readout.usual_scale)
        else:
            old = model.confidences[name]
            confidences[name] = Confidence(old.scale, old.typical, old.outcomes[torch.isin(old.outcomes, known).all(1)])
        readout.to(model.runtime.device)
    learned = model.learned[torch.isin(model.learned[:, 1], known)]
    return _with_classes(replace(model, readouts=readouts, confidences=confidences, learned=learned), classes), traces


def _with_classes(model: Model, classes: tuple[Class, ...]) -> Model:
    def kept(images: Images) -> Images:
        rows = torch.isin(images.labels, known_labels(classes))
        return Images(images.pixels[rows], images.labels[rows], label_names(classes))

    return replace(model, classes=classes, memory=kept(model.memory), held_out=kept(model.held_out))
