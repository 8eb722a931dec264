"""Every base with every add-on."""

import math
from dataclasses import replace

import pytest
from support import (
    FROZEN,
    ON_TRANSFORMERS,
    PROBE,
    TASKS,
    UNCACHED,
    Recorder,
    differences,
    labels,
    memory_of,
    scores_of,
    tiny,
    toy_images,
    trained,
    trained_with_stops,
)

from cafeboost import InputError, Learner, Recipe
from cafeboost.recipe import registry
from cafeboost.recipe.method import AddOnTraits, BaseTraits
from cafeboost.training.networks.resnet import DESIGNS

BASES = [name for name, cls in registry.BUILT_IN.items() if issubclass(cls, BaseTraits) and not cls.frozen]
ADD_ONS = [name for name, cls in registry.BUILT_IN.items() if issubclass(cls, AddOnTraits)]
IN_BASE_PHASE = ("cwd", "cafeboost")
REFUSED = {
    **{f"{base}+geodl": "feature distillation" for base in BASES if base not in ("lucir", "podnet")},
    **{f"joint+{add_on}": "keeps them all" for add_on in ADD_ONS if add_on not in ("cwd", "geodl")},
    **{f"{base}+{add_on}": "does not do" for base in FROZEN for add_on in ADD_ONS if add_on not in IN_BASE_PHASE},
    "finetune+balanced": "there are none",
    "bic+balanced": "holds out",
    "podnet+balanced": "already ends with",
    "der+balanced": "already ends with",
    "foster+balanced": "already balanced",
    **{f"{base}+balanced": "there are none" for base in ("ewc", *ON_TRANSFORMERS) if base != "aper"},
    **{f"{base}+{add_on}": "narrower" for base in ("der", "memo") for add_on in ("cscct", "refill")},
    **{f"{base}+{add_on}": "reservoir" for base in ("derpp", "er-ace") for add_on in ("cscct", "balanced")},
    **{f"slca+{add_on}": "cannot take" for add_on in ("cafeboost", "mer", "refill")},
    **{f"ease+{add_on}": "never trains" for add_on in ("cafeboost", "dce", "mer", "cscct", "refill")},
    **{f"ensemble+{add_on}": "does not do|would mix" for add_on in ADD_ONS if add_on != "cwd"},
    **{f"aper+{add_on}": "does not do|wider" for add_on in ADD_ONS if add_on != "cwd"},
}
TAKEN = {base: [add_on for add_on in ADD_ONS if f"{base}+{add_on}" not in REFUSED] for base in BASES}
# Each base meets all its add-ons at once, which takes far less time than each pair. LUCIR meets them one by one too.
FULL_STACKS = ["+".join([base, *TAKEN[base]]) for base in BASES]
EVERY_METHOD = BASES + [f"lucir+{add_on}" for add_on in ADD_ONS]
BASES_AND_ONE_STACK = [*BASES, "+".join(["lucir", *ADD_ONS])]
TINY = {"backbone": "tiny"}  # it has no BatchNorm; the variants have
VARIANTS = [
    ("icarl+cafeboost+dce", {"icarl": {"form": "sigmoid"}}),
    ("lucir+dde", {"dce": {"form": "exact"}, "mer": {"learn": True, "fit": {"epochs": 2}}}),
    ("podnet+dde", {"dce": {"form": "fast"}}),
    ("bic+dde", {"mer": {"learn": True, "fit": {"epochs": 2}}}),
    ("lucir+cafeboost+dde+cwd+refill", {}),
    ("lucir+cafeboost+geodl+cscct+balanced", {"balanced": {"augment": True}}),
    ("lucir+cafeboost+mer", {"cafeboost": {"w0": "head", "input": "map", "dictionary": "grow", "width": 16}}),
    ("lucir", {"memory_total": 16}),
    ("der+cafeboost+dde", {"backbone": "tiny"}),
    ("derpp", {"memory_total": 15, "derpp": {"in_base_phase": True}, "backbone": "tiny"}),
    ("lucir", {"readouts": ["cnn", "ncm", "lda", "fecam"], "held_out": 0.2}),
    ("rda+cafeboost", {"rda": {"layers": [2], "rank": 4}}),
    ("ensemble+cwd", {"rda": {"layers": [2], "rank": 4}}),
    ("lda+cwd", {"lda": {"layers": [1, 2], "grid": 2, "mirror": "always"}}),
]


