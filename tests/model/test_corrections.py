"""Whatever the corrections, a model is the one that the right labels would have given."""

import hashlib
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy_encoder import picture, write_pictures
from photo_support import files_of, invoke, succeed
from PIL import Image
from support import FROZEN, TASKS, tiny, trained

from cafeboost import InputError, Learner
from cafeboost.ledger import features

SHOP = {"fig": 0, "pear": 1, "nut": 2}
PROBES = [picture(pattern, 1000 + number) for pattern in range(6) for number in range(2)]


def assert_same_model(one, other):
    assert sorted((each.id, each.label) for each in one.photos()) == sorted(
        (each.id, each.label) for each in other.photos()
    )
    assert (
        len(
            {
                frozenset((k["name"], k["images"], k.get("description")) for k in each.info()["classes"])
                for each in (one, other)
            }
        )
        == 1
    )
    for ours, theirs in zip(one.predict(PROBES, top=99), other.predict(PROBES, top=99), strict=True):
        assert dict(ours.top) == pytest.approx(dict(theirs.top), abs=1e-3)
        assert ours.familiarity == pytest.approx(theirs.familiarity, abs=0.03)


@pytest.mark.parametrize(
    ("method", "seed"), [*((each, 0) for each in FROZEN), *(("lda", seed) for seed in range(1, 8))]
)
@pytest.mark.thorough(every=3)
def test_any_sequence_of_changes_equals_learning_the_final_labels(method, seed, make_frozen, monkeypatch):
    monkeypatch.setattr(features, "SHARD_ROWS", 8)
    monkeypatch.setattr(features, "_MOST_SMALL_SHARDS", 3)
    chance, truth, numbers, settings = (
        random.Random(seed),
        {},
        iter(range(10**6)),
        {"method": method, f"{method}.sample": 8},
    )
    learner, states = make_frozen("model", **settings), []

    def teach(pupil):
        names = [*sorted(set(truth.values())), f"new {next(numbers)}", f"new {next(numbers)}"]
        new = {(chance.randrange(6), next(numbers)): chance.choice(names[-4:]) for _ in range(chance.randint(8, 20))}
        pupil.learn([picture(*each) for each in new], new.values())
        truth.update(new)

    teach(learner)
    for step in range(14):
        action = chance.choice(["learn", "relabel", "merge", "forget", "forget photos", "combine", "rollback"])
        names, photos, before = sorted(set(truth.values())), chance.sample(sorted(truth), 2), dict(truth)
        if action == "rollback" and states:
            learner.rollback()
            truth.clear()
            truth.update(states.pop())
            continue
        if action == "relabel":
            learner.relabel(name := chance.choice([*names, f"split {step}"]), *(picture(*each) for each in photos))
            truth.update(dict.fromkeys(photos, name))
        elif action == "merge" and len(names) > 2:
            learner.merge(*(pair := chance.sample(names, 2)), into=(name := chance.choice([*names, f"both {step}"])))
            truth.update({each: name for each, old in truth.items() if old in pair})
        elif action == "forget" and len(names) > 2:
            learner.forget(name := chance.choice(names))
            [truth.pop(each) for each, old in before.items() if old == name]
        elif action == "forget photos" and len(truth) > 6:
            learner.forget(photos=[picture(*each) for each in photos])
            [truth.pop(each) for each in photos]
        elif action == "combine":
            (other := make_frozen(f"other {step}", **settings)).learn(picture(*photos[0]), truth[photos[0]])
            teach(other)
            learner.combine(other.path)
            shutil.rmtree(other.path)
        else:
            teach(learner)
        states = [*states, before] if truth != before else states
    (fresh := make_frozen("fresh", **settings)).learn([picture(*each) for each in truth], truth.values())
    assert_same_model(Learner.open(learner.path), fresh)


