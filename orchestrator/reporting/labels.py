"""Label by label: scores, what is mistaken for what, and the given labels that deserve a second look."""

from dataclasses import dataclass

import numpy as np

from orchestrator.ensembling.choice import MemberChoice
from orchestrator.reporting.evidence import Evidence
from orchestrator.rows import COLUMN_BREAK
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Target, Targets
from orchestrator.voting.diagnostics import Dispute, disputes
from orchestrator.voting.metrics import LabelScores, Outcomes, confusion, outcomes

# Past this many, a confusion matrix cannot be read.
MOST_CLASSES = 15
MOST_MIX_UPS = 15

MOST_SUSPECTS = 100
MOST_CHARACTERS = 400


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


@dataclass(frozen=True)
class Suspect:
    id: str
    text: str
    dispute: Dispute


@dataclass(frozen=True)
class Suspects:
    shown: list[Suspect]
    labels: int
    rows: int


def label_tables(targets: Targets, evidence: Evidence) -> dict[str, LabelTable]:
    tables = {}
    decisions = evidence.decisions["hard_vote"]
    for outcome in outcomes(targets, evidence.truth, decisions):
        target, columns = outcome.target, targets.columns(outcome.target)
        matrix, mix_ups = [], []
        if target.kind != "multilabel" and len(target.labels) > MOST_CLASSES:
            mix_ups = _mix_ups(outcome)
        elif target.kind != "multilabel":
            matrix = confusion(target, evidence.truth[:, columns], decisions[:, columns]).tolist()
        tables[target.name] = LabelTable(target, _rows(evidence, outcome), matrix, mix_ups)
    return tables


def likely_label_errors(sweep: Sweep, choice: MemberChoice) -> Suspects:
    ballots = [member.ballot(choice.candidates[member.trial].probabilities) for member in choice.members]
    found = disputes(sweep.targets, choice.truth, ballots)
    train, indices = sweep.train, np.flatnonzero(choice.validated)
    shown = [
        Suspect(train.ids[indices[each.row]], _clipped(train.texts[indices[each.row]]), each)
        for each in found[:MOST_SUSPECTS]
    ]
    return Suspects(shown, len(found), len({each.row for each in found}))


def _rows(evidence: Evidence, outcome: Outcomes) -> list[LabelRow]:
    own = evidence.scores["hard_vote"][outcome.target.name]
    theirs, left_out = {}, set(own.left_out)
    if baseline := evidence.scores.get("tfidf", {}).get(outcome.target.name):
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


def _clipped(text: str) -> str:
    text = text.replace(COLUMN_BREAK, "\n")
    return text if len(text) <= MOST_CHARACTERS else text[:MOST_CHARACTERS] + "…"
