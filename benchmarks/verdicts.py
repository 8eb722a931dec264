"""Measures the default model's verdicts, its policy and its estimates, with the product's own code on cached features.

DATA has `grocery`, `cards`, `domains/NAME` and `pacs/NAME`, each with `train` and `test`, and `grocery-catalogue` and
`cifar100`. With --validation no test photo is read: a part of each training side stands in for them.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from photos_features import add_cache_option
from verdicts_inputs import Inputs, Photos

from cafeboost.answers.evaluation import evaluation_of
from cafeboost.answers.prediction import Predictor
from cafeboost.answers.rule import VERDICTS
from cafeboost.answers.thresholds import policy_of
from cafeboost.core.progress import Progress
from cafeboost.ledger.held_out import UNLEARNED, HeldOut
from cafeboost.model.model import NONE_OF_THESE, Model
from cafeboost.review.change import estimate

SETS = ("grocery", "domains/coffee", "domains/omniglot", "domains/signdigits", "domains/elpv")
LOOK_ALIKES = ("Red-Delicious", "Peach", "Nectarine")
DRAWS, DEALS, SPLITS = 3, 3, 100


def outcome(answer: Any, name: str) -> list[bool]:
    """Say whether an answer is sure, unsure and unknown, and whether it is sure and right."""
    return [*(answer.verdict == verdict for verdict in VERDICTS), answer.verdict == "sure" and answer.label == name]


def answered(model: Model, photos: Photos) -> np.ndarray:
    answers = Predictor(model, None, 1, True, 0, Progress()).of_features(photos.features)
    return np.array([outcome(each, name) for each, name in zip(answers, photos.names, strict=True)])


def shares(parts: list[np.ndarray]) -> dict[str, Any]:
    counts, answers = np.concatenate(parts).sum(0), sum(map(len, parts))
    found = {verdict: percent(count / answers) for verdict, count in zip(VERDICTS, counts, strict=False)}
    return {"answers": answers, **found, "sure_and_right": percent(counts[3] / counts[0]) if counts[0] else None}


def percent(share: Any) -> float:
    return round(100 * float(np.mean(share)), 2)


def unrelated_things(inputs: Inputs) -> Iterator[dict[str, Any]]:
    """Make small models of the groceries. The first draw of classes starts with three round red fruits."""
    (train, test), unrelated = inputs.sides("grocery"), inputs.unrelated()
    for classes in (1, 3, 10, 40):
        for count in (0, 1, 5, 20):
            known, others, strange = [], [], {kind: [] for kind in unrelated}
            for seed in range(1 if classes == 40 and count in (0, 20) else DRAWS):
                order = [*LOOK_ALIKES * (seed == 0), *np.random.default_rng(seed).permutation(train.classes)]
                names = list(dict.fromkeys(order))[:classes]
                model = inputs.model(train.of(names).drawn(count, seed), [] if count else names)
                known.append(answered(model, test.of(names)))
                others += [answered(model, test.of(np.setdiff1d(test.classes, names)))] if classes < 40 else []
                for kind, photos in unrelated.items():
                    strange[kind].append(answered(model, photos))
            models = [np.concatenate(each) for each in zip(*strange.values(), strict=True)]
            yield {
                "classes": classes,
                "photos": count,
                "known": shares(known),
                "other_products": shares(others) if others else None,
                "unrelated": shares(models),
                "unknown_in_worst_model": min(shares([each])["unknown"] for each in models),
                "unknown_by_kind": {kind: shares(each)["unknown"] for kind, each in strange.items()},
            }


def quarters(inputs: Inputs) -> Iterator[tuple[Photos, Photos, Photos, Photos]]:
    """Leave out each quarter of the groceries in turn. Yield the known and the unlearned training and test photos."""
    train, test = inputs.sides("grocery")
    for seed in range(DEALS):
        for out in np.split(np.random.default_rng(seed).permutation(train.classes), 4):
            rest = np.setdiff1d(train.classes, out)
            yield train.of(rest), train.of(out), test.of(rest), test.of(out)


def look_alikes(inputs: Inputs) -> dict[str, Any]:
    found: dict[str, dict[str, list[np.ndarray]]] = {k: {"known": [], "unlearned": []} for k in ("default", "taught")}
    for seed, (train, others, known, unlearned) in enumerate(quarters(inputs)):
        taught = train.joined(others.drawn(5, seed).named(NONE_OF_THESE))
        for case, model in (("default", inputs.model(train)), ("taught", inputs.model(taught))):
            found[case]["known"].append(answered(model, known))
            found[case]["unlearned"].append(answered(model, unlearned))
    return {case: {kind: shares(parts) for kind, parts in each.items()} for case, each in found.items()}


def other_cameras(inputs: Inputs, folder: Path | None) -> dict[str, Any]:
    """Ask a model of phone photos about other cameras' photos, and one of studio pictures about phone photos."""
    train, test = inputs.sides("grocery")
    model, cameras = inputs.model(train), sorted(folder.iterdir()) if folder else []
    found = {each.name: shares([answered(model, inputs.read(each / inputs.side))]) for each in cameras}
    studio = inputs.model(inputs.read(inputs.data / "grocery-catalogue"))
    return found | {"learned from studio pictures": shares([answered(studio, test)])}


