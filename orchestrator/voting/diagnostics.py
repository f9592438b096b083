"""What the report reads from a vote: precision-recall curves, and given labels that it contradicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.metrics import ratio
from orchestrator.targets import Mask, Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.thresholds import Vector, decide
from orchestrator.voting.votes import Ballot, gate, hard_vote, soft_vote

MOST_POINTS = 120

LEAST_CONFIDENCE = 0.75
# Where the vote seldom finds a label at all, a miss says more about the models than about the row.
LEAST_RECALL = 1 / 3


@dataclass(frozen=True)
class Curve:
    recall: Vector
    precision: Vector
    # The recall and precision at the threshold.
    chosen: tuple[float, float]


@dataclass(frozen=True)
class Dispute:
    row: int
    target: Target
    # For a multi-label target, the disputed label; `given` and `voted` are then 0 or 1.
    label: str | None
    # Indices into the target's labels.
    given: int
    voted: int
    # The members' mean probability of what they voted for.
    confidence: float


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


def disputes(targets: Targets, truth: Matrix, ballots: Sequence[Ballot]) -> list[Dispute]:
    """The most confident first."""
    vote, means = hard_vote(targets, ballots), soft_vote(targets, ballots).shares
    gated = gate(targets, vote.decisions)
    found: list[Dispute] = []
    for target in targets.scored:
        own = targets.columns(target)
        if target.kind == "multiclass":
            found += _contradicted(target, None, truth[:, own], vote.shares[:, own], means[:, own])
            continue
        several = target.kind == "multilabel"
        for index, column in enumerate(range(own.start, own.stop)):
            shares = vote.shares[:, column]
            if several:
                # Nobody's vote for a label stands where its parent's vote rules the label out.
                shares = np.where((shares == 1) & (gated[:, column] == 0), np.float32(0.5), shares)
            sides = (np.stack([1 - yes, yes], axis=1) for yes in (truth[:, column], shares, means[:, column]))
            found += _contradicted(target, target.labels[index] if several else None, *sides)
    return sorted(found, key=lambda dispute: (-dispute.confidence, dispute.row))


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


def _contradicted(
    target: Target, label: str | None, truth: Matrix, shares: Matrix, means: Matrix
) -> Iterator[Dispute]:
    """The matrices have a column for each answer of one scoring unit."""
    rows = np.flatnonzero(~np.isnan(truth[:, 0] + shares[:, 0]))
    given, voted = truth[rows].argmax(axis=1), shares[rows].argmax(axis=1)
    support = np.maximum(np.bincount(given, minlength=truth.shape[1]), 1)
    recall = np.bincount(given, given == voted, truth.shape[1]) / support
    # Any row is all but sure to lack a rare label, so the bar is also the answer's usual probability.
    usual = np.bincount(given, means[rows, given], truth.shape[1]) / support
    confidence = means[rows, voted]
    sure = (shares[rows, voted] == 1) & (confidence >= np.maximum(usual[voted], LEAST_CONFIDENCE) - 1e-6)
    for index in np.flatnonzero(sure & (given != voted) & (recall[given] >= LEAST_RECALL)):
        yield Dispute(
            int(rows[index]), target, label, int(given[index]), int(voted[index]), float(confidence[index])
        )
