"""Precision-recall curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.metrics import ratio
from orchestrator.targets import Mask, Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.thresholds import Vector, decide

MOST_POINTS = 120


@dataclass(frozen=True)
class Curve:
    recall: Vector
    precision: Vector
    # The recall and precision at the threshold.
    chosen: tuple[float, float]


def label_curves(
    targets: Targets,
    target: Target,
    truth: Matrix,
    probabilities: Matrix,
    thresholds: Vector,
    columns: Sequence[int],
) -> Iterator[tuple[int, Curve]]:
    """One model's curve for each of these columns of `target` that it predicts and that has a positive."""
    own = targets.columns(target)
    decisions = decide(targets, probabilities, thresholds)
    scores = probabilities[:, own].copy()
    if target.kind == "multiclass":
        scores = _against_best_rival(scores / thresholds[own])
    elif target.kind == "multilabel":
        excluded = excluded_rows(targets, target, decisions)
        scores[excluded], decisions[excluded] = -np.inf, 0
    for column in columns:
        known = ~np.isnan(truth[:, column] + probabilities[:, column])
        actual = truth[known, column] == 1
        if actual.any():
            yield column, curve(actual, scores[known, column - own.start], decisions[known, column] == 1)


def curve(actual: Mask, scores: Vector, chosen: Mask) -> Curve:
    """A point for each cut between distinct scores, thinned. A row that scores -inf is never let in."""
    order = np.argsort(-scores)
    ranked, hits = np.append(scores[order], -np.inf), np.cumsum(actual[order])
    cuts = np.flatnonzero(ranked[:-1] > ranked[1:])
    # Evenly in recall: with a rare label, nearly all cuts lie in the tail of negatives.
    wanted = np.searchsorted(hits[cuts], np.linspace(1, hits[-1], MOST_POINTS))
    at_threshold = np.flatnonzero(cuts == np.count_nonzero(chosen) - 1)
    kept = cuts[np.union1d(wanted[wanted < len(cuts)], at_threshold)]
    found = np.count_nonzero(actual & chosen)
    return Curve(
        ratio(hits[kept], hits[-1]).astype(np.float32),
        ratio(hits[kept], kept + 1).astype(np.float32),
        (float(ratio(found, hits[-1])), float(ratio(found, np.count_nonzero(chosen)))),
    )


def _against_best_rival(strengths: Matrix) -> Matrix:
    """A class wins where this is above 1, and scaling its threshold moves that cut."""
    second, best = np.split(np.partition(strengths, -2, axis=1)[:, -2:], 2, axis=1)
    rivals = np.where(strengths == best, second, best)
    return np.asarray(strengths / np.maximum(rivals, 1e-30), dtype=np.float32)
