"""Each target's label counts, and a line that describes it."""

import numpy as np

from orchestrator.corpus.labels import excluded
from orchestrator.corpus.wording import first_few, quoted
from orchestrator.rows import Rows
from orchestrator.targets import Target, Targets

KIND_WORDS = {"binary": "binary", "multiclass": "multi-class", "multilabel": "multi-label"}


def label_counts(targets: Targets, rows: Rows) -> dict[str, dict[str, int]]:
    counts = {}
    for target in targets:
        totals = (target.per_label(rows.labels[:, targets.columns(target)]) == 1).sum(axis=0)
        counts[target.name] = dict(zip(target.labels, totals.tolist(), strict=True))
    return counts


def without_negatives(targets: Targets, target: Target, rows: Rows) -> dict[str, bool]:
    """A multi-label target's labels with no negative row, and whether blanks may be the cause."""
    if target.kind != "multilabel":
        return {}
    block = rows.labels[~excluded(targets, target, rows.labels), targets.columns(target)]
    lacking = (block == 1).any(axis=0) & ~(block == 0).any(axis=0)
    missing = np.isnan(block)
    # Where there are negatives at all, a row with no label is just unlabelled.
    blanks = missing[~missing.all(axis=1)] if (block == 0).any() else missing
    return {target.labels[index]: bool(blanks[:, index].any()) for index in np.flatnonzero(lacking)}


def target_lines(targets: Targets) -> list[str]:
    """A line for each target, with its kind, labels, metric and parent."""
    return [f"{target.name}: {_traits(target)}." for target in targets]


def _traits(target: Target) -> str:
    noun = "labels" if target.kind == "multilabel" else "classes"
    size = "" if target.kind == "binary" else f", {len(target.labels):,} {noun}"
    metric = f"F1 of {quoted(target.labels[-1])}" if target.metric == "f1" else "macro-F1"
    traits = [
        f"{KIND_WORDS[target.kind]}{size} ({first_few(target.labels, 8)})",
        "auxiliary" if target.auxiliary else f"scored by {metric}",
    ]
    if target.parent:
        traits.append(f"where {target.parent} is {' or '.join(target.when)}")
    return ", ".join(traits)
