"""`calibrate`: its exact bound, and what becomes of the policy when the model changes."""

import json
import shutil

import numpy as np
import pytest
from numpy_encoder import picture, write_pictures
from support import Recorder, tiny

from cafeboost import InputError, Learner
from cafeboost.answers.policy import chosen

SHOP = {"fig": 1, "kiwi": 2, "lime": 3}


def policy_for(right, precision):
    return chosen(-np.arange(len(right), dtype=float), np.array(right, bool), precision, len(right), 0)[0]


@pytest.mark.parametrize(("precision", "fewest"), [(99, 230), (95, 45)])
def test_flawless_photos_prove_what_the_binomial_says(precision, fewest):
    enough, short = policy_for([1] * fewest, precision), policy_for([1] * (fewest - 20), precision)
    assert (enough.accepted, enough.lower_bound) == (100, pytest.approx(100 * 0.1 ** (1 / fewest), abs=0.01))
    assert (short.accepted, short.lower_bound, short.needs) == (0, None, 20)
    assert policy_for([], precision).needs == fewest


def test_one_sure_mistake_does_not_spoil_many_photos():
    policy = policy_for([0] + [1] * 899 + [0] * 100, 99)
    assert 90 <= policy.accepted < 90.5
    assert policy_for([1, 0] * 100, 99).accepted == 0
    assert policy_for([0, 1] * 100, 99).needs is None


def test_no_threshold_parts_equal_answers():
    policy, least = chosen(np.repeat([2.0, 1.0], 50), np.arange(100) < 70, 90, 100, 0)
    assert (policy.accepted, 1 < least < 2) == (50, True)


@pytest.mark.parametrize("slope", [0, 0.2])
def test_the_bound_fails_at_most_as_often_as_it_claims(slope, monkeypatch):
    """The worst case is a flat chance of a mistake just above the one allowed, where every threshold is a new try."""
    monkeypatch.setattr("cafeboost.answers.policy._needs", lambda *_: None)
    random, failures, least_error = np.random.default_rng(0), [], 0.02 if slope else 0.0501
    for _ in range(600):
        doubt = random.random(400)
        policy, least = chosen(-doubt, random.random(400) > least_error + slope * doubt, 95, 400, 0)
        failures.append(bool(policy.accepted) and 100 * (1 - least_error + slope * least / 2) < policy.lower_bound)
    assert (0 if slope else 0.05) <= np.mean(failures) <= 0.12


@pytest.fixture
def shop(make_frozen, tmp_path):
    write_pictures(tmp_path / "held", SHOP, range(100, 120))
    write_pictures(tmp_path / "held", {"plum": 4, "pear": 5}, range(100, 110))
    return make_frozen("shop", write_pictures(tmp_path / "photos", SHOP, range(8)))


def assert_fits(learner, source):
    """The policy's account of its photos is what `evaluate` finds on them."""
    policy, result = learner.info()["policy"], learner.evaluate(source)
    sure = sum(each["images"] * (each["sure"] or 0) for each in (result.known, result.unlearned))
    assert (policy["images"], policy["unlearned"]) == (result.images + policy["unlearned"], result.unlearned["images"])
    assert (policy["accepted"], policy["mistakes"]) == (
        pytest.approx(sure / policy["images"]),
        len(result.sure_mistakes),
    )
    assert policy["lower_bound"] >= policy["precision"]


def test_the_policy_follows_every_change(shop, tmp_path, call):
    held, default = tmp_path / "held", shop.evaluate(tmp_path / "held").known
    printed = json.loads(call("calibrate", shop.path, held, "--precision", 90, "--json").stdout)
    assert printed == shop.info()["policy"]
    assert (printed["images"], printed["unlearned"], shop.info()["retains"]["feature_vectors"]) == (80, 20, 104)
    assert shop.evaluate(held).known["sure"] > default["sure"]
    assert_fits(shop, held)

    shop.learn(write_pictures(tmp_path / "plums", {"plum": 4}, range(8)), progress=(notes := Recorder()))
    assert "the policy was fitted again" in notes.notes[-1]
    shop.merge("fig", "kiwi", into="soft")
    shop.rebuild(lda={"thin": 0})
    assert shop.info()["policy"]["unlearned"] == 10
    assert_fits(Learner.open(shop.path), held)

    shop.forget("plum", history=True)
    shutil.rmtree(held / "plum")
    assert_fits(shop, held)
    assert not any(b"plum" in each.read_bytes() for each in shop.path.rglob("*") if each.is_file())
    assert "sure answers are at least" in " ".join(call("info", shop.path).stdout.split())
    assert "default rule again" in call("calibrate", shop.path, "--clear").stdout
    assert shop.info()["policy"] is None
    shop.rollback()
    assert_fits(shop, held)


@pytest.mark.parametrize("change", ["learn them", "lose them"])
def test_nothing_is_sure_once_the_photos_prove_too_little(shop, tmp_path, change):
    shop.calibrate(tmp_path / "held", 90)
    notes, figs = Recorder(), [picture(1, number) for number in range(200, 210)]
    assert "sure" in {each.verdict for each in shop.predict(figs)}
    if change == "learn them":
        shop.learn(tmp_path / "held", progress=notes)
    else:
        shutil.rmtree(tmp_path / "held")
        shop.rebuild("./numpy-1", progress=notes)
    assert "it takes about 22 more, so no answer is sure" in notes.notes[-1]
    assert {(each.label, each.verdict) for each in shop.predict(figs)} == {("fig", "unsure")}


def test_a_method_that_trains_reads_the_photos_again(tmp_path):
    held, notes = write_pictures(tmp_path / "held", SHOP, range(100, 120)), Recorder()
    learner = Learner.create(tmp_path / "shop", tiny("replay", held_out=0.2, epochs=4))
    learner.learn(write_pictures(tmp_path / "photos", SHOP, range(30)))
    learner.calibrate(held, 60)
    learner.learn(write_pictures(tmp_path / "plums", {"plum": 4}, range(10)))
    assert_fits(Learner.open(learner.path), held)

    shutil.rmtree(held)
    learner.learn(write_pictures(tmp_path / "pears", {"pear": 5}, range(10)), progress=notes)
    assert "dropping 60 held-out photos that cannot be encoded again" in notes.notes
    assert "sure" not in {each.verdict for each in learner.predict(tmp_path / "photos")}


def test_too_few_photos_change_nothing(shop, tmp_path, call):
    version, done = shop.version, call("calibrate", shop.path, tmp_path / "held", "--precision", 99)
    assert (done.returncode, shop.version) == (2, version)
    assert "80 held-out photos cannot show a precision of 99%: it takes about" in done.stderr
    for precision in (0.99, 100, float("nan")):
        with pytest.raises(InputError, match="in percent"):
            shop.calibrate(tmp_path / "held", precision)
    with pytest.raises(InputError, match="has learned all"):
        shop.calibrate(tmp_path / "photos", 90)
    assert call("calibrate", shop.path, tmp_path / "held").returncode == 2
