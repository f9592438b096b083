"""Given labels that a confident out-of-fold vote contradicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.targets import Matrix, Target, Targets
from orchestrator.voting.votes import Ballot, gate, hard_vote, soft_vote

LEAST_CONFIDENCE = 0.75
# Where the vote seldom finds a label at all, a miss says more about the models than about the row.
LEAST_RECALL = 1 / 3


@dataclass(frozen=True)
class Dispute:
    row: int
    target: Target
    # For a multi-label target, the label in question; `given` and `voted` are then 0 or 1.
    label: str | None
    # Places in the target's labels.
    given: int
    voted: int
    # The members' mean probability of what they voted for.
    confidence: float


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
        for place, column in enumerate(range(own.start, own.stop)):
            shares = vote.shares[:, column]
            if several:
                # Nobody's vote for a label stands where its parent's vote rules the label out.
                shares = np.where((shares == 1) & (gated[:, column] == 0), np.float32(0.5), shares)
            sides = (np.stack([1 - yes, yes], axis=1) for yes in (truth[:, column], shares, means[:, column]))
            found += _contradicted(target, target.labels[place] if several else None, *sides)
    return sorted(found, key=lambda dispute: (-dispute.confidence, dispute.row))


def _contradicted(
    target: Target, label: str | None, truth: Matrix, shares: Matrix, means: Matrix
) -> Iterator[Dispute]:
    """The matrices have a column for each answer to one question."""
    rows = np.flatnonzero(~np.isnan(truth[:, 0] + shares[:, 0]))
    given, voted = truth[rows].argmax(axis=1), shares[rows].argmax(axis=1)
    support = np.maximum(np.bincount(given, minlength=truth.shape[1]), 1)
    recall = np.bincount(given, given == voted, truth.shape[1]) / support
    # Any row is all but sure to lack a rare label, so the bar is also the answer's usual probability.
    usual = np.bincount(given, means[rows, given], truth.shape[1]) / support
    confidence = means[rows, voted]
    sure = (shares[rows, voted] == 1) & (confidence >= np.maximum(usual[voted], LEAST_CONFIDENCE) - 1e-6)
    for place in np.flatnonzero(sure & (given != voted) & (recall[given] >= LEAST_RECALL)):
        yield Dispute(
            int(rows[place]), target, label, int(given[place]), int(voted[place]), float(confidence[place])
        )
