"""A trial's score from the folds that it has finished, and what it adds to the vote."""

import heapq
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.ranking import scores_of
from orchestrator.voting.thresholds import is_collapsed
from orchestrator.voting.votes import soft_vote

LEADERS = 3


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


class Leaders:
    """The best trials' vote. Their thresholds are fitted once, as the leaders seldom change."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._tuners: dict[int, Tuner] = {}

    def vote_gain(self, trial: Trial, others: Iterable[Trial]) -> float:
        """How the cross-fitted vote of the best `others` changes when a complete `trial` joins it.

        The vote is soft, since a hard one swings with whether its voters are odd or even in number.
        """
        usable = (other for other in others if other.usable)
        leaders = heapq.nlargest(LEADERS, usable, key=lambda other: other.history[-1])
        if not leaders:
            return 0.0
        sweep = self._sweep
        self._tuners = {
            each.number: self._tuners.get(each.number) or _tuner(sweep, each.number, each.folds_done)
            for each in (*leaders, trial)
        }
        targets, truth = sweep.targets, self._tuners[trial.number].truth
        ballots = [tuner.ballot() for tuner in self._tuners.values()]
        before, after = (
            mean_score(score_targets(targets, truth, soft_vote(targets, voters).decisions, given_only=True))
            for voters in (ballots[:-1], ballots)
        )
        return after - before


def _tuner(sweep: Sweep, number: int, folds: int) -> Tuner:
    rows = sweep.folds < folds
    truth, probabilities = sweep.train.labels[rows], sweep.out_of_fold(number, folds)
    return Tuner(sweep.targets, truth, probabilities, sweep.folds[rows], sweep.design.threshold)
