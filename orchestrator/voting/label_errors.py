"""Given labels that out-of-fold probabilities make unlikely."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.metrics import Floats, ratio
from orchestrator.targets import Matrix, Target, Targets

# How many times likelier than the given answer another must be.
LEAST_ODDS = 5
# Where the model seldom finds a label at all, a miss says more about the model than about the row.
LEAST_RECALL = 1 / 3


@dataclass(frozen=True)
class LabelError:
    row: int
    target: Target
    # For a multi-label target, the doubtful label; `given` and `suggested` are then 0 or 1.
    label: str | None
    # Indices into the target's labels.
    given: int
    suggested: int
    given_probability: float
    suggested_probability: float

    def answer(self, place: int) -> str:
        return self.target.labels[place] if self.label is None else str(place)


def label_errors(
    targets: Targets, truth: Matrix, probabilities: Floats, sure: bool = True
) -> list[LabelError]:
    """The likeliest first. Both matrices are by label. Without `sure`, all that are not the likeliest."""
    found: list[LabelError] = []
    for target in targets.scored:
        gold, own = truth[:, targets.label_span(target)], probabilities[:, targets.label_span(target)]
        if target.kind != "multilabel":
            # A child is judged where it has a label, and among its own: its parent has its own entry.
            found += _unlikely(
                target, None, gold, own / np.maximum(own.sum(axis=1, keepdims=True), 1e-300), sure
            )
            continue
        for label, yes, chance in zip(target.labels, gold.T, own.T, strict=True):
            found += _unlikely(target, label, np.c_[1 - yes, yes], np.c_[1 - chance, chance], sure)
    return sorted(found, key=lambda each: (each.given_probability / each.suggested_probability, each.row))


def _unlikely(
    target: Target, label: str | None, truth: Matrix, probabilities: Floats, sure: bool
) -> Iterator[LabelError]:
    """The matrices have a column for each of some exclusive answers."""
    rows = np.flatnonzero((truth == 1).any(axis=1))
    given, likeliest = truth[rows].argmax(axis=1), probabilities[rows].argmax(axis=1)
    ours, theirs = probabilities[rows, given], probabilities[rows, likeliest]
    support = np.bincount(given, minlength=truth.shape[1])
    recall = ratio(np.bincount(given, given == likeliest, len(support)), support)
    # Any row is all but sure to lack a rare label, so the bar is also the answer's usual probability.
    usual = ratio(np.bincount(given, ours, len(support)), support)
    beyond_doubt = (
        (theirs >= LEAST_ODDS * ours) & (theirs >= usual[likeliest]) & (recall[given] >= LEAST_RECALL)
    )
    for at in np.flatnonzero((beyond_doubt | (not sure)) & (given != likeliest)).tolist():
        answers = int(given[at]), int(likeliest[at]), float(ours[at]), float(theirs[at])
        yield LabelError(int(rows[at]), target, label, *answers)
