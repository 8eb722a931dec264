"""The benchmark of verdicts."""

from statistics import mean

from common import load, markdown

_FILE = "photos/verdicts.json"
_VERDICTS = ("sure", "unsure", "unknown")


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1f}"


def unrelated_things() -> str:
    rows = []
    for count in (0, 1, 5, 20):
        sizes = [each for each in load(_FILE)["unrelated"] if each["photos"] == count]
        figures = (
            min(each["unrelated"]["unknown"] for each in sizes),
            max(each["unrelated"]["sure"] for each in sizes),
            mean(each["known"]["sure"] for each in sizes),
            mean(each["other_products"]["sure"] for each in sizes if each["other_products"]),
        )
        rows.append([count or "names alone", *map(_percent, figures)])
    header = ["photos a class", "unrelated: unknown", "unrelated: sure", "known: sure", "other products: sure"]
    return markdown(header, rows)


def look_alikes() -> str:
    results = load(_FILE)
    default, taught, cameras = *results["look_alikes"].values(), dict(results["cameras"])
    studio = cameras.pop("learned from studio pictures")
    trained = load("photos/verdicts-trained.json")
    cases = {
        "known": default["known"],
        "unlearned": default["unlearned"],
        "known, after teaching": taught["known"],
        "unlearned, after teaching": taught["unlearned"],
        "known, hardest simulated camera": min(cameras.values(), key=lambda each: each["sure"]),
        "known from a studio picture": studio,
        **{f"{kind}, `{trained['recipe']['method']}`": trained[kind] for kind in ("known", "unlearned")},
    }
    rows = [
        [name, *(_percent(each[key]) for key in _VERDICTS), _percent(each["sure_and_right"] or None)]
        for name, each in cases.items()
    ]
    return markdown(["photos", *_VERDICTS, "sure: right"], rows)


def policy_bounds() -> str:
    keys = ("precision", "photos", "tested_on", "refused", "bound_fails")
    rows = [[*(each[key] for key in keys), _percent(each["known_sure"])] for each in load(_FILE)["policies"]]
    return markdown(["precision", "photos", "tested on", "refused", "bound fails", "known: sure"], rows)


def honest_estimates() -> str:
    sets = load(_FILE)["sets"]
    covered, ranges = (sum(each[key] for each in sets.values()) for key in ("ranges_that_cover", "ranges"))
    errors = [each["calibration_error"] for each in sets.values()]
    rows = [
        ["calibration error", *map(_percent, [*errors, mean(errors)])],
        [
            "ranges that hold",
            *(f"{k['ranges_that_cover']}/{k['ranges']}" for k in sets.values()),
            f"{covered}/{ranges}",
        ],
    ]
    return markdown(["", *sets, "all"], rows)


TABLES = (unrelated_things, look_alikes, policy_bounds, honest_estimates)