@pytest.mark.parametrize("seed", range(4))
def test_so_it_is_with_descriptions_and_classes_of_very_few_photos(seed, make_frozen):
    chance, truth, texts, numbers = random.Random(seed), {}, {}, iter(range(10**6))
    settings = {"lda": {"layers": [1], "spread": [2], "blocks": True}}
    learner = make_frozen("model", **settings)

    def teach(pupil, name, count):
        new = [(int(name[-1]), next(numbers)) for _ in range(count)]
        pupil.learn([picture(*each) for each in new], [name] * count)
        truth.update(dict.fromkeys(new, name))

    def describe(pupil, name):
        pupil.describe({name: (text := f"take {next(numbers)} of {name[-1]}")})
        return text

    texts["class 0"] = describe(learner, "class 0")
    actions = ["learn", "learn", "describe", "relabel", "merge", "forget", "forget photos", "combine"] * 2
    for step, action in enumerate(chance.sample(actions, len(actions))):
        names, name = sorted({*truth.values(), *texts}), f"class {chance.randrange(6)}"
        name = name if name in names else f"new {step} {name[-1]}"
        photos = [each for each in truth if truth[each] == names[-1]][-2:]
        if action == "describe":
            texts[name] = describe(learner, name)
        elif action == "relabel" and photos:
            learner.relabel(name, *(picture(*each) for each in photos))
            truth.update(dict.fromkeys(photos, name))
        elif action == "merge" and len(names) > 2:
            source, target = chance.sample(names, 2)
            learner.merge(source, into=target)
            truth.update({each: target for each in truth if truth[each] == source})
            if source in texts:
                texts.setdefault(target, texts.pop(source))
        elif action == "forget" and len(names) > 2:
            learner.forget(gone := chance.choice(names))
            [truth.pop(each) for each in list(truth) if truth[each] == gone]
            texts.pop(gone, None)
        elif action == "forget photos" and photos and (texts or len(truth) > 2):
            learner.forget(photos=[picture(*each) for each in photos])
            [truth.pop(each) for each in photos]
        elif action == "combine":
            texts.setdefault(name, describe(other := make_frozen(f"other {step}", **settings), name))
            learner.combine(other.path)
        else:
            teach(learner, name, chance.choice([1, 2, 12, 12]))
    teach(learner, "undone 1", 3)
    learner.rollback()  # so the read-out is one that the history made again
    truth = {each: name for each, name in truth.items() if name != "undone 1"}
    (fresh := make_frozen("fresh", **settings)).learn([picture(*each) for each in truth], truth.values())
    fresh.describe(texts)
    assert_same_model(Learner.open(learner.path), fresh)


@pytest.fixture
def shop(make_frozen, tmp_path):
    return make_frozen("shop", write_pictures(tmp_path / "photos", SHOP))


def test_a_photo_is_named_by_its_file_its_id_or_its_old_path(shop, tmp_path):
    first, second, third = (tmp_path / "photos" / "fig" / f"0-{number}.png" for number in range(3))
    checksum, copy = hashlib.sha256(second.read_bytes()).hexdigest()[:16], shutil.copy(first, tmp_path / "copy.png")
    listed = [json.loads(line) for line in succeed("photos", shop.path, "fig", "--json").out.splitlines()]
    assert (len(listed), listed[1]) == (
        6,
        {"id": checksum, "label": "fig", "path": str(second), "update": 1, "region": None},
    )
    shutil.rmtree(tmp_path / "photos")
    assert "Moved 3 photos to 'pear'" in succeed("relabel", shop.path, "pear", copy, checksum, third).out
    assert "Nothing changed" in succeed("relabel", shop.path, "pear", checksum).out
    assert succeed("photos", shop.path, "--csv").out.splitlines()[:3:2] == [
        "id,label,path,update",
        f"{checksum},pear,{second},1",
    ]
    assert shop.info()["can_undo"] == ["relabel"]
    assert "has not learned" in invoke("forget", shop.path, "--photo", "nowhere.png").err


def test_a_path_that_has_been_two_photos_is_ambiguous(shop, tmp_path):
    path = tmp_path / "photos" / "fig" / "0-0.png"
    shutil.move(write_pictures(tmp_path / "later", {"fig": 0}, [9]) / "fig" / "0-9.png", path)
    shop.learn(tmp_path / "photos")
    path.unlink()
    with pytest.raises(InputError, match="has been several photos"):
        shop.relabel("pear", path)


def test_the_old_folder_does_not_undo_a_correction(shop, tmp_path):
    shop.relabel("nut", tmp_path / "photos" / "fig" / "0-0.png")
    assert "Merged" in succeed("merge", shop.path, "fig", "pear", "--into", "fruit").out
    assert shop.learn(tmp_path / "photos").classes == []
    change = shop.learn(write_pictures(tmp_path / "next", {"fig": 0, "pear": 1}, [7]))
    assert ([(each.name, each.images) for each in change.classes], shop.classes) == ([("fruit", 13)], ("fruit", "nut"))
    assert shop.evaluate(tmp_path / "next").per_class == {"fruit": 100}


