"""Two copies of a model go their own ways, and `combine` brings them together whichever way it is called."""

import shutil

import pytest
from numpy_encoder import picture
from photo_support import files_of, invoke, succeed

from cafeboost import InputError, Learner

FIG, PEAR, NUT = ([picture(pattern, number) for number in range(2)] for pattern in range(3))


def teach(learner, name, pattern, numbers=(5,), **how):
    learner.learn([picture(pattern, each) for each in numbers], [name] * len(numbers), **how)


def sizes(learner):
    return {each["name"]: each["images"] for each in learner.info()["classes"]}


def copy(learner, name):
    return Learner.open(shutil.copytree(learner.path, learner.path.with_name(name)))


@pytest.fixture
def copies(make_frozen):
    (first := make_frozen("a")).learn([*FIG, *PEAR, *NUT], ["fig", "fig", "pear", "pear", "nut", "nut"])
    return first, copy(first, "b")


def swap_names(model):
    for old, new in (("fig", "x"), ("pear", "fig"), ("x", "pear")):
        model.rename(old, new)


# What the first copy does, while the second learns another fig, and the classes that they have together.
CORRECTIONS = {
    "rename": (lambda a: a.rename("fig", "date"), {"date": 3, "pear": 2, "nut": 2}),
    "swapped names": (swap_names, {"pear": 3, "fig": 2, "nut": 2}),
    "relabel": (lambda a: a.relabel("pear", FIG[0]), {"fig": 2, "pear": 3, "nut": 2}),
    "there and back": (lambda a: [a.relabel(k, FIG[0]) for k in ("pear", "fig")], {"fig": 3, "pear": 2, "nut": 2}),
    "emptied": (lambda a: a.relabel("pear", *FIG), {"fig": 1, "pear": 4, "nut": 2}),
    "emptied, erased": (lambda a: [a.relabel("pear", *FIG), a.forget(history=True)], {"fig": 1, "pear": 4, "nut": 2}),
    "merge": (lambda a: a.merge("fig", "pear", into="fruit"), {"fruit": 5, "nut": 2}),
    "merged away": (lambda a: a.merge("fig", into="pear"), {"pear": 5, "nut": 2}),
    "forget a class": (lambda a: a.forget("fig"), {"pear": 2, "nut": 2}),
    "forget a photo": (lambda a: a.forget(photos=[FIG[0]]), {"fig": 2, "pear": 2, "nut": 2}),
    "learned again": (lambda a: [a.forget("fig"), teach(a, "fig", 0, [0])], {"fig": 2, "pear": 2, "nut": 2}),
    "merged, afresh": (
        lambda a: [a.merge("fig", into="pear"), teach(a, "fig", 3, afresh=["fig"])],
        {"fig": 1, "pear": 5, "nut": 2},
    ),
    "afresh": (
        lambda a: [a.rename("fig", "date"), teach(a, "fig", 3, afresh=["fig"])],
        {"date": 3, "fig": 1, "pear": 2, "nut": 2},
    ),
}


@pytest.mark.parametrize("name", CORRECTIONS)
def test_a_correction_is_carried_across_either_way_and_only_once(name, copies):
    (first, second), (correct, expected) = copies, CORRECTIONS[name]
    correct(first)
    teach(second, "fig", 0)
    (one := copy(first, "a and b")).combine(second)
    (other := copy(second, "b and a")).combine(first)
    assert sizes(one) == sizes(other) == expected
    assert {(each.id, each.label) for each in one.photos()} == {(each.id, each.label) for each in other.photos()}
    for each in (one, other):
        version = each.version
        each.combine(first, second, one, other)
        assert (sizes(each), each.version) == (expected, version)


def test_a_later_correction_wins_over_the_one_that_both_have(copies):
    first, second = copies
    first.relabel("pear", FIG[0])
    second.combine(first)
    second.relabel("fig", FIG[0])
    first.combine(second)
    assert sizes(first) == {"fig": 2, "pear": 2, "nut": 2}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda model, name: model.relabel(name, FIG[0]), "is '(pear|nut)' here and '(pear|nut)' there"),
        (lambda model, name: model.rename("fig", f"not {name}"), "'fig' was renamed to 'not (pear|nut)' here"),
        (lambda model, name: model.merge("fig", into=name), "'fig' was merged into '(pear|nut)' here"),
        (lambda model, name: teach(model, name, 4), "is '(pear|nut)' here and '(pear|nut)' there"),
    ],
)
def test_a_real_conflict_is_refused_by_name(change, named, copies):
    for model, name in zip(copies, ("pear", "nut"), strict=True):
        change(model, name)
    for model, other in (copies, copies[::-1]):
        before = files_of(model.path)
        with pytest.raises(InputError, match=named):
            model.combine(other)
        assert files_of(model.path) == before