def policies(inputs: Inputs) -> Iterator[dict[str, Any]]:
    """Calibrate on random photos of a pool, and see whether the bound holds.

    Half of the pool is tested on the other half, whose own luck then counts too. Photos that are drawn with
    replacement are tested on the whole pool, which is then the truth that the bound speaks of.
    """
    train, _, known, unlearned = next(quarters(inputs))
    model, pool, random = inputs.model(train), known.joined(unlearned), np.random.default_rng(0)
    size = len(pool.names)
    for precision, drawn in ((90, None), (95, None), (95, 500), (99, 1000)):
        outcomes = []
        for _ in range(SPLITS):
            given, rest = np.array_split(random.permutation(size), 2)
            given, rest = (random.integers(size, size=drawn), np.arange(size)) if drawn else (given, rest)
            calibrated = model.changed(held_out=held_out(model, pool.take(given), precision))
            if (bound := policy_of(calibrated).lower_bound) is not None:
                result = evaluation_of(calibrated, "lda", *pool.take(rest), rest)
                outcomes.append((result.precision >= bound, result.precision / 100, result.known["sure"] / 100))
        holds, right, sure = np.array(outcomes).reshape(-1, 3).T
        yield {
            "precision": precision,
            "photos": len(given),
            "tested_on": "the pool" if drawn else "the other half",
            "splits": SPLITS,
            "refused": SPLITS - len(holds),
            "bound_fails": int(len(holds) - holds.sum()),
            "sure_and_right": percent(right) if len(holds) else None,
            "known_sure": percent(sure) if len(holds) else None,
        }


def held_out(model: Model, photos: Photos, precision: float) -> HeldOut:
    labels = np.array([model.labels.get(name, UNLEARNED) for name in photos.names])
    names, paths = np.where(labels == UNLEARNED, photos.names, ""), np.full(len(labels), "", object)
    return HeldOut(precision, np.arange(len(labels)), labels, names, paths, photos.features.astype(np.float16))


def estimates(inputs: Inputs) -> dict[str, Any]:
    found = {}
    for name in SETS:
        train, test = inputs.sides(name)
        model = inputs.model(train)
        result = evaluation_of(model, "lda", *test, np.arange(len(test.names)))
        ranges = {each: estimate(model, np.array([model.labels[each]])) for each in model.names}
        printed = {each: (round(ends.low), round(ends.high)) for each, ends in ranges.items() if ends}
        found[Path(name).name] = {
            "accuracy": round(result.accuracy, 2),
            "calibration_error": round(result.calibration_error, 2),
            "classes": len(ranges),
            "ranges": len(printed),
            "ranges_that_cover": sum(low <= result.per_class[each] <= high for each, (low, high) in printed.items()),
            "mean_width": round(float(np.mean([high - low for low, high in printed.values()])), 1),
            "known": shares([answered(model, test)]),
        }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--cameras", type=Path, help="holds the groceries under other cameras, as CAMERA/test/CLASS")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("results/photos/verdicts.json"))
    add_cache_option(parser)
    options = parser.parse_args()
    inputs = Inputs(options.cache, options.data, options.validation)
    results = {
        "recipe": inputs.recipe.to_json(),
        "sets": estimates(inputs),
        "look_alikes": look_alikes(inputs),
        "unrelated": list(unrelated_things(inputs)),
        "cameras": other_cameras(inputs, options.cameras),
        "policies": list(policies(inputs)),
    }
    options.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
