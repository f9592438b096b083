"""Ranking trials by their cross-fitted scores, on a whole task or on each target or label."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from orchestrator.errors import UserError
from orchestrator.metrics import ratio
from orchestrator.targets import Mask, Matrix, Target, Targets
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.metrics import BY_LABEL, Scores
from orchestrator.voting.thresholds import (
    Vector,
)

Per = Literal["task", "target", "label"]


@dataclass(frozen=True)
class ScoringUnit:
    """The least that a trial can predict: a single-label target, or one label of a multi-label one."""

    target: Target
    columns: tuple[int, ...]
    label: str | None = None

    @property
    def weight(self) -> float:
        """Its part in its target's score."""
        return len(self.columns) / self.target.width

    def score(self, scores: Mapping[str, Scores]) -> float:
        """Where the metric does not split by label, each label has the whole target's score."""
        found = scores.get(self.target.name)
        if found is None:
            return 0.0
        if self.label is None or self.target.metric not in BY_LABEL:
            return found.score
        return found.per_label[self.label].f1 if self.label in found.per_label else 0.0

    def __str__(self) -> str:
        target = f"target {self.target.name!r}"
        return target if self.label is None else f"label {self.label!r} of {target}"


@dataclass(frozen=True, eq=False)
class TrialScores:
    trial: int
    thresholds: Vector
    # Cross-fitted. Only the scoring units that the trial predicts.
    scores: dict[ScoringUnit, float]
    # Trials of one family tend to make the same mistakes.
    family: Hashable = None


def selection_groups(targets: Targets, per: Per) -> list[list[ScoringUnit]]:
    """The sets of scoring units that each get their own members, parents first."""
    by_target = [_units(targets, target) for target in targets.scored]
    every = [unit for units in by_target for unit in units]
    return {"task": [every], "target": by_target, "label": [[unit] for unit in every]}[per]


def scores_of(trial: int, tuner: Tuner, rows: Mask | None = None) -> TrialScores:
    [units] = selection_groups(tuner.targets, "task")
    scores, absent = tuner.scores(rows), np.all(np.isnan(tuner.probabilities), axis=0)
    weights = _label_weights(tuner.targets, tuner.truth, rows)
    own = {
        unit: unit.score(scores) * weights[unit.columns[0]] for unit in units if not absent[unit.columns[0]]
    }
    return TrialScores(trial, tuner.thresholds(rows), own)


def cover(units: Sequence[ScoringUnit], all_scores: Sequence[TrialScores]) -> list[TrialScores]:
    """The best trial, and as many more as it takes to give every scoring unit a voter."""
    chosen = []
    left = list(units)
    # Where scores are below zero, predicting less must not count as an advantage.
    floor = {unit: min([0.0, *(each.scores.get(unit, 0.0) for each in all_scores)]) for unit in units}
    while left:
        objective = {
            trial_scores: sum(unit.weight * (trial_scores.scores[unit] - floor[unit]) for unit in answered)
            for trial_scores in all_scores
            if (answered := [unit for unit in left if unit in trial_scores.scores])
        }
        if not objective:
            raise UserError(
                f"No usable trial predicts {', '.join(map(str, left))}. "
                "Sweep more trials, with a search space that trains on it."
            )
        chosen.append(max(objective, key=objective.__getitem__))
        left = [unit for unit in left if unit not in chosen[-1].scores]
    return chosen


def rank(units: Sequence[ScoringUnit], all_scores: Sequence[TrialScores]) -> list[TrialScores]:
    """The trials that answer any of `units`, best first.

    Each is judged by how far it falls short of the best on what it answers. That is the order of their
    scores when all answer everything, and otherwise gives no credit for picking an easy target.
    """
    best = {unit: max(each.scores.get(unit, -np.inf) for each in all_scores) for unit in units}
    shortfalls = {
        trial_scores: sum(unit.weight * (best[unit] - trial_scores.scores[unit]) for unit in answered)
        / sum(unit.weight for unit in answered)
        for trial_scores in all_scores
        if (answered := [unit for unit in units if unit in trial_scores.scores])
    }
    return sorted(shortfalls, key=shortfalls.__getitem__)


def shortlist(
    units: Sequence[ScoringUnit], all_scores: Sequence[TrialScores], taken: Sequence[TrialScores], size: int
) -> list[TrialScores]:
    """The rivals for a place beside those `taken`: the very best, and then the best of each other family."""
    ranked = [each for each in rank(units, all_scores) if each not in taken]
    firsts: dict[Hashable, TrialScores] = {}
    for each in (*taken, *ranked):
        firsts.setdefault(each.family, each)
    unlike = (each for each in ranked if firsts[each.family] is each)
    chosen = list(dict.fromkeys([*ranked[: size // 2], *unlike, *ranked]))[:size]
    return [each for each in ranked if each in chosen]


def _label_weights(targets: Targets, truth: Matrix, rows: Mask | None) -> list[float]:
    """By column. They make the mean of a target's units its score."""
    weights = np.ones(targets.width)
    for target in targets.scored:
        if target.kind == "multilabel" and target.metric == "weighted_f1":
            columns = targets.columns(target)
            support = (truth[slice(None) if rows is None else rows, columns] == 1).sum(axis=0)
            weights[columns] = target.width * ratio(support, support.sum())
    return list(map(float, weights))


def _units(targets: Targets, target: Target) -> list[ScoringUnit]:
    columns = tuple(range(targets.width)[targets.columns(target)])
    if target.kind != "multilabel":
        return [ScoringUnit(target, columns)]
    return [
        ScoringUnit(target, (column,), label) for column, label in zip(columns, target.labels, strict=True)
    ]
