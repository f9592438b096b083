"""How often `compare`'s test calls a difference significant between made-up recipes that are equally good.

python -m benchmarks.false_alarms [--tables 400]
"""

import argparse

import numpy as np
from scipy.special import expit

from orchestrator.targets import Matrix, Target, Targets
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.differences import LEVEL, against_first, runs_of
from orchestrator.voting.votes import hard_vote

TARGETS = Targets((Target("label", "binary", ("no", "yes"), "f1"),))
POSITIVE_SHARE, FOLDS = 0.15, 5


def called_significant(
    rng: np.random.Generator,
    rows: int,
    recipes: int,
    seeds: int,
    seed_spread: float,
    tuned: bool = True,
    gain: float = 0,
) -> list[bool]:
    """For each recipe but the first. Rows, recipes and seeds each add noise, and seeds differ in skill."""
    truth = (rng.random((rows, 1)) < POSITIVE_SHARE).astype(np.float32)
    of_rows = rng.normal(size=truth.shape)

    def decisions(of_recipe: Matrix, skill: float) -> Matrix:
        signal = (skill + seed_spread * rng.normal()) * (truth - 0.7)
        probabilities = expit(signal + 0.7 * of_rows + 0.5 * of_recipe + 0.5 * rng.normal(size=truth.shape))
        tuner = Tuner(
            TARGETS, truth, probabilities.astype(np.float32), np.arange(rows) % FOLDS, None if tuned else 0.5
        )
        return hard_vote(TARGETS, [tuner.ballot()]).decisions

    own_noise = rng.normal(size=(recipes, *truth.shape))
    runs = [
        [decisions(each, 1.8 + gain * (row > 0)) for _ in range(seeds)] for row, each in enumerate(own_noise)
    ]
    return [each.p_value < LEVEL for each in against_first(runs_of(TARGETS, ["label"], truth, runs, 0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=400)
    tables, rng = parser.parse_args().tables, np.random.default_rng(0)
    for recipes, seeds, spread in ((2, 1, 0), (2, 3, 0), (2, 3, 0.15), (2, 3, 0.4), (4, 3, 0.15)):
        calls = np.array([called_significant(rng, 1000, recipes, seeds, spread) for _ in range(tables)])
        print(
            f"{recipes} recipes, {seeds} seeds whose skill varies by {spread}: {calls.mean():.1%} of the "
            f"differences, in {calls.any(axis=1).mean():.1%} of the tables",
            flush=True,
        )


if __name__ == "__main__":
    main()
