"""How far a score, or the gap between two systems' scores, could move on another sample of the same size."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from orchestrator.metrics import MetricError, evaluate
from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.voting.metrics import MEAN_F1, Outcomes, f1, outcomes, score_targets

# A score on each resample of the rows.
Draws = NDArray[np.float64]

RESAMPLES = 2000
SIGNIFICANT = 0.05
_COUNTS_PER_BATCH = 1_000_000
# Drawing a count for a kind of row costs about as much as drawing this many rows.
_ROWS_PER_KIND = 8


@dataclass(frozen=True)
class Difference:
    """One system's score minus another's on the same rows, with its 95% interval and two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float

    @property
    def outcome(self) -> str:
        if self.p_value >= SIGNIFICANT:
            return "unclear"
        return "better" if self.low + self.high > 0 else "worse"


def bootstrap_intervals(
    targets: Targets, truth: Matrix, decisions: Matrix, seed: int, resamples: int = RESAMPLES
) -> dict[str, tuple[float, float]]:
    """The 95% interval of each score that `score_targets` gives."""
    draws = {
        each.target.name: _resample([each], each.scored_rows, seed, resamples)[0]
        for each in outcomes(targets, truth, decisions)
    }
    return score_intervals(targets, truth, decisions, draws)


def score_intervals(
    targets: Targets, truth: Matrix, decisions: Matrix, draws: Mapping[str, Draws]
) -> dict[str, tuple[float, float]]:
    """From each target's resampled scores."""
    scores, intervals = score_targets(targets, truth, decisions), {}
    for outcome in outcomes(targets, truth, decisions):
        own = draws[name := outcome.target.name]
        # With a few rows a class, resamples score lower than the sample, often by more than they spread.
        low, high = interval(own + (scores[name].score - np.median(own)))
        low, high = max(low, 0.0) if own.min() >= 0 else low, min(high, 1.0) if own.max() <= 1 else high
        if low == high == 1:
            # Rows with no mistake give none in any resample. This is Clopper and Pearson's bound for them.
            low = (SIGNIFICANT / 2) ** (1 / max(1, int(outcome.scored_rows.sum())))
        intervals[name] = low, high
    return intervals


def paired_draws(
    targets: Targets, truth: Matrix, systems: Mapping[str, Matrix], seed: int, resamples: int = RESAMPLES
) -> dict[str, dict[str, Draws]]:
    """Resampled scores by system, then by target. Each resample takes the same rows for all of them."""
    scored = {
        (system, outcome.target.name): outcome
        for system, decisions in systems.items()
        for outcome in outcomes(targets, truth, decisions)
    }
    draws: dict[str, dict[str, Draws]] = {system: {} for system in systems}
    if scored:
        resampled = _resample(list(scored.values()), slice(None), seed, resamples)
        for (system, target), scores in zip(scored, resampled, strict=True):
            draws[system][target] = scores
    return draws


def interval(draws: Draws) -> tuple[float, float]:
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)


def paired_test(observed: float, ours: Draws, theirs: Draws) -> Difference:
    """`observed` is the difference on the rows as they are, and the draws come from one `paired_draws`."""
    # Rounded, so that two means of the same scores in another order are a tie.
    gaps = np.round(ours - theirs, 12)
    # The sample itself counts as a resample, which keeps a finite number of them from giving p = 0.
    smaller_tail = 1 + min(np.count_nonzero(gaps <= 0), np.count_nonzero(gaps >= 0))
    return Difference(observed, *interval(gaps), min(1.0, 2 * int(smaller_tail) / (len(gaps) + 1)))


def draws_of_size(outcome: Outcomes, size: int, generator: np.random.Generator, resamples: int) -> Draws:
    """Scores of resamples of another size than the rows' own."""
    indices = np.flatnonzero(outcome.scored_rows)
    units = sparse.csr_array(_counted(outcome)[:, indices]).astype(np.float64)
    draws = []
    for _ in range(resamples):
        drawn = np.bincount(generator.integers(len(indices), size=size), minlength=len(indices))
        draws.append(_score(outcome, (units @ drawn)[:, None], partial(_rows, indices, drawn[None])))
    return np.concatenate(draws)


