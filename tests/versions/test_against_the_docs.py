"""Random changes to two copies of a model, beside a reference that follows docs/photos.md and knows no ledger.

In the reference, a class and a photo are things with a past, as a person would think of them. Every name is new when
it is first used, so that two classes are one only if they come from one class or were merged.
"""

import random
import shutil
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from itertools import count

import pytest
from numpy_encoder import picture
from support import Stopped

from cafeboost import ConflictError, InputError, Learner, Progress
from cafeboost.data import lazy
from cafeboost.data.given import as_pixels
from cafeboost.model.photos import id_text

FORGOTTEN = None
PROBES = [picture(pattern, 10**6) for pattern in range(3)]


@cache
def picture_of(photo):
    return picture(photo % 7, photo)


@cache
def id_of(photo):
    return id_text(lazy.fingerprints(as_pixels([picture_of(photo)], Progress()))[0])


class Conflict(Exception):
    pass


def follows(later, earlier):
    rest = iter(later)
    return all(each in rest for each in earlier)


@dataclass
class Reference:
    names: dict = field(default_factory=dict)  # a class, known by its first name, has had these
    merged: dict = field(default_factory=dict)  # and went into that class
    forgotten: set = field(default_factory=set)
    photos: dict = field(default_factory=dict)  # a photo has been in these classes

    def heir(self, each):
        return self.heir(self.merged[each]) if each in self.merged else each

    def way(self, photo):
        steps = [self.heir(each) for each in self.photos[photo]]
        return [each for each, last in zip(steps, [0, *steps], strict=False) if each != last]

    def filed(self):
        return {photo: self.heir(way[-1]) for photo, way in self.photos.items() if way[-1] is not FORGOTTEN}

    def name(self, each):
        return self.names[each][-1]

    def combine(self, other):
        held_by_both = self.filed().keys() & other.filed().keys()
        for one, forgetter in ((self, other), (other, self)):
            alive = set(forgetter.filed().values())
            if any(each in alive and one.heir(each) in forgetter.forgotten - one.forgotten for each in one.merged):
                raise Conflict
        for one, renamer in ((self, other), (other, self)):
            for each in one.merged.keys() & set(renamer.filed().values()):
                if renamer.name(each) not in one.names[each] and one.heir(each) in one.filed().values():
                    raise Conflict
        for each, theirs in other.names.items():
            ours = self.names.get(each, [])
            if follows(theirs, ours):
                self.names[each] = list(theirs)
            elif not follows(ours, theirs) and each in other.filed().values():
                if each in self.filed().values():
                    raise Conflict
                self.names[each] = list(theirs)
        later = {each: into for each, into in other.merged.items() if each in self.merged}
        for each, into in other.merged.items():
            if each not in later and self.heir(into) != each:
                self.merged[each] = into
        if any(self.heir(each) != self.heir(into) for each, into in later.items()):
            raise Conflict
        self.forgotten = (self.forgotten | other.forgotten) - self.merged.keys()
        theirs = Reference(merged=self.merged, photos=other.photos)
        for photo, way in other.photos.items():
            here, there = self.way(photo) if photo in self.photos else [], theirs.way(photo)
            if follows(there, here):
                self.photos[photo] = list(way)
            elif not follows(here, there) and here[-1] != there[-1]:
                if FORGOTTEN not in (here[-1], there[-1]):
                    raise Conflict
                self.photos[photo] = list(way) if there[-1] is FORGOTTEN else self.photos[photo]
        for photo, each in self.filed().items():
            if each in self.forgotten and photo in held_by_both:
                raise Conflict
            self.photos[photo] += [FORGOTTEN] * (each in self.forgotten)


class StopsSoon(Progress):
    def __init__(self, steps):
        self.left = steps

    def counted(self, work, done, total):
        self.left -= 1
        if self.left < 0:
            raise Stopped


