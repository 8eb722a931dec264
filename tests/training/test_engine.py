import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest
import support
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    CPU,
    PROBE,
    TASKS,
    UNCACHED,
    Recorder,
    StopAfterEpoch,
    Stopped,
    differences,
    memory_of,
    scores_of,
    state_of,
    toy_images,
    trained,
    trained_with_stops,
)
from torch.nn import functional as F

import cafeboost
from cafeboost import AddOn, Compute, InputError, Learner, Loss, Recipe
from cafeboost.core.errors import DivergedError
from cafeboost.nn import herd
from cafeboost.nn.heads import kmeans
from cafeboost.recipe import registry
from cafeboost.recipe.schedule import Schedule
from cafeboost.training.engine import base_cache
from cafeboost.training.engine.loop import batch_sizes
from cafeboost.training.methods.mer import MER, Removal, TrackDrift
from cafeboost.training.stage import Stage

SOURCE = Path(cafeboost.__file__).parent
tiny = partial(support.tiny, backbone="tiny")
with_batch_norm = partial(support.tiny, backbone="small")  # twice as dear, so only where its statistics matter


@pytest.fixture(scope="module")
def lucir_trained_once(tmp_path_factory):
    home = tmp_path_factory.mktemp("lucir")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAFEBOOST_CACHE", str(home / "cache"))
        return trained(home / "model", tiny("lucir"), TASKS[:1]), home / "cache"


@pytest.fixture
def cached_lucir(lucir_trained_once, private_cache):
    """A learner after LUCIR's base phase, which is then in this test's cache."""
    learner, cache = lucir_trained_once
    shutil.copytree(cache, private_cache)
    return learner


@pytest.mark.parametrize(
    ("first", "second", "recipe"),
    [
        ("lucir", "lucir+cafeboost", with_batch_norm),
        ("lucir+cafeboost", "lucir+dde+geodl+cscct+balanced", tiny),
        ("icarl", "icarl+cafeboost", tiny),
        ("finetune", "bic", tiny),
    ],
)
def test_a_base_phase_is_shared_and_cached_equals_uncached(first, second, recipe, tmp_path):
    trained(tmp_path / "first", recipe(first), TASKS[:1])
    progress = Recorder()
    cached = trained(tmp_path / "cached", recipe(second), TASKS[:2], progress=progress)
    assert cached.model.from_cache
    assert sum(stage == "main" for stage, *_ in progress.epochs) == 2  # the increment's only
    assert differences(cached, trained(tmp_path / "uncached", recipe(second), TASKS[:2], UNCACHED)) == []


@pytest.mark.parametrize(
    ("method", "settings", "images"),
    [
        ("lucir+cwd", {}, TASKS[0]),
        ("icarl", {}, TASKS[0]),
        ("lucir", {"seed": 1}, TASKS[0]),
        ("lucir", {"base_phase": {"weight_decay": 0.01}}, TASKS[0]),
        ("lucir", {"augment": {"flip": False}}, TASKS[0]),
        ("lucir", {"std": [0.5, 0.5, 0.5]}, TASKS[0]),
        ("lucir", {"lucir": {"scale": 4}}, TASKS[0]),
        ("lucir", {}, toy_images(range(4), seed=5)),
        ("lucir", {}, replace(TASKS[0], labels=TASKS[0].labels.flip(0))),
    ],
)
def test_another_base_phase_is_not_taken_from_the_cache(method, settings, images, cached_lucir, tmp_path):
    assert not trained(tmp_path / "second", tiny(method, **settings), [images]).model.from_cache


def test_later_stages_of_a_base_phase_are_cached_too(tmp_path):
    def stages_trained(name, **settings):
        recipe, progress = tiny("lucir+cafeboost", cafeboost=settings), Recorder()
        return trained(tmp_path / name, recipe, TASKS[:1], progress=progress), {each[0] for each in progress.epochs}

    (first, all_stages), (second, no_stage) = stages_trained("a"), stages_trained("b", backbone_rate=0.5)
    assert (all_stages, no_stage, differences(first, second)) == ({"main", "module"}, set(), [])
    assert stages_trained("c", augment=True)[1] == {"module"}


