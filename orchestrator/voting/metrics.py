"""Precision, recall and F1, from counts: selection scores thousands of votes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orchestrator.targets import Indices, Mask, Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows


@dataclass(frozen=True)
class LabelScores:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Scores:
    """Those of the second label where the metric is `f1`, else means over the labels."""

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
    scored_rows: Mask

    @property
    def headline(self) -> slice:
        """The labels whose mean is the target's score."""
        second_only = self.target.kind == "binary" and self.target.metric == "f1"
        return slice(1, 2) if second_only else slice(None)

    def mean(self, values: NDArray[np.float64], occurrences: NDArray[Any]) -> NDArray[np.float64]:
        """Over the first axis, the headline's labels. `occurrences` counts truths and decisions together."""
        # A label that is neither given nor chosen says nothing about the model.
        return ratio(values.sum(axis=0), (occurrences > 0).sum(axis=0))


def ratio(part: ArrayLike, whole: ArrayLike) -> NDArray[np.float64]:
    """A ratio of counts, with 0/0 as 0 like scikit-learn's `zero_division=0`."""
    return np.asarray(np.divide(part, np.maximum(whole, 1)), dtype=np.float64)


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
        yield Outcomes(target, labels, actual[kept], chosen[kept], known.any(axis=0))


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


def confusion(target: Target, truth_block: Matrix, decision_block: Matrix) -> Indices:
    """Counts for a single-label target: a row per true label, a column per decision."""
    if target.kind == "multilabel":
        raise ValueError(f"{target.name!r} is multi-label, so it has no confusion matrix.")
    actual, chosen = (target.per_label(block) == 1 for block in (truth_block, decision_block))
    return actual.T.astype(np.int64) @ chosen.astype(np.int64)


def _scores(outcome: Outcomes, given_only: bool) -> Scores:
    hits, chosen, support = (
        np.array([np.count_nonzero(label) for label in mask])
        for mask in (outcome.actual & outcome.chosen, outcome.chosen, outcome.actual)
    )
    table = np.stack([ratio(hits, chosen), ratio(hits, support), f1(hits, chosen, support)], axis=1)
    per_label = {
        label: LabelScores(float(row[0]), float(row[1]), float(row[2]), int(count))
        for label, row, count in zip(outcome.labels, table, support, strict=True)
    }
    headline, occurrences = outcome.headline, support if given_only else chosen + support
    precision, recall, score = outcome.mean(table[headline], occurrences[headline]).tolist()
    absent = tuple(label for label, count in zip(outcome.labels, occurrences, strict=True) if not count)
    return Scores(precision, recall, score, per_label, absent if headline == slice(None) else ())
