"""Child targets as `predict` writes them, where their ancestors' mistakes are theirs too."""

import numpy as np

from orchestrator.targets import Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows


def is_gated(targets: Targets, target: Target) -> bool:
    return target.parent is not None and not targets[target.parent].auxiliary


def end_to_end(
    targets: Targets, target: Target, truth: Matrix, decisions: Matrix
) -> tuple[Targets, Matrix, Matrix]:
    """A child as a multi-label target of its own, with its truth and decisions, to be scored like any other.

    A row that the ancestors rule out has none of its labels. So a row that their votes wrongly rule out
    is a miss, and one that they wrongly let in is a false alarm.
    """
    columns = targets.columns(target)
    scored = slice(1, 2) if target.kind == "binary" and target.metric == "f1" else slice(None)

    def gated(matrix: Matrix) -> Matrix:
        block = target.per_label(matrix[:, columns])[:, scored]
        return np.where(excluded_rows(targets, target, matrix)[:, None], np.float32(0), block)

    return (
        Targets((Target(target.name, "multilabel", target.labels[scored]),)),
        gated(truth),
        gated(decisions),
    )
