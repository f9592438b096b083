"""A trial's score from the folds that it has finished."""

from dataclasses import replace

from orchestrator.voting.collapse import is_collapsed
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.thresholds import decide, trial_thresholds
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep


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
