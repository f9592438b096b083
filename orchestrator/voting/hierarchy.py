"""Which rows a parent's vote rules out for its children."""

import numpy as np

from orchestrator.targets import Mask, Matrix, Target, Targets


def excluded_rows(targets: Targets, target: Target, decisions: Matrix) -> Mask:
    """The rows on which the decision for any ancestor rules `target` out.

    An auxiliary parent ends the chain, and a parent that was not predicted rules nothing out itself.
    """
    if target.parent is None or targets[target.parent].auxiliary:
        return np.zeros(len(decisions), dtype=bool)
    parent = targets[target.parent]
    decided = ~np.isnan(decisions[:, targets.columns(parent).start])
    return excluded_rows(targets, parent, decisions) | (decided & ~targets.allowed(target, decisions))
