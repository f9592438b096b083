"""When a trial is not worth its remaining folds."""

from collections.abc import Iterable
from statistics import median

from orchestrator.workspace.records import Trial

LEAST_PEERS = 4
# Well over what two folds differ by through chance alone.
FAR_BEHIND = 0.07


def should_prune(trial: Trial, others: Iterable[Trial], folds: int, hurried: bool = False) -> bool:
    """Whether it is behind the median complete trial on the very same rows.

    A `hurried` search may never have enough trials for a median, so it also drops one far behind the best.
    """
    # One fold in five is too noisy to judge by.
    if trial.folds_done < (2 if folds > 3 else 1) or trial.folds_done >= folds:
        return False
    step = trial.folds_done - 1
    peers = [other.history[step] for other in others if other.state == "complete"]
    if hurried and trial.history[step] < max(peers, default=0) - FAR_BEHIND:
        return True
    return len(peers) >= LEAST_PEERS and trial.history[step] < median(peers)
