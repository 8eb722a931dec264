"""The papers' claims, each as paired differences on the test set at `cpu` scale, and a verdict on them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from common import markdown, records_in

from cafeboost.study.comparison import Spread
from cafeboost.study.job import Job
from cafeboost.study.papers import Cell, paper_table

CAFEBOOST = r"LUCIR\+CafeBoost"
_PAPERS_RATE = {"increments.lr": 0.1, "lucir.less_forget": 5.0}
_SMALLEST_MEAN, _SMALLEST_SINGLE = 0.5, 1.0


class Difference(NamedTuple):
    label: str
    published: float | None
    by_order: dict[int, float]

    @property
    def spread(self) -> Spread | None:
        return Spread.of(self.by_order.values())

    def less(self, other: "Difference", named: str) -> "Difference":
        both = {order: each - other.by_order[order] for order, each in self.by_order.items() if order in other.by_order}
        return Difference(f"{self.label}, less its gain with {named}", self.published - other.published, both)


def noise(spread: Spread) -> float:
    """What a difference must exceed."""
    return (
        _SMALLEST_SINGLE if spread.deviation is None else max(_SMALLEST_MEAN, 2 * spread.deviation / spread.runs**0.5)
    )


def higher(spread: Spread) -> bool:
    return spread.mean > noise(spread)


def lower(spread: Spread) -> bool:
    return spread.mean < -noise(spread)


def alike(spread: Spread) -> bool:
    return abs(spread.mean) <= _SMALLEST_SINGLE


@cache
def _table(name: str) -> tuple[Cell, ...]:
    return paper_table(name, "cpu", [1, 2, 3]).cells


def cells(table: str, row: str, column: str = "(?!ImageNet).*") -> list[Cell]:
    found = [each for each in _table(table) if re.fullmatch(row, each.row) and re.fullmatch(column, each.column)]
    assert found, (table, row, column)
    return found


def gain(cell: Cell) -> Difference:
    pairs = cell.differences(records_in("claims"))
    return Difference(f"{cell.row}: {cell.column.removeprefix('CIFAR-100, ')}", cell.published_gain, pairs)


def gains(*which: str) -> list[Difference]:
    return [gain(cell) for cell in cells(*which)]


def changed(cell: Cell, settings: dict[str, object]) -> Cell:
    """`cell` with other settings, for which nothing was published."""
    return replace(cell, jobs=tuple(Job.parse(job.given | settings) for job in cell.jobs), published=None)


def at_papers_rate(cell: Cell) -> Cell:
    own = changed(cell, _PAPERS_RATE | ({"cafeboost.backbone_rate": 0.1} if "CafeBoost" in cell.row else {}))
    host = replace(changed(cell.host, _PAPERS_RATE), published=cell.host.published)
    return replace(own, column=f"{cell.column}, the paper's rate", published=cell.published, host=host)


def over_control(cell: Cell) -> Difference:
    return gain(replace(cell, row="over `slow-backbone`", host=changed(cell, {"cafeboost.control": "slow-backbone"})))


def over_rivals() -> Iterator[Difference]:
    for rival in cells("cafeboost-1", "GeoDL|CwD|CSCCT"):
        (own,) = cells("cafeboost-1", CAFEBOOST, rival.column)
        yield gain(replace(own, row=f"over {rival.row}", host=rival))


def momenta() -> Iterator[Difference]:
    for cell in cells("cafeboost-figure-7", "cnn", "0.[1-7]"):
        yield gain(replace(cell, row="against 0.9", host=cells("cafeboost-figure-7", "cnn", "0.9")[0]))


Claim = tuple[str, Callable[[Spread], bool], list[Difference]]


def _of_cafeboost() -> list[Claim]:
    five, ten, many = gains("cafeboost-1", CAFEBOOST)
    few = gains("cafeboost-3", CAFEBOOST, "(5|10) exemplars.*")
    fewest, usual = gains("cafeboost-3", CAFEBOOST, "(5|20) exemplars, 5 steps")
    tuned = cells("cafeboost-1", CAFEBOOST)
    untuned = at_papers_rate(tuned[0])
    forgetting = at_papers_rate(cells("cafeboost-1", f"{CAFEBOOST}, forgetting")[0])
    return [
        ("It raises LUCIR's accuracy", higher, [five, ten, many]),
        ("It does so if both keep the paper's rate", higher, [gain(untuned)]),
        ("It raises iCaRL's accuracy", higher, gains("cafeboost-1", r"iCaRL\+CafeBoost")),
        ("It lowers forgetting", lower, gains("cafeboost-1", ".*CafeBoost, forgetting")),
        ("It lowers forgetting if both keep the paper's rate", lower, [gain(forgetting)]),
        ("The gain grows with the steps", higher, [many.less(five, "5")]),
        ("The gain comes from the module", higher, list(map(over_control, [*tuned, untuned]))),
        ("It beats GeoDL, CwD and CSCCT", higher, list(over_rivals())),
        ("It helps with 20 to 40 base classes", higher, gains("cafeboost-2", CAFEBOOST, "base [234]0.*")),
        ("It harms with 10 base classes", lower, gains("cafeboost-2", CAFEBOOST, "base 10.*")),
        ("It helps with few exemplars, and more than with 20", higher, [*few, fewest.less(usual, "20 exemplars")]),
        ("It helps with no exemplars", higher, gains("cafeboost-4", CAFEBOOST)),
        ("It helps every read-out", higher, gains("cafeboost-5", ".*CafeBoost")),
        ("The dictionary's momentum hardly matters", alike, list(momenta())),
        ("It helps on ImageNet", higher, gains("cafeboost-1", CAFEBOOST, "ImageNet.*")),
    ]


def _of_dde() -> list[Claim]:
    fewest, usual = cells("dde-1", r"LUCIR\+DDE, (5|20) .*", "CIFAR-100, 5 steps")
    halves = cells("dde-1", r"LUCIR\+(DCE|MER), 5 .*", "CIFAR-100, 5 steps")
    return [
        ("DDE raises LUCIR's accuracy", higher, gains("dde-1", r"LUCIR\+DDE.*")),
        ("It does so if both keep the paper's rate", higher, [gain(at_papers_rate(fewest))]),
        ("DDE raises PODNet's accuracy", higher, gains("dde-1", r"PODNet\+DDE.*")),
        ("DCE alone helps", higher, gains("dde-1", r".*\+DCE.*")),
        ("MER alone helps", higher, gains("dde-1", r".*\+MER.*")),
        ("Each helps alone if both keep the paper's rate", higher, [gain(at_papers_rate(each)) for each in halves]),
        ("The gain is larger with fewer exemplars", higher, [gain(fewest).less(gain(usual), "20 exemplars")]),
        ("DDE helps on ImageNet", higher, gains("dde-1", r".*\+DDE, 20.*", "ImageNet.*")),
    ]


def _verdicts(claims: list[Claim]) -> str:
    rows = []
    for claim, supports, differences in claims:
        ran = [each for each in differences if each.spread]
        agreeing = sum(supports(each.spread) for each in ran)
        verdict = "not run" if not ran else "**holds**" if agreeing == len(ran) else "**does not hold at this scale**"
        rows.append(
            [
                claim,
                verdict + f" ({agreeing} of {len(ran)} agree)" * bool(ran),
                f"{len(ran)} of {len(differences)}",
                "",
                "",
                "",
            ]
        )
        for each in ran:
            published = "" if each.published is None else f"{each.published:+.2f}"
            rows.append(["", each.label, "", published, each.spread.text(signed=True), each.spread.runs])
    return markdown(["claim", "verdict, and its differences", "cells run", "published", "ours", "orders"], rows)


def cafeboost_claims() -> str:
    return _verdicts(_of_cafeboost())


def dde_claims() -> str:
    return _verdicts(_of_dde())


def refill() -> str:
    rows = []
    for boosted in cells("cafeboost-1", CAFEBOOST):
        own = changed(boosted, {"method": "lucir+refill"})
        spreads = [gain(replace(own, host=rival)).spread for rival in (boosted.host, boosted)]
        texts = [each.text(signed=True) if each else "not run" for each in spreads]
        rows.append([boosted.column.removeprefix("CIFAR-100, "), *texts, spreads[0].runs if spreads[0] else 0])
    return markdown(["test set", "over `lucir`", "over `lucir+cafeboost`", "orders"], rows)


TABLES = (cafeboost_claims, dde_claims, refill)