def test_the_cache_watches_the_public_modules_and_refuses_to_watch_nothing(tmp_path, monkeypatch):
    assert {SOURCE / "nn" / "debias.py", SOURCE / "training" / "engine" / "loop.py"} <= set(base_cache.training_code())
    monkeypatch.setattr(base_cache, "TRAINING_CODE", (*base_cache.TRAINING_CODE, "moved/*.py"))
    progress = Recorder()
    trained(tmp_path / "model", tiny("lucir"), TASKS[:1], progress=progress)
    assert progress.notes == ["the base phase will not be cached: the package has no source file moved/*.py"]


def test_the_cache_tells_a_plain_function_by_its_source(tmp_path):
    def from_cache(name, factor):
        (tmp_path / "scaled.py").write_text(
            f"import cafeboost as cb\ndef scale(phase):\n    phase.notes['factor'] = phase.labels * {factor}\n"
            "class Scaled(cb.AddOn):\n    name = 'test-scaled'\n"
            "    def plan(self, plan, task):\n        return plan.edit('main', setup=(scale,))\n"
        )
        return trained(tmp_path / name, tiny(f"replay+{tmp_path}/scaled.py"), TASKS[:1]).model.from_cache

    assert [from_cache("a", 1), from_cache("b", 1), from_cache("c", 2)] == [False, True, False]


def note_factors(phase, first=1, *, second=1):
    phase.notes["factors"] = torch.tensor([first, second])


class Bound(AddOn):
    name = "test-bound"
    first: int | None = None

    def plan(self, plan, task):
        return plan.edit("main", setup=(partial(note_factors, first=self.first) if self.first else note_factors,))


def test_the_cache_sees_a_functions_bound_arguments_and_its_defaults(tmp_path, monkeypatch):
    def from_cache(name, first=None):
        recipe = tiny("replay+test-bound", **{"test-bound": {"first": first}})
        return trained(tmp_path / name, recipe, TASKS[:1]).model.from_cache

    assert [from_cache("a", 2), from_cache("b", 2), from_cache("c", 3)] == [False, True, False]
    assert [from_cache("d"), from_cache("e")] == [False, True]
    for kind, values in {"__defaults__": (2,), "__kwdefaults__": {"second": 2}}.items():
        monkeypatch.setattr(note_factors, kind, values)
        assert not from_cache(kind)


def test_the_cache_sees_a_module_setting_that_is_no_tensor(tmp_path):
    trained(tmp_path / "first", tiny("podnet"), TASKS[:1])
    assert not trained(tmp_path / "second", tiny("podnet", podnet={"radius": 3}), TASKS[:1]).model.from_cache


def test_a_damaged_cache_entry_is_trained_again(cached_lucir, tmp_path, private_cache):
    (file,) = private_cache.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    second = trained(tmp_path / "second", tiny("lucir"), TASKS[:1])
    assert not second.model.from_cache
    assert differences(cached_lucir, second) == []
    assert trained(tmp_path / "third", tiny("lucir"), TASKS[:1]).model.from_cache


@pytest.mark.parametrize(("first_precision", "shared"), [("float32", True), ("bfloat16", False)])
def test_a_resumed_base_phase_is_cached_only_if_it_was_trained_one_way(first_precision, shared, tmp_path):
    compute = Compute(device="cpu", precision=first_precision, cache=True)
    with pytest.raises(Stopped):
        trained(tmp_path / "stopped", tiny("lucir"), TASKS[:1], compute, StopAfterEpoch())
    Learner.open(tmp_path / "stopped", compute=CPU).learn(TASKS[0])
    assert trained(tmp_path / "next", tiny("lucir"), TASKS[:1]).model.from_cache == shared


def test_a_cache_hit_is_remembered_through_a_stop(cached_lucir, tmp_path):
    resumed = trained_with_stops(tmp_path / "model", tiny("lucir+cafeboost"), TASKS[:1], CPU)
    assert resumed.model.from_cache


class EarlyMER(MER):
    """Tracks the drift in the base phase too, while its calibrator is off."""

    name = "test-early"

    def grow(self, net, task):
        net.calibrators["mer"] = Removal(net.head.width, 0.5, 1.0)

    def plan(self, plan, task):
        return plan.edit("main", watch=(TrackDrift(),))


def test_what_the_base_phase_writes_to_an_idle_module_is_not_lost(tmp_path):
    first, second = (trained(tmp_path / name, tiny("lucir+test-early"), TASKS[:1]) for name in "ab")
    assert first.model.encoder.net.calibrators["mer"].drift.any()
    assert differences(first, second) == []


class Closure(AddOn):
    name = "test-closure"

    def plan(self, plan, task):
        return plan.with_term("main", "hidden", lambda step: step.out.logits.square().mean())


