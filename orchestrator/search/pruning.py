"""When a trial is not worth its remaining folds."""

from collections.abc import Iterable
from statistics import median

from orchestrator.workspace.records import Trial

LEAST_PEERS = 4


def should_prune(trial: Trial, others: Iterable[Trial], folds: int) -> bool:
    """Whether it is behind the median complete trial on the very same rows."""
    # One fold in five is too noisy to judge by.
    if trial.folds_done < (2 if folds > 3 else 1) or trial.folds_done >= folds:
        return False
    step = trial.folds_done - 1
    peers = [other.history[step] for other in others if other.state == "complete"]
    return len(peers) >= LEAST_PEERS and trial.history[step] < median(peers)
