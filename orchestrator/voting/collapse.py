"""Models that learnt nothing."""

import numpy as np

from orchestrator.targets import Matrix, Targets
from orchestrator.voting.thresholds import Vector, decide


def is_collapsed(targets: Targets, probabilities: Matrix, thresholds: Vector) -> bool:
    """Whether one model gives all these rows the same decision in every scored column it predicts."""
    decisions = decide(targets, probabilities, thresholds)
    return not np.any((decisions == 0).any(axis=0) & (decisions == 1).any(axis=0))