def _counted(outcome: Outcomes) -> Mask:
    """As [counts, rows]: each label's hits, chosen and support, and for any metric what is not scored."""
    actual, chosen = outcome.actual[outcome.headline], outcome.chosen[outcome.headline]
    counted = [actual & chosen, chosen, actual]
    if outcome.target.metric not in MEAN_F1:
        # Missing cells, not known ones, since they are sparse.
        counted += [outcome.scored_rows & ~outcome.known, outcome.scored_rows[None]]
    return np.concatenate(counted)


def _score(outcome: Outcomes, totals: NDArray[np.float64], rows_of: Callable[[int], Indices]) -> Draws:
    """`totals` has a column for each resample, and `rows_of` gives a resample's rows."""
    if outcome.target.metric in MEAN_F1:
        hits, chosen, support = np.split(totals, 3)
        return outcome.mean(f1(hits, chosen, support), chosen + support)

    def score(sums: NDArray[np.float64], rows: Callable[[], Indices] | None) -> float:
        counts = sums[:-1].reshape(4, -1).copy()
        counts[3] = sums[-1] - counts[3]
        return evaluate(outcome.target, outcome.predictions(counts, rows))

    draws = np.full(totals.shape[1], np.nan)
    for index in np.flatnonzero(totals[-1]).tolist():
        with suppress(MetricError):
            draws[index] = score(totals[:, index], partial(rows_of, index))
    # A resample of very few rows may have no score, as kappa has none for one class. It stands as the sample.
    if (undefined := np.isnan(draws)).any():
        draws[undefined] = score(_counted(outcome).sum(axis=1), None)
    return draws


def _rows(indices: Indices, drawn: Indices, resample: int) -> Indices:
    return np.repeat(indices, drawn[resample])


def _resample(scored: list[Outcomes], rows: Mask | slice, seed: int, resamples: int) -> list[Draws]:
    blocks = [_counted(outcome)[:, rows] for outcome in scored]
    ends = np.cumsum([len(block) for block in blocks])[:-1]
    indices = np.arange(len(scored[0].scored_rows))[rows]
    batches = [
        [
            _score(outcome, own, partial(_rows, indices[units], drawn))
            for outcome, own in zip(scored, np.split(totals, ends), strict=True)
        ]
        for totals, units, drawn in _totals(np.concatenate(blocks), np.random.default_rng(seed), resamples)
    ]
    return list(np.concatenate(batches, axis=1))


def _totals(
    counted: Mask, generator: np.random.Generator, resamples: int
) -> Iterator[tuple[NDArray[np.float64], Indices | slice, Indices]]:
    """The sums of `counted` over resampled rows, as [counts, resamples], a batch at a time.

    With the rows that stand for each kind, and how often each resample has them.
    """
    rows = counted.shape[1]
    packed = np.ascontiguousarray(np.packbits(counted, axis=0).T)
    _, first, sizes = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_counts=True)
    # Rows with the same outcome are interchangeable, so drawing how often each kind occurs is the
    # same as drawing rows. A binary target has four kinds, however many rows it has.
    by_kind = len(first) * _ROWS_PER_KIND <= rows
    units = sparse.csc_array(counted[:, first] if by_kind else counted).astype(np.float64)
    batch = max(1, _COUNTS_PER_BATCH // max(units.shape))
    for done in range(0, resamples, batch):
        size = min(batch, resamples - done)
        if by_kind:
            drawn = generator.multinomial(rows, sizes / rows, size=size)
        else:
            picks = generator.integers(rows, size=(size, rows))
            drawn = np.stack([np.bincount(each, minlength=rows) for each in picks])
        yield units @ drawn.T, first if by_kind else slice(None), drawn
