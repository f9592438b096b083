"""What is scored of each target, and its scores, from counts: selection scores thousands of votes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orchestrator import plugins
from orchestrator.metrics import LabelArrays, MetricError, Predictions, evaluate, ratio
from orchestrator.targets import Indices, Mask, Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows

# Plain means of labels' F1, whose thresholds and resamples are worked out from counts, many at once.
MEAN_F1 = ("f1", "macro_f1")
# Sums with a term for each label of a multi-label target, so that each label may have its own members.
BY_LABEL = ("macro_f1", "weighted_f1")


@dataclass(frozen=True)
class LabelScores:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Scores:
    """`score` is the metric. Precision and recall are the second label's under `f1`, and else means."""

    precision: float
    recall: float
    score: float
    per_label: dict[str, LabelScores]
    # The labels that are neither given nor predicted, and so are not in the means.
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcomes:
    """One target's truth and decisions as [labels, rows] masks, false wherever nothing is scored."""

    target: Target
    labels: tuple[str, ...]
    actual: Mask
    chosen: Mask
    known: Mask
    scored_rows: Mask

    @property
    def headline(self) -> slice:
        """The labels whose precision, recall and F1 are averaged."""
        return slice(1, 2) if self.target.metric == "f1" else slice(None)

    def mean(self, values: NDArray[np.float64], occurrences: NDArray[Any]) -> NDArray[np.float64]:
        """Over the first axis, the headline's labels. `occurrences` counts truths and decisions together."""
        # A label that is neither given nor chosen says nothing about the model.
        return ratio(values.sum(axis=0), (occurrences > 0).sum(axis=0))

    def predictions(
        self, counts: NDArray[Any], rows: Callable[[], Indices] | None = None, given_only: bool = False
    ) -> Predictions:
        """What a metric reads: all of the target's labels, on the scored ones of `rows` or of all rows."""

        def label_arrays() -> LabelArrays:
            taken = np.arange(len(self.scored_rows)) if rows is None else rows()
            taken = taken[self.scored_rows[taken]]
            given, predicted = self._label_arrays
            return given[taken], predicted[taken]

        return Predictions(self.target, self._of_every_label(counts), label_arrays, given_only)

    @cached_property
    def _label_arrays(self) -> LabelArrays:
        given, predicted = (self._of_every_label(mask.T) for mask in (self.actual, self.chosen))
        if self.target.kind == "multilabel":
            return np.ascontiguousarray(given), np.ascontiguousarray(predicted)
        return given.argmax(axis=1), predicted.argmax(axis=1)

    def _of_every_label(self, values: NDArray[Any]) -> NDArray[Any]:
        """With a column of zeros for each label that is not scored."""
        if len(self.labels) == len(self.target.labels):
            return values
        whole, scored = np.zeros((len(values), len(self.target.labels)), values.dtype), set(self.labels)
        whole[:, [label in scored for label in self.target.labels]] = values
        return whole


def f1(hits: ArrayLike, chosen: ArrayLike, support: ArrayLike) -> NDArray[np.float64]:
    return 2 * ratio(hits, np.add(chosen, support))


def outcomes(targets: Targets, truth: Matrix, decisions: Matrix) -> Iterator[Outcomes]:
    """What is scored of each target. This is the one home of the scoring rule."""
    for target in targets.scored:
        columns = targets.columns(target)
        # Label-major, because numpy is many times slower along a short last axis.
        gold = np.ascontiguousarray(target.per_label(truth[:, columns]).T)
        given = np.ascontiguousarray(target.per_label(decisions[:, columns]).T)
        known = ~np.isnan(gold + given)
        kept = known.any(axis=1)
        if not kept.any():
            continue
        actual, chosen = (gold == 1) & known, (given == 1) & known
        if target.kind == "multilabel":
            chosen &= ~excluded_rows(targets, target, decisions)
        labels = tuple(label for label, keep in zip(target.labels, kept, strict=True) if keep)
        yield Outcomes(target, labels, actual[kept], chosen[kept], known[kept], known.any(axis=0))


def score_targets(
    targets: Targets, truth: Matrix, decisions: Matrix, given_only: bool = False
) -> dict[str, Scores]:
    """Scores of ungated decisions, for each target that is both labelled and predicted.

    A single-label child is scored with its parent given, a multi-label child after its parent's vote.
    Choices are made on the means over the labels that are `given_only`: every rival then has the same
    labels in its mean, and none gains by never predicting one.
    """
    return {each.target.name: _scores(each, given_only) for each in outcomes(targets, truth, decisions)}


def mean_score(scores: Mapping[str, Scores]) -> float:
    """Every target counts the same; 0 if nothing was scored."""
    return sum(each.score for each in scores.values()) / max(len(scores), 1)


def score_alone(target: Target, truth_block: Matrix, decision_block: Matrix) -> float:
    """One target's score among rivals, from its own columns and with no parent's vote."""
    alone = Targets((replace(target, parent=None, auxiliary=False),))
    return mean_score(score_targets(alone, truth_block, decision_block, given_only=True))


def score_scale(targets: Targets, truth: Matrix, only: Target | None = None) -> float:
    """What a margin that is set for scores from 0 to 1 is multiplied by, as a mean over the targets.

    For a user's metric, which may be a cost in any unit, it is the gap between all right and all wrong.
    """

    def scale(target: Target) -> float:
        if not plugins.is_plugin(target.metric):
            return 1.0
        right = truth[:, targets.columns(target)]
        wrong = np.roll(right, 1, axis=1) if target.kind == "multiclass" else 1 - right
        try:
            return abs(score_alone(target, right, right) - score_alone(target, right, wrong)) or 1.0
        except MetricError:
            return 1.0

    return fmean(map(scale, [only] if only else targets.scored))


def confusion(target: Target, truth_block: Matrix, decision_block: Matrix) -> Indices:
    """Counts for a single-label target: a row per true label, a column per decision."""
    if target.kind == "multilabel":
        raise ValueError(f"{target.name!r} is multi-label, so it has no confusion matrix.")
    actual, chosen = (target.per_label(block) == 1 for block in (truth_block, decision_block))
    return actual.T.astype(np.int64) @ chosen.astype(np.int64)


def _scores(outcome: Outcomes, given_only: bool) -> Scores:
    masks = outcome.actual & outcome.chosen, outcome.chosen, outcome.actual, outcome.known
    counts = np.array([[np.count_nonzero(label) for label in mask] for mask in masks])
    hits, chosen, support, _ = counts
    table = np.stack([ratio(hits, chosen), ratio(hits, support), f1(hits, chosen, support)], axis=1)
    per_label = {
        label: LabelScores(float(row[0]), float(row[1]), float(row[2]), int(count))
        for label, row, count in zip(outcome.labels, table, support, strict=True)
    }
    headline, occurrences = outcome.headline, support if given_only else chosen + support
    precision, recall, _ = outcome.mean(table[headline], occurrences[headline]).tolist()
    score = evaluate(outcome.target, outcome.predictions(counts, given_only=given_only))
    absent = tuple(label for label, count in zip(outcome.labels, occurrences, strict=True) if not count)
    return Scores(precision, recall, score, per_label, absent if headline == slice(None) else ())
