"""Thresholds for a multi-class target, where the largest probability / threshold wins."""

import numpy as np
from numpy.typing import NDArray

from orchestrator.targets import Indices, Matrix
from orchestrator.voting.metrics import f1

Floats = NDArray[np.float64]

_ROUNDS = 3
# One saturated probability must not drag a threshold to zero or infinity.
_LARGEST_OFFSET = float(np.log(1000))
# Margins closer than this could change sides when the thresholds are rounded to float32.
_SMALLEST_GAP = 1e-5


def fit_class_thresholds(classes: Indices, probabilities: Matrix) -> Floats:
    """Coordinate ascent on macro-F1, from plain argmax. Only ratios matter; the mean is 1."""
    width = probabilities.shape[1]
    logs = np.log(np.maximum(probabilities, 1e-30, dtype=np.float64))
    support = np.bincount(classes, minlength=width)
    offsets = np.zeros(width)
    winners = logs.argmax(axis=1)
    rows = np.arange(len(classes))
    present = np.flatnonzero(support)
    settled = 0
    for label in np.tile(present, _ROUNDS):
        if settled == len(present):
            break
        # Each row's winner if `label` stood aside, and the offset at which `label` would take it.
        held = np.flatnonzero(winners == label)
        others = logs[held] - offsets
        others[:, label] = -np.inf
        rivals = winners.copy()
        rivals[held] = others.argmax(axis=1)
        margins = logs[:, label] - logs[rows, rivals] + offsets[rivals]

        offset = _better_offset(label, len(held), margins, rivals, classes, support)
        if offset is None:
            settled += 1
        else:
            offsets[label], settled = offset, 1
            winners = np.where(margins > offset, label, rivals)
    thresholds = np.exp(offsets)
    return thresholds / thresholds.mean()


def _better_offset(
    label: int, held: int, margins: Floats, rivals: Indices, classes: Indices, support: Indices
) -> float | None:
    """The log threshold at which `label` does most for macro-F1; None if the `held` rows are as good."""
    # Rows far down the order would only dilute the class; skipping them keeps many classes cheap.
    reach = min(len(margins), 2 * max(held, int(support[label])) + 100)
    order = np.argpartition(-margins, reach - 1)[:reach]
    order = order[np.argsort(-margins[order])]
    gains = _gains(label, order, rivals, classes, support)
    edges = margins[order].clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)
    cuts = np.flatnonzero(edges[:-1] - edges[1:] > _SMALLEST_GAP)
    if not len(cuts):
        return None
    best = cuts[gains[cuts].argmax()]
    if gains[best] <= (gains[held - 1] if held else 0) + 1e-12:
        return None
    return float(edges[best] + edges[best + 1]) / 2


def _gains(label: int, order: Indices, rivals: Indices, classes: Indices, support: Indices) -> Floats:
    """The change in the sum of F1 as `label` takes the rows in `order` from their rivals, one by one."""
    chosen = np.bincount(rivals, minlength=len(support))
    hits = np.bincount(rivals, weights=rivals == classes, minlength=len(support))
    losers, actual = rivals[order], classes[order]
    steps = np.zeros(len(order))
    for loser in np.flatnonzero(np.bincount(losers)):
        lost = np.flatnonzero(losers == loser)
        hits_left = hits[loser] - np.concatenate([[0], np.cumsum(actual[lost] == loser)])
        steps[lost] = np.diff(f1(hits_left, chosen[loser] - np.arange(len(lost) + 1), support[loser]))
    return np.cumsum(steps) + f1(np.cumsum(actual == label), np.arange(1, len(order) + 1), support[label])