@pytest.fixture(autouse=True)
def shared_base_phases(private_cache, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CAFEBOOST_CACHE", str(tmp_path_factory.getbasetemp() / "shared cache"))


@pytest.fixture(autouse=True)
def narrow_resnet(monkeypatch):
    """The variants need its BatchNorm and its three maps, and not its width."""
    monkeypatch.setitem(DESIGNS, "small", replace(DESIGNS["small"], widths=(8, 16, 24)))


@pytest.mark.parametrize(("stack", "reason"), REFUSED.items())
def test_a_senseless_stack_is_refused_with_its_reason(stack, reason):
    with pytest.raises(InputError, match=reason):
        Recipe(stack, preset="cpu")


@pytest.mark.parametrize("stack", FULL_STACKS)
def test_every_base_trains_and_reopens_with_its_add_ons(stack, tmp_path):
    learner = trained(tmp_path / "model", tiny(stack, epochs=1, **TINY), TASKS[:2], UNCACHED)
    assert differences(learner, Learner.open(learner.path, compute=UNCACHED)) == []
    assert all(scores.isfinite().all() for scores in scores_of(learner, PROBE.pixels).values())


_VARIED = {stack.partition("+")[0] for stack, _ in VARIANTS}


@pytest.mark.parametrize(
    ("stack", "settings"),
    [(each, TINY) for each in [*BASES, *FROZEN, "aper"] if each not in _VARIED] + VARIANTS,
    ids=str,
)
@pytest.mark.thorough(every=6)
def test_stopped_reloaded_and_resumed_equals_unbroken(stack, settings, tmp_path):
    # These carry something from one increment into the next.
    twice = "memory_total" in settings or "cafeboost" in settings or stack.startswith(("der+", "bic"))
    recipe, tasks = tiny(stack, **settings), TASKS if twice else TASKS[:2]
    unbroken = trained(tmp_path / "unbroken", recipe, tasks, UNCACHED)
    resumed = trained_with_stops(tmp_path / "resumed", recipe, tasks)
    assert differences(unbroken, resumed) == []
    for name, scores in scores_of(unbroken, PROBE.pixels).items():
        assert scores.isfinite().all()
        assert scores.equal(scores_of(resumed, PROBE.pixels)[name])


def test_every_add_on_is_among_the_resumed_stacks():
    assert {each.name for stack, _ in VARIANTS for each in registry.parse_stack(stack)} >= set(ADD_ONS)


def test_the_order_of_add_ons_does_not_matter():
    assert Recipe("lucir+cafeboost+mer+dce+geodl") == Recipe("lucir+geodl+dde+cafeboost")


def one_by_one(base, steps):
    return [toy_images(range(base), 6), *(toy_images([base + step], 6) for step in range(steps))]


@pytest.mark.parametrize("stack", ["icarl+cafeboost+dde", "bic", "podnet", "lucir+geodl+cwd+cscct+balanced+refill"])
@pytest.mark.thorough(every=4)
def test_many_steps_of_one_class_stay_finite(stack, tmp_path):
    progress = Recorder()
    recipe = tiny(stack, epochs=1, memory_per_class=2, **TINY)
    learner = trained(tmp_path / "model", recipe, one_by_one(4, 10), progress=progress)
    assert len(learner.classes) == 14
    assert all(math.isfinite(value) for *_, losses in progress.epochs for value in losses.values())
    assert scores_of(learner, PROBE.pixels)["cnn"].isfinite().all()


FOR_ONE_CLASS = {
    "lwf": {"increments.lr": 0.01},  # with no BatchNorm, it diverges at the preset's rate
    "bic": {"bic.fit.epochs": 200},
    "der": {"der.refit.epochs": 60},
    # The usual betas are for 20 exemplars against 500 images, and here are 4 against 16.
    "foster": {"foster": {"boost.epochs": 10, "boost_beta": 0.5, "compress_beta": 0.5}},
    "dualprompt": {"increments.lr": 0.01},
}


@pytest.mark.parametrize("stack", EVERY_METHOD)
@pytest.mark.thorough(every=6)
def test_a_single_new_class_is_really_learned(stack, tmp_path):
    settings = {"epochs": 8 if stack in ON_TRANSFORMERS else 25} | FOR_ONE_CLASS.get(stack, {})
    settings["preset"] = "demo"  # the one that is made for one class a step
    learner = trained(tmp_path / "model", tiny(stack, **settings, **TINY), [toy_images(range(4), 16)])
    learner.learn(toy_images([4], 16))
    assert labels(learner.predict(toy_images([4], 20, seed=3).pixels, "cnn")).count("class 4") >= 16


WITH_MEMORY = [stack for stack in EVERY_METHOD if stack not in ("ewc", *ON_TRANSFORMERS)]


@pytest.mark.parametrize("stack", WITH_MEMORY)
def test_zero_exemplars_work_or_are_refused_up_front(stack, tmp_path):
    if stack in ("joint", "bic", "der", "foster", "memo", "derpp", "er-ace", "lucir+balanced"):
        with pytest.raises(InputError, match=r"exemplars|keeps every image"):
            tiny(stack, memory_per_class=0)
        return
    learner = trained(tmp_path / "model", tiny(stack, memory_per_class=0, epochs=1, **TINY), TASKS[:2])
    assert len(memory_of(learner)) == 0
    scores = scores_of(learner, PROBE.pixels)
    assert list(scores) == ["cnn"]
    assert scores["cnn"].isfinite().all()


@pytest.mark.parametrize("stack", [each for each in BASES_AND_ONE_STACK if each not in ("ewc", *ON_TRANSFORMERS)])
@pytest.mark.thorough(every=3)
def test_batches_with_no_old_or_no_new_sample(stack, tmp_path):
    """With batches of two from 16 old images and 20 new, both kinds occur, and so do short batches."""
    recipe = tiny(stack, epochs=1, increments={"batch_size": 2, "lr": 0.001}, **TINY)
    assert scores_of(trained(tmp_path / "model", recipe, TASKS[:2]), PROBE.pixels)["cnn"].isfinite().all()


@pytest.mark.parametrize("stack", BASES_AND_ONE_STACK)
@pytest.mark.thorough(every=4)
def test_an_update_may_bring_no_new_class_or_a_class_of_one_image(stack, tmp_path):
    learner = trained(tmp_path / "model", tiny(stack, epochs=1, **TINY), [TASKS[0], toy_images([1, 2], 3, seed=5)])
    assert [each["images"] for each in learner.info()["classes"]] == [10, 13, 13, 10]
    learner = Learner.open(tmp_path / "model")
    for label in (4, 5):
        learner.learn(toy_images([label], 1))
    assert scores_of(learner, PROBE.pixels)["cnn"].isfinite().all()
    if memory_of(learner) and stack not in ("derpp", "er-ace"):  # a reservoir may miss a class
        assert memory_of(learner).counts()[4:] == [1, 1]


@pytest.mark.parametrize(
    ("preset", "stack"),
    [
        ("paper-dde", "podnet+dde"),
        ("paper-imagenet-full", "lucir+geodl"),
    ],
)
@pytest.mark.thorough(every=2)
def test_the_published_networks_and_augmentations_train(preset, stack, tmp_path):
    """scripts/try_paper_cells.py tries every one."""
    crop = {"augment": {"crop": 10}} if "imagenet" in preset else {}
    recipe, tasks = tiny(stack, preset, epochs=1, **crop), [toy_images([0, 1], 4), toy_images([2, 3], 4)]
    assert scores_of(trained(tmp_path / "model", recipe, tasks, UNCACHED), PROBE.pixels)["cnn"].isfinite().all()


def test_an_update_may_be_a_single_image(tmp_path):
    """Images this small leave maps of one point, from which BatchNorm can take no statistics."""
    recipe, tasks = tiny("lwf", epochs=1, memory_per_class=0), [toy_images([0, 1], 2, 3), toy_images([2], 1, 3)]
    progress = Recorder()
    learner = trained(tmp_path / "model", recipe, tasks, UNCACHED, progress)
    assert any("one image has no batch statistics" in note for note in progress.notes)
    assert scores_of(learner, tasks[0].pixels)["cnn"].isfinite().all()
