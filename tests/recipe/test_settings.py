"""No setting is misread, and none silently does nothing."""

from functools import cache
from typing import Literal, get_args, get_origin

import pytest
from support import TASKS, UNCACHED, differences, scores_of, tiny, toy_images, trained

from cafeboost import InputError, Recipe
from cafeboost.core.settings import Settings, flatten, parse_assignment, read_config
from cafeboost.recipe import presets, registry
from cafeboost.recipe.method import BaseTraits

STACKS = {name: name if issubclass(cls, BaseTraits) else f"lucir+{name}" for name, cls in registry.BUILT_IN.items()}
NEEDS = {
    "lucir.margin": {"backbone": "small"},
    "cafeboost.freeze_statistics": {"backbone": "small"},
    "icarl.outputs": {"icarl.form": "sigmoid"},
    "mer.fit.lr": {"mer.learn": True},
    "mer.augment": {"mer.learn": True},
    "coda-prompt.orthogonality": {"coda-prompt.orthogonality": 1.0},
}
UNUSUAL = {"cafeboost.width": [8], "bic.held_out": [0.5], "lucir.negatives": [1], "mer.beta": [0.5]}
UNUSUAL |= {"ensemble.members": [3]}
UNUSUAL |= {"derpp.batch_size": [4], "er-ace.batch_size": [4], "ewc.cap": [1e-9], "coda-prompt.blocks": [(0,)]}
UNUSUAL |= {"dualprompt.general": [], "dualprompt.expert": [], "ease.alpha": []}  # the golden cases set or cover these


def other_values(key, field, present):
    if key in UNUSUAL:
        return UNUSUAL[key]
    literals = [each for each in (field.annotation, *get_args(field.annotation)) if get_origin(each) is Literal]
    if literals:
        return [value for value in get_args(literals[0]) if value != present]
    return [not present] if isinstance(present, bool) else [type(present)(present / 2)]


def every_change():
    """Another value for every setting of every method, and every other value of a choice."""
    for name, stack in STACKS.items():
        (method,) = (each for each in tiny(stack).methods if each.name == name)
        for setting, field in type(method).model_fields.items():
            present, key = getattr(method, setting), f"{name}.{setting}"
            if isinstance(present, Settings):
                yield stack, f"{key}.lr", present.lr / 2
            else:
                yield from ((stack, key, value) for value in other_values(key, field, present))


GENERAL = {
    "seed": 1,
    "backbone": "resnet32",
    "memory_per_class": 3,
    "memory_total": 16,
    "mean": (0.1, 0.1, 0.1),
    "augment.pad": 1,
    "augment.crop": 9,
    "augment.flip": False,
    "augment.brightness": 0.2,
    "increments.optimizer": "adam",
    "increments.momentum": 0.5,
    "increments.nesterov": False,
    "increments.weight_decay": 0.0,
    "increments.clip": 0.001,
    "increments.clip_norm": 0.01,
    "increments.warmup": 0.5,
    "increments.decay": "cosine",
}


@pytest.fixture(scope="module")
def model_with(tmp_path_factory):
    @cache
    def model(stack, **settings):
        return trained(tmp_path_factory.mktemp("model"), tiny(stack, **settings), TASKS[:2], UNCACHED)

    return model


@pytest.mark.parametrize(("stack", "key", "value"), [*every_change(), *(("lucir", *each) for each in GENERAL.items())])
@pytest.mark.thorough(every=6)
def test_every_setting_changes_the_trained_model(stack, key, value, model_with):
    start = {"backbone": "tiny"} | NEEDS.get(key, {})
    assert differences(model_with(stack, **start), model_with(stack, **start | {key: value}))


