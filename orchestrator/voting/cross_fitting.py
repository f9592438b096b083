"""Cross-fitting one model's thresholds, so that it is scored on rows that fitted none of them."""

from collections.abc import Iterator
from functools import reduce
from hashlib import sha256
from operator import add

import numpy as np

from orchestrator.metrics import MetricError
from orchestrator.targets import Indices, Mask, Matrix, Target, Targets
from orchestrator.voting.metrics import MEAN_F1, Scores, f1, score_alone, score_targets
from orchestrator.voting.thresholds import (
    UNTUNED,
    Vector,
    decide,
    option_counts,
    option_decisions,
    threshold_options,
)
from orchestrator.voting.votes import Ballot, hard_vote

# The work grows with the square of this.
MOST_PARTS = 5


def parts_of(folds: Indices) -> Indices:
    """Each row's part. Copies of a text share a fold, so several folds are kept whole; one is cut up."""
    if len(folds) and folds.min() < folds.max():
        return ((np.cumsum(np.bincount(folds) > 0) - 1) % MOST_PARTS).take(folds)
    # At random, as a table's labels may come in turns.
    return np.random.default_rng(0).permutation(len(folds)) % MOST_PARTS


class Tuner:
    """One model's thresholds on any of the rows. A fit is remembered, since nested parts ask for it again."""

    def __init__(
        self,
        targets: Targets,
        truth: Matrix,
        probabilities: Matrix,
        folds: Indices | None = None,
        fixed: float | None = None,
    ) -> None:
        """`probabilities` are out of fold. A `fixed` threshold takes the place of fitted ones."""
        self.targets, self.truth, self.probabilities, self.fixed = targets, truth, probabilities, fixed
        folds = np.zeros(len(truth), dtype=np.int64) if folds is None else folds
        self._folds = parts_of(folds).astype(np.int8)
        self._options: dict[bytes, list[Matrix]] = {}
        self._counts: dict[bytes, list[Indices]] = {}
        self._by_part: dict[bytes, Matrix] = {}

    def thresholds(self, rows: Mask | None = None) -> Vector:
        """From `rows` alone: each target's option that scores best when cross-fitted on them."""
        rows = self._all if rows is None else rows
        if self.fixed is not None:
            return np.full(self.targets.width, self.fixed, dtype=np.float32)
        return self._best(rows, [(rows & ~part, part) for part in self._parts(rows)])

    def ballot(self, rows: Mask | None = None, columns: list[int] | slice = slice(None)) -> Ballot:
        """Its answers on `rows`, with each part's thresholds from the other parts of them."""
        rows = self._all if rows is None else rows
        probabilities = self.probabilities[:, columns].compress(rows, axis=0)
        if self.fixed is not None:
            return Ballot(probabilities, self.thresholds()[columns])
        if (key := key_of(rows)) not in self._by_part:
            self._by_part[key] = np.stack(list(self._without_each_part(rows)))
        indices = reduce(add, (part * np.int8(index) for index, part in enumerate(self._parts(rows))))
        return Ballot(probabilities, self._by_part[key][:, columns].take(indices[rows], axis=0))

    def scores(self, rows: Mask | None = None) -> dict[str, Scores]:
        """Cross-fitted, and as a vote of this model alone would score."""
        targets, ballot = self.targets, self.ballot(rows)
        if any(target.under for target in targets):
            # Only a vote keeps a class under its parent's label.
            decisions = hard_vote(targets, [ballot]).decisions
        else:
            decisions = decide(targets, ballot.probabilities, ballot.thresholds)
        truth = self.truth if rows is None else self.truth[rows]
        return score_targets(targets, truth, decisions, given_only=True)

    @property
    def _all(self) -> Mask:
        return np.ones(len(self.truth), dtype=bool)

    def _parts(self, rows: Mask) -> list[Mask]:
        parts = [part for fold in range(MOST_PARTS) if (part := rows & (self._folds == fold)).any()]
        if len(parts) > 1:
            return parts
        assigned = np.full(len(rows), -1)
        assigned[rows] = parts_of(np.zeros(np.count_nonzero(rows), dtype=np.int64))
        return [assigned == number for number in range(assigned.max(initial=0) + 1)]

    def _without_each_part(self, rows: Mask) -> Iterator[Vector]:
        parts = self._parts(rows)
        for part in parts:
            if rows.all():
                yield self.thresholds(~part)
            else:
                # Within an outer cross-fit, a third level of fits would double the work. The option is
                # picked by the other parts' fits as they already are.
                splits = [(rows & ~other, other) for other in parts if other is not part]
                yield self._best(rows & ~part, splits)

    def _fitted(self, rows: Mask) -> list[Matrix]:
        if (key := key_of(rows)) not in self._options:
            self._options[key] = threshold_options(self.targets, *self._taken(rows))
        return self._options[key]

    def _counted(self, fitting: Mask, scoring: Mask) -> list[Indices]:
        if (key := key_of(fitting) + key_of(scoring)) not in self._counts:
            self._counts[key] = option_counts(self.targets, *self._taken(scoring), self._fitted(fitting))
        return self._counts[key]

    def _taken(self, rows: Mask) -> tuple[Matrix, Matrix]:
        return self.truth.compress(rows, axis=0), self.probabilities.compress(rows, axis=0)

    def _best(self, rows: Mask, splits: list[tuple[Mask, Mask]]) -> Vector:
        """Each of `splits` is the rows that fit the options, and the rows that score them."""
        thresholds = np.full(self.targets.width, UNTUNED, dtype=np.float32)
        if not splits:
            return thresholds
        for index, (target, options) in enumerate(zip(self.targets.scored, self._fitted(rows), strict=True)):
            if target.metric in MEAN_F1:
                counts = np.sum([self._counted(*split)[index] for split in splits], axis=0)
                scores = f1(*counts).sum(axis=1)
            else:
                scores = np.array(list(self._option_scores(target, len(options), splits)))
            # The plainer option wins a tie.
            thresholds[self.targets.columns(target)] = options[scores.argmax()]
        return thresholds

    def _option_scores(self, target: Target, count: int, splits: list[tuple[Mask, Mask]]) -> Iterator[float]:
        truth = np.concatenate([self.truth[scoring, self.targets.columns(target)] for _, scoring in splits])
        parts = [(self.probabilities[scoring], self._fitted(fitting)) for fitting, scoring in splits]
        for option in range(count):
            decisions = np.concatenate(
                [option_decisions(self.targets, target, *part, option) for part in parts]
            )
            try:
                yield score_alone(target, truth, decisions)
            except MetricError:
                yield -np.inf


def fit_thresholds(targets: Targets, truth: Matrix, probabilities: Matrix) -> Vector:
    """For rows that have no folds."""
    return Tuner(targets, truth, probabilities).thresholds()


def key_of(rows: Mask) -> bytes:
    return sha256(np.packbits(rows).tobytes()).digest()
