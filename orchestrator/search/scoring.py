"""A trial's score from the folds that it has finished, and what it adds to the vote."""

import heapq
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.voting.collapse import is_collapsed
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.thresholds import decide, trial_thresholds
from orchestrator.voting.votes import Ballot, soft_vote
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep

LEADERS = 3


def with_next_fold(sweep: Sweep, trial: Trial) -> Trial:
    """`trial` once its next fold is stored. Thresholds are fitted on all its folds together."""
    done, targets = trial.folds_done + 1, sweep.targets
    rows = sweep.folds < done
    truth, folds = sweep.train.labels[rows], sweep.folds[rows]
    probabilities = sweep.out_of_fold(trial.number, done)
    thresholds = trial_thresholds(targets, truth, probabilities, sweep.design.threshold)
    scores = score_targets(targets, truth, decide(targets, probabilities, thresholds))
    return replace(
        trial,
        state="complete" if done == sweep.design.validated_folds else "running",
        history=(*trial.history, mean_score(scores)),
        target_scores={name: each.score for name, each in scores.items()},
        collapsed_folds=tuple(
            fold for fold in range(done) if is_collapsed(targets, probabilities[folds == fold], thresholds)
        ),
    )


def vote_gain(sweep: Sweep, trial: Trial, others: Iterable[Trial]) -> float:
    """How the vote of the best `others` changes when a complete `trial` joins it.

    The vote is soft, since a hard one swings with whether its voters are odd or even in number.
    """
    usable = (other for other in others if other.usable)
    leaders = heapq.nlargest(LEADERS, usable, key=lambda other: other.history[-1])
    if not leaders:
        return 0.0
    targets, truth = sweep.targets, sweep.train.labels[sweep.validated]
    ballots = [
        Ballot(probabilities, trial_thresholds(targets, truth, probabilities, sweep.design.threshold))
        for probabilities in (sweep.out_of_fold(each.number, each.folds_done) for each in (*leaders, trial))
    ]
    before, after = (
        mean_score(score_targets(targets, truth, soft_vote(targets, voters).decisions))
        for voters in (ballots[:-1], ballots)
    )
    return after - before
