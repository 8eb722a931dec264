"""The default backbone's encoder, which is made without torch, on a tiny SigLIP that a local hub publishes."""

import shutil
from itertools import product

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from hub_support import as_the_default, local_hub
from photo_support import files_of, invoke, save_transformer, succeed, write_photos

from cafeboost import InputError, Learner, Progress, Recipe
from cafeboost.core.tensor_files import entries
from cafeboost.encoders import comparison, default, download, onnx_cache
from cafeboost.encoders.merging import merged
from cafeboost.encoders.onnx_builder import Tracer, Value
from cafeboost.encoders.taps import Tap, Viewpoint
from cafeboost.model import torch_wing
from cafeboost.recipe.compute import on_the_cpu
from cafeboost.training import conversion_gpu
from cafeboost.training.building import pretrained_net
from cafeboost.training.encoder import NetEncoder
from cafeboost.training.engine.runtime import Runtime
from cafeboost.training.tensors import digest_tensors

CLASSES = {"a": 0, "b": 1, "c": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """No bias is zero and no gain is one, so that a weight which is left out shows."""
    folder = save_transformer(tmp_path_factory.mktemp("siglip"), "siglip")
    model = transformers.SiglipModel.from_pretrained(folder).requires_grad_(False)
    for each in model.parameters():
        each += 0.1 * torch.randn_like(each) * (each.ndim == 1)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def original(folder):
    net, framing = pretrained_net(recipe := Recipe("lda", backbone=str(folder)), Progress())
    return NetEncoder(net, [], framing, recipe, Runtime(on_the_cpu()))


@pytest.fixture
def hub(folder, original, tmp_path, monkeypatch):
    as_the_default(folder, monkeypatch)
    weights = {name: each for name, each in original.net.state_dict().items() if not name.startswith("head.")}
    monkeypatch.setattr(default, "NET_DIGEST", digest_tensors(weights))
    with local_hub({"other": folder}, tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", CLASSES)


def learned(path, photos, **settings):
    (learner := Learner.create(path, Recipe("lda", **settings))).learn(photos)
    return learner


def distances(encoder, original, taps):
    pixels = comparison.drawn_pictures(original.framing, range(7, 12))
    found, expected = (comparison.vectors(each, pixels, taps) for each in (encoder, original))
    return np.array([np.linalg.norm(found[tap] - expected[tap]) / np.linalg.norm(expected[tap]) for tap in taps])


@pytest.mark.parametrize(("precision", "most"), [("float32", 1e-4), ("int8", 0.05)])
def test_every_tap_and_viewpoint_is_as_in_transformers(precision, most, hub, original):
    kinds = [Tap(), Tap("mean", 1), Tap("mean", 2, 3), Tap("spread", 3), Tap("spread", 4, 2)]
    viewpoints = [Viewpoint(), Viewpoint(True), Viewpoint(True, 1.4)]
    taps = [tap._replace(viewpoint=viewpoint) for tap, viewpoint in product(kinds, viewpoints)]
    encoder = default.encoder(default.FRAMING, taps, precision, Progress())
    assert distances(encoder, original, taps).max() < most
    assert encoder.source == original.identity


def test_merging_moves_only_the_late_taps_and_those_a_little(hub):
    taps = Recipe(preset="photos").taps
    fast, whole = (default.encoder(default.FRAMING, taps, each, Progress()) for each in ("auto", "int8"))
    feature, mean, spread = distances(fast, whole, taps)
    assert (0 < feature < 0.2, 0 < mean < 0.2, spread) == (True, True, 0)
    assert fast.identity != whole.identity


def test_tokens_merge_into_their_likes_and_keep_their_length_and_number():
    tokens = np.array([[[1, 0], [1, 0], [0, 2], [0, 4], [-3, 0.3], [-3, -0.3]]], np.float32)
    values, add = Value.of("tokens", tokens), Tracer("test", tokens)
    fewer, sizes = merged(add, values, values, None, 4, 2)
    assert sizes.seen.tolist() == [[[1, 1, 2, 2]]]
    assert fewer.seen[0] == pytest.approx(np.array([[1, 0], [1, 0], [0, 3], [-(9.09**0.5), 0]]))
    fewer, sizes = merged(add, fewer, fewer, sizes, 3, 0)
    assert sorted(sizes.seen.ravel()) == [2, 2, 2]


def test_an_answer_depends_on_neither_the_batch_nor_the_threads_and_is_exported(hub, photos, tmp_path, monkeypatch):
    together = learned(tmp_path / "model", photos).predict(photos)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    learner = Learner.open(tmp_path / "model")
    assert [learner.predict(each.path)[0] for each in together] == together == learner.predict(photos)
    learner.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pixels = comparison.samples(default.FRAMING, learner._pixels(photos, Progress()))
    (scores,), (alone,) = (session.run(["scores"], {"pixels": each}) for each in (pixels, pixels[2:3]))
    assert alone[0] == pytest.approx(scores[2], abs=1e-5)
    assert scores == pytest.approx(learner.scores(pixels)["lda"], abs=1e-4)


def test_the_image_tower_alone_is_fetched_and_only_once(
    hub, folder, photos, tmp_path, each_conversion_once, monkeypatch
):
    monkeypatch.setattr(onnx_cache, "converted", each_conversion_once)
    listed = entries((folder / "model.safetensors").read_bytes())
    needed = sum(each.stop - each.start for name, each in listed.items() if name.startswith("vision_model."))
    assert "downloading google/siglip" in succeed("learn", tmp_path / "model", photos).err
    assert hub.sent == 8 + min(each.start for each in listed.values()) + needed
    hub.refuses, hub.refusal = "", (503, "")
    succeed("rebuild", tmp_path / "model", "--set", "lda.mirror=always")
    assert Learner.open(tmp_path / "model").evaluate(photos).accuracy == 100


@pytest.mark.parametrize("trouble", ["no ranges", "broken connections", "cached by the hub's own client"])
def test_the_weights_arrive_whole(trouble, hub):
    usual = download.fetched(default.WEIGHTS, Progress())
    hub.knows_ranges, hub.breaks_after = trouble != "no ranges", 30_000 if "broken" in trouble else None
    if "cached" in trouble:
        huggingface_hub.hf_hub_download(
            default.WEIGHTS.repository, "model.safetensors", revision=default.WEIGHTS.revision
        )
        hub.refuses, hub.refusal = "", (503, "")
    assert download.fetched(default.WEIGHTS, Progress()) == usual


@pytest.mark.parametrize(
    ("trouble", "words"),
    [("refusal", "refuses access (403)"), ("silence", "cannot be reached"), ("page", "not the published ones")],
)
def test_a_failed_download_is_one_line_and_leaves_nothing(trouble, words, hub, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_cache, "converted", lambda key, make: make())
    hub.refuses, hub.refusal = "" if trouble == "refusal" else None, (403, "")
    hub.breaks_after = 0 if trouble == "silence" else None
    if trouble == "page":
        monkeypatch.setattr(download, "_FILE", "config.json")
    done = invoke("learn", tmp_path / "model", photos)
    assert (done.status, words in done.err.splitlines()[-1]) == (1, True), done.err
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_copy_of_the_backbone_gets_the_same_encoder(hub, folder, photos, tmp_path):
    named, copy = learned(tmp_path / "named", photos), learned(tmp_path / "copy", photos, backbone=str(folder))
    assert copy.info()["encoder"] == "int8-merged"
    assert copy.model.encoder.identity == named.model.encoder.identity


def test_a_late_grid_or_another_backbone_is_not_merged(hub, backbone, photos, tmp_path):
    assert learned(tmp_path / "grid", photos, lda={"grid": 2}).info()["encoder"] == "int8"
    with pytest.raises(InputError, match="cannot give the grid"):
        learned(tmp_path / "asked", photos, lda={"grid": 2}, encoder="int8-merged")
    with pytest.raises(InputError, match="only the default backbone"):
        learned(tmp_path / "other", photos, backbone=backbone, encoder="int8-merged")


@pytest.fixture
def older(hub, photos, tmp_path, monkeypatch):
    """A model as version 0.2.0 made them."""
    with monkeypatch.context() as earlier:
        earlier.setattr(default, "can_merge", lambda taps: False)
        return learned(tmp_path / "model", photos).path


def test_a_model_keeps_its_encoder_until_an_upgrade_encodes_its_photos_again(older, photos, tmp_path):
    succeed("learn", older, more := write_photos(tmp_path / "more", {"d": 3}))
    before, unchanged = Learner.open(older).predict(photos), shutil.copytree(older, tmp_path / "copy")
    more = more.rename(tmp_path / "moved")
    done = succeed("upgrade", older)
    assert ("Nothing to do" in done.out, "6 photos cannot be found" in done.err) == (True, True)
    assert "with its encoder in int8-merged" in succeed("upgrade", older, more).out
    (fresh := learned(tmp_path / "fresh", photos)).learn(more)
    assert Learner.open(older).scores(photos)["lda"] == pytest.approx(fresh.scores(photos)["lda"], abs=1e-4)
    assert "`upgrade`" in invoke("combine", older, unchanged).err
    succeed("rollback", older)
    assert Learner.open(older).predict(photos) == before


def test_without_its_photos_a_model_gets_the_faster_encoder_when_asked_and_if_that_agrees(older, photos, monkeypatch):
    photos, files = photos.rename(photos.with_name("elsewhere")), files_of(older)
    with monkeypatch.context() as strictly:
        strictly.setattr(comparison, "_TOLERANCES", {"int8-merged": 1e-9, "int8": 0})
        assert "keeps its encoder: its features" in invoke("upgrade", older, "--encoder", "int8-merged").err
    assert files_of(older) == files
    assert "with its encoder in int8-merged" in succeed("upgrade", older, "--encoder", "int8-merged").out
    assert Learner.open(older).evaluate(photos).accuracy == 100


def test_a_model_in_torch_is_upgraded_offline_and_keeps_every_token(hub, folder, photos, tmp_path):
    learner = learned(tmp_path / "model", photos, backbone=str(folder), encoder="torch")
    assert (learner.upgrade(), learner.info()["encoder"], hub.sent) == (True, "int8", 0)


def test_a_gpu_adds_no_unmerged_features_to_merged_ones(hub, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(torch_wing, "_finds_cuda", lambda: True)
    monkeypatch.setattr(torch_wing, "IMAGES_WORTH_A_GPU", 1)
    monkeypatch.setattr(conversion_gpu, "_is_gpu", lambda runtime: True)
    assert "encoding on the CPU: only a model" in succeed("learn", tmp_path / "merged", photos).err
    assert "encoding on cpu" in succeed("learn", tmp_path / "whole", photos, "--set", "encoder=int8").err


def test_an_upgrade_leaves_an_encoder_that_was_chosen(hub, photos, tmp_path):
    learner = learned(tmp_path / "model", photos, encoder="int8")
    assert not learner.upgrade()
    assert learner.upgrade(encoder="int8-merged")