def test_forgetting_a_large_class_or_a_photo_leaves_the_very_files_of_never_learning_it(make_frozen, tmp_path):
    rest = write_pictures(tmp_path / "rest", {"fig": 0, "pear": 1})
    learner, never = (
        make_frozen("model", rest, write_pictures(tmp_path / "1", {"secret": 2}, range(40))),
        make_frozen("never", rest),
    )
    learner.learn(write_pictures(tmp_path / "private", {"fig": 0}, [9]))
    assert "No trace" in succeed("forget", learner.path, "secret", "--photo", tmp_path / "private", "--history").out
    assert not any(word in content for content in files_of(learner.path).values() for word in (b"secret", b"private"))
    assert np.array_equal(*(each.model.statistics["lda"].scatter for each in (learner, never)))
    digests = [
        json.loads((each.path / "model.json").read_bytes())["tensors"]["features/lda/0"] for each in (learner, never)
    ]
    assert digests[0] == digests[1]


def test_a_model_without_the_features_says_what_it_cannot_do(make_frozen, tmp_path):
    bare = make_frozen("bare", write_pictures(tmp_path / "photos", SHOP), lda={"sample": 0})
    assert (bare.info()["retains"]["feature_vectors"], {each.path for each in bare.photos()}) == (0, {None})
    tuned = trained(tmp_path / "tuned", tiny("lucir", backbone="tiny"), TASKS[:1])
    for learner, reason in ((bare, "lda.sample=0"), (tuned, "method trains")):
        before, (first, second) = files_of(learner.path), learner.classes[:2]
        for words in (
            ["relabel", second, learner.photos(first)[0].id],
            ["merge", first, "--into", second],
            ["forget", "--photo", learner.photos()[0].id],
            ["combine", bare.path],
        ):
            done = invoke(words[0], learner.path, *words[1:])
            assert (done.status, reason in done.err) == (2, True), done.err
        assert files_of(learner.path) == before


def test_a_format_1_model_is_corrected_from_its_sample(tmp_path):
    learner = Learner.open(
        shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/closed-form", tmp_path / "model")
    )
    assert {(each.path, each.update) for each in learner.photos()} == {(None, None)}
    learner.merge("class 0", "class 1", into="both")
    assert [each.label for each in learner.predict(TASKS[0].pixels[::10])] == ["both", "both", "class 2", "class 3"]


def test_models_on_other_encoders_or_features_are_not_combined(shop, make_frozen, tmp_path):
    for name, settings in {
        "another encoder": {"backbone": "./numpy-1"},
        "other features": {"lda": {"layers": [1]}},
    }.items():
        with pytest.raises(InputError, match=name):
            shop.combine(make_frozen(name, tmp_path / "photos", **settings))
    assert "Added 0 photos" in succeed("combine", shop.path, shop.path).out
    assert shop.info()["can_undo"] == []


def test_rebuilding_keeps_corrections_and_needs_every_photo_unless_told(shop, make_frozen, tmp_path):
    shop.merge("fig", into="pear")
    moved, before = shutil.move(tmp_path / "photos" / "nut", tmp_path / "moved"), files_of(shop.path)
    (tmp_path / "photos" / "fig" / "0-0.png").write_bytes(b"edited")
    done = invoke("rebuild", shop.path, "--backbone", "./numpy-1")
    assert (done.status, "7 photos of 18 cannot be found" in done.err, files_of(shop.path)) == (2, True, before)
    assert (
        "from 17 photos"
        in succeed("rebuild", shop.path, "--backbone", "./numpy-1", "--photos", moved, "--skip-missing").out
    )
    (fresh := make_frozen("fresh", backbone="./numpy-1")).learn(
        *zip(*((k.path, k.label) for k in shop.photos()), strict=True)
    )
    assert_same_model(shop, fresh)
    assert shop.learn(tmp_path / "photos").classes == []
    assert (shop.rollback(), len(shop.photos()), shop.recipe.general.backbone) == ("rebuild", 18, "./numpy-0")


