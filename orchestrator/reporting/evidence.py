"""The rows that an ensemble is judged on: the training rows out of fold, and each held-out split."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from orchestrator.ensembling.heldout import Breakdown, Measured
from orchestrator.ensembling.result import Result
from orchestrator.targets import Matrix
from orchestrator.voting.intervals import Difference, Draws, paired_draws, paired_test, score_intervals
from orchestrator.voting.metrics import Scores, score_targets

RIVALS = {"best_trial": "the best single trial", "tfidf": "the TF-IDF baseline"}


@dataclass(frozen=True)
class RivalComparison:
    """The saved vote against a rival."""

    rival: str
    overall: Difference
    by_target: dict[str, Difference]
    identical: bool

    @property
    def outcome(self) -> str:
        return self.overall.outcome

    @property
    def sentence(self) -> str:
        rival, gap = RIVALS[self.rival], self.overall.value
        mean = " on average" if len(self.by_target) > 1 else ""
        if self.identical:
            return f"The vote gives the same labels as {rival}."
        if self.outcome != "unclear":
            margin = f"by {abs(gap):.3f}{mean}: more than chance explains"
            return f"The vote is {self.outcome} than {rival}, {margin}."
        if round(gap, 3) == 0:
            return f"The vote is level with {rival}{mean}."
        side = "ahead of" if gap > 0 else "behind"
        return f"The vote is {abs(gap):.3f} {side} {rival}{mean}, which could be chance."


@dataclass(frozen=True)
class Evidence:
    # None for the estimate.
    split: str | None
    truth: Matrix
    # By system.
    decisions: dict[str, Matrix]
    # By system, then by target.
    scores: dict[str, dict[str, Scores]]
    # By target, then by system.
    measured: dict[str, dict[str, Measured]]
    comparisons: list[RivalComparison]
    # The saved vote's, by target.
    breakdowns: dict[str, Breakdown]


def gather_evidence(result: Result, seed: int) -> list[Evidence]:
    """The estimate first. A held-out split keeps the intervals that `ensemble` printed."""
    choice = result.choice
    return [_evidence(result, None, choice.truth, choice.decisions, None, result.estimate, seed)] + [
        _evidence(
            result,
            split,
            outcome.truth,
            {choice.system: outcome.decisions, **outcome.comparisons},
            outcome.systems,
            outcome.breakdowns,
            seed,
        )
        for split, outcome in result.heldout.items()
    ]


def _evidence(
    result: Result,
    split: str | None,
    truth: Matrix,
    decisions: dict[str, Matrix],
    systems: dict[str, dict[str, Measured]] | None,
    breakdowns: dict[str, Breakdown],
    seed: int,
) -> Evidence:
    targets, saved = result.targets, result.choice.system
    scores = {system: score_targets(targets, truth, matrix) for system, matrix in decisions.items()}
    draws = paired_draws(targets, truth, decisions, seed)
    systems = systems or {
        system: {
            name: Measured(own[name].precision, own[name].recall, own[name].score, *interval)
            for name, interval in score_intervals(targets, truth, decisions[system], draws[system]).items()
        }
        for system, own in scores.items()
    }
    measured = {
        name: {system: systems[system][name] for system in result.titles if name in systems.get(system, {})}
        for name in scores[saved]
    }
    comparisons = [
        _compare(saved, rival, decisions, scores, draws) for rival in RIVALS if measured and scores.get(rival)
    ]
    return Evidence(split, truth, decisions, scores, measured, comparisons, breakdowns)


def _compare(
    saved: str,
    rival: str,
    decisions: dict[str, Matrix],
    scores: dict[str, dict[str, Scores]],
    draws: dict[str, dict[str, Draws]],
) -> RivalComparison:
    names = [name for name in scores[saved] if name in scores[rival]]

    def test(over: list[str]) -> Difference:
        observed = fmean(scores[saved][name].score - scores[rival][name].score for name in over)
        ours, theirs = (np.mean([draws[each][name] for name in over], axis=0) for each in (saved, rival))
        return paired_test(observed, ours, theirs)

    identical = np.array_equal(decisions[saved], decisions[rival], equal_nan=True)
    return RivalComparison(rival, test(names), {name: test([name]) for name in names}, identical)
