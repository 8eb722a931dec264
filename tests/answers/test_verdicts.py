"""One verdict by one rule, things that are none of these, and honest estimates."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from numpy_encoder import picture, write_pictures

from cafeboost import Images, InputError, Learner, RefusedError
from cafeboost.model.calibration import folds_of_bursts
from cafeboost.model.model import NONE_OF_THESE
from cafeboost.readouts.confidence import Confidence, Trial
from cafeboost.review.suggestions import suggested

SHOP = {"fig": 1, "kiwi": 2, "lime": 3}
ONE_VIEW = {"mirror": "never"}  # as the default model has it
FIG = [picture(1, number) for number in range(100, 130)]
BLANKS = [np.full((12, 12, 3), shade, np.uint8) for shade in (0, 3, 250, 255)]


def twins(numbers):
    """A look-alike of the fig: half of it comes from another pattern."""
    return [np.concatenate([picture(1, 500 + each)[:6], picture(77, each)[6:]]) for each in numbers]


def verdicts(answers):
    return [each.verdict for each in answers]


@pytest.fixture
def shop(make_frozen, tmp_path):
    return make_frozen("shop", write_pictures(tmp_path / "photos", SHOP, range(12)), lda=ONE_VIEW)


@pytest.mark.parametrize("method", ["lda", "ncm", "ranpac"])
@pytest.mark.parametrize(("classes", "photos"), [(1, 1), (1, 5), (3, 1), (3, 12)])
def test_a_blank_is_unknown_however_small_the_model(make_frozen, tmp_path, method, classes, photos):
    source = write_pictures(tmp_path / "photos", dict([*SHOP.items()][:classes]), range(photos))
    learner = make_frozen("shop", source, method=method)
    assert {(each.label, each.verdict, each.reason) for each in learner.predict(BLANKS)} == {
        (None, "unknown", "unlike")
    }
    assert {each.label for each in learner.predict(FIG)} == {"fig"}
    assert ("sure" in verdicts(learner.predict(FIG))) == (photos > 1)
    assert {each.verdict for each in learner.predict(BLANKS, unknown=False) if each.label} == {"unsure"}


def test_names_alone_are_never_sure(make_frozen):
    (learner := make_frozen("shop")).describe({name: f"pattern {number}" for name, number in SHOP.items()})
    assert {(each.label, each.verdict, each.reason) for each in learner.predict(FIG)} == {("fig", "unsure", "untested")}
    assert "sure" not in verdicts(learner.predict(BLANKS))


def test_a_model_without_features_still_refuses(make_frozen, tmp_path):
    source = write_pictures(tmp_path / "photos", SHOP)
    learner = make_frozen("shop", source, lda={"sample": 0})
    assert set(verdicts(learner.predict(BLANKS))) == {"unknown"}
    with pytest.raises(InputError, match="keeps its photos' features"):
        learner.learn(twins(range(2)), none_of_these=True)


def test_every_interface_gives_the_same_verdict(shop, tmp_path, call):
    inbox = write_pictures(tmp_path / "inbox", {"fig": 1, "kiwi": 2, "a": 30, "b": 31, "c": 32}, range(50, 56))
    answers = shop.predict(inbox)
    assert set(verdicts(answers)) == {"sure", "unsure", "unknown"}
    assert all((each.label is None) == (each.verdict == "unknown") and each.top for each in answers)
    assert all((each.reason is None) == (each.verdict == "sure") for each in answers)
    printed = call("predict", shop.path, inbox, "--json", "--sort-into", tmp_path / "sorted").stdout.splitlines()
    rows = csv.DictReader(io.StringIO(call("predict", shop.path, inbox, "--csv").stdout))
    assert [json.loads(line)["verdict"] for line in printed] == [row["verdict"] for row in rows] == verdicts(answers)
    assert ["_unsure" not in json.loads(line)["copied_to"] for line in printed] == [not each.unsure for each in answers]
    assert verdicts(suggested(shop.model, shop.embed(inbox))) == verdicts(answers)
    assert "(unknown)" not in call("predict", shop.path, inbox, "--no-unknown").stdout
    assert call("predict", shop.path, inbox, "--no-unknown", "--unknown-rate", 0.1).returncode == 2

    result = json.loads(call("evaluate", shop.path, inbox, "--json").stdout)
    known = np.array(["fig" in each.path or "kiwi" in each.path for each in answers])
    for key, rows in (("known", known), ("unlearned", ~known)):
        own = np.array(verdicts(answers))[rows]
        shares = {verdict: 100 * np.mean(own == verdict) for verdict in ("sure", "unsure", "unknown")}
        assert result[key] == pytest.approx({"images": rows.sum(), **shares})
    right = [f"/{each.label}/" in each.path for each in answers if each.verdict == "sure"]
    assert (result["accuracy"], result["precision"]) == (100, pytest.approx(100 * np.mean(right)))


def test_evaluate_takes_photos_of_unlearned_classes_alone(shop, tmp_path, call):
    source = write_pictures(tmp_path / "other", {"plum": 30})
    result = shop.evaluate(source)
    assert (result.accuracy, result.known["images"], result.unlearned["images"]) == (None, 0, 6)
    assert "The model lacks 'plum'" in call("evaluate", shop.path, source).stdout


def test_none_of_these_refuses_a_look_alike_and_changes_no_score(shop):
    before, scores = verdicts(shop.predict(twins(range(10, 40)))), shop.scores(FIG)["lda"]
    change = shop.learn(twins(range(5)), none_of_these=True)
    after = shop.predict(twins(range(10, 40)))
    assert (change.classes, change.none_of_these) == ([], 5)
    assert before.count("unknown") <= 3
    assert [each.reason for each in after if each.unknown].count("none_of_these") >= 24
    assert [each.label for each in shop.predict(FIG)].count("fig") >= 27
    np.testing.assert_allclose(shop.scores(FIG)["lda"], scores, atol=1e-6)
    about = shop.info()
    assert ([each["name"] for each in about["classes"]], about["none_of_these"]) == ([*shop.classes], 5)
    assert (shop.classes, len(shop.photos()), len(shop.photos(NONE_OF_THESE))) == (tuple(SHOP), 36, 5)
    assert not shop.audit().suspects


def test_a_check_counts_the_photos_that_none_of_these_would_refuse(shop):
    check, version = Images(np.stack(FIG), np.zeros(len(FIG), int), ("fig",)), shop.version
    with pytest.raises(RefusedError, match="'fig' loses the most"):
        shop.learn(FIG[:10], none_of_these=True, check=check)
    assert shop.version == version
    assert shop.learn([picture(30, 0)], none_of_these=True, check=check).checked == (100, 100)


def test_an_audit_by_another_read_out_leaves_out_none_of_these(make_frozen, tmp_path, call):
    learner = make_frozen("other", write_pictures(tmp_path / "own", SHOP, range(6)), method="ncm")
    learner.learn([picture(1, each) for each in range(50, 55)], none_of_these=True)
    assert learner.audit().suspects == []
    assert "None of these: 5 photos" in call("info", learner.path).stdout


def test_none_of_these_is_exact_under_corrections(shop, make_frozen, tmp_path, call):
    others, probes = write_pictures(tmp_path / "others", {"x": 30, "y": 31}, range(3)), [*FIG, *twins(range(9))]
    probes += [picture(pattern, 9) for pattern in (30, 31)]

    def state(learner):
        return [(each.label, each.reason, round(each.confidence, 4)) for each in learner.predict(probes)]

    plain, copy = state(shop), Learner.open(shutil.copytree(shop.path, tmp_path / "copy"))
    assert "6 photos" in call("learn", shop.path, others, "--none-of-these", "--dry-run").stdout
    assert "Learned 6 images as none of these" in call("learn", shop.path, others, "--none-of-these").stdout
    assert (taught := state(shop)) != plain

    mistaken = make_frozen("mistaken", tmp_path / "photos", others, lda=ONE_VIEW)
    mistaken.relabel(NONE_OF_THESE, others / "x")
    mistaken.learn(others / "y", none_of_these=True, move=True)
    copy.combine(shop)
    shop.rebuild()
    assert state(mistaken) == state(copy) == state(shop) == taught

    shop.forget(NONE_OF_THESE)
    mistaken.forget(photos=[others])
    copy.combine(shop)
    assert state(mistaken) == state(copy) == state(shop) == plain
    shop.rollback()
    assert state(shop) == taught
    shop.relabel("plum", others)
    assert (shop.classes[-1], shop.info()["none_of_these"]) == ("plum", 0)


def test_none_of_these_is_no_class(shop, make_frozen):
    shop.learn(twins(range(2)), none_of_these=True)
    refused = {
        "cannot be renamed": lambda: shop.rename(NONE_OF_THESE, "plum"),
        "cannot be a class's name": lambda: shop.rename("fig", NONE_OF_THESE),
        "cannot be merged": lambda: shop.merge("fig", into=NONE_OF_THESE),
        "cannot be described": lambda: shop.describe(NONE_OF_THESE),
        "take no label": lambda: shop.learn(twins([3]), "fig", none_of_these=True),
        "leave no class": lambda: shop.forget(*SHOP),
        "leave no photo": lambda: shop.relabel(NONE_OF_THESE, shop.photos()),
        "needs a class": lambda: make_frozen("empty").learn(twins([3]), none_of_these=True),
    }
    for message, attempt in refused.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_bursts_stay_in_one_fold_and_independent_photos_are_dealt_evenly():
    random = np.random.default_rng(0)
    scenes = 1 + random.normal(size=(8, 50))
    features = np.concatenate([scenes.repeat(3, 0) + random.normal(0, 0.1, (24, 50)), scenes, scenes[[0, 0]]])
    folds, weights = folds_of_bursts(features, np.repeat([0, 1, 2], [24, 8, 2]), 4)
    assert (folds[:24].reshape(8, 3).std(1) == 0).all()
    assert (np.bincount(folds[:24]).tolist(), np.bincount(folds[24:32]).tolist()) == ([6] * 4, [2] * 4)
    assert (weights[:24].sum(), weights[24:32].sum(), folds[32:].tolist()) == (pytest.approx(8), 8, [-1, -1])


@pytest.mark.parametrize(
    ("right", "wrong", "burst", "expected"),
    [(20, 0, 1, (100, 90, 100)), (10, 10, 1, (50, 25, 75)), (20, 0, 4, (100, 60, 100)), (16, 0, 4, None)],
)
def test_an_estimate_has_a_range_that_counts_bursts(right, wrong, burst, expected):
    scores = np.eye(2)[[0] * right + [1] * wrong]
    trial = Trial(scores, np.zeros(len(scores), int), np.full(len(scores), 1 / burst))
    assert Confidence.fitted(trial, np.arange(2), 16).estimate(np.array([0])) == expected


def test_learn_prints_a_range_or_that_it_cannot_tell(shop, tmp_path, call):
    write_pictures(write_pictures(tmp_path / "more", {"few": 4}, range(4)), {"many": 5}, range(20))
    printed = call("learn", shop.path, tmp_path / "more").stdout.splitlines()
    assert "too few photos to tell" in next(line for line in printed if "few" in line.split())
    assert "to 100)" in next(line for line in printed if "many" in line)
    assert "to 100) now" in printed[-1]
