"""The likely label errors beside cleanlab's, on the same probabilities, with 5% of the labels flipped.

python -m benchmarks.label_errors --data DIR --cache DIR

It needs `pip install cleanlab`. The probabilities are those of a head on cached vectors, out of fold and then
calibrated. A listed row counts as right only if it was flipped, though the tables have errors of their own.
"""

import argparse

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues

from benchmarks.cached_heads import Encoded, add_flags, encoded, head, probabilities_of
from orchestrator.ensembling.probabilities import calibrated
from orchestrator.metrics import Floats
from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.voting.label_errors import label_errors
from orchestrator.voting.selection import Rule, Selector

FLIPPED, FOLDS = 0.05, 5


def out_of_fold(targets: Targets, rows: Encoded, truth: Matrix) -> Floats:
    folds, answers = np.arange(len(truth)) % FOLDS, np.empty_like(truth)
    for fold in range(FOLDS):
        model = head(rows.take(np.flatnonzero(folds != fold)))
        answers[folds == fold] = probabilities_of(model, rows.vectors[folds == fold], targets)
    selector, rule = Selector(targets, truth, {0: answers}, folds), Rule(threshold=0.5)
    return calibrated(selector, rule, truth, ()).out_of_fold.probabilities


def measured(listed: Indices, flipped: Mask) -> dict[str, float]:
    found = np.count_nonzero(flipped[listed])
    return {
        "listed": len(listed),
        "precision": found / max(len(listed), 1),
        "recall": found / flipped.sum(),
        "f1": 2 * found / (len(listed) + flipped.sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    arguments, runs = parser.parse_args(), []
    for table in arguments.tables:
        targets, rows = encoded(arguments, table, "train")
        for generator in map(np.random.default_rng, range(arguments.seeds)):
            flipped = generator.permutation(len(rows.texts)) < FLIPPED * len(rows.texts)
            given = (
                rows.classes + flipped * generator.integers(1, targets.width, len(flipped))
            ) % targets.width
            truth = np.eye(targets.width, dtype=np.float32)[given]
            probabilities = out_of_fold(targets, Encoded(rows.texts, rows.vectors, given), truth)
            lists = {
                "ours": np.array([each.row for each in label_errors(targets, truth, probabilities)], int),
                "cleanlab": np.flatnonzero(find_label_issues(given, probabilities, n_jobs=1)),
            }
            runs += [
                {"table": table, "list": name, **measured(each, flipped)} for name, each in lists.items()
            ]
    print(pd.DataFrame(runs).groupby(["table", "list"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
