"""A trial's score from the folds that it has finished, and what it adds to the vote."""

import heapq
import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.intervals import paired_draws
from orchestrator.voting.metrics import mean_score, score_scale, score_targets
from orchestrator.voting.ranking import scores_of
from orchestrator.voting.thresholds import is_collapsed
from orchestrator.voting.votes import Ballot, Tally, soft_vote

MOST_VOTES = 7
# Enough for a standard error.
RESAMPLES = 100
LEAST_ERROR = 0.002


def with_next_fold(sweep: Sweep, trial: Trial) -> Trial:
    """`trial` once its next fold is stored. It is scored on all its folds together."""
    done = trial.folds_done + 1
    tuner, folds = _tuner(sweep, trial.number, done), sweep.folds[sweep.folds < done]
    scores, thresholds = tuner.scores(), tuner.thresholds()
    by_fold = (tuner.probabilities[folds == fold] for fold in range(done))
    return replace(
        trial,
        state="complete" if done == sweep.design.validated_folds else "running",
        history=(*trial.history, mean_score(scores)),
        target_scores={name: each.score for name, each in scores.items()},
        collapsed_folds=tuple(
            fold for fold, own in enumerate(by_fold) if is_collapsed(sweep.targets, own, thresholds)
        ),
    )


def rescored(sweep: Sweep, trial: Trial) -> Trial:
    """`trial` with cross-fitted scores, from its stored folds."""
    again = replace(trial, history=(), cross_fitted=True)
    for _ in trial.history:
        again = with_next_fold(sweep, again)
    store_column_scores(sweep, trial)
    return replace(again, state=trial.state)


def store_column_scores(sweep: Sweep, trial: Trial) -> None:
    """A trial's record has no score for each label of a multi-label target, by which weights are kept."""
    if trial.state == "complete" and any(target.kind == "multilabel" for target in sweep.targets.scored):
        sweep.save_column_scores(trial.number, column_scores(sweep, trial))


def column_scores(sweep: Sweep, trial: Trial) -> list[float]:
    trial_scores = scores_of(trial.number, _tuner(sweep, trial.number, trial.folds_done))
    found = {unit.columns[0]: score for unit, score in trial_scores.scores.items()}
    return [found.get(each, 0.0) for each in range(sweep.targets.width)]


class StandingVote:
    """The best vote that the search has seen, kept up one trial at a time.

    It is soft, since a hard one swings with whether its voters are odd or even in number.
    """

    def __init__(self, sweep: Sweep, trials: Iterable[Trial]) -> None:
        """Of the stored `trials`, only those that changed the vote are offered to it again."""
        self._sweep = sweep
        usable = [trial for trial in trials if trial.usable]
        kept = [*usable[:1], *heapq.nlargest(1, usable, key=lambda trial: trial.history[-1])]
        self._unheard = [trial for trial in usable if trial.vote_gain > 0 or trial in kept]
        # By trial number.
        self._ballots: dict[int, Ballot] = {}
        self._score = -math.inf
        self._error: float | None = None

    @property
    def members(self) -> Collection[int]:
        self._catch_up()
        return self._ballots.keys()

    @property
    def error(self) -> float:
        """The standard error of its score. It is never 0, though the score be perfect."""
        self._catch_up()
        if self._error is None:
            targets, truth = self._sweep.targets, self._truth
            self._error = LEAST_ERROR * score_scale(targets, truth)
            if self._ballots:
                decisions = soft_vote(targets, self._ballots.values()).decisions
                [draws] = paired_draws(targets, truth, {"": decisions}, 0, RESAMPLES).values()
                self._error = max(self._error, float(np.mean(list(draws.values()), axis=0).std()))
        return self._error

    def offer(self, trial: Trial) -> float:
        """What the cross-fitted score gains as a trial joins, takes a member's vote, or wins alone."""
        self._catch_up()
        targets, ballots, number = self._sweep.targets, self._ballots, trial.number
        own = _tuner(self._sweep, number, trial.folds_done).ballot()
        votes = {member: int(ballot.votes) for member, ballot in ballots.items()}
        options = [{number: 1}]
        if ballots:
            room = MOST_VOTES - sum(votes.values())
            options += [votes | {number: more} for more in (1, 2) if more <= room]
            options += [votes | {member: votes[member] - 1, number: 1} for member in votes]
        tallies = {
            member: Tally.of(targets, replace(ballot, votes=1))
            for member, ballot in (ballots | {number: own}).items()
        }

        def score(option: dict[int, int]) -> float:
            tally = reduce(add, (tallies[member] * count for member, count in option.items() if count))
            return mean_score(score_targets(targets, self._truth, tally.decisions(targets, soft=True), True))

        best, chosen = max(((score(option), option) for option in options), key=lambda pair: pair[0])
        if best <= self._score:
            return 0.0
        gain = best - self._score if ballots else 0.0
        ballots[number], self._score, self._error = own, best, None
        self._ballots = {
            member: replace(ballots[member], votes=count) for member, count in chosen.items() if count
        }
        return gain

    @cached_property
    def _truth(self) -> Matrix:
        return self._sweep.train.labels[self._sweep.validated]

    def _catch_up(self) -> None:
        """Put off until the vote is needed, since a call may start no trial."""
        unheard, self._unheard = self._unheard, []
        for trial in unheard:
            self.offer(trial)


def _tuner(sweep: Sweep, number: int, folds: int) -> Tuner:
    rows = sweep.folds < folds
    truth, probabilities = sweep.train.labels[rows], sweep.out_of_fold(number, folds)
    return Tuner(sweep.targets, truth, probabilities, sweep.folds[rows], sweep.design.threshold)
