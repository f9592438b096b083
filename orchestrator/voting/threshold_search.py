"""Thresholds for any metric, by scoring a bounded number of candidates. F1 has shortcuts in `thresholds`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from orchestrator import plugins
from orchestrator.metrics import Floats, LabelArrays, MetricError, Predictions, evaluate
from orchestrator.targets import Indices, Mask, Matrix, Target

# A label with this many rows moves half of the way to its own best threshold.
HALF_WAY_ROWS = 30
ROUNDS = 2
# One saturated probability must not drag a class's threshold to zero or infinity.
LARGEST_OFFSET = float(np.log(1000))

_MOST_ROWS = 50_000
# Labels get thresholds of their own, the commonest first, until the metric has been called this often.
_MOST_CALLS = 1200
# A user's metric that reads the rows is slow, so each call counts as this many.
_ROW_CALLS = 6


def searched_options(target: Target, gold: Matrix, block: Matrix, excluded: Mask, starts: Floats) -> Floats:
    """`starts`, the best move of all labels together, and from there each label's own: shrunk, then whole.

    Each label's candidates are scored by the whole target's metric, so one that ties the labels together,
    as micro-F1 and subset accuracy do, is searched as it is scored.
    """
    rows = np.flatnonzero(~np.isnan(gold + block).all(axis=1))
    if not len(rows):
        return np.concatenate([starts, starts[[0, 0, 0]]])
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    if target.kind != "multiclass":
        return np.concatenate([starts, _Cuts(target, gold[rows], block[rows], excluded[rows]).run(starts)])
    found = _Classes(target, gold[rows].argmax(axis=1), block[rows]).run(starts)
    found = np.maximum(found / found.max(axis=1, keepdims=True), np.exp(-2 * LARGEST_OFFSET))
    return np.concatenate([starts, found * starts[0].mean() / found.mean(axis=1, keepdims=True)])


class _Search(ABC):
    def __init__(self, target: Target, support: Indices) -> None:
        self.target, self.support, self.calls = target, support, 0
        # How far a cut's share of the rows is from the label's own, in log odds. Densest near none.
        steps = np.sinh(np.linspace(-2.2, 2.2, 41 if target.width == 1 else 15))
        self.spread = np.concatenate([[-np.inf], steps, [np.inf]])

    @abstractmethod
    def families(self) -> Iterator[Floats]:
        """Rows of thresholds that differ in one number, in its order."""

    @abstractmethod
    def predictions(self, thresholds: Floats) -> Predictions: ...

    @abstractmethod
    def moves(self, thresholds: Floats, label: int) -> Iterator[tuple[float, Predictions]]:
        """Other thresholds for one label."""

    def run(self, starts: Floats) -> Floats:
        entrants = [*starts, *map(self._peak, self.families())]
        scores = [self._score(self.predictions(each)) for each in entrants]
        shared, best = entrants[int(np.argmax(scores))], max(scores)
        own = shared.copy()
        commonest = np.argsort(-self.support, kind="stable")[: np.count_nonzero(self.support)]
        for label in np.tile(commonest, ROUNDS if len(commonest) > 1 else 1):
            if self.calls >= _MOST_CALLS:
                break
            for threshold, predictions in self.moves(own.copy(), label):
                if (score := self._score(predictions)) > best:
                    own[label], best = threshold, score
        way = self.support / (self.support + HALF_WAY_ROWS)
        # With one column, the smoothed peak is the one move of all labels.
        together = entrants[len(starts)] if self.target.width == 1 else shared
        return np.stack([together, shared ** (1 - way) * own**way, own])

    def cuts(self, ranked: Matrix, support: int, low: float, high: float) -> Matrix:
        """One for each of `spread`, between values that rise from `low` to `high`."""
        shares = expit(logit(np.clip(support / max(len(ranked), 1), 1e-9, 1 - 1e-9)) + self.spread)
        edges = np.concatenate([[low], ranked, [high]], dtype=np.float32)
        above = edges[-1 - np.rint(shares * len(ranked)).astype(np.int64)]
        # A cut cannot part equal values.
        below = edges[np.searchsorted(ranked, above)]
        return np.asarray(np.maximum((below + above) / 2, np.nextafter(below, above)))

    def _peak(self, family: Floats) -> Floats:
        """The best with its neighbours, since the best alone would follow the noise."""
        scores = np.pad([self._score(self.predictions(each)) for each in family], 1, mode="edge")
        return np.asarray(family[np.argmax(scores[:-2] + 2 * scores[1:-1] + scores[2:])], dtype=np.float64)

    def _score(self, predictions: Predictions) -> float:
        try:
            return evaluate(self.target, predictions)
        except MetricError:
            return -np.inf
        finally:
            slow = predictions.rows_were_read and plugins.is_plugin(self.target.metric)
            self.calls += _ROW_CALLS if slow else 1


class _Cuts(_Search):
    """A binary or multi-label target. `excluded` rows are negative whatever the thresholds are."""

    def __init__(self, target: Target, gold: Matrix, block: Matrix, excluded: Mask) -> None:
        known = np.ascontiguousarray(~np.isnan(gold + block).T)
        self.actual, self.known = known & (gold.T == 1), known.sum(axis=1)
        self.values = np.ascontiguousarray(np.where(known & ~excluded, block.T, np.float32(-1)))
        super().__init__(target, self.actual.sum(axis=1))
        self.ranked = [np.sort(each[each >= 0]) for each in self.values]
        self.positives = [np.sort(each[yes]) for each, yes in zip(self.values, self.actual, strict=True)]
        pairs = zip(self.ranked, self.support, strict=True)
        self.candidates = np.stack([self.cuts(*pair, 0, 1) for pair in pairs], axis=1)

    def families(self) -> Iterator[Floats]:
        # By rank, which suits a model however it is calibrated; and one cut, which suits a calibrated one.
        yield self.candidates.astype(np.float64)
        if self.target.width > 1:
            yield np.linspace(0.1, 0.9, 9)[:, None].repeat(self.target.width, axis=1)

    def predictions(self, thresholds: Floats) -> Predictions:
        return self._predictions(self._counts(thresholds), thresholds)

    def moves(self, thresholds: Floats, label: int) -> Iterator[tuple[float, Predictions]]:
        counts = self._counts(thresholds)
        for cut in np.unique(self.candidates[:, label]):
            counts[:2, label], thresholds[label] = self._let_in(label, cut), cut
            yield float(cut), self._predictions(counts, thresholds)

    def _let_in(self, label: int, cut: np.float32) -> list[int]:
        return [
            len(each) - int(each.searchsorted(cut)) for each in (self.positives[label], self.ranked[label])
        ]

    def _counts(self, thresholds: Floats) -> Indices:
        let_in = [self._let_in(*pair) for pair in enumerate(thresholds.astype(np.float32))]
        return np.vstack([np.transpose(let_in), self.support, self.known])

    def _predictions(self, counts: Indices, thresholds: Floats) -> Predictions:
        cuts, binary = thresholds.astype(np.float32), self.target.kind == "binary"

        def rows() -> LabelArrays:
            chosen = self.values >= cuts[:, None]
            return (
                (self.actual[0].astype(int), chosen[0].astype(int)) if binary else (self.actual.T, chosen.T)
            )

        if binary:
            hits, chosen, support, known = counts[:, 0]
            negative = [known - chosen - support + hits, known - chosen, known - support, known]
            counts = np.column_stack([negative, counts])
        return Predictions(self.target, counts, rows, given_only=True)


class _Classes(_Search):
    """A multi-class target: the largest probability over threshold wins."""

    def __init__(self, target: Target, classes: Indices, block: Matrix) -> None:
        super().__init__(target, np.bincount(classes, minlength=target.width))
        self.classes, self.logs = classes, np.log(np.maximum(block, np.float32(1e-30)))

    def families(self) -> Iterator[Floats]:
        # Powers of a class's rows: 1 evens the classes out, and -1 undoes training that did.
        family = np.maximum(self.support, 1) ** np.linspace(-1.5, 1.5, 13)[:, None]
        family = np.where(self.support > 0, family, family.max(axis=1, keepdims=True))
        yield family / family.mean(axis=1, keepdims=True)

    def predictions(self, thresholds: Floats) -> Predictions:
        return self._predictions(self._strengths(thresholds).argmax(axis=1))

    def moves(self, thresholds: Floats, label: int) -> Iterator[tuple[float, Predictions]]:
        others = self._strengths(thresholds)
        others[:, label] = -np.inf
        rivals = others.argmax(axis=1)
        margins = self.logs[:, label] - others[np.arange(len(rivals)), rivals]
        ranked = np.sort(margins).clip(-LARGEST_OFFSET, LARGEST_OFFSET)
        for cut in np.unique(self.cuts(ranked, self.support[label], -LARGEST_OFFSET, LARGEST_OFFSET)):
            yield float(np.exp(cut)), self._predictions(np.where(margins >= cut, label, rivals))

    def _strengths(self, thresholds: Floats) -> NDArray[np.float32]:
        return np.asarray(self.logs - np.log(thresholds).astype(np.float32))

    def _predictions(self, winners: Indices) -> Predictions:
        classes, width = self.classes, self.target.width
        hits, chosen = np.bincount(winners, winners == classes, width), np.bincount(winners, minlength=width)
        counts = hits, chosen, self.support, np.full(width, len(classes))
        return Predictions(self.target, counts, lambda: (classes, winners), given_only=True)