@pytest.mark.parametrize("stack", [stack for stack in STACKS.values() if "+" in stack])
@pytest.mark.thorough(every=2)
def test_every_add_on_changes_the_predictions(stack, model_with):
    host, stacked = (model_with(each, backbone="tiny", **{"increments.lr": 0.02}) for each in ("lucir", stack))
    probe = toy_images(range(8), seed=4).pixels
    assert not scores_of(host, probe)["cnn"].allclose(scores_of(stacked, probe)["cnn"], atol=1e-4)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("lucer", {}, "did you mean 'lucir'"),
        ("lucir+cafebost", {}, "did you mean 'cafeboost'"),
        ("cafeboost", {}, "is an add-on"),
        ("lucir+icarl", {}, "both base methods"),
        ("lucir+dde+mer", {}, "mer is in the stack twice"),
        ("lucir", {"preset": "papr"}, "did you mean 'paper'"),
        ("lucir", {"backbone": "resnet-32"}, "did you mean 'resnet32'"),
        ("lucir", {"readouts": ["knme"]}, "did you mean 'nme'"),
        ("lucir", {"lucir.margn": 1}, "did you mean 'lucir.margin'"),
        ("lucir", {"lr": 1}, "'base_phase.lr' or 'head_first.lr' or 'increments.lr'"),
        ("lucir", {"seed": "5"}, "seed cannot be '5'"),
        ("lucir", {"seed": True}, "seed cannot be True"),
        ("lucir", {"lucir.margin": float("nan")}, "lucir.margin cannot be nan"),
        ("lucir", {"epochs": -1}, "base_phase.epochs cannot be -1"),
        ("lucir", {"memory_per_class": 5, "memory_total": 50}, "not both"),
        ("lucir", {"cafeboost.momentum": 0.5}, "no effect: the method is lucir, without cafeboost"),
        ("lucir", {"memory_per_class": 0, "lucir.margin": 0.1}, "no effect: there are no exemplars"),
        ("lucir", {"increments.milestones": [0.5]}, "no effect: the decay is 'linear'"),
        ("icarl", {"icarl.form": "sigmoid", "icarl.beta": 1}, "no effect"),
        ("icarl+cafeboost", {"cafeboost.distil": "x"}, "does not distil features"),
        ("lucir+cafeboost", {"cafeboost.control": "slow-backbone", "cafeboost.module.lr": 1}, "there is no module"),
        ("lucir+cafeboost", {"cafeboost.w0": "head", "cafeboost.refresh_from": "z"}, "wider than the dictionary"),
        ("lucir+geodl", {"geodl.form": "cubic"}, "'quadratic' or 'cosine'"),
        ("lucir+mer", {"mer.fit.lr": 0.1}, "mer.learn is false"),
        ("lucir+mer", {"mer.learn": True, "memory_per_class": 0}, "there are none"),
        ("icarl+dce", {"icarl.form": "sigmoid", "dce.blend": "probabilities"}, "dce.blend=logits"),
        ("lucir+mer", {"readouts": ["nme"]}, "only the 'cnn' read-out"),
        ("lucir", {"lucir.ranking": 0, "lucir.margin": 0.1}, "lucir.ranking is 0"),
        ("podnet", {"podnet.finetune.epochs": 0, "podnet.finetune.lr": 0.1}, "there are no epochs"),
        ("lucir", {"mean": [120, 120, 120]}, "less than or equal to 1"),
        ("finetune", {"memory_per_class": 5}, "keeps no exemplars"),
        ("joint", {"memory_per_class": 5}, "keeps every image"),
    ],
)
def test_bad_settings_get_one_line_with_the_cause(method, settings, message):
    with pytest.raises(InputError, match=message) as error:
        Recipe(method, **settings)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("preset", presets.summaries())
def test_every_method_resolves_under_every_preset_and_its_json_reads_back(preset):
    for stack in STACKS.values():
        recipe = Recipe(stack, preset=preset)
        assert Recipe.from_json(recipe.to_json()) == recipe
        assert Recipe(**recipe.to_json()) == recipe  # so a result's recipe is a valid config


