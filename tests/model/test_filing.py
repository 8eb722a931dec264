"""One photo has one class, a name means what was typed, and what is forgotten is gone."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy_encoder import picture, write_pictures
from photo_support import files_of, invoke, succeed
from support import Recorder

from cafeboost import ConflictError, InputError, Learner
from cafeboost.model import intake
from cafeboost.store.uploads import Uploads, default_folder

SHOP = {"peach": 0, "nectarine": 1, "nut": 2}


@pytest.fixture
def shop(make_frozen, tmp_path):
    return make_frozen("shop", write_pictures(tmp_path / "photos", SHOP, range(3)))


def sizes(learner):
    return {each["name"]: each["images"] for each in learner.info()["classes"]}


def test_an_emptied_class_leaves_no_alias_and_its_old_folder_undoes_nothing(shop, tmp_path):
    shop.relabel("nectarine", *shop.photos("peach"))
    assert shop.learn(tmp_path / "photos").classes == []
    shop.learn(write_pictures(tmp_path / "new", {"peach": 3}, range(2)))
    assert sizes(shop) == {"nectarine": 6, "nut": 3, "peach": 2}
    assert shop.learn(tmp_path / "photos").classes == []


@pytest.mark.parametrize("words", [["rename", "peach", "fruit"], ["merge", "peach", "nectarine", "--into", "fruit"]])
def test_an_old_name_is_followed_unless_it_starts_afresh(words, shop, tmp_path):
    succeed(words[0], shop.path, *words[1:])
    before = sizes(shop)["fruit"]
    assert "--afresh" in succeed("learn", shop.path, write_pictures(tmp_path / "1", {"peach": 0}, [7])).err
    new = write_pictures(tmp_path / "2", {"peach": 3}, range(2))
    assert "nothing comes under" in invoke("learn", shop.path, new, "--afresh", "paech").err
    for _ in range(2):
        succeed("learn", shop.path, new, "--afresh", "peach")
    assert (sizes(shop)["fruit"], sizes(shop)["peach"], "peach" in shop.former_names) == (before + 1, 2, False)


def test_a_photo_under_a_second_class_is_refused_or_moved(shop, tmp_path):
    (tmp_path / "more" / "nut").mkdir(parents=True)
    shutil.copy(tmp_path / "photos" / "peach" / "0-0.png", tmp_path / "more" / "nut")
    more, before = write_pictures(tmp_path / "more", {"plum": 3}, [0]), files_of(shop.path)
    for flags in ([], ["--dry-run"]):
        done = invoke("learn", shop.path, more, *flags)
        assert (done.status, "0-0.png is 'peach', not 'nut'" in done.err, "--move" in done.err) == (2, True, True)
    with pytest.raises(ConflictError) as refusal:
        shop.learn(more)
    assert (refusal.value.learned_as, files_of(shop.path)) == ({shop.photos("peach")[0].id: "peach"}, before)
    assert "1 came from other classes" in succeed("learn", shop.path, more, "--move").out
    assert (sizes(shop), len(shop.history())) == ({"nectarine": 3, "nut": 4, "peach": 2, "plum": 1}, 2)


def test_a_moved_photo_can_be_moved_back_and_the_note_says_how(shop, tmp_path):
    shop.relabel("nut", shop.photos("peach")[0])
    assert "--move moves them back" in succeed("learn", shop.path, tmp_path / "photos").err
    assert (shop.learn(tmp_path / "photos", move=True).moved, sizes(shop)["peach"]) == (1, 3)


def test_two_classes_can_swap_all_their_photos_in_one_version(shop, tmp_path):
    shop.learn(write_pictures(tmp_path / "swapped", {"peach": 1, "nectarine": 0}, range(3)), move=True)
    assert (shop.classes, shop.predict(picture(0, 9))[0].top[0][0]) == (("nectarine", "nut", "peach"), "nectarine")


def test_a_photo_that_one_source_gives_in_two_classes_is_learned_in_neither(make_frozen):
    learner, progress, given = make_frozen("model"), Recorder(), [picture(0, 0), picture(1, 0), picture(2, 0)]
    with pytest.raises(InputError, match="a photo has one class"):
        learner.learn([*given, given[0]], ["a", "b", "c", "b"], strict=True)
    learner.learn([*given, given[0]], ["a", "b", "c", "b"], progress=progress)
    assert (sizes(learner), "given in more than one class" in " ".join(progress.notes)) == ({"b": 1, "c": 1}, True)


@pytest.mark.parametrize("how", ["path", "entry", "class"])
def test_in_an_old_model_forgetting_a_photo_in_one_class_leaves_the_other(how, shop, tmp_path, monkeypatch):
    (tmp_path / "more" / "plum").mkdir(parents=True)
    copy = shutil.copy(tmp_path / "photos" / "peach" / "0-0.png", tmp_path / "more" / "plum")
    with monkeypatch.context() as patches:  # as formats 1 and 2 did
        real = intake.sorted_out
        patches.setattr(intake, "sorted_out", lambda model, *rest: real(replace(model, parts=_blank(model)), *rest))
        shop.learn(write_pictures(tmp_path / "more", {"plum": 3}, [0]))
    (entry,) = (each for each in shop.photos() if each.path == str(copy))
    shop.forget("plum") if how == "class" else shop.forget(photos=[copy if how == "path" else entry])
    assert [each.label for each in shop.photos() if each.id == entry.id] == ["peach"]


def _blank(model):
    return model.changed(ledger=model.ledger.take(np.arange(0))).parts


def test_photos_and_words_make_one_version(shop):
    change = shop.learn([picture(3, 0)], ["plum"], descriptions={"date": "like 4"})
    assert (change.described, shop.made.change) == ({"date": "like 4"}, "Learned 1 photo as 'plum'. Described 'date'.")
    assert (shop.rollback(), len(shop.classes)) == ("update 2", 3)


@pytest.mark.parametrize("emptied", [True, False])
def test_no_name_of_a_forgotten_class_stays_in_any_file(emptied, shop):
    shop.rename("peach", "secret")
    shop.merge("nectarine", into="secret")
    shop.learn([picture(3, 0)], ["plum"])
    shop.tag("before")
    shop.forget(photos=shop.photos("secret")) if emptied else shop.forget("secret")
    assert "With it went the tags 'before'" in succeed("forget", shop.path, "--history").out
    stored = b"".join(files_of(shop.path).values())
    assert [word for word in (b"secret", b"peach", b"nectarine") if word in stored] == []


def test_a_forgotten_name_in_another_photos_path_is_a_trace(shop):
    shop.relabel("nut", shop.photos("peach")[0])
    assert shop.forget("peach", history=True) == ["its name is in the paths of 1 photo that other classes have"]


def test_the_features_of_one_forgotten_photo_go_with_the_history(shop):
    photo = shop.photos()[0]
    features = shop.model.ledger.features["lda"][np.array([0])].tobytes()
    shop.forget(photos=[photo])
    assert features in b"".join(files_of(shop.path).values())
    shop.forget(history=True)
    stored = b"".join(files_of(shop.path).values())
    assert (features in stored, bytes.fromhex(photo.id) in stored) == (False, False)


def test_forgetting_on_the_command_line_deletes_the_servers_copy(shop):
    (uploads := Uploads(default_folder(shop.path))).open(has_inbox=False)
    first, second, *_ = shop.photos("peach")
    copies = [uploads.save(each.id, b"picture", "", "png") for each in (first, second)]
    assert "Deleted the server's copies of 1 photo" in succeed("forget", shop.path, "--photo", first.id).out
    assert [each.exists() for each in copies] == [False, True]


def test_erasing_the_history_deletes_the_servers_copy_of_what_another_model_forgot(shop, tmp_path):
    (uploads := Uploads(default_folder(shop.path))).open(has_inbox=False)
    first, second, *_ = shop.photos("peach")
    copies = [uploads.save(each.id, b"picture", "", "png") for each in (first, second)]
    succeed("forget", shutil.copytree(shop.path, tmp_path / "other"), "--photo", first.id)
    succeed("combine", shop.path, tmp_path / "other")
    succeed("forget", shop.path, "--history")
    assert [each.exists() for each in copies] == [False, True]


@pytest.mark.parametrize("name", ["می\u200cروم", "👩\u200d🍳", "red\u00a0fox", "=1+1"])
def test_any_name_reads_back_from_the_list_of_photos(name, shop, make_frozen, tmp_path):
    assert name.replace("\u00a0", " ") in succeed("rename", shop.path, "peach", name).out.replace("\u00a0", " ")
    (table := tmp_path / "photos.csv").write_text(succeed("photos", shop.path, "--csv").out, encoding="utf-8")
    assert sizes(make_frozen("again", table)) == sizes(Learner.open(shop.path))
    assert shop.learn(table).classes == []


@pytest.mark.parametrize("chosen", [{"thin": 0}, {"layers": []}, {"mirror": "never"}, {"thin": 4, "sample": 8}])
def test_a_rebuild_keeps_what_was_chosen(chosen, make_frozen, tmp_path):
    learner = make_frozen("model", write_pictures(tmp_path / "photos", SHOP, range(2)), lda=chosen)
    before = learner.recipe.to_json()
    Learner.open(learner.path).rebuild("./numpy-1")
    assert learner.recipe.to_json() == before | {"backbone": "./numpy-1"}


def test_a_choice_that_a_later_one_leaves_without_effect_does_not_block_it(make_frozen, tmp_path):
    learner = make_frozen("model", write_pictures(tmp_path / "photos", SHOP, range(2)), lda={"zoom": 1.2})
    learner.rebuild(lda={"mirror": "never"})
    learner.rebuild(lda={"mirror": "learning"})
    assert learner.recipe.to_json()["lda"]["zoom"] == 1.2
