"""How each trial does on its own: its thresholds, and its place among the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from orchestrator.errors import UserError
from orchestrator.targets import Mask, Target, Targets
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.metrics import Scores
from orchestrator.voting.thresholds import Vector

Per = Literal["task", "target", "label"]


@dataclass(frozen=True)
class Question:
    """The least that a trial can predict: a single-label target, or one label of a multi-label one."""

    target: Target
    columns: tuple[int, ...]
    label: str | None = None

    @property
    def weight(self) -> float:
        """Its part in its target's score."""
        return len(self.columns) / self.target.width

    def score(self, scores: Mapping[str, Scores]) -> float:
        found = scores.get(self.target.name)
        if found is None:
            return 0.0
        if self.label is None:
            return found.score
        return found.per_label[self.label].f1 if self.label in found.per_label else 0.0

    def __str__(self) -> str:
        target = f"target {self.target.name!r}"
        return target if self.label is None else f"label {self.label!r} of {target}"


@dataclass(frozen=True, eq=False)
class Standing:
    trial: int
    thresholds: Vector
    # Cross-fitted. Only the questions that the trial predicts.
    scores: dict[Question, float]


def contests(targets: Targets, per: Per) -> list[list[Question]]:
    """The sets of questions that each get their own members, parents first."""
    by_target = [_questions(targets, target) for target in targets.scored]
    every = [question for questions in by_target for question in questions]
    return {"task": [every], "target": by_target, "label": [[question] for question in every]}[per]


def standing_of(trial: int, tuner: Tuner, rows: Mask | None = None) -> Standing:
    [questions] = contests(tuner.targets, "task")
    scores, absent = tuner.scores(rows), np.all(np.isnan(tuner.probabilities), axis=0)
    own = {question: question.score(scores) for question in questions if not absent[question.columns[0]]}
    return Standing(trial, tuner.thresholds(rows), own)


def cover(questions: Sequence[Question], standings: Sequence[Standing]) -> list[Standing]:
    """The best trial, and as many more as it takes to give every question a voter."""
    chosen = []
    left = list(questions)
    while left:
        worth = {
            standing: sum(question.weight * standing.scores[question] for question in answered)
            for standing in standings
            if (answered := [question for question in left if question in standing.scores])
        }
        if not worth:
            raise UserError(
                f"No usable trial predicts {', '.join(map(str, left))}. "
                "Sweep more trials, with a search space that trains on it."
            )
        chosen.append(max(worth, key=worth.__getitem__))
        left = [question for question in left if question not in chosen[-1].scores]
    return chosen


def rank(questions: Sequence[Question], standings: Sequence[Standing]) -> list[Standing]:
    """The trials that answer any of `questions`, best first.

    Each is judged by how far it falls short of the best on what it answers. That is the order of their
    scores when all answer everything, and otherwise gives no credit for picking an easy target.
    """
    best = {question: max(each.scores.get(question, 0.0) for each in standings) for question in questions}
    shortfalls = {
        standing: sum(question.weight * (best[question] - standing.scores[question]) for question in answered)
        / sum(question.weight for question in answered)
        for standing in standings
        if (answered := [question for question in questions if question in standing.scores])
    }
    return sorted(shortfalls, key=shortfalls.__getitem__)


def _questions(targets: Targets, target: Target) -> list[Question]:
    columns = tuple(range(targets.width)[targets.columns(target)])
    if target.kind != "multilabel":
        return [Question(target, columns)]
    return [Question(target, (column,), label) for column, label in zip(columns, target.labels, strict=True)]
