"""Matches the classes of two models, and carries across the renames, merges and forgetting that one of them made."""

from collections import defaultdict
from typing import NamedTuple

from cafeboost.core.errors import InputError
from cafeboost.data.names import tidy
from cafeboost.ledger.ledger import FORGOTTEN
from cafeboost.model.model import Class, Model, merged_label


class Matched(NamedTuple):
    classes: list[Class]  # ours in their places, and then those that only the other model has
    labels: list[int]  # our label for each of theirs
    kept_out: list[str]  # classes that one model has and the other forgot
    strangers: set[int]  # their labels that only share a name with a class that we forgot


def matched(ours: Model, theirs: Model, title: str, with_forgotten: bool) -> Matched:
    """Reconcile two lists of classes. A class that is left without photos is for the caller to remove."""
    return _Matching(ours, theirs, title, with_forgotten).result()


class _Matching:
    """Twins are one class, from before a model was copied. The other classes are matched by their names."""

    def __init__(self, ours: Model, theirs: Model, title: str, with_forgotten: bool) -> None:
        self.ours, self.theirs, self.title, self.with_forgotten = ours, theirs, title, with_forgotten
        self.classes, self.kept_out, self.strangers = list(ours.classes), list[str](), set[int]()
        self._our_contents, self._their_contents = _contents(ours), _contents(theirs)
        self.twins = self._find_twins()
        self.labels = dict(self.twins)

    def result(self) -> Matched:
        for their_label, label in self.twins.items():
            self.classes[label] = self._later_twin(self.classes[label], self.theirs.classes[their_label])
        self._place_the_others()
        self._carry_merges()
        for their_label, label in self.twins.items():
            self._refuse_rename_against_merge(label, their_label)
        self._join_by_name()
        taken = {each.name for each in self.classes}
        for label, each in enumerate(self.classes):
            former = [name for name in dict.fromkeys(each.former_names) if name not in taken]
            taken.update(former)
            self.classes[label] = each._replace(former_names=former)
        return Matched(self.classes, [self.labels[k] for k in sorted(self.labels)], self.kept_out, self.strangers)

    def _overlap(self, label: int, their_label: int) -> bool:
        return not self._our_contents[label].isdisjoint(self._their_contents[their_label])

    def _find_twins(self) -> dict[int, int]:
        """Pair their labels with ours. Twins began under one name, and have had a photo or a description in common."""
        candidates, twins = defaultdict(list), dict[int, int]()
        for label, each in enumerate(self.classes):
            for first_name in each.own_names[:1]:
                candidates[first_name].append(label)
        for same_place in (True, False):
            for their_label, their in enumerate(self.theirs.classes):
                own = candidates[their.own_names[0]] if their.own_names and their_label not in twins else []
                found = [k for k in own if (k == their_label) == same_place and self._overlap(k, their_label)]
                if found:
                    twins[their_label] = own.pop(own.index(found[0]))
        return twins

    def _refuse_rename_against_merge(self, label: int, their_label: int) -> None:
        """One model holds that a class is a thing of its own with a new name, and the other that it is not."""
        twins = (self.ours.classes, label), (self.theirs.classes, their_label)
        for (merging, gone), (renaming, kept) in (twins, twins[::-1]):
            old, new, heir = merging[gone], renaming[kept], merging[merged_label(merging, gone)]
            is_renamed = new.name and new.name not in (*old.own_names, *heir.own_names, *heir.former_names)
            if old.merged_into is not None and heir.name and is_renamed:
                raise InputError(
                    f"one of the models renamed {old.own_names[0]!r} to {new.name!r}, and the other merged it into "
                    f"{heir.name!r}. Nothing changed; `merge` it in both, or `rollback` one of the changes"
                )

    def _later_twin(self, own: Class, their: Class) -> Class:
        names = self._later_names(own, their)
        forgetters = [(model, each) for model, each in ((self.ours, own), (self.theirs, their)) if each.forgotten]
        revivals = max(own.revivals, their.revivals)
        # A model that has learned a name again no longer wants it out.
        wants_out = any(each.revivals == revivals and names[-1] not in model.labels for model, each in forgetters)
        is_alive = bool(own.name or their.name) and own.merged_into is None
        if is_alive and wants_out and self.with_forgotten:
            revivals += 1
        elif is_alive and wants_out:
            is_alive = False
            self.kept_out.append(names[-1])
        is_rewritten = their.wordings[: len(own.wordings)] == own.wordings
        words = their if their.description and (is_rewritten or not own.description) else own
        place = own._replace(
            name=names[-1],
            past_names=names[:-1],
            former_names=[*own.former_names, *their.former_names, *filter(None, (own.name, their.name))],
            description=words.description,
            past_wordings=words.past_wordings,
            forgotten=False,
            revivals=revivals,
        )
        if own.merged_into is not None and their.name:  # their names for it lead to the class that has its photos
            heir = merged_label(self.classes, own.merged_into)
            self.classes[heir] = _absorbing(self.classes[heir], their)
        return place if is_alive else place.gone(forgotten=bool(forgetters))

    def _later_names(self, own: Class, their: Class) -> list[str]:
        """Return the names of whichever twin was renamed further, or refuse twins that were renamed differently."""
        short, long = sorted((own.own_names, their.own_names), key=len)
        if long[: len(short)] == short or long[-1] == short[-1]:
            return long
        if own.name and their.name:
            raise self._conflict(
                f"the class {short[0]!r} was renamed to {own.name!r} here and to {their.name!r}",
                "`rename` one to match the other",
            )
        return own.own_names if own.name else their.own_names

    def _place_the_others(self) -> None:
        """Find a label for each of their classes that has no twin."""
        theirs, twinned = self.theirs.classes, {label: their_label for their_label, label in self.twins.items()}
        own = list(enumerate(self.classes))
        leaving = {label for label, their_label in twinned.items() if theirs[their_label].merged_into is not None}
        in_use = {tidy(each.name): label for label, each in own if each.name and label not in leaving}
        former = {tidy(name): label for label, each in own for name in each.former_names}
        forgotten = {
            tidy(name): k for k, each in own if each.forgotten and k not in twinned for name in each.own_names[-1:]
        }
        others = [label for label in range(len(theirs)) if label not in self.twins]
        for their_label in (label for label in others if theirs[label].name):
            their = theirs[their_label]
            label = in_use.get(name := tidy(str(their.name)))
            # If they have the renamed class too, they mean something else by its old name, unless photos say not.
            if (
                label is None
                and name in former
                and (former[name] not in twinned or self._overlap(former[name], their_label))
            ):
                label = former[name]
            if label is not None:
                self.classes[label] = _absorbing(self.classes[label], their)
            elif name in forgotten and not self.with_forgotten:
                label = forgotten[name]
                self.kept_out.append(name)
                self.strangers.add(their_label)
            else:
                label = len(self.classes)
                self.classes.append(their._replace(images=0, update=self.ours.updates, traces=()))
            self.labels[their_label] = label
        for their_label in (label for label in others if not theirs[label].name):
            heir = merged_label(theirs, their_label)
            self.labels[their_label] = self.labels[heir] if heir in self.labels else self._nameless()

    def _nameless(self) -> int:
        """Return one label for all the classes that are gone and that we never knew."""
        for label, each in enumerate(self.classes):
            if not each.own_names and each.merged_into is None:
                return label
        self.classes.append(Class(None, 0, self.ours.updates))
        return len(self.classes) - 1

    def _carry_merges(self) -> None:
        classes, theirs = self.classes, self.theirs.classes
        merges = {
            label: merged_label(theirs, k) for k, label in self.twins.items() if theirs[k].merged_into is not None
        }
        for label, their_heir in merges.items():
            target, name = merged_label(classes, self.labels[their_heir]), classes[label].name
            if name and classes[target].forgotten and theirs[their_heir].name:
                raise self._into_forgotten(name, str(theirs[their_heir].name))
            if name and target == label and name != theirs[their_heir].name:
                raise self._conflict(
                    f"the same classes were merged as {name!r} here and as {theirs[their_heir].name!r}",
                    "`rename` one to match the other",
                )
            if classes[label].merged_into is None:
                self._merge(label, target)
        for label, their_heir in merges.items():
            here, there = (classes[merged_label(classes, each)].name for each in (label, self.labels[their_heir]))
            if here and there and here != there:
                raise self._conflict(
                    f"the class {classes[label].own_names[-1]!r} was merged into {here!r} here and into {there!r}",
                    "`merge` those two, or `rollback` one of the merges",
                )
        for their_label, label in self.twins.items():
            heir = merged_label(self.ours.classes, label)
            if heir != label and theirs[their_label].name and self.ours.classes[heir].name and classes[heir].forgotten:
                raise self._into_forgotten(str(theirs[their_label].name), str(self.ours.classes[heir].name))

    def _join_by_name(self) -> None:
        """Join classes that now have one name, and let a class of ours alone follow a name that they changed."""
        by_name, in_theirs = dict[str, int](), set(self.labels.values())
        for label, each in enumerate(self.classes):
            if each.name:
                self._merge(label, by_name.setdefault(tidy(each.name), label))
        for their_label, their in enumerate(self.theirs.classes):
            target = merged_label(self.classes, self.labels[their_label])
            for label in {by_name[name] for name in map(tidy, their.former_names) if name in by_name} - in_theirs:
                is_free = self.classes[label].name and self.classes[target].name
                if is_free and (their_label not in self.twins or self._overlap(label, their_label)):
                    self._merge(label, target)

    def _merge(self, label: int, target: int) -> None:
        if label != target:
            self.classes[target] = _absorbing(self.classes[target], self.classes[label])
            self.classes[label] = self.classes[label].gone(merged_into=target, forgotten=False)

    def _into_forgotten(self, name: str, heir: str) -> InputError:
        return InputError(
            f"one of the models merged {name!r} into {heir!r}, which the other forgot. Nothing changed; "
            f"`forget` {heir!r} in both, or add --with-forgotten"
        )

    def _conflict(self, what: str, advice: str) -> InputError:
        return InputError(f"{what} in {self.title}. Nothing changed; {advice}")


def _contents(model: Model) -> list[set[int | str]]:
    """Return for each label the photos and descriptions that it has ever had, or a class that it was merged with."""
    ledger, contents = model.ledger, defaultdict[int, set[int | str]](set)
    heirs = [merged_label(model.classes, label) for label in range(len(model.classes))]
    for photo, label in (*zip(ledger.ids.tolist(), ledger.labels.tolist(), strict=True), *ledger.moves.tolist()):
        if label != FORGOTTEN:
            contents[heirs[label]].add(photo)
    for heir, each in zip(heirs, model.classes, strict=True):
        contents[heir].update(each.wordings)
    return [contents[heir] for heir in heirs]


def _absorbing(own: Class, other: Class) -> Class:
    """Let a class answer to another's names, and take its description if it has none."""
    if not own.name:
        return own
    former = [*own.former_names, *other.former_names, *filter(None, [other.name])]
    return own._replace(former_names=former, description=own.description or other.description)