def test_what_was_forgotten_comes_back_only_when_asked_for(copies):
    first, second = copies
    first.forget("fig", photos=[NUT[0]])
    forgetful, done = copy(first, "c"), succeed("combine", first.path, second.path)
    assert "the class 'fig', 3 photos; --with-forgotten" in done.err
    succeed("combine", first.path, second.path, "--with-forgotten")
    assert sizes(first) == {"fig": 2, "pear": 2, "nut": 2}
    first.combine(forgetful)
    forgetful.combine(first)
    assert sizes(first) == sizes(forgetful) == {"fig": 2, "pear": 2, "nut": 2}


def test_with_its_history_erased_a_model_says_what_it_adds(copies):
    first, second = copies
    first.forget("fig", history=True)
    noted = invoke("combine", first.path, second.path).err
    assert ("2 photos of 'fig'" in noted, "no record of what it once forgot" in noted) == (True, True)


def test_an_unrelated_model_follows_names_and_never_loses_its_own_class(copies, make_frozen):
    first, stranger = copies[0], make_frozen("stranger")
    for pattern, name in enumerate(("fig", "pear")):
        teach(stranger, name, pattern, (7, 8))
    first.forget("fig")
    first.rename("pear", "quince")
    (one := copy(first, "both")).combine(stranger)
    stranger.combine(one)
    one.combine(stranger)
    assert (sizes(one), sizes(stranger)) == ({"quince": 4, "nut": 2}, {"fig": 2, "quince": 4, "nut": 2})


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [
        (
            lambda a: a.merge("fig", into="pear"),
            lambda b: b.forget("pear"),
            "merged 'fig' into 'pear', which the other",
        ),
        (lambda a: a.merge("fig", into="pear"), lambda b: b.rename("fig", "date"), "'fig' to 'date', and the other"),
        (lambda a: a.relabel("pear", FIG[0]), lambda b: b.forget("pear"), "1 photo in another class"),
        (
            lambda a: a.merge("fig", "pear", into="x"),
            lambda b: b.merge("pear", "fig", into="y"),
            "merged as '[xy]' here",
        ),
    ],
)
def test_unlike_changes_that_cannot_both_hold_are_refused(one, other, named, copies):
    one(copies[0])
    other(copies[1])
    for model, its_copy in (copies, copies[::-1]):
        with pytest.raises(InputError, match=named):
            model.combine(its_copy)


def test_a_merge_and_a_rename_to_the_same_name_agree(copies):
    first, second = copies
    first.merge("fig", "pear", into="fruit")
    second.rename("pear", "fruit")
    (one := copy(first, "a and b")).combine(second)
    second.combine(first)
    assert sizes(one) == sizes(second) == {"fruit": 4, "nut": 2}


def test_combining_over_and_over_adds_no_places_for_classes(copies):
    first, _ = copies
    first.forget("fig", history=True)
    second = copy(first, "c")
    for number in range(3):
        for model, other in ((first, second), (second, first)):
            teach(model, "pear", 1, [10 + number + 10 * (model is first)])
            model.combine(other)
    assert [len(each.model.classes) for each in (first, second)] == [3, 3]


def test_a_described_class_is_recognised_by_its_words(copies):
    first, second = copies
    first.describe({"mango": "like 3"})
    teach(second, "plum", 4)
    assert "the description of 'mango'" in succeed("combine", second.path, first.path).err
    first.describe({"mango": "more like 3"})
    first.combine(second)
    second.combine(first)
    assert {each.model.classes[each.model.label_of("mango")].description for each in copies} == {"more like 3"}
    first.forget("mango")
    second.combine(first)
    assert "mango" not in second.classes


@pytest.mark.parametrize("into", ["fruit", "pear"])
def test_a_merge_that_an_earlier_release_made_is_carried_across(into, copies):
    first, second = copies
    first.merge("fig", "nut", into=into)
    # Format 2 kept only the names that still lead to a class.
    classes = tuple(each._replace(past_names=(), merged_into=None) for each in first.model.classes)
    with first._changing(["as format 2"]):
        first._commit(first.model.changed(classes=classes), "merge", "")
    (one := copy(first, "a and b")).combine(second)
    second.combine(first)
    assert sizes(one) == sizes(second) == sizes(first)