def test_a_loss_whose_settings_are_hidden_is_never_cached(tmp_path, private_cache):
    progress = Recorder()
    trained(tmp_path / "model", tiny("replay+test-closure"), TASKS[:1], progress=progress)
    assert "will not be cached" in progress.notes[0]
    assert not private_cache.exists()


class HeadOnly(AddOn):
    name = "test-head-only"
    live: bool

    def plan(self, plan, task):
        return plan.edit("main", rates={"backbone": 0.0}, freeze_statistics=True, always_augment=self.live)


def test_training_on_cached_features_is_training_on_the_plain_and_mirrored_images(tmp_path):
    def outcome(live):
        progress = Recorder()
        recipe = with_batch_norm("icarl+test-head-only", augment={"pad": 0}, **{"test-head-only": {"live": live}})
        return scores_of(trained(tmp_path / str(live), recipe, progress=progress), PROBE.pixels)["cnn"], progress.passes

    (live, live_passes), (cached, cached_passes) = outcome(True), outcome(False)
    torch.testing.assert_close(cached, live, atol=1e-3, rtol=1e-3)
    assert cached_passes < live_passes / 2


def test_features_are_extracted_once_for_dictionary_module_herding_and_read_outs(tmp_path):
    progress = Recorder()
    trained(tmp_path / "model", tiny("lucir+cafeboost", readouts=["cnn", "nme", "ame"]), TASKS[:1], progress=progress)
    training = 3 * 2 * len(TASKS[0])
    assert progress.passes - training == 2 * len(TASKS[0])  # each image plain and mirrored


def test_the_read_outs_are_the_means_of_exemplars_and_of_all_images(tmp_path):
    learner = trained(tmp_path / "model", tiny("lucir+cafeboost", readouts=["nme", "ame"]), TASKS[:1])
    learner.learn(TASKS[1], past=TASKS[0])
    everything = torch.cat([TASKS[0].pixels, TASKS[1].pixels]), torch.cat([TASKS[0].labels, TASKS[1].labels + 4])
    for name, (pixels, labels) in {
        "nme": (memory_of(learner).pixels, memory_of(learner).labels),
        "ame": everything,
    }.items():
        features = sum(F.normalize(learner.model.encoder.net(view).features) for view in (pixels, pixels.flip(2)))
        expected = F.normalize(torch.stack([features[labels == label].mean(0) for label in range(6)]))
        torch.testing.assert_close(
            torch.from_numpy(learner.model.readouts[name].solution["means"]), expected, atol=1e-5, rtol=0
        )


def test_earlier_images_reach_only_the_oracle(tmp_path):
    with_oracle = trained(tmp_path / "a", tiny("lucir", readouts=["cnn", "nme", "ame"]), TASKS[:1])
    with_oracle.learn(TASKS[1], past=TASKS[0])
    changed = differences(with_oracle, trained(tmp_path / "b", tiny("lucir"), TASKS[:2]))
    assert [name for name in changed if not name.startswith("confidence/ame/")] == ["ame/means"]


def test_without_earlier_images_the_oracle_is_dropped_with_a_note(tmp_path):
    progress = Recorder()
    trained(tmp_path / "a", tiny("lucir", readouts=["cnn", "ame"]), TASKS[:2], progress=progress)
    assert "dropping the 'ame' read-out, which needs every earlier image" in progress.notes
    assert list(scores_of(Learner.open(tmp_path / "a"), PROBE.pixels)) == ["cnn"]
    with pytest.raises(InputError, match="needs every earlier image"):
        trained(tmp_path / "b", tiny("lucir", readouts=["ame"]), TASKS[:2])


@dataclass(frozen=True)
class CompareTeacher(Loss):
    seen: list

    def __call__(self, step):
        self.seen.append((step.teacher.logits - step.out.logits[:, : step.task.old]).abs().max().item())
        return 0 * step.out.logits.sum()


def test_the_teacher_is_the_previous_model_on_the_same_views(tmp_path):
    gaps = []

    class Watch(AddOn):
        name = "test-watch"

        def plan(self, plan, task):
            if not task.index:
                return plan
            plan = plan.edit("main", rates={"": 0.0, task.rows_of(task.index)[0]: 1.0}, freeze_statistics=True)
            return plan.edit("main", always_augment=True).with_term("main", "gap", CompareTeacher(gaps))

    trained(tmp_path / "model", with_batch_norm("replay+test-watch"))
    assert len(gaps) > 4
    assert max(gaps) < 1e-3


