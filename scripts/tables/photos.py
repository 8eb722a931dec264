"""The results on photos, and on task-induced bias."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from common import load, markdown

SETS = {
    "grocery": "grocery products",
    "coffee": "coffee leaf diseases",
    "omniglot": "handwritten characters",
    "signdigits": "hand signs",
    "elpv": "solar cell defects",
}
CASES = {
    "shop": "shop, four cameras",
    "pacs": "PACS, four domains",
    "eight_and_eight": "shop, 8 old and 8 late classes",
    "four_late_classes": "shop, 4 late classes",
    "one_late_class": "shop, 1 late class",
    "shop_one_camera": "shop, one camera for all",
    "pacs_one_domain": "PACS, one domain for all",
}


def _rounded(figures: Iterable[float | None]) -> list[str]:
    return ["" if figure is None else f"{figure:.1f}" for figure in figures]


def _accuracy(part: str) -> Any:
    return load("photos/accuracy.json")[part]


def _by_set(columns: dict[str, str]) -> str:
    figures = {title: [_accuracy("sets")[name][key] for key in columns] for name, title in SETS.items()}
    figures["mean"] = [fmean(column) for column in zip(*figures.values(), strict=True)]
    return markdown(["photos", *columns.values()], [[title, *_rounded(row)] for title, row in figures.items()])


def photo_sets() -> str:
    others = {"lda": "`lda`", "ranpac": "`ranpac`", "ncm": "`ncm`", "logistic_regression": "logistic regression"}
    return _by_set({"default": "default", "unadjusted": "unadjusted", **others})


def photo_encoders() -> str:
    upgraded = {"upgraded": "upgraded at the end", "upgraded_half_way": "upgraded half way"}
    return _by_set({"released": "version 0.2.0", "default": "default", **upgraded})


def photo_thin() -> str:
    cases = {"quarter": "10 beside 30", "one": "1 beside 39", "beside one large": "3 beside one large class"}
    kinds = {"name": "a name", "catalogue": "a studio picture", "photo": "a photo", "two photos": "two photos"}
    rows = []
    for row in _accuracy("thin"):
        figures = [row[model][classes] for classes in ("thin", "others") for model in ("default", "unadjusted")]
        rows.append([cases[row["case"]], kinds[row["kind"]], *_rounded(figures)])
    return markdown(["thin classes", "each has", "accuracy", "unadjusted", "the other classes", "unadjusted"], rows)


def photo_few() -> str:
    few, titles = (
        _accuracy("few"),
        {"with_names": "photos and the name", "default": "photos alone", "unadjusted": "unadjusted"},
    )
    rows = [[title, *_rounded(few[key].get(count) for count in few["with_names"])] for key, title in titles.items()]
    return markdown(["photos per class", *few["with_names"]], rows)


def photo_audit() -> str:
    found = _accuracy("audit")
    rows = [
        [f"Misfiled photos among the first {found['misfiled']} of the list", f"{found['at_the_top']:.1f}%"],
        ["Misfiled photos listed with their true class", f"{found['listed_with_the_right_class']:.1f}%"],
        ["Photos listed when none was misfiled", found["suspects_when_clean"]],
    ]
    return markdown([f"of {found['photos']} photos", "result"], rows)


def bias() -> str:
    columns = {"unadjusted": "unadjusted", "logistic_regression": "logistic regression", "in_updates": "default"}
    rows = []
    for name, title in CASES.items():
        case = load("photos/bias.json")["cases"][name]
        cells = ["/".join(_rounded([case[key]["own"], case[key]["others"]])) for key in columns]
        helped = (
            f"{case['with_three_photos']['others']:.1f}",
            f"{case['deals_with_a_note']['in_updates']}/{case['deals']}",
        )
        rows.append([title, *cells, "" if "for all" in title else helped[0], helped[1]])
    return markdown(["", *columns.values(), "with three photos", "noted"], rows)


TABLES = (photo_sets, photo_encoders, photo_thin, photo_few, photo_audit, bias)
