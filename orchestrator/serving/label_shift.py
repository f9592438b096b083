"""Whether the labels that a model gives to new rows are spread as the training labels were."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from orchestrator.corpus.checks.contrasts import g_statistic
from orchestrator.errors import DataWarning, counted, first_few, quoted
from orchestrator.rows import TrainingTable
from orchestrator.targets import Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows

# Fewer texts than this are seldom a sample of anything: somebody picked them.
FEWEST_ROWS = 30
# Cohen's h. A share of 50% must fall to 31% or rise to 69%, and one of 10% to 1.5% or to 25%.
LARGE_EFFECT = 0.4
# Among many classes no one share need move far, so it also counts if this share of the rows changes class.
LARGE_TOTAL = 0.25
# The chance that sampling alone moves any label of a target.
FALSE_ALARMS = 0.001

# Of each label: the rows that have it, and the rows that could.
Counts = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True)
class Move:
    label: str
    trained: float
    share: float
    rows: int

    def __str__(self) -> str:
        return f"{quoted(self.label, 40)} {self.share:.1%} against {self.trained:.1%}"


class LabelCounter:
    """Counts decisions a batch at a time. A model that remembers no shares never warns."""

    def __init__(self, targets: Targets, table: TrainingTable) -> None:
        self._targets = targets
        self._table = table
        self._positives = np.zeros(targets.width)
        self._rows = np.zeros(targets.width)

    def add(self, decisions: Matrix) -> None:
        """Takes ungated decisions, and counts a child only where its parent's lets it apply."""
        for target in self._targets.scored:
            columns = self._targets.columns(target)
            block = decisions[~excluded_rows(self._targets, target, decisions), columns]
            self._positives[columns] += np.count_nonzero(block == 1, axis=0)
            self._rows[columns] += np.count_nonzero(~np.isnan(block), axis=0)

    def moves(self, target: Target, least_effect: float = LARGE_EFFECT) -> list[Move]:
        """The labels whose shares have moved, the largest move first; none unless the whole is far."""
        if not self._table.label_shares or not self._comparable(target):
            return []
        columns = self._targets.columns(target)
        new = self._positives[columns], self._rows[columns]
        return _moves(target, self._trained(target), new, least_effect)

    def warnings(self) -> list[DataWarning]:
        return [
            DataWarning(
                "label_shift",
                f"The labels predicted for {target.name} on {counted(moves[0].rows, 'row')} are far from "
                f"training's shares: {first_few(map(str, moves), 3)}. Unless you expect that of these rows, "
                "they are unlike the training rows and the model's score may not hold: label a sample of "
                "them and compare.",
            )
            for target in self._targets.scored
            if (moves := self.moves(target))
        ]

    def _comparable(self, target: Target) -> bool:
        """Nothing gates the child of an auxiliary parent, and only a multi-label one learnt from all rows."""
        if target.parent is None:
            return True
        parent = self._targets[target.parent]
        if parent.auxiliary:
            return target.kind == "multilabel"
        return self._comparable(parent)

    def _trained(self, target: Target) -> Counts:
        columns = self._targets.columns(target)
        rows = np.array(self._table.labelled_rows[columns], dtype=np.float64)
        positives = np.round(rows * self._table.label_shares[columns])
        if target.kind == "multilabel":
            # It is labelled, with zeros, where an ancestor rules it out.
            rows = np.maximum(rows - self._ruled_out(target), positives)
        return positives, rows

    def _ruled_out(self, target: Target) -> float:
        if target.parent is None or (parent := self._targets[target.parent]).auxiliary:
            return 0
        positives, rows = self._trained(parent)
        counts = np.append(rows - positives, positives) if parent.kind == "binary" else positives
        return float(counts[~np.isin(parent.labels, target.when)].sum()) + self._ruled_out(parent)


def _moves(target: Target, trained: Counts, new: Counts, least_effect: float) -> list[Move]:
    before, after = (positives / np.maximum(rows, 1) for positives, rows in (trained, new))
    bound = NormalDist().inv_cdf(FALSE_ALARMS / target.width / 2) ** 2
    moved = (g_statistic(*trained, *new) > bound) & (new[1] >= FEWEST_ROWS)
    effect = 2 * np.abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before))) * moved
    change = (after - before) * moved
    total = max(change[change > 0].sum(), -change[change < 0].sum()) if target.kind == "multiclass" else 0
    if effect.max() < least_effect and total < LARGE_TOTAL:
        return []
    labels = target.labels[-target.width :]
    return [
        Move(labels[column], float(before[column]), float(after[column]), int(new[1][column]))
        for column in np.argsort(-effect, kind="stable")[: np.count_nonzero(moved)]
    ]
