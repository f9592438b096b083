"""When a trial is stopped before its last fold."""

from collections.abc import Iterable
from statistics import median

from orchestrator.recipe import Recipe
from orchestrator.storage.records import Trial

LEAST_PEERS = 4
# In standard errors of a score on the folds that are done. A nearer trial may still help the vote.
FAR_BEHIND = 3


def should_prune(
    trial: Trial, others: Iterable[Trial], folds: int, error: float | None = None, by_family: bool = False
) -> bool:
    """Whether it is behind the median complete trial on the very same rows.

    A hurried search may never have enough trials for a median. It gives the standard `error` of a score on
    all folds, and also drops a trial that is far behind the best. `by_family` spares one that is merely
    unlike the leaders.
    """
    # One fold in five is too noisy to judge by, and a linear head's last folds cost next to nothing.
    # One fold from its end, a trial is mostly paid for, and may yet help the vote.
    first, last = (2, folds - 2) if folds > 3 else (1, folds - 1)
    if not isinstance(trial.recipe, Recipe) or not first <= trial.folds_done <= last:
        return False
    step, complete = trial.folds_done - 1, [other for other in others if other.state == "complete"]
    if error is not None and complete:
        margin = FAR_BEHIND * error * (folds / trial.folds_done) ** 0.5
        if trial.history[step] < max(other.history[step] for other in complete) - margin:
            return True
    peers = [
        other.history[step]
        for other in complete
        if isinstance(other.recipe, Recipe) and (other.recipe.family == trial.recipe.family or not by_family)
    ]
    return len(peers) >= LEAST_PEERS and trial.history[step] < median(peers)
