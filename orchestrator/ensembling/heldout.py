"""Scoring the saved ensemble, and what it is compared with, on the held-out splits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from orchestrator.corpus.copies import has_copy_in
from orchestrator.ensembling.answers import all_answers, keep_answers, kept_answers
from orchestrator.ensembling.candidates import tfidf_answers
from orchestrator.ensembling.choice import MemberChoice
from orchestrator.ensembling.shift import shift_warnings
from orchestrator.errors import DataWarning
from orchestrator.metrics import MetricError
from orchestrator.rows import Rows
from orchestrator.serving.ensemble import Answers, Ensemble, ballots
from orchestrator.serving.outside import Outside
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Mask, Matrix, Targets
from orchestrator.voting.hierarchy import end_to_end, is_gated
from orchestrator.voting.intervals import bootstrap_intervals
from orchestrator.voting.metrics import LabelScores, Scores, outcomes, score_targets
from orchestrator.voting.operating_points import Judged
from orchestrator.voting.votes import Ballot, hard_vote, soft_vote


@dataclass(frozen=True)
class Measured:
    precision: float
    recall: float
    score: float
    # None for a mean over several models.
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class ScoreOnRows:
    rows: int
    # None where there are no rows.
    score: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Breakdown(Measured):
    """One system's score on a target, and what it rests on. The fields are keys of the commands' JSON."""

    rows: int
    labels: dict[str, LabelScores]
    left_out: tuple[str, ...]
    # None unless a parent's vote gates the target, and the metric can score rows with no label.
    end_to_end: ScoreOnRows | None
    # None unless some of its rows are copies of training rows.
    without_copies: ScoreOnRows | None

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "left_out": list(self.left_out)}


@dataclass(frozen=True)
class SplitResult:
    truth: Matrix
    # The ensemble's, ungated.
    decisions: Matrix
    scores: dict[str, Scores]
    breakdowns: dict[str, Breakdown]
    # By system, then by target.
    systems: dict[str, dict[str, Measured]]
    # The other systems' decisions.
    comparisons: dict[str, Matrix]
    # The rows with a copy in training.
    copies: Mask
    judged: Judged | None = None
    # Where the score is far from the estimate, or below TF-IDF's. They may quote texts.
    shift: tuple[DataWarning, ...] = ()


def score_split(
    ensemble: Ensemble,
    sweep: Sweep,
    choice: MemberChoice,
    split: str,
    rows: Rows,
    advance: Callable[[int], None],
    outside: Outside | None = None,
) -> SplitResult:
    targets = sweep.targets
    if (answers := kept_answers(ensemble, sweep, rows.texts)) is None:
        answers = all_answers(ensemble, rows.texts, advance, outside)
        keep_answers(ensemble, sweep, rows.texts, answers)
    # A member has answered already, and the sweep may have dropped the weights that the ensemble holds.
    by_tfidf = [matrix for (number, _), matrix in answers.items() if number == choice.baseline.number]
    by_tfidf = by_tfidf or tfidf_answers(sweep, choice.baseline, rows.texts)
    decisions = {
        "hard_vote": hard_vote(targets, ballots(choice.members, answers)).decisions,
        "soft_vote": soft_vote(targets, ballots(choice.members, answers)).decisions,
        "best_trial": hard_vote(targets, ballots(choice.best_single, answers)).decisions,
        "tfidf": hard_vote(
            targets, (Ballot(each, choice.baseline_thresholds) for each in by_tfidf)
        ).decisions,
    }
    one_model = _one_model(targets, rows.labels, choice, answers)
    copies = training_copies(sweep, rows.texts)
    result = split_result(
        targets, rows.labels, decisions, one_model, copies, sweep.design.seed, choice.system
    )
    shift = shift_warnings(
        targets,
        split,
        sweep.train,
        rows,
        sweep.cleaning,
        out_of_fold=(choice.truth, choice.decisions[choice.system]),
        decisions=result.decisions,
        tfidf_decisions=decisions["tfidf"],
        seed=sweep.design.seed,
    )
    by_member = ((member, matrix) for (member, _), matrix in answers.items())
    probabilities = choice.calibrated.calibration.probabilities(targets, by_member)
    judged = Judged.of(targets, rows.labels, result.decisions, probabilities)
    return replace(result, judged=judged, shift=tuple(shift))


def split_result(
    targets: Targets,
    truth: Matrix,
    decisions: dict[str, Matrix],
    one_model: dict[str, Measured],
    copies: Mask,
    seed: int,
    saved: str = "hard_vote",
) -> SplitResult:
    """`decisions` are by system."""
    systems = {name: measure(targets, truth, each, seed) for name, each in decisions.items()}
    voted = decisions[saved]
    return SplitResult(
        truth,
        voted,
        score_targets(targets, truth, voted),
        break_down(targets, truth, voted, systems[saved], seed, copies),
        {**systems, "one_model": one_model},
        {name: each for name, each in decisions.items() if name != saved},
        copies,
    )


def training_copies(sweep: Sweep, texts: Sequence[str]) -> Mask:
    """Which texts are copies or near-copies of one that a member may have learnt from."""
    known = sweep.learnable.texts + (sweep.spare.texts if sweep.spare else ())
    return has_copy_in(texts, known, sweep.cleaning)


def measure(targets: Targets, truth: Matrix, decisions: Matrix, seed: int) -> dict[str, Measured]:
    intervals = bootstrap_intervals(targets, truth, decisions, seed)
    return {
        name: Measured(scores.precision, scores.recall, scores.score, *intervals[name])
        for name, scores in score_targets(targets, truth, decisions).items()
    }


def break_down(
    targets: Targets,
    truth: Matrix,
    decisions: Matrix,
    measured: dict[str, Measured],
    seed: int,
    copies: Mask | None = None,
) -> dict[str, Breakdown]:
    """Adds to what is `measured` of these decisions."""
    rows = _scored_rows(targets, truth, decisions)
    fresh = None
    if copies is not None and copies.any():
        # A user's metric may have no value on the few rows that are left.
        with suppress(MetricError):
            fresh = on_rows(targets, truth[~copies], decisions[~copies], seed)
    breakdowns = {}
    for name, scores in score_targets(targets, truth, decisions).items():
        gated = None
        if is_gated(targets, targets[name]):
            with suppress(MetricError):
                gated = on_rows(*end_to_end(targets, targets[name], truth, decisions), seed).get(name)
        rest = None if fresh is None else fresh.get(name, ScoreOnRows(0))
        breakdowns[name] = Breakdown(
            **asdict(measured[name]),
            rows=rows[name],
            labels=scores.per_label,
            left_out=scores.left_out,
            end_to_end=gated,
            without_copies=rest if rest and rest.rows < rows[name] else None,
        )
    return breakdowns


def _scored_rows(targets: Targets, truth: Matrix, decisions: Matrix) -> dict[str, int]:
    return {each.target.name: int(each.scored_rows.sum()) for each in outcomes(targets, truth, decisions)}


def on_rows(targets: Targets, truth: Matrix, decisions: Matrix, seed: int) -> dict[str, ScoreOnRows]:
    rows = _scored_rows(targets, truth, decisions)
    return {
        name: ScoreOnRows(rows[name], each.score, each.low, each.high)
        for name, each in measure(targets, truth, decisions, seed).items()
    }


def _one_model(
    targets: Targets, truth: Matrix, choice: MemberChoice, answers: Answers
) -> dict[str, Measured]:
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
