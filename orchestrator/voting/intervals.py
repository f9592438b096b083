"""How far a score could move on another sample of the same size."""

import numpy as np

from orchestrator.targets import Matrix, Targets
from orchestrator.voting.metrics import Outcomes, f1, outcomes

_COUNTS_PER_BATCH = 1_000_000


def bootstrap_intervals(
    targets: Targets, truth: Matrix, decisions: Matrix, seed: int, resamples: int = 2000
) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each score that `score_targets` gives."""
    return {
        outcome.target.name: _interval(outcome, np.random.default_rng(seed), resamples)
        for outcome in outcomes(targets, truth, decisions)
    }


def _interval(outcome: Outcomes, generator: np.random.Generator, resamples: int) -> tuple[float, float]:
    actual, chosen = outcome.actual[outcome.headline], outcome.chosen[outcome.headline]
    rows = np.concatenate([actual & chosen, chosen, actual]).T[outcome.scored_rows]
    # Rows with the same outcome are interchangeable, so drawing how often each outcome occurs is the
    # same as drawing rows. A binary target has four outcomes, however many rows it has.
    _, first, counts = np.unique(np.packbits(rows, axis=1), axis=0, return_index=True, return_counts=True)
    patterns = rows[first].astype(np.float64)
    batch = max(1, _COUNTS_PER_BATCH // len(patterns))
    scores = []
    for done in range(0, resamples, batch):
        drawn = generator.multinomial(len(rows), counts / len(rows), size=min(batch, resamples - done))
        scores.append(f1(*np.split(drawn @ patterns, 3, axis=1)).mean(axis=1))
    low, high = np.percentile(np.concatenate(scores), [2.5, 97.5])
    return float(low), float(high)
