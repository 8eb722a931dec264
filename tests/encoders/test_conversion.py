"""A frozen backbone as ONNX: made once, close to the original, safe to open, and helped by a GPU."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from photo_support import files_of, invoke, save_transformer, succeed, write_photos

from cafeboost import CafeboostError, Compute, InputError, Learner, Progress, Recipe
from cafeboost.core.arrays import digest_arrays
from cafeboost.encoders import comparison, onnx_cache
from cafeboost.encoders.onnx_encoder import OnnxEncoder
from cafeboost.encoders.taps import Tap
from cafeboost.model import torch_wing
from cafeboost.training import conversion, conversion_gpu

CLASSES = {"a": 0, "b": 1, "c": 2}
FORMAT_1 = Path(__file__).parent.parent / "fixtures" / "format-1"


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text + "\n"


@pytest.fixture(scope="module")
def each_trace_once():
    """Tracing is most of a conversion, and is the same for every precision."""
    made, real = {}, conversion.traced

    def remembered(module, framing, taps, **more):
        if (key := (digest_arrays(module.state_dict()), *taps, *module.viewpoints)) not in made:
            made[key] = real(module, framing, taps, **more)
        return made[key]

    with patch.object(conversion, "traced", remembered):
        yield real


@pytest.fixture(scope="module")
def shop(tmp_path_factory, each_trace_once):
    home = tmp_path_factory.mktemp("shop")
    backbone, photos = save_transformer(home / "siglip", "siglip"), write_photos(home / "photos", CLASSES)

    def learned(path, progress=None, compute=None, **settings):
        recipe = Recipe("lda", backbone=str(backbone), lda={"mirror": "always"}, **settings)
        learner = Learner.create(path, recipe, compute=compute)
        learner.learn(photos, progress=progress)
        return learner

    int8, original = learned(home / "int8"), learned(home / "torch", encoder="torch")
    pixels = comparison.drawn_pictures(int8.model.encoder.framing, range(7, 12))
    return SimpleNamespace(learned=learned, int8=int8, original=original, photos=photos, pixels=pixels)


def test_every_tap_and_viewpoint_is_close_to_the_originals(shop):
    ours, theirs = shop.int8.model.encoder, shop.original.model.encoder
    taps = shop.int8.model.readouts["lda"].taps
    assert len({tap.viewpoint for tap in taps}) == 2
    found, expected = (comparison.vectors(each, shop.pixels, taps) for each in (ours, theirs))
    assert all(0 < np.linalg.norm(found[tap] - expected[tap]) < 0.05 * np.linalg.norm(expected[tap]) for tap in taps)
    assert sum(each.nbytes for each in ours.weights.values() if each.dtype == np.int8) >= 4 * 6 * 32 * 32
    assert (shop.int8.info()["encoder"], shop.original.info()["encoder"]) == ("int8", "torch")
    assert b"site-packages" not in ours.content
    assert [(each.domain, each.version) for each in ours.graph(taps).opset_import] == [("", 21)]


def test_an_answer_depends_on_neither_the_other_photos_nor_the_threads(shop, monkeypatch):
    together = shop.int8.predict(shop.photos)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    learner = Learner.open(shop.int8.path)
    assert learner.predict(shop.photos) == together
    assert [learner.predict(each.path)[0] for each in together] == together
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda each: learner.predict(each.path)[0], together)) == together


def test_the_commands_import_no_heavy_library(shop, tmp_path):
    model, more = shutil.copytree(shop.int8.path, tmp_path / "model"), write_photos(tmp_path / "more", {"d": 3})
    script = f"""
import sys
from cafeboost.cli import app
model, more = {str(model)!r}, {str(more)!r}
for words in (["learn", model, more], ["predict", model, more], ["evaluate", model, more], ["forget", model, "a"]):
    assert not app(words, standalone_mode=False)
