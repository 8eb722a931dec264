"""A frozen model needs no torch, decodes a photo once, and loses little to an interruption."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy_encoder import Projection, write_pictures
from photo_support import files_of, invoke
from PIL import PngImagePlugin
from support import Recorder, Stopped

from cafeboost import InputError
from cafeboost.model import encoding

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "timm", "transformers"]))
from pathlib import Path
import cafeboost as cb, numpy_encoder
from cafeboost.cli import main

numpy_encoder.install()
learner = cb.Learner.create("model", cb.Recipe("lda", backbone=numpy_encoder.BACKBONE))
learner.learn(numpy_encoder.write_pictures(Path("photos"), {"fig": 0, "paer": 1}))
learner.rename("paer", "pear")
print(cb.Learner.open("model").predict(numpy_encoder.picture(1, 99))[0].label, learner.evaluate("photos").accuracy)
print([name for name in sys.modules if name.startswith("cafeboost.training.")])
for ask in (lambda: cb.Base, lambda: cb.Recipe("lucir"), lambda: cb.run):
    try:
        ask()
    except cb.InputError as error:
        print("full install" in str(error))
sys.argv = ["cafeboost", "learn", "other", "photos", "--method", "lucir"]
main()
"""


def test_it_learns_corrects_reopens_and_predicts_with_torch_blocked(tmp_path):
    script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n{WITHOUT_TORCH}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "pear 100.0\n['cafeboost.training.launcher']\nTrue\nTrue\nTrue\n", done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: this needs torch, which the full install has")
    assert "Traceback" not in done.stderr


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each call of the encoder."""
    calls, real = [], Projection.encode
    monkeypatch.setattr(
        Projection, "encode", lambda self, pixels, taps: calls.append(len(pixels)) or real(self, pixels, taps)
    )
    return calls


def test_a_photo_is_decoded_and_encoded_once_also_for_a_check(make_frozen, tmp_path, monkeypatch, encoded):
    learner, decodings = make_frozen("model", write_pictures(tmp_path / "1", {"fig": 0, "pear": 1})), []
    new, check = write_pictures(tmp_path / "2", {"nut": 2}), write_pictures(tmp_path / "3", {"fig": 0}, [7, 8])
    real = PngImagePlugin.PngImageFile.load_prepare
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_prepare", lambda self: decodings.append(1) or real(self))
    encoded.clear()
    learner.learn(new, check=check)
    assert len(decodings) == sum(encoded) == 6 + 2


def test_a_file_that_breaks_only_when_decoded_is_skipped_or_stops_a_strict_update(make_frozen, tmp_path):
    photos = write_pictures(write_pictures(tmp_path / "1", {"fig": 0, "pear": 1}), {"nut": 2}, [0])
    for path in (photos / "fig" / "0-1.png", photos / "nut" / "2-0.png"):
        path.write_bytes(path.read_bytes()[:200])
    learner, progress = make_frozen("model"), Recorder()
    with pytest.raises(InputError, match=r"0-1\.png"):
        learner.learn(photos, strict=True)
    assert [(each.name, each.added) for each in learner.learn(photos, progress=progress).classes] == [
        ("fig", 5),
        ("pear", 6),
    ]
    assert [sum(text in note for note in progress.notes) for text in ("cannot use", "'nut' has no usable")] == [2, 1]
    assert learner.evaluate(photos).images == 11


@pytest.mark.parametrize("harm", [False, True])
def test_an_interrupted_update_goes_on_to_the_same_files(harm, make_frozen, tmp_path, monkeypatch, encoded):
    class StopAfterSeven(Recorder):
        def counted(self, work, done, total):
            if (work, done) == ("learning images", 7):
                raise Stopped

    photos = write_pictures(tmp_path / "photos", {"fig": 0, "pear": 1})
    unbroken, learner = make_frozen("unbroken", photos), make_frozen("model")
    monkeypatch.setattr(encoding, "SECONDS_PER_CHECKPOINT", 0)
    with pytest.raises(Stopped):
        learner.learn(photos, progress=StopAfterSeven())
    assert learner.info()["unfinished_update"]
    for path in (learner.path / "tensors").iterdir() if harm else ():
        path.write_bytes(b"spoilt")
    encoded.clear()
    learner.learn(photos)
    assert sum(encoded) == (12 if harm else 5) + 4  # and the blank pictures
    assert (learner.version, files_of(learner.path / "tensors")) == (
        unbroken.version,
        files_of(unbroken.path / "tensors"),
    )


@pytest.mark.parametrize(
    ("place", "error"),
    [
        ("PIL.PngImagePlugin.PngImageFile.load_prepare", MemoryError()),
        ("PIL.PngImagePlugin.PngImageFile.load_prepare", OSError("out of memory error when reading image file")),
        ("numpy_encoder.Projection.encode", RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to")),
        ("numpy_encoder.Projection.encode", RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")),
    ],
)
def test_running_out_of_memory_is_one_line_and_drops_no_photo(place, error, make_frozen, tmp_path, monkeypatch):
    def fail(*arguments):
        raise error

    learner = make_frozen("model", write_pictures(tmp_path / "1", {"fig": 0, "pear": 1}))
    before, photos = files_of(learner.path), write_pictures(tmp_path / "2", {"nut": 2})
    monkeypatch.setattr(place, fail)
    for command in ("learn", "predict"):
        done = invoke(command, learner.path, photos)
        assert (done.status, done.err) == (1, "error: out of memory; nothing that was learned is lost\n")
    assert files_of(learner.path) == before


@pytest.mark.parametrize(("most", "tried"), [(36, (36, 6)), (18, (24, 6)), (9, (12, 6)), (3, (4, 2))])
def test_with_many_classes_the_trial_is_smaller_whatever_their_order(most, tried, make_frozen, tmp_path, monkeypatch):
    monkeypatch.setattr("cafeboost.model.calibration._MOST_SCORES", 6 * most)
    parts = [write_pictures(tmp_path / str(n), {f"class {n}": n}) for n in range(6)]
    one, other = (make_frozen(name, *sources) for name, sources in (("one", parts), ("other", parts[::-1])))
    assert tuple(one.info()["calibrated_on"].values()) == tried
    np.testing.assert_allclose(*(each.model.confidences["lda"].typical for each in (one, other)), rtol=1e-4)