class Copy:
    """A real model, and what the docs say that each of its versions holds."""

    def __init__(self, learner, chance, numbers):
        self.learner, self.chance, self.numbers = learner, chance, numbers
        self.now, self.versions, self.parents = Reference(), {}, {}

    def step(self, action, other):
        before, expected = self.learner.version, deepcopy(self.now)
        change = getattr(self, action)(expected, other)
        if change and self.chance.random() < 0.15 and before:
            try:
                change(progress=StopsSoon(self.chance.randrange(2)))
            except Stopped:
                assert self.learner.version == before
                return self.check()
        elif change:
            change()
        if change and self.learner.version != before:
            self.now, self.versions[self.learner.version], self.parents[self.learner.version] = (
                expected,
                expected,
                before,
            )
        return self.check()

    def check(self):
        listed = sorted((each.id, each.label) for each in self.learner.photos())
        assert listed == sorted((id_of(photo), self.now.name(each)) for photo, each in self.now.filed().items())
        assert sorted(self.learner.classes) == sorted({name for _, name in listed})

    def some_class(self, now, new=False):
        if new:
            name = f"class {next(self.numbers)}"
            now.names[name] = [name]
            return name
        return self.chance.choice(sorted(set(now.filed().values())))

    def learn(self, now, _):
        each = self.some_class(now, new=not now.filed() or self.chance.random() < 0.5)
        photos = [next(self.numbers) for _ in range(self.chance.randint(1, 4))]
        now.photos |= {photo: [each] for photo in photos}
        name = self.chance.choice(now.names[each])  # a former name is followed
        return lambda **how: self.learner.learn([picture_of(k) for k in photos], [name] * len(photos), **how)

    def relabel(self, now, _, by_learning=False):
        photo, each = self.chance.choice(sorted(now.filed())), self.some_class(now, new=self.chance.random() < 0.2)
        if now.filed()[photo] == each:
            return None
        if by_learning and each not in now.way(photo):
            with pytest.raises(ConflictError):
                self.learner.learn([picture_of(photo)], [now.name(each)])
        now.photos[photo].append(each)
        if by_learning:
            return lambda **how: self.learner.learn([picture_of(photo)], [now.name(each)], move=True, **how)
        return lambda **how: self.learner.relabel(now.name(each), id_of(photo), **how)

    def move(self, now, other):
        return self.relabel(now, other, by_learning=True)

    def rename(self, now, _):
        (names := now.names[self.some_class(now)]).append(f"name {next(self.numbers)}")
        return lambda **how: self.learner.rename(*names[-2:], **how)

    def merge(self, now, _):
        each, into = self.some_class(now), self.some_class(now)
        if each == into or len(set(now.filed().values())) < 4:
            return None
        now.merged[each] = into
        return lambda **how: self.learner.merge(now.name(each), into=now.name(into), **how)

    def forget(self, now, _):
        each, filed = self.some_class(now), now.filed()
        if len(set(filed.values())) < 4:
            return None
        now.forgotten.add(each)
        for photo in filed:
            now.photos[photo] += [FORGOTTEN] * (filed[photo] == each)
        return lambda **how: self.learner.forget(now.name(each), **how)

    def forget_photo(self, now, _):
        if len(now.filed()) < 8:
            return None
        now.photos[photo := self.chance.choice(sorted(now.filed()))].append(FORGOTTEN)
        return lambda **how: self.learner.forget(photos=[id_of(photo)], **how)

    def combine(self, now, other):
        try:
            now.combine(other.now)
        except Conflict:
            return self.settle(other)
        return (lambda **how: self.learner.combine(other.learner, **how)) if now.filed() else None

    def settle(self, other):
        """A conflict is refused. This copy is then replaced by the other, so that they can be combined later."""
        with pytest.raises(InputError, match="Nothing changed"):
            self.learner.combine(other.learner)
        self.check()
        shutil.rmtree(self.learner.path)
        self.learner = Learner.open(shutil.copytree(other.learner.path, self.learner.path))
        self.now, self.versions, self.parents = other.now, dict(other.versions), dict(other.parents)

    def rollback(self, *_):
        version = self.learner.version
        if self.learner.unfinished:
            assert (self.learner.rollback(), self.learner.version) == ("the unfinished update", version)
        elif self.parents[version] in {each.version for each in self.learner.history()}:
            self.learner.rollback()
            assert self.learner.version == self.parents[version]
            self.now = self.versions[self.learner.version]

    def go_to(self, *_):
        self.learner.rollback(version := self.chance.choice(self.learner.history()[:4]).version)
        self.now = self.versions[version]


ACTIONS = ["learn"] * 3 + ["relabel", "move", "rename", "merge", "forget", "forget_photo", "rollback", "go_to"]


def two_copies(make_frozen, seed):
    chance, numbers = random.Random(seed), count()
    first = Copy(make_frozen("first"), chance, numbers)
    while len(first.now.names) < 5:
        first.step("learn", None)
    second = Copy(Learner.open(shutil.copytree(first.learner.path, first.learner.path.with_name("b"))), chance, numbers)
    second.now, second.versions, second.parents = first.now, dict(first.versions), dict(first.parents)
    return chance, [first, second]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough(every=2)
def test_two_copies_do_as_the_docs_say(seed, make_frozen):
    chance, copies = two_copies(make_frozen, seed)
    for _ in range(60):
        chance.shuffle(copies)
        copies[0].step(chance.choice([*ACTIONS, "combine", "combine"]), copies[1])


@pytest.mark.thorough
def test_after_200_mixed_changes_going_to_a_tag_and_back_gives_the_same_answers(make_frozen):
    def answers():
        found = enumerate(Learner.open(own.learner.path).predict(PROBES, top=999))
        return {(row, name): share for row, each in found for name, share in each.top}

    chance, (own, other) = two_copies(make_frozen, 0)
    own.learner.tag("start")
    first, made = answers(), set()
    while len(made) < 200:
        own.step(chance.choice(ACTIONS), other)
        made.add(own.learner.version)
    latest, last = own.learner.version, answers()
    own.learner.rollback("start")
    assert answers() == pytest.approx(first, abs=1e-5) != last
    own.learner.rollback(latest)
    assert answers() == pytest.approx(last, abs=1e-5)