print(sorted({{"torch", "transformers", "timm", "onnx", "pyarrow"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Accuracy: 100.0%" in done.stdout
    assert done.stdout.endswith("\n[]\n")


def test_a_loss_or_a_failure_falls_back_with_a_note_unless_int8_was_asked_for(
    shop, each_trace_once, tmp_path, monkeypatch
):
    monkeypatch.setitem(comparison._TOLERANCES, "int8", 1e-6)
    learner = shop.learned(tmp_path / "lossy", notes := Notes())
    assert "stays in float32: its features in int8 differ" in notes.text
    assert learner.info()["encoder"] == "float32"
    assert learner.scores(shop.pixels)["lda"] == pytest.approx(shop.original.scores(shop.pixels)["lda"], rel=1e-2)
    assert learner.model.encoder.identity != shop.int8.model.encoder.identity
    with pytest.raises(CafeboostError, match="cannot be converted to int8: its features"):
        shop.learned(tmp_path / "asked", encoder="int8")

    monkeypatch.setattr(onnx_cache, "converted", lambda key, make, *code: make())
    monkeypatch.setattr(conversion, "traced", each_trace_once)
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: {}["an operator"])
    assert shop.learned(tmp_path / "odd", notes := Notes()).info()["encoder"] == "torch"
    assert "stays in torch: 'an operator'" in notes.text


def test_a_network_of_convolutions_stays_in_float32_and_one_that_trains_in_torch(backbone, shop, tmp_path):
    done = succeed("learn", tmp_path / "model", shop.photos, "--backbone", backbone)
    assert "stays in float32: most of its weights are in convolutions" in done.err
    assert "Encoder: float32" in succeed("info", tmp_path / "model").out
    with pytest.raises(InputError, match="a network that trains stays in torch"):
        Recipe("lucir", backbone=backbone, encoder="int8")


def test_the_cache_serves_a_sound_file_and_replaces_a_damaged_one(each_conversion_once, private_cache):
    cached = each_conversion_once
    assert [cached(["a"], lambda: b"first"), cached(["a"], lambda: b"again")] == [b"first"] * 2
    (file,) = private_cache.rglob("*.safetensors")
    file.write_bytes(b"frist")
    assert [cached(["a"], lambda: b"first"), cached(["b"], lambda: b"other")] == [b"first", b"other"]
    succeed("cache", "--clear")
    assert cached(["a"], lambda: b"again") == b"again"


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_a_stored_graph_cannot_name_a_file(place, shop):
    own = shop.int8.model.encoder
    tensor = onnx.TensorProto(name="x", data_type=2, dims=[4], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="../notes.txt")
    model = onnx.load_from_string(own.structure)
    if place == "constant":
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["x"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    content = safetensors.numpy.save(own.weights | {"graph": np.frombuffer(model.SerializeToString(), np.uint8)})
    with pytest.raises(InputError, match="refers to another file"):
        OnnxEncoder.restore(own.record(), own.framing, lambda _: content)


def test_onnxruntimes_failures_are_one_line(shop, monkeypatch):
    own = shop.int8.model.encoder
    with pytest.raises(CafeboostError, match="cannot run the model's encoder"):
        own.encode(shop.pixels[:, :5], [Tap()])

    def exhausted(*_):
        raise RuntimeError("[ONNXRuntimeError] : 1 : FAIL : Failed to allocate memory for requested buffer of size 9")

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", exhausted)
    done = invoke("predict", shop.int8.path, shop.photos)
    assert (done.status, done.err.count("\n"), "out of memory" in done.err) == (1, 1, True)


def test_an_upgrade_gives_a_new_models_encoder_and_can_be_undone(shop, tmp_path):
    model = shutil.copytree(shop.original.path, tmp_path / "model")
    assert "with its encoder in int8" in succeed("upgrade", model, shop.photos).out
    assert Learner.open(model).model.encoder.identity == shop.int8.model.encoder.identity
    assert Learner.open(model).evaluate(shop.photos).accuracy == 100
    before = files_of(model)
    assert "Nothing to do" in succeed("upgrade", model).out
    assert "only one in torch can be converted" in invoke("upgrade", model, "--encoder", "float32").err
    assert files_of(model) == before
    assert Learner.open(model).rollback() == "upgrade"
    assert Learner.open(model).predict(shop.photos) == shop.original.predict(shop.photos)


@pytest.mark.parametrize(("name", "encoder"), [("transformers", "int8"), ("bic", "torch")])
def test_a_released_model_can_be_upgraded(name, encoder, tmp_path):
    learner = Learner.open(shutil.copytree(FORMAT_1 / name, tmp_path / "model"))
    before = [each.label for each in learner.predict(FORMAT_1 / "probe")]
    assert learner.upgrade()
    learner = Learner.open(learner.path)
    assert (learner.info()["format"], learner.info()["encoder"]) == (3, encoder)
    assert [each.label for each in learner.predict(FORMAT_1 / "probe")] == before


@pytest.mark.parametrize("source", ["int8", "float32"])
def test_the_small_file_answers_each_photo_by_itself(source, shop, tmp_path):
    learner = shop.learned(tmp_path / "model", encoder=source)
    succeed("export", learner.path, tmp_path / "small.onnx", "--int8")
    graph, session = onnx.load(tmp_path / "small.onnx").graph, onnxruntime.InferenceSession(tmp_path / "small.onnx")
    assert sum(node.op_type == "MatMulInteger" for node in graph.node) >= 2 * 24
    assert {node.domain for node in graph.node} == {""}
    pixels = comparison.samples(learner.model.encoder.framing, learner._pixels(shop.photos, Progress()))
    (among_photos,) = session.run(["scores"], {"pixels": pixels})
    (among_others,) = session.run(["scores"], {"pixels": np.concatenate([pixels[:1], shop.pixels[:3]])})
    assert (among_photos[0] == among_others[0]).all()
    names = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    assert [names[each] for each in among_photos.argmax(1)] == [each.label for each in learner.predict(pixels)]


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """The CPU in bfloat16 plays a GPU that every job is large enough for."""
    monkeypatch.setattr(torch_wing, "_finds_cuda", lambda: True)
    monkeypatch.setattr(torch_wing, "IMAGES_WORTH_A_GPU", 1)
    monkeypatch.setattr(conversion_gpu, "_is_gpu", lambda runtime: True)
    return Compute(precision="bfloat16")


def test_a_gpus_features_join_the_cpus(shop, stand_in_gpu, tmp_path):
    learner = Learner.open(shutil.copytree(shop.int8.path, tmp_path / "model"), compute=stand_in_gpu)
    (write_photos(tmp_path / "more", {"d": 3}) / "d" / "0-2.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    learner.learn(tmp_path / "more", progress=(notes := Notes()))
    assert "encoding on cpu" in notes.text
    assert learner.info()["classes"][-1]["images"] == 5
    assert learner.model.about_encoder == shop.int8.model.about_encoder
    assert learner.evaluate(write_photos(tmp_path / "test", CLASSES | {"d": 3}, 2, seed=1)).accuracy == 100


@pytest.mark.parametrize(("fault", "reason"), [("weights", "has changed since"), ("arithmetic", "differ from")])
def test_a_gpu_that_would_give_other_features_is_left_out(fault, reason, shop, stand_in_gpu, tmp_path, monkeypatch):
    learner = Learner.open(shutil.copytree(shop.int8.path, tmp_path / "model"), compute=stand_in_gpu)
    if fault == "weights":
        learner.model.encoder.source = "other weights"
    else:
        monkeypatch.setitem(comparison._TOLERANCES, "int8", 1e-6)
    learner.learn(write_photos(tmp_path / "more", {"d": 3}), progress=(notes := Notes()))
    assert reason in notes.text.partition("encoding on the CPU: ")[2]
    assert learner.classes[-1] == "d"
