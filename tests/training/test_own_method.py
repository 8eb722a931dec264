"""What a method from outside the package gets for free."""

from pathlib import Path

import pytest
import torch
from photo_support import save_timm, save_transformer
from support import TASKS, UNCACHED, differences, state_of, tiny, trained, trained_with_stops

from cafeboost import Base, Images, InputError, Recipe

EXAMPLE = Path(__file__).parents[2] / "examples" / "relations.py"
WITH_STATE = """
from dataclasses import dataclass
from torch import nn
import cafeboost as cb

class Gate(cb.Neck):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, width))

    def forward(self, features, trunk):
        return features * self.layers(features).sigmoid()

@dataclass(frozen=True)
class Shrink(cb.Loss):
    def __call__(self, step):
        return 0.01 * step.out.logits.square().mean()

class Gated(cb.Base):
    name = "gated"

    def grow(self, net, task):
        if task.index == 0:
            net.necks["gate"] = Gate(net.head.width)

    def plan(self, plan, task):
        return plan.with_term("main", "shrink", Shrink())
"""


@pytest.fixture
def gated(tmp_path):
    (tmp_path / "gated.py").write_text(WITH_STATE)
    return tmp_path / "gated.py"


def test_resume_with_modules_and_dropout_of_its_own(gated, tmp_path):
    recipe = tiny(f"{gated}+{EXAMPLE}+mer")
    assert (
        differences(trained(tmp_path / "a", recipe, compute=UNCACHED), trained_with_stops(tmp_path / "b", recipe)) == []
    )


def test_editing_the_file_is_a_new_base_phase(gated, tmp_path):
    def from_cache(name):
        return trained(tmp_path / name, tiny(str(gated)), TASKS[:1]).model.from_cache

    assert [from_cache("a"), from_cache("b")] == [False, True]
    gated.write_text(WITH_STATE.replace("0.01", "0.02"))
    assert not from_cache("c")


def test_code_that_was_loaded_before_an_edit_is_not_cached_as_the_edited_code(gated, tmp_path):
    before = tiny(str(gated))
    gated.write_text(WITH_STATE.replace("0.01", "0.02"))
    trained(tmp_path / "a", before, TASKS[:1])
    assert not trained(tmp_path / "b", tiny(str(gated)), TASKS[:1]).model.from_cache


def test_a_setting_whose_value_is_the_word_none_reads_back(gated):
    gated.write_text(WITH_STATE.replace('name = "gated"', 'name = "gated"\n    norm: str = "none"'))
    assert Recipe.from_json(tiny(str(gated)).to_json()).base.norm == "none"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "gated"', "pass", "exactly one"),
        ('"gated"', '"lucir"', "belongs to a built-in"),
        ('"gated"', '"seed"', "which is a setting"),
        ('"gated"', '"My Method"', "lower-case"),
        ("return plan.with_term", "plan.with_term", "must return a Plan"),
        ('with_term("main"', 'with_term("mian"', "did you mean 'main'"),
        ('with_term("main", "shrink", Shrink())', 'add(cb.Stage("x", "balance", criterion=Shrink()))', "never train"),
        ('with_term("main", "shrink", Shrink())', 'add(cb.Stage("x", "balanse"))', "did you mean 'balance'"),
        ('name = "gated"', 'name = "gated"\n    rates: dict = {}', "is a dictionary"),
        ("import nn", "import", "SyntaxError"),
    ],
)
def test_mistakes_in_the_file_are_named(gated, old, new, message):
    gated.write_text(WITH_STATE.replace(old, new))
    with pytest.raises(InputError, match=message):
        tiny(str(gated))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ('plan.edit("main", rates={"bakbone": 0.0})', "did you mean 'backbone'"),
        ('plan.with_term("main", "x", lambda step: step.teacher.logits.sum())', "base phase, which has none"),
    ],
)
def test_mistakes_in_a_plan_are_named(gated, edit, message, tmp_path):
    gated.write_text(WITH_STATE.replace('plan.with_term("main", "shrink", Shrink())', edit))
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "model", tiny(str(gated)))


def test_images_of_tensors_give_tensors():
    images = Images(torch.arange(3, dtype=torch.uint8).view(3, 1, 1, 1), torch.tensor([0, 1, 2]), ("a", "b", "c"))
    fewer = images.relabelled(("c", "a"))
    assert fewer.labels.equal(torch.tensor([1, 0]))
    assert fewer.loaded().flatten().equal(torch.tensor([0, 2], dtype=torch.uint8))


INSIDE_THE_BACKBONE = """
from torch import nn
import cafeboost as cb

class Adapted(cb.Base):
    name = "adapted"

    def grow(self, net, task):
        model = net.backbone.model
        place, name = (model, "conv1") if hasattr(model, "conv1") else (model.embeddings.patch_embeddings, "projection")
        first = getattr(place, name)
        if task.index:
            first.append(nn.Conv2d(first.out_channels, first.out_channels, 1))
            return
        width = [each for each in first.modules() if isinstance(each, nn.Conv2d)][-1].out_channels
        setattr(place, name, wrapped := nn.Sequential(first, nn.Conv2d(width, width, 1)))
        wrapped.out_channels = width
        vars(wrapped)["weight"] = next(first.parameters()).data
"""


@pytest.mark.parametrize("save", [save_timm, save_transformer])
def test_layers_added_inside_a_pretrained_backbone_are_stored_and_resumed(save, tmp_path):
    (tmp_path / "adapted.py").write_text(INSIDE_THE_BACKBONE)
    recipe = tiny(str(tmp_path / "adapted.py"), backbone=str(save(tmp_path / "backbone")), epochs=1)
    unbroken = trained(tmp_path / "unbroken", recipe, TASKS[:2], UNCACHED)
    assert sum(name.endswith((".conv1.2.weight", ".projection.2.weight")) for name in state_of(unbroken)) == 1
    assert differences(unbroken, trained_with_stops(tmp_path / "resumed", recipe, TASKS[:2])) == []


def test_a_method_can_read_the_earlier_tasks_sizes():
    assert [task.sizes for task in Recipe("lucir").tasks([4, 0, 2, 3])] == [(), (4,), (4, 0), (4, 0, 2)]


class OwnPrompts(Base):
    name = "test-own-prompts"
    for_transformers = True


def test_a_method_for_transformers_gets_exemplars_only_if_asked():
    recipes = (Recipe("test-own-prompts", **each) for each in ({}, {"preset": "paper"}, {"memory_per_class": 3}))
    assert [next(recipe.tasks([2])).exemplars for recipe in recipes] == [0, 0, 3]
