"""Category trees: a multi-class child whose classes each belong under some of its parent's labels."""

from dataclasses import replace

import numpy as np

from orchestrator.targets import Matrix, Target, Targets


def with_trees(targets: Targets, labels: Matrix, notes: list[str]) -> Targets:
    """Adds a note for each tree that the training rows show."""
    found = Targets(tuple(replace(target, under=_under(targets, target, labels)) for target in targets))
    notes += [
        f"The classes of {target.name} form a tree under {target.parent}: a prediction takes only a class "
        "that the training rows have under the predicted parent."
        for target in found
        if target.under
    ]
    return found


def _under(targets: Targets, target: Target, labels: Matrix) -> tuple[tuple[str, ...], ...]:
    if target.kind != "multiclass" or target.parent is None or len(target.when) < 2:
        return ()
    parent = targets[target.parent]
    above, own = (
        np.nan_to_num(each.per_label(labels[:, targets.columns(each)])) for each in (parent, target)
    )
    together = own.T @ above > 0
    # Most, not all: a class such as "other" may be under several.
    if parent.auxiliary or np.mean(together.sum(axis=1) == 1) <= 0.5:
        return ()
    return tuple(
        tuple(parent.labels[place] for place in np.flatnonzero(row)) or target.when for row in together
    )
