"""Measures the verdicts of a method that trains, as `learn --method` makes it.

DATA has `grocery`, with `train` and `test`. Each quarter of the products is left out in turn. The rest are learned in
two updates, of twenty and ten, and the model is then asked about every test photo.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from verdicts import outcome, shares

import cafeboost as cb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--method", default="lucir+cafeboost")
    parser.add_argument("--out", type=Path, default=Path("results/photos/verdicts-trained.json"))
    options = parser.parse_args()
    train, test = options.data / "grocery/train", options.data / "grocery/test"
    recipe, known, unlearned = cb.Recipe(options.method, preset="photos"), [], []
    order = np.random.default_rng(0).permutation(sorted(each.name for each in train.iterdir()))
    for out in np.split(order, 4):
        rest = order[~np.isin(order, out)]
        with tempfile.TemporaryDirectory() as folder:
            learner = cb.Learner.create(folder, recipe)
            for update in np.split(rest, [20]):
                photos = [photo for name in update for photo in sorted((train / name).iterdir())]
                learner.learn(photos, [photo.parent.name for photo in photos])
            for found, names in ((known, rest), (unlearned, out)):
                found.append(np.array([outcome(each, name) for name in names for each in learner.predict(test / name)]))
    results = {"recipe": recipe.to_json(), "known": shares(known), "unlearned": shares(unlearned)}
    options.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
