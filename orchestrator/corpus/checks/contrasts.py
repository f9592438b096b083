"""How well a yes-or-no feature tells some rows from the others, when many features were tried."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orchestrator.errors import counted
from orchestrator.targets import Mask

Values = NDArray[np.float64]

# The chance that any of the features tried passes by luck.
FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Contrast:
    """How many of some rows have a feature, and how many of the others."""

    hits: int
    rows: int
    other_hits: int
    other_rows: int

    @classmethod
    def of(cls, has: Mask, inside: Mask, outside: Mask) -> "Contrast":
        return cls(*(int(each.sum()) for each in (has & inside, inside, has & outside, outside)))

    @property
    def gap(self) -> float:
        return self.hits / max(self.rows, 1) - self.other_hits / max(self.other_rows, 1)

    def worded(self, noun: str, other_noun: str) -> str:
        return (
            f"{self.hits / max(self.rows, 1):.0%} of {counted(self.rows, noun)} against "
            f"{self.other_hits / max(self.other_rows, 1):.0%} of {counted(self.other_rows, other_noun)}"
        )


def g_statistic(hits: ArrayLike, rows: ArrayLike, other_hits: ArrayLike, other_rows: ArrayLike) -> Values:
    """The likelihood-ratio test that both sides have one share: chi-squared, with one degree of freedom."""
    pooled = _log_likelihood(np.add(hits, other_hits), np.add(rows, other_rows))
    return 2 * (_log_likelihood(hits, rows) + _log_likelihood(other_hits, other_rows) - pooled)


def strengths(
    hits: Values,
    rows: Values,
    other_hits: Values,
    other_rows: Values,
    log_tries: Values | float,
    balanced: Mask | bool = True,
) -> Values:
    """The size of the correlation (phi) between feature and side, or 0 where luck could explain it.

    Its square is less the part that the best of so many tries reaches by luck. `balanced` weighs both sides
    alike, so that a feature of a rare class counts although a few of the many other rows have it too.
    """
    share, other = hits / np.maximum(rows, 1), other_hits / np.maximum(other_rows, 1)
    phi = _phi(share, other, 0.5)
    phi = np.where(
        balanced, phi, np.minimum(phi, _phi(share, other, rows / np.maximum(rows + other_rows, 1)))
    )
    # Luck gives a log-likelihood ratio above t less than once in exp(t) tries.
    evidence = g_statistic(hits, rows, other_hits, other_rows) / 2
    sure = evidence > log_tries - np.log(FALSE_ALARMS)
    return np.where(sure, phi * np.sqrt(1 - log_tries / np.where(sure, evidence, np.inf)), 0)


def _phi(share: Values, other: Values, weight: Values | float) -> Values:
    pooled = weight * share + (1 - weight) * other
    return np.abs(share - other) * np.sqrt(weight * (1 - weight) / np.maximum(pooled * (1 - pooled), 1e-12))


def _log_likelihood(hits: ArrayLike, rows: ArrayLike) -> Values:
    def times_log(count: ArrayLike) -> Values:
        return np.asarray(count * np.log(np.maximum(count, 1)))

    return times_log(hits) + times_log(np.subtract(rows, hits)) - times_log(rows)
