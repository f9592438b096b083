"""Whether one recipe beats another, allowing for the sample of rows and for the training seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from orchestrator.targets import Matrix, Targets
from orchestrator.voting.intervals import Difference, paired_draws
from orchestrator.voting.metrics import mean_score, score_targets

LEVEL = 0.05
# Enough for a variance.
RESAMPLES = 1000
# One seed shows no spread, though training and thresholds have their luck too. This share of the rows'
# variance stands in for it. Without it, a tenth of the differences between equal recipes were significant.
UNSEEN = 0.5


@dataclass(frozen=True)
class Runs:
    """One recipe under each of its seeds."""

    scores: NDArray[np.float64]
    # Their mean, on each resample of the rows.
    draws: NDArray[np.float64]

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def sd(self) -> float | None:
        return float(self.scores.std(ddof=1)) if len(self.scores) > 1 else None


def runs_of(
    targets: Targets, names: Sequence[str], truth: Matrix, recipes: Sequence[Sequence[Matrix]], seed: int
) -> list[Runs]:
    """`recipes` have each seed's decisions. A score is the mean over the targets in `names`."""
    systems = {f"{row} {run}": each for row, own in enumerate(recipes) for run, each in enumerate(own)}
    drawn = paired_draws(targets, truth, systems, seed, RESAMPLES)

    def score(decisions: Matrix) -> float:
        scores = score_targets(targets, truth, decisions, given_only=True)
        return mean_score({name: scores[name] for name in names})

    return [
        Runs(
            np.array([score(each) for each in own]),
            np.mean(
                [[drawn[f"{row} {run}"][name] for run in range(len(own))] for name in names], axis=(0, 1)
            ),
        )
        for row, own in enumerate(recipes)
    ]


def against_first(rows: Sequence[Runs]) -> list[Difference]:
    """For each but the first. Bonferroni's correction, unlike Holm's, gives intervals that agree with p."""
    return [_difference(each, rows[0], len(rows) - 1) for each in rows[1:]]


def _difference(ours: Runs, theirs: Runs, comparisons: int) -> Difference:
    value = ours.mean - theirs.mean
    by_rows = float((ours.draws - theirs.draws).var())
    seeds = [(each.sd**2, len(each.scores)) for each in (ours, theirs) if each.sd is not None]
    variance = by_rows * (1 + UNSEEN * (2 - len(seeds))) + sum(each / count for each, count in seeds)
    if variance < 1e-18:
        return Difference(value, value, value, float(abs(value) < 1e-9))
    # Welch and Satterthwaite's degrees of freedom: a few seeds give only a rough variance.
    doubt = sum((each / count) ** 2 / (count - 1) for each, count in seeds)
    spread = stats.t(variance**2 / doubt if doubt else inf, scale=variance**0.5)
    reach = float(spread.isf(LEVEL / 2 / comparisons))
    return Difference(
        value, value - reach, value + reach, min(1.0, 2 * comparisons * float(spread.sf(abs(value))))
    )
