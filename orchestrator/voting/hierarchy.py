"""What a parent's vote rules out for its children, and children scored end to end."""

from dataclasses import replace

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


def branches(targets: Targets, target: Target) -> Matrix | None:
    """In a category tree, 1 where a parent's label (row) has a class of `target` (column) under it.

    A label with no class under it rules out the whole child, which is left to gating, so it has them all.
    """
    if not target.under or target.parent is None:
        return None
    table = np.array([[label in above for above in target.under] for label in targets[target.parent].labels])
    return np.asarray(table | ~table.any(axis=1, keepdims=True), dtype=np.float32)


def ruled_out_classes(targets: Targets, target: Target, decisions: Matrix) -> Mask:
    """By row and class. A parent that was not predicted rules nothing out."""
    if (table := branches(targets, target)) is None:
        return np.zeros((1, target.width), dtype=bool)
    parent = targets[str(target.parent)]
    return np.asarray(parent.per_label(decisions[:, targets.columns(parent)]) @ table == 0)


def is_gated(targets: Targets, target: Target) -> bool:
    return target.parent is not None and not targets[target.parent].auxiliary


def end_to_end(
    targets: Targets, target: Target, truth: Matrix, decisions: Matrix
) -> tuple[Targets, Matrix, Matrix]:
    """A child as a multi-label target of its own, with its truth and decisions, to be scored like any other.

    A row that the ancestors rule out has none of its labels. So a row that their votes wrongly rule out
    is a miss, and one that they wrongly let in is a false alarm. Under MCC a single-label child
    gains a class for such rows instead, since MCC pools a multi-label target's cells.
    """
    columns = targets.columns(target)
    scored = slice(1, 2) if target.metric == "f1" else slice(None)

    def gated(matrix: Matrix) -> Matrix:
        block = target.per_label(matrix[:, columns])[:, scored]
        return np.where(excluded_rows(targets, target, matrix)[:, None], np.float32(0), block)

    metric = "macro_f1" if target.metric == "f1" else target.metric
    labels, blocks = target.labels[scored], [gated(truth), gated(decisions)]
    alone = Target(target.name, "multilabel", labels, metric, metric_parameters=target.metric_parameters)
    if metric == "mcc" and target.kind != "multilabel":
        alone = replace(alone, kind="multiclass", labels=(*alone.labels, ""))
        blocks = [np.column_stack([block, 1 - block.sum(axis=1)]) for block in blocks]
    return Targets((alone,)), blocks[0], blocks[1]
