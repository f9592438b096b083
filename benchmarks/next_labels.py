"""How many labels `suggest` needs to reach the score of 1,000 random ones, with a head on cached vectors.

python -m benchmarks.next_labels --data DIR --cache DIR [--test]

Each seed begins with the same 200 random rows on both sides, and adds 50 at a time. Scores are of a quarter
of the training rows, which are kept from the pool, or with --test of the test file.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.cached_heads import Encoded, add_flags, encoded, head, probabilities_of
from orchestrator.serving.suggesting import worth_labelling
from orchestrator.targets import Indices, Targets

SIZES = range(200, 1001, 50)


def macro_f1(labelled: Encoded, scored: Encoded) -> float:
    return float(f1_score(scored.classes, head(labelled).predict(scored.vectors), average="macro"))


def suggested(targets: Targets, pool: Encoded, first: Indices) -> Iterator[Encoded]:
    labelled = first
    while True:
        yield pool.take(labelled)
        rest = np.setdiff1d(np.arange(len(pool.texts)), labelled)
        probabilities = probabilities_of(head(pool.take(labelled)), pool.vectors[rest], targets)
        picked = worth_labelling(targets, [pool.texts[row] for row in rest], probabilities, SIZES.step)
        labelled = np.r_[labelled, rest[picked]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--test", action="store_true")
    arguments, rows = parser.parse_args(), {}
    for table in arguments.tables:
        targets, pool = encoded(arguments, table, "train")
        if arguments.test:
            scored = encoded(arguments, table, "test")[1]
        else:
            scored, pool = map(pool.take, np.split(np.arange(len(pool.texts)), [len(pool.texts) // 4]))
        at_random, curves = [], []
        for seed in range(arguments.seeds):
            order = np.random.default_rng(seed).permutation(len(pool.texts))
            at_random.append(macro_f1(pool.take(order[: SIZES[-1]]), scored))
            rounds = zip(SIZES, suggested(targets, pool, order[: SIZES[0]]), strict=False)
            curves.append([macro_f1(labelled, scored) for _, labelled in rounds])
        bar, curve = np.mean(at_random), np.mean(curves, axis=0)
        needed = next((size for size, score in zip(SIZES, curve, strict=True) if score >= bar), np.nan)
        rows[table] = {"random_1000": bar, "suggested_1000": curve[-1], "labels_needed": needed}
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
