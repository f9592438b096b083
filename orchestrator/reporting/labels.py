"""Label by label: scores, and what is mistaken for what."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from orchestrator.targets import Matrix, Target, Targets
from orchestrator.voting.metrics import LabelScores, Outcomes, Scores, confusion, outcomes, score_targets

# Past this many, a confusion matrix cannot be read.
MOST_CLASSES = 15
MOST_MIX_UPS = 15


@dataclass(frozen=True)
class LabelRow:
    label: str
    scores: LabelScores
    missed: int
    false_alarms: int
    tfidf: float | None
    left_out: bool


@dataclass(frozen=True)
class MixUp:
    given: str
    voted: str
    rows: int
    # Of the rows with the given label.
    share: float


@dataclass(frozen=True)
class LabelTable:
    target: Target
    # The commonest first.
    rows: list[LabelRow]
    # For a single-label target, one of these two: a row per given label, or the commonest mistakes.
    matrix: list[list[int]]
    mix_ups: list[MixUp]


def label_tables(
    targets: Targets, truth: Matrix, decisions: Matrix, tfidf: Mapping[str, Scores] | None = None
) -> dict[str, LabelTable]:
    tables, scores = {}, score_targets(targets, truth, decisions)
    for outcome in outcomes(targets, truth, decisions):
        target, columns = outcome.target, targets.columns(outcome.target)
        matrix, mix_ups = [], []
        if target.kind != "multilabel" and len(target.labels) > MOST_CLASSES:
            mix_ups = _mix_ups(outcome)
        elif target.kind != "multilabel":
            matrix = confusion(target, truth[:, columns], decisions[:, columns]).tolist()
        rows = _rows(outcome, scores[target.name], (tfidf or {}).get(target.name))
        tables[target.name] = LabelTable(target, rows, matrix, mix_ups)
    return tables


def _rows(outcome: Outcomes, own: Scores, baseline: Scores | None) -> list[LabelRow]:
    theirs, left_out = {}, set(own.left_out)
    if baseline:
        theirs = {name: each.f1 for name, each in baseline.per_label.items() if name not in baseline.left_out}
    rows = (
        LabelRow(
            label,
            own.per_label[label],
            int((actual > chosen).sum()),
            int((chosen > actual).sum()),
            theirs.get(label),
            label in left_out,
        )
        for label, actual, chosen in zip(outcome.labels, outcome.actual, outcome.chosen, strict=True)
    )
    return sorted(rows, key=lambda row: -row.scores.support)


def _mix_ups(outcome: Outcomes) -> list[MixUp]:
    pairs = np.stack([mask.argmax(axis=0)[outcome.scored_rows] for mask in (outcome.actual, outcome.chosen)])
    mistakes, counts = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1, return_counts=True)
    commonest, support = np.argsort(-counts, kind="stable")[:MOST_MIX_UPS], np.bincount(pairs[0])
    return [
        MixUp(outcome.labels[given], outcome.labels[voted], int(rows), float(rows / support[given]))
        for given, voted, rows in zip(*mistakes[:, commonest], counts[commonest], strict=True)
    ]
