"""What must hold for any input of the readers, the protocols and the metrics."""

import csv
import gzip
import json
import pickle
import re
import struct
from itertools import accumulate

import numpy as np
import pytest
import torch
from fuzz import PARSERS, feed, seeds
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from cafeboost import Images, InputError, Progress
from cafeboost.core.settings import flatten, nest, read_config
from cafeboost.data.images import Dataset
from cafeboost.data.photos import manifests
from cafeboost.data.photos.listing import Reading
from cafeboost.data.sources import load_dataset, pickles
from cafeboost.study.bench.metrics import Metrics, forgetting
from cafeboost.study.bench.protocol import Protocol, class_order, phase_sizes
from cafeboost.study.bench.scenario import build_scenario

PIXELS = arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=5))
WORDS = st.text("abcé猫 ,;'\"|-", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(pixels=PIXELS, data=st.data(), kind=st.sampled_from(["npz", "idx", "idx.gz"]))
def test_packed_images_come_back_with_their_labels(tmp_path_factory, pixels, data, kind):
    path, labels = tmp_path_factory.mktemp("packed"), data.draw(arrays(np.uint8, len(pixels)))
    if kind == "npz":
        np.savez(path := path / "a.npz", x_train=pixels, y_train=labels)
    for name, array in {"images-idx3": pixels, "labels-idx1": labels}.items() if "idx" in kind else ():
        content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        (path / f"train-{name}-ubyte").write_bytes(gzip.compress(content) if "gz" in kind else content)
    train = load_dataset(path).train
    assert np.array_equal(train.pixels[..., 0], pixels)
    assert [int(train.names[label]) for label in train.labels] == labels.tolist()


@given(PIXELS, st.lists(WORDS), st.integers(2, pickle.HIGHEST_PROTOCOL))
def test_our_unpickler_reads_what_pythons_wrote(pixels, words, protocol):
    found = pickles.load_dict(pickle.dumps({"a": pixels, "b": pixels.copy("F"), "words": words * 2}, protocol))
    assert (found["a"].tolist(), found["b"].tolist(), found["words"]) == (pixels.tolist(), pixels.tolist(), words * 2)


@given(
    labels=st.lists(WORDS, min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    way=st.sampled_from([1, -1]),
)
def test_a_manifest_gives_each_file_its_label(tmp_path_factory, labels, delimiter, encoding, quoting, way):
    parts = [set(re.split(" *[,;|] *", label)) for label in labels]
    assume(not any(len(each) > 1 and each <= set(labels) for each in parts))  # a list of other labels is refused
    home, rows = tmp_path_factory.mktemp("manifest"), [(f"{row}.png", label) for row, label in enumerate(labels)]
    (home / "0.png").touch()
    with (home / "a.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(
            row[::way] for row in [("path", "label"), *rows]
        )
    found = manifests.read(home / "a.csv", Progress(), Reading()).splits["train"]
    assert [(photo.path, photo.name) for photo in found] == [(str(home / name), label) for name, label in rows]


@given(tree=st.recursive(st.integers(), lambda inner: st.dictionaries(WORDS, inner, min_size=1), max_leaves=8))
def test_a_config_keeps_its_tree(tmp_path_factory, tree):
    (path := tmp_path_factory.mktemp("config") / "a.json").write_text(json.dumps({"top": tree}))
    assert read_config(path) == flatten({"top": tree})
    assert nest(read_config(path)) == {"top": tree}


@pytest.mark.parametrize("parser", PARSERS)
@given(data=st.data(), insert=st.binary(max_size=4), cut=st.integers(0, 8))
def test_a_damaged_file_is_read_or_refused(parser, tmp_path_factory, data, insert, cut):
    """Any other exception fails the test. scripts/fuzz.py goes much further."""
    folder, content = tmp_path_factory.mktemp("damaged"), data.draw(st.sampled_from(seeds(parser)))
    assert feed(parser, content, folder)
    place = data.draw(st.integers(0, len(content)))
    feed(parser, content[:place] + insert + content[place + cut :], folder)


@given(st.integers(1, 60), st.none() | st.integers(1, 70), st.integers(0, 12))
def test_phases_are_equal_and_cover_the_classes_or_are_refused(classes, base, steps):
    rest = classes - (base or max(1, classes // 2))
    if rest == steps == 0 or (rest > 0 and steps and rest % steps == 0):
        first, *others = phase_sizes(classes, base, steps)
        assert (first + sum(others), len(others), len(set(others))) == (classes, steps, min(steps, 1))
    else:
        with pytest.raises(InputError):
            phase_sizes(classes, base, steps)


@given(st.lists(st.integers(4, 9), min_size=3, max_size=6), st.integers(1, 9), st.sampled_from([0.0, 0.3, 0.5]))
def test_every_image_is_in_one_phase_under_its_own_name_and_none_is_also_scored(counts, order, validation):
    def numbered(labels, start):
        pixels = torch.arange(start, start + len(labels), dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 8, 8, 1)
        return Images(pixels, labels, tuple(map(str, range(len(counts)))))

    def pairs(images):
        return [
            (int(each[0, 0, 0]), images.names[label]) for each, label in zip(images.pixels, images.labels, strict=True)
        ]

    labels, steps = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)), len(counts) - 2
    data = Dataset("numbered", numbered(labels, 0), numbered(labels.unique(), 200))
    scenario = build_scenario(data, Protocol(base=2, steps=steps, order=order, validation=validation))
    phases = [pairs(scenario.training_images(phase)) for phase in range(steps + 1)]
    together = [pair for phase in phases for pair in phase] + pairs(scenario.test_images(steps))
    assert sorted(together) == pairs(data.train) + ([] if validation else pairs(data.test))
    drawn = list(map(str, class_order(len(counts), order)))
    assert [{name for _, name in phase} for phase in phases] == [set(drawn[:2]), *({name} for name in drawn[2:])]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.data())
def test_metrics_agree_with_counting_images(images, data):
    correct = [[data.draw(st.integers(0, count)) for count in images[: phase + 1]] for phase in range(len(images))]
    metrics = Metrics.from_counts(correct, images)
    for phase, total in enumerate(accumulate(images)):
        assert metrics.accuracy[phase] == pytest.approx(
            np.dot(metrics.task_accuracy[phase], images[: phase + 1]) / total
        )
    assert metrics.average_incremental_accuracy == pytest.approx(np.mean(metrics.accuracy))
    assert all(map(float.__le__, forgetting(metrics.task_accuracy), forgetting(metrics.task_accuracy, floor=True)))
    doubled = Metrics.from_counts([[2 * each for each in row] for row in correct], [2 * each for each in images])
    assert doubled == metrics


@pytest.mark.parametrize(("parser", "content"), [("manifest", b"x,~\0\na.png,cat\n~\0.png,cat\n"), ("record", b"")])
def test_what_fuzzing_found_is_refused(parser, content, tmp_path):
    assert not feed(parser, content, tmp_path)
