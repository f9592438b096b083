"""Choosing weakly labelled rows by a teacher model's confidence, for any hierarchy of single-label targets.

A row is labelled at the level that chose it and at the levels above that also list it, each time with
that level's most confident class. Nothing makes those labels agree with the hierarchy.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from orchestrator.targets import Indices, Mask, Matrix, Target, Targets


@dataclass(frozen=True)
class Confidences:
    """One level's rows."""

    # Unique within a level; the same text has the same key at every level.
    keys: Indices
    # A column for each of the target's labels.
    mean: NDArray[np.float64]
    # The standard deviation among the teachers.
    spread: NDArray[np.float64]

    @cached_property
    def classes(self) -> Indices:
        return self.mean.argmax(axis=1)


Levels = Mapping[str, Confidences]
# For each level, the rows that get its label.
Picks = dict[str, Mask]


def select_balanced(targets: Targets, levels: Levels) -> Picks:
    """Fills each class with its most confident rows, up to the largest class that the levels below brought.

    A level that inherits no rows is filled to the size of its rarest class.
    """

    def top_up(target: Target, level: Confidences, inherited: Mask) -> Mask:
        held = np.bincount(level.classes[inherited], minlength=len(target.labels))
        sizes = np.bincount(level.classes)
        goal = held.max() or sizes[sizes > 0].min()
        picked = inherited.copy()
        for label, count in enumerate(held):
            candidates = np.flatnonzero((level.classes == label) & ~inherited)
            ranked = candidates[np.argsort(-level.mean[candidates, label], kind="stable")]
            picked[ranked[: goal - count]] = True
        return picked

    return _bottom_up(targets, levels, top_up)


def select_above(targets: Targets, levels: Levels, cutoffs: Mapping[str, Mapping[str, float]]) -> Picks:
    """Adds the rows whose class has a cut-off, by target and label, and a confidence above it."""

    def add(target: Target, level: Confidences, inherited: Mask) -> Mask:
        limits = np.array([cutoffs.get(target.name, {}).get(label, np.inf) for label in target.labels])
        return np.asarray(inherited | (level.mean.max(axis=1) > limits[level.classes]))

    return _bottom_up(targets, levels, add)


def select_agreed(levels: Levels, limit: float) -> Picks:
    """The rows on which the teachers' standard deviation is under `limit`."""
    return {name: level.spread < limit for name, level in levels.items()}


def merge_levels(targets: Targets, levels: Levels, picks: Picks) -> tuple[Matrix, Picks]:
    """The labels of the picked rows, and for each level the picked rows that no earlier level has.

    The matrix has those rows in that order, so each text is fetched from one file only.
    """
    seen = np.empty(0, dtype=np.int64)
    firsts = {}
    for name, picked in picks.items():
        firsts[name] = picked & ~_among(levels[name].keys, seen)
        seen = np.concatenate([seen, levels[name].keys[firsts[name]]])
    order = np.argsort(seen)
    labels = np.full((len(seen), targets.width), np.nan, dtype=np.float32)
    for name, picked in picks.items():
        target, level = targets[name], levels[name]
        rows = order[np.searchsorted(seen, level.keys[picked], sorter=order)]
        one_hot = np.eye(len(target.labels), dtype=np.float32)[level.classes[picked]]
        labels[rows, targets.columns(target)] = one_hot[:, -target.width :]
    return labels, firsts


def _bottom_up(
    targets: Targets, levels: Levels, choose: Callable[[Target, Confidences, Mask], Mask]
) -> Picks:
    picks = {}
    below = {target.name: np.empty(0, dtype=np.int64) for target in targets}
    for target in reversed(targets.members):
        keys = below[target.name]
        if level := levels.get(target.name):
            picks[target.name] = choose(target, level, _among(level.keys, keys))
            keys = np.concatenate([keys, level.keys[picks[target.name]]])
        if target.parent:
            below[target.parent] = np.concatenate([below[target.parent], keys])
    return picks


def _among(keys: Indices, others: Indices) -> Mask:
    """`np.isin`, without its several copies of `keys`, which may be millions long."""
    if not len(others):
        return np.zeros(len(keys), dtype=bool)
    ordered = np.sort(others)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)