@pytest.mark.parametrize("method", ["lucir", "podnet"])
def test_frozen_rows_do_not_even_decay(method, tmp_path):
    recipe = tiny(method, **({"podnet": {"finetune": {"epochs": 0}}} if method == "podnet" else {}))
    learner = trained(tmp_path / "model", recipe, TASKS[:1])
    before = learner.model.encoder.net.head.weights[0].clone()
    learner.learn(TASKS[1])
    assert learner.model.encoder.net.head.weights[0].equal(before)


def test_bic_holds_out_a_balanced_split_that_it_never_trains_on(tmp_path):
    rows = {"main": set(), "correct bias": set()}

    def note(name, step):
        rows[name].update(zip(step.rows.tolist(), step.labels.tolist(), strict=True))

    class Spy(AddOn):
        name = "test-spy"

        def plan(self, plan, task):
            for name in rows if task.index else ():
                plan = plan.edit(name, watch=(partial(note, name),))
            return plan

    trained(tmp_path / "model", tiny("bic+test-spy", bic={"held_out": 0.3}), TASKS[:2])
    assert sorted(label for _, label in rows["correct bias"]) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert len(rows["main"]) + 12 == len(rows["main"] | rows["correct bias"]) == 4 * 4 + 20


def test_a_total_budget_keeps_the_start_of_each_ranking(tmp_path):
    learner = trained(tmp_path / "model", tiny("icarl", memory_total=20), TASKS[:1])
    before = memory_of(learner)
    learner.learn(TASKS[1])
    assert (before.counts(), memory_of(learner).counts()) == ([5] * 4, [3] * 6)
    for label in range(4):
        assert (
            memory_of(learner)
            .pixels[memory_of(learner).labels == label]
            .equal(before.pixels[before.labels == label][:3])
        )


@pytest.mark.parametrize(("method", "counts"), [("finetune", [0] * 8), ("replay", [4] * 8), ("joint", [10] * 8)])
def test_what_the_bounds_keep(method, counts, tmp_path):
    assert memory_of(trained(tmp_path / "model", tiny(method))).counts() == counts


def test_a_class_smaller_than_its_share_is_kept_whole(tmp_path):
    assert memory_of(trained(tmp_path / "model", tiny("lucir", memory_per_class=50))).counts() == [10] * 8


def test_herding_fills_its_share_from_duplicates():
    assert sorted(herd(torch.ones(5, 3), 4).tolist()) == [0, 1, 2, 3]


def test_kmeans_finds_separate_clusters():
    torch.manual_seed(0)
    points = torch.eye(3).repeat(20, 1) + 0.01 * torch.randn(60, 3)
    centres = kmeans(points, 3)
    torch.testing.assert_close(centres[centres.argmax(1).argsort()], points.view(20, 3, 3).mean(0))


@settings(derandomize=True, database=None)
@given(st.integers(1, 500), st.integers(2, 130))
def test_batches_cover_every_image_and_none_is_alone(count, size):
    sizes = batch_sizes(count, size)
    assert sum(sizes) == count
    assert set(sizes[:-1]) <= {size}
    assert min(2, count) <= sizes[-1] <= size + 1


def test_a_last_batch_of_one_image_trains_even_where_maps_shrink_to_a_point(tmp_path):
    images = toy_images(range(3), 11, side=6)
    assert len(images) % 16 == 1
    assert (
        scores_of(trained(tmp_path / "model", with_batch_norm("lucir"), [images]), images.pixels)["cnn"]
        .isfinite()
        .all()
    )