@pytest.mark.parametrize("preset", presets.summaries())
def test_presets_hold_no_misspelt_key(preset):
    valid = {
        "method",
        "add_on",
        "wide_transformer",
        "protocol.class_order",
        "protocol.subset",
        *Recipe("replay").general.described(),
    }
    valid |= {key for name, cls in registry.BUILT_IN.items() for key in cls.described(f"{name}.")}
    valid |= {key for name, cls in registry.READOUTS.items() for key in cls.Options.described(f"{name}.")}
    cases = [{}, {"icarl.form": "sigmoid"}, {"memory_per_class": 0}, {"cafeboost.control": "slow-backbone"}]
    for name in registry.BUILT_IN:
        for given in (*cases, {"frozen": True}, {"frozen": True, "backbone": "small", "pretrained": False}):
            assert set(presets.preset_values(preset, ["lucir", "cafeboost", name], given)) <= valid


@pytest.mark.parametrize(
    ("preset", "method", "expected"),
    [
        ("paper", "lucir", {"backbone": "resnet18-cifar", "increments.epochs": 160, "lucir.less_forget": 5}),
        ("paper", "podnet", {"backbone": "resnet32-pod", "base_phase.clip": 5, "podnet.finetune.lr": 0.05}),
        ("paper", "lucir+dde", {"dce.form": "exact", "dce.neighbours": 10, "mer.alpha": 0.5, "mer.beta": 1}),
        ("paper-dde", "podnet+dde", {"increments.batch_size": 64, "podnet.finetune.epochs": 20}),
        ("paper-imagenet-sub", "lucir+cwd", {"base_phase.lr": 0.2, "increments.lr": 0.1, "cwd.weight": 0.75}),
        (
            "paper-imagenet-sub",
            "podnet",
            {"backbone": "resnet18-pod", "increments.weight_decay": 5e-4, "podnet.flat": 10},
        ),
        ("paper-imagenet-full", "podnet", {"increments.weight_decay": 1e-4, "increments.lr": 0.05}),
        ("paper-imagenet-full", "lucir+dce", {"method": "lucir+balanced+dce", "dce.neighbours": 1}),
    ],
)
def test_published_settings(preset, method, expected):
    values = flatten(Recipe(method, preset=preset).to_json())
    assert {key: values[key] for key in expected} == expected


@pytest.mark.parametrize("preset", ["cpu", "paper"])
@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("finetune", {}),
        *(("lucir", {key: 0}) for key in ("memory_per_class", "memory_total")),
        ("lucir", {"memory_per_class": None}),
    ],
)
def test_every_way_to_have_no_exemplars_slows_cafeboosts_backbone(preset, base, settings):
    assert Recipe(f"{base}+cafeboost", preset=preset, **settings).methods[1].backbone_rate == 0.01


@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_the_slow_backbone_control_has_cafeboosts_rates(preset):
    full, control = (
        Recipe("lucir+cafeboost", preset=preset, cafeboost={"control": c}) for c in (None, "slow-backbone")
    )
    assert (full.general, full.methods[1].backbone_rate) == (control.general, control.methods[1].backbone_rate)


def test_mer_is_judged_by_the_read_out_that_it_changes():
    assert (Recipe("icarl").headline, Recipe("icarl+mer").headline) == ("nme", "cnn")


def test_one_key_of_a_section_leaves_the_rest_as_the_method_has_them():
    finetune = Recipe("podnet", preset="paper", podnet={"finetune": {"lr": 0.02}}).base.finetune
    assert (finetune.lr, finetune.epochs, finetune.clip) == (0.02, 20, 5)


@pytest.mark.parametrize(
    ("text", "value"),
    [("k=1e-3", 0.001), ("k = [1, 2]", [1, 2]), ("k=true", True), ("k=step", "step"), ("k='5'", "5"), ("k=none", None)],
)
def test_assignments(text, value):
    assert parse_assignment(text) == {"k": value}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_files_from_any_editor(encoding, tmp_path):
    (path := tmp_path / "c.toml").write_bytes("# réglages\r\nseed = 3\r\n[lucir]\r\nmargin = 0.4\r\n".encode(encoding))
    assert read_config(path) == {"seed": 3, "lucir.margin": 0.4}
