"""Many models' answers made into one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from orchestrator.targets import Mask, Matrix, Targets
from orchestrator.voting.hierarchy import excluded_rows, ruled_out_classes
from orchestrator.voting.thresholds import Vector, decide

# Sums are kept in fixed point: rounding in a float sum would let the ballots' order decide a close tie.
FIXED_POINT_ONE = 2.0**40


@dataclass(frozen=True)
class Ballot:
    """One model's answer. It abstains where its probabilities are NaN."""

    probabilities: Matrix
    # Cross-fitted ones have a row for each row.
    thresholds: Vector
    # How many times it counts, in all columns or in each.
    votes: int | NDArray[np.int32] = 1

    def take(self, rows: Mask) -> "Ballot":
        thresholds = self.thresholds[rows] if self.thresholds.ndim > 1 else self.thresholds
        return Ballot(self.probabilities[rows], thresholds, self.votes)


@dataclass(frozen=True)
class Vote:
    """Ungated, and NaN where nobody voted."""

    decisions: Matrix
    # The fraction of voters that chose each column; in a soft vote, their mean probability.
    shares: Matrix
    # Each member's own decisions, by its name, where they were asked for.
    members: dict[str, Matrix] = field(default_factory=dict)
    # Calibrated and by label, where the model has them.
    probabilities: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Tally:
    """Sums over ballots, per row and column: all that a vote needs, however many were cast."""

    voters: NDArray[np.int32]
    ayes: NDArray[np.int32]
    probabilities: NDArray[np.int64]
    thresholds: NDArray[np.int64]

    @classmethod
    def of(cls, targets: Targets, ballot: Ballot) -> "Tally":
        probabilities = np.asfortranarray(ballot.probabilities, dtype=np.float32)
        decisions = decide(targets, probabilities, ballot.thresholds)
        cast = ~np.isnan(decisions)
        once = cls(
            cast.astype(np.int32),
            (decisions == 1).astype(np.int32),
            (np.where(cast, probabilities, 0) * FIXED_POINT_ONE).astype(np.int64),
            cast * (np.nan_to_num(ballot.thresholds) * FIXED_POINT_ONE).astype(np.int64),
        )
        return once * ballot.votes

    def __mul__(self, times: int | NDArray[np.int32]) -> "Tally":
        return self if np.all(times == 1) else Tally(*(each * times for each in vars(self).values()))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.voters + other.voters,
            self.ayes + other.ayes,
            self.probabilities + other.probabilities,
            self.thresholds + other.thresholds,
        )

    def over(self, models: int) -> "Tally":
        """Where the rows are those of so many models, one after another: the sum for each row."""
        sums = (each.reshape(models, -1, each.shape[1]).sum(axis=0) for each in vars(self).values())
        return Tally(*sums) if models > 1 else self

    def decisions(self, targets: Targets, soft: bool = False) -> Matrix:
        """The majority, with mean probability against mean threshold deciding what it leaves open."""
        chosen: Mask = self.probabilities >= self.thresholds
        if not soft:
            lead = 2 * self.ayes - self.voters
            chosen = (lead > 0) | ((lead == 0) & chosen)
        decisions = np.where(self.voters > 0, chosen, np.float32(np.nan))
        for target in targets.scored:
            if target.kind == "multiclass":
                columns = targets.columns(target)
                strength = self.probabilities[:, columns] / np.maximum(self.thresholds[:, columns], 1)
                ruled_out = ruled_out_classes(targets, target, decisions)
                ayes = np.where(ruled_out, -1, 0 if soft else self.ayes[:, columns])
                strength = np.where(ayes == ayes.max(axis=1, keepdims=True), strength, -1)
                won = strength.argmax(axis=1)[:, None] == np.arange(target.width)
                decisions[:, columns] = np.where(self.voters[:, columns] > 0, won, np.nan)
        return decisions

    def per_voter(self, total: NDArray[np.int32] | NDArray[np.float64]) -> Matrix:
        return np.asarray(total / np.where(self.voters > 0, self.voters, np.nan), dtype=np.float32)


def hard_vote(targets: Targets, ballots: Iterable[Ballot]) -> Vote:
    """The majority of hard labels. Pass a generator and only one ballot is in memory at a time."""
    tally = _count(targets, ballots)
    return Vote(tally.decisions(targets), tally.per_voter(tally.ayes))


def soft_vote(targets: Targets, ballots: Iterable[Ballot]) -> Vote:
    """Mean probability against mean threshold."""
    tally = _count(targets, ballots)
    return Vote(tally.decisions(targets, soft=True), tally.per_voter(tally.probabilities / FIXED_POINT_ONE))


def gate(targets: Targets, decisions: Matrix) -> Matrix:
    """Where its ancestors' votes exclude it, a single-label child is NaN and a multi-label one zeros."""
    gated = decisions.copy()
    for target in targets.scored:
        cells = excluded_rows(targets, target, decisions), targets.columns(target)
        # Multiplying leaves NaN in a label that nobody predicted.
        gated[cells] *= 0 if target.kind == "multilabel" else np.nan
    return gated


def _count(targets: Targets, ballots: Iterable[Ballot]) -> Tally:
    tallies = (Tally.of(targets, ballot) for ballot in ballots)
    total = next(tallies, None)
    if total is None:
        raise ValueError("A vote needs at least one ballot.")
    for tally in tallies:
        total += tally
    return total
