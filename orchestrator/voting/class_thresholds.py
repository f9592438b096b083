"""Thresholds for a multi-class target, where the largest probability / threshold wins."""

import numpy as np
from numpy.typing import NDArray

from orchestrator.targets import Indices, Matrix
from orchestrator.voting.metrics import f1

Floats = NDArray[np.float64]

# A class's threshold as powers of its mean probability and of its number of rows. These lift rare classes
# and undo a model's bias with next to nothing fitted, so they are safe on a few rows.
_POWERS = ((0.5, 0), (1, -0.5))
# A class with this many rows moves half of the way to its own best threshold.
_HALF_WAY_ROWS = 30
_ROUNDS = 2
# One saturated probability must not drag a threshold to zero or infinity.
_LARGEST_OFFSET = float(np.log(1000))


def class_options(classes: Indices, probabilities: Matrix) -> Floats:
    """A row of thresholds for each option, from plain argmax to the most closely fitted. Its mean is 1."""
    support = np.bincount(classes, minlength=probabilities.shape[1])
    offsets = np.zeros((len(_POWERS) + 2, len(support)))
    if (present := support > 0).any():
        means = np.maximum(probabilities.mean(axis=0, dtype=np.float64), 1e-30)
        shared = np.array(_POWERS) @ np.log([means[present], support[present]])
        # A class with no rows gets the highest threshold.
        offsets[1:-1, present] = np.maximum(shared - shared.max(axis=1, keepdims=True), -2 * _LARGEST_OFFSET)
        offsets[-1] = _ascend(classes, probabilities, support)
    thresholds = np.exp(offsets)
    return np.asarray(thresholds / thresholds.mean(axis=1, keepdims=True))


def _ascend(classes: Indices, probabilities: Matrix, support: Indices) -> Floats:
    """Log thresholds by coordinate ascent on macro-F1, each shrunk towards plain argmax."""
    logs, width = np.log(np.maximum(probabilities, np.float32(1e-30))), len(support)
    offsets, winners = np.zeros(width, dtype=np.float32), logs.argmax(axis=1)
    chosen = np.bincount(winners, minlength=width)
    hits = np.bincount(winners[winners == classes], minlength=width)
    # A class contends for the rows that it is nearest to winning, which keeps many classes cheap.
    behind = np.ascontiguousarray((logs.max(axis=1, keepdims=True) - logs).T)
    reach = np.minimum(len(classes), 2 * np.maximum(chosen, support) + 50)
    contended = {
        label: np.argpartition(behind[label], reach[label] - 1)[: reach[label]].copy()
        for label in np.argsort(-support, kind="stable")[: np.count_nonzero(support)]
    }

    def count(rows: Indices, sign: int) -> None:
        won = winners[rows]
        chosen[:] += sign * np.bincount(won, minlength=width)
        hits[:] += sign * np.bincount(won[won == classes[rows]], minlength=width)

    def give(rows: Indices, labels: Indices | int) -> None:
        count(rows, -1)
        winners[rows] = labels
        count(rows, 1)

    for _ in range(_ROUNDS):
        for label, rows in contended.items():
            # `label` stands aside, and takes each row back where its offset is below the row's margin.
            held = rows[winners[rows] == label]
            others = logs[held] - offsets
            others[:, label] = -np.inf
            give(held, others.argmax(axis=1))
            rivals = winners[rows]
            margins = logs[rows, label] - logs[rows, rivals] + offsets[rivals]
            order = np.argsort(-margins)
            gains = _gains(label, rivals[order], classes[rows[order]], hits, chosen, support)
            if (best := _best_offset(margins[order], gains)) is not None:
                offsets[label] = best * support[label] / (support[label] + _HALF_WAY_ROWS)
            give(rows[margins > offsets[label]], label)
    return offsets.astype(np.float64)


def _best_offset(margins: Matrix, gains: Floats) -> float | None:
    """For falling margins: 0 if that is as good as any cut, and None if they are all alike."""
    edges = margins.clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)
    cuts = np.flatnonzero(edges[:-1] > edges[1:])
    if not len(cuts):
        return None
    best, plain = cuts[gains[cuts].argmax()], np.count_nonzero(margins > 0)
    if gains[best] <= (gains[plain - 1] if plain else 0) + 1e-12:
        return 0
    return float(edges[best] + edges[best + 1]) / 2


def _gains(
    label: int, losers: Indices, actual: Indices, hits: Indices, chosen: Indices, support: Indices
) -> Floats:
    """The change in the sum of F1 as `label` takes rows of the `actual` classes from `losers`, one by one."""
    # Small integers get a radix sort.
    by_loser = np.argsort(losers.astype(np.min_scalar_type(len(support))), kind="stable")
    loser, places = losers[by_loser], np.arange(len(losers))
    was_hit = actual[by_loser] == loser
    first = np.maximum.accumulate(np.where(loser != np.roll(loser, 1), places, 0))
    earlier_hits = np.cumsum(was_hit) - was_hit
    own_hits, own_chosen = hits[loser] - earlier_hits + earlier_hits[first], chosen[loser] - places + first
    steps = np.empty(len(losers))
    steps[by_loser] = f1(own_hits - was_hit, own_chosen - 1, support[loser])
    steps[by_loser] -= f1(own_hits, own_chosen, support[loser])
    own = f1(hits[label] + np.cumsum(actual == label), chosen[label] + places + 1, support[label])
    return np.asarray(np.cumsum(steps) + own)