def test_schedules():
    step = Schedule(epochs=160, decay="step")
    assert [step.rate(epoch, 0, 10) for epoch in (79, 80, 119, 120)] == pytest.approx([0.1, 0.01, 0.01, 0.001])
    lagged = Schedule(epochs=4, lr=1.0, decay="lagged-cosine")
    assert [lagged.rate(epoch, 0, 10) for epoch in range(4)] == pytest.approx([1, 1, 0.853553, 0.5], abs=1e-6)
    linear = Schedule(epochs=2, lr=1.0, decay="linear", warmup=0.34)
    assert [linear.rate(*divmod(done, 3), 3) for done in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_rates_go_by_the_longest_whole_prefix():
    stage = Stage("main", "main", rates={"": 0.5, "head": 2.0, "head.weights.1": 0.0})
    assert [stage.rate_of(name) for name in ("backbone.x", "head.weights.1", "head.weights.10")] == [0.5, 0, 2]


def test_rates_take_patterns_and_the_key_that_matches_the_most_of_a_name_wins():
    rates = {"backbone": 0, "*.bias": 2, "head.*": 3, "head.weights.[01]": 4, "head.weights.0": 5}
    stage = Stage("main", "main", rates=rates, freeze_statistics=True)
    names = ("backbone.a.weight", "backbone.a.bias", "head.scale", "head.weights.1", "head.weights.0", "necks.a.weight")
    assert [stage.rate_of(name) for name in names] == [0, 2, 3, 4, 5, 1]
    assert not stage.on_cached_features
    frozen = Stage("main", "main", rates=rates, freeze_statistics=True, backbone_rate=0)
    assert (frozen.rate_of("backbone.a.bias"), frozen.on_cached_features) == (0, True)


@dataclass(frozen=True)
class Explode(Loss):
    at: int

    def __call__(self, step):
        step.notes["calls"] = step.notes.get("calls", torch.zeros(())) + 1
        return step.out.logits.mean() * (torch.inf if step.notes["calls"] == self.at else 0.0)


class Exploding(AddOn):
    name = "test-exploding"

    def plan(self, plan, task):
        return plan.with_term("main", "bomb", Explode(at=5)) if task.index else plan


def test_a_non_finite_loss_names_its_term_and_step_and_nothing_is_lost(tmp_path):
    learner = trained(tmp_path / "model", tiny("lucir+test-exploding"), TASKS[:1])
    before = state_of(learner)
    with pytest.raises(DivergedError, match=r"'bomb' loss is -?inf at step 2 of epoch 2 \(phase 1, stage 'main'\)"):
        learner.learn(TASKS[1])
    assert differences(before, learner) == differences(before, Learner.open(tmp_path / "model", compute=CPU)) == []


def test_weights_that_the_last_update_spoils_are_not_committed(tmp_path):
    recipe = tiny("replay", base_phase={"epochs": 1, "batch_size": 64, "lr": 1e38, "weight_decay": 100.0})
    with pytest.raises(DivergedError, match="is not finite after epoch 1"):
        trained(tmp_path / "model", recipe, TASKS[:1])


@pytest.mark.parametrize("method", ["lucir", "lucir+geodl"])
def test_finite_weights_with_outputs_that_overflow_are_not_committed(method, tmp_path):
    recipe = with_batch_norm(method, increments={"epochs": 1, "batch_size": 64, "lr": 1e12})
    with pytest.raises(DivergedError, match=r"outputs are not finite after epoch 1 \(phase 1"):
        trained(tmp_path / "model", recipe)
    assert Learner.open(tmp_path / "model").model.updates == 1


def test_training_leaves_the_global_generator_alone(tmp_path):
    before = torch.get_rng_state()
    trained(tmp_path / "model", tiny("podnet+cafeboost"), TASKS[:2])
    assert torch.get_rng_state().equal(before)


def test_there_is_one_backward_pass_and_the_engine_names_no_method():
    files = {path: path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py")}
    for call in (".backward(", "autograd.grad("):  # the latter measures gradients for an action, and updates nothing
        assert [path.name for path, text in files.items() for _ in range(text.count(call))] == ["loop.py"]
    # `cafeboost` is also the package, and `replay` is also what one does with a CUDA graph.
    names = "|".join(name for name in (*registry.BUILT_IN, "dde") if name not in ("cafeboost", "replay"))
    for path in (SOURCE / "engine").glob("*.py"):
        assert not re.search(rf"\b({names})\b|[\"'](cafeboost|replay)\b", files[path], re.IGNORECASE), path


def test_a_few_rows_are_extracted_alone_to_the_same_features(tmp_path):
    progress, settings = Recorder(), {"preset": "cpu", "epochs": 0, "memory_per_class": 4}
    alone = trained(tmp_path / "alone", Recipe("icarl", readouts=["nme"], **settings), TASKS[:1], progress=progress)
    assert progress.passes == len(TASKS[0]) + len(memory_of(alone))  # all plain, and only the exemplars mirrored
    shared = trained(tmp_path / "shared", Recipe("icarl", readouts=["ame", "nme"], **settings), TASKS[:1])
    assert differences(alone, shared) == [
        "ame/means",
        *(f"confidence/ame/{key}" for key in ("best", "outcomes", "scale", "typical", "weights")),
    ]