@pytest.mark.parametrize("most", [2000, 7])
def test_similar_photos_are_the_nearest_by_cosine(most, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("cafeboost.answers.similar._MOST_COMPARED", most)
    probe, learned = write_pictures(tmp_path / "new", {"x": 1}, [8]) / "x" / "1-8.png", shop.photos()
    vectors = shop.embed([probe, *(each.path for each in learned)])
    cosines = vectors[1:] @ vectors[0] / np.linalg.norm(vectors[1:], axis=1) / np.linalg.norm(vectors[0])
    found = json.loads(succeed("predict", shop.path, probe, "--similar", 3, "--json").out)["similar"]
    assert [(each["id"], each["path"], each["label"]) for each in found] == [
        (learned[row].id, learned[row].path, "pear") for row in (-cosines).argsort()[:3]
    ]
    assert found[0]["similarity"] == pytest.approx(cosines.max(), abs=2e-3)
    assert f"like {found[0]['path']}" in succeed("predict", shop.path, probe, "--similar", 1).out


def test_sorting_neither_overwrites_nor_leaves_its_folder(make_frozen, tmp_path):
    names, learner, out = (
        ["../up", "CON", "_unsure", "fig", "Fig", "é" * 300],
        make_frozen("model"),
        tmp_path / "a" / "out",
    )
    learner.learn([picture(n, k) for n in range(6) for k in range(12)], np.repeat(names, 12))
    inbox = write_pictures(tmp_path / "inbox", {str(n): n for n in (*range(6), 50)}, [0])
    for n in range(6):  # without the noise, so that each is sure
        Image.fromarray(np.mean([picture(n, k) for k in range(12)], 0).astype("u1")).save(inbox / f"{n}/{n}-0.png")
    (out / "fig").mkdir(parents=True)
    (out / "fig" / "3-0.png").write_bytes(b"mine")
    for _ in range(2):
        answers = learner.predict(inbox, sort_into=out)
    folders = json.loads((out / ".cafeboost-sorted.json").read_bytes())["classes"]
    assert [folders.get(Path(each.copied_to).parent.name) for each in answers] == [*names, None]
    assert len({name.casefold() for name in folders} - {"_unsure", "con"}) == 6
    assert {Path(each.copied_to).parents[1] for each in answers} == {*(tmp_path / "a").iterdir()} == {out}
    assert ((out / "fig" / "3-0.png").read_bytes(), len(list(out.glob("*/*")))) == (b"mine", 8)


def test_sorting_again_keeps_what_a_person_moved(shop, tmp_path):
    inbox, out = write_pictures(tmp_path / "inbox", {"new": 0}, [0]), tmp_path / "inbox" / "sorted"
    copy = Path(shop.predict(inbox, sort_into=out)[0].copied_to)
    (out / "apple").mkdir()
    moved = copy.rename(out / "apple" / "renamed.png")
    assert {each.copied_to for each in shop.predict(inbox, sort_into=out)} == {str(moved)}
    assert list(out.glob("*/*")) == [moved]
    assert invoke("predict", shop.path, inbox, "--sort-into", moved).status == 2


def test_a_kill_while_sorting_leaves_no_half_of_a_photo(shop, tmp_path, monkeypatch):
    def killed(source, target, **_):
        Path(target).write_bytes(Path(source).read_bytes()[:50])
        shutil.copytree(tmp_path / "sorted", tmp_path / "left", copy_function=os.link)
        raise KeyboardInterrupt

    inbox = write_pictures(tmp_path / "inbox", {"new": 0}, [0])
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patches.setattr(shutil, "copyfile", killed)
        shop.predict(inbox, sort_into=tmp_path / "sorted")
    (answer,) = shop.predict(inbox, sort_into=tmp_path / "left")
    assert [each.path for each in shop.predict(tmp_path / "left")] == [answer.copied_to]


def test_a_photo_or_a_file_is_not_taken_for_a_new_class(shop, tmp_path):
    (one, other, *_), before = shop.photos(), files_of(shop.path)
    (file := tmp_path / "new.csv").write_text("kiwi")
    for arguments, advice in [
        (("relabel", file, other.id), "the class comes first"),
        (("relabel", one.id, other.id), "the class comes first"),
        (("relabel", tmp_path, "pear"), "the class comes first"),
        (("describe", file), "--from"),
        (("forget", file), "--photo"),
    ]:
        done = invoke(arguments[0], shop.path, *arguments[1:])
        assert (done.status, advice in done.err) == (2, True), done.err
    assert files_of(shop.path) == before


def test_a_dry_run_and_a_relabel_warn_of_a_known_class_in_another_case(shop, tmp_path):
    source = write_pictures(tmp_path / "more", {"Fig": 0, "plum": 4}, [7])
    assert "differ only in case" in succeed("learn", shop.path, source, "--dry-run").err
    assert "differ only in case" in succeed("relabel", shop.path, "Fig", shop.photos("pear")[0].id).err


def test_evaluation_names_the_wrong_files(shop, tmp_path):
    test = write_pictures(write_pictures(tmp_path / "test", {"fig": 0}, [7]), {"fig": 1}, [8])
    wrong = {"path": str(test / "fig" / "1-8.png"), "label": "fig", "predicted": "pear"}
    assert json.loads(succeed("evaluate", shop.path, test, "--json").out)["mistakes"] == [wrong]
    assert wrong["path"] in succeed("evaluate", shop.path, test).out
