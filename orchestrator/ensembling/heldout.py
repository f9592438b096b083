"""Scoring the saved ensemble, and what it is compared with, on the held-out splits."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from orchestrator.ensembling.choice import Choice
from orchestrator.ensembling.tfidf import Tfidf
from orchestrator.rows import Rows
from orchestrator.serving.ensemble import Ensemble, ballots
from orchestrator.serving.models import Answers
from orchestrator.targets import Matrix, Targets
from orchestrator.voting.intervals import bootstrap_intervals
from orchestrator.voting.metrics import Scores, score_targets
from orchestrator.voting.votes import hard_vote, soft_vote
from orchestrator.workspace.sweeps import Sweep


@dataclass(frozen=True)
class Measured:
    precision: float
    recall: float
    score: float
    # None for a mean over several models.
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class SplitResult:
    truth: Matrix
    # The ensemble's, ungated.
    decisions: Matrix
    scores: dict[str, Scores]
    # By system, then by target.
    systems: dict[str, dict[str, Measured]]
    # The other systems' decisions.
    comparisons: dict[str, Matrix]


def score_split(
    ensemble: Ensemble, sweep: Sweep, choice: Choice, rows: Rows, advance: Callable[[int], None]
) -> SplitResult:
    targets = sweep.targets
    answers: Answers = {}
    for places, some in ensemble.answers(rows.texts):
        for model, matrix in some.items():
            answers.setdefault(model, np.empty_like(rows.labels))[places] = matrix
        advance(len(places))
    decisions = {
        "hard_vote": hard_vote(targets, ballots(choice.members, answers)).decisions,
        "soft_vote": soft_vote(targets, ballots(choice.members, answers)).decisions,
        "best_trial": hard_vote(targets, ballots(choice.best_single, answers)).decisions,
        "tfidf": Tfidf(sweep).baseline(rows.texts),
    }
    systems = {
        name: measure(targets, rows.labels, each, sweep.design.seed) for name, each in decisions.items()
    }
    systems["one_model"] = _one_model(targets, rows.labels, choice, answers)
    voted = decisions.pop("hard_vote")
    return SplitResult(rows.labels, voted, score_targets(targets, rows.labels, voted), systems, decisions)


def measure(targets: Targets, truth: Matrix, decisions: Matrix, seed: int) -> dict[str, Measured]:
    intervals = bootstrap_intervals(targets, truth, decisions, seed)
    return {
        name: Measured(scores.precision, scores.recall, scores.score, *intervals[name])
        for name, scores in score_targets(targets, truth, decisions).items()
    }


def _one_model(targets: Targets, truth: Matrix, choice: Choice, answers: Answers) -> dict[str, Measured]:
    """The best trial's fold models one at a time, averaged: what voting across folds is measured against."""
    by_target: dict[str, list[Scores]] = {}
    for fold in sorted(set.intersection(*(set(choice.voting_folds(each)) for each in choice.best_single))):
        own = {model: matrix for model, matrix in answers.items() if model[1] == fold}
        decisions = hard_vote(targets, ballots(choice.best_single, own)).decisions
        for name, scores in score_targets(targets, truth, decisions).items():
            by_target.setdefault(name, []).append(scores)
    return {
        name: Measured(
            *(fmean(getattr(each, part) for each in folds) for part in ("precision", "recall", "score"))
        )
        for name, folds in by_target.items()
    }
