"""Labels and decisions under other targets, so that two models, or a model and a file, can be compared."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from orchestrator.plugins import is_plugin
from orchestrator.targets import Matrix, Target, Targets, label_key
from orchestrator.voting.hierarchy import is_gated
from orchestrator.voting.intervals import Difference, paired_draws, paired_test
from orchestrator.voting.metrics import score_targets


def widened(targets: Targets, more: Mapping[str, Iterable[str]]) -> Targets:
    """The scored targets, each with those of `more` labels that it lacks after its own."""
    found: dict[str, Target] = {}
    for target in targets.scored:
        spelled = {label_key(label): label for label in target.labels}
        for label in more.get(target.name, ()):
            spelled.setdefault(label_key(label), label)
        own = replace(target, labels=tuple(spelled.values()), parent=None, when=(), under=(), descriptions=())
        if own.labels != target.labels:
            # A user's metric may have a cost for each of the labels that it knows.
            own = plainly_scored(replace(own, kind="multiclass") if target.kind == "binary" else own)
        if is_gated(targets, target):
            parent = targets[str(target.parent)]
            # Nothing says that a child cannot apply under a new label of its parent.
            when = (*target.when, *found[parent.name].labels[len(parent.labels) :])
            under = target.under and (*target.under, *[when] * (len(own.labels) - len(target.labels)))
            own = replace(own, parent=parent.name, when=when, under=under)
        found[target.name] = own
    return Targets(tuple(found.values()))


def plainly_scored(target: Target) -> Target:
    return replace(target, metric="macro_f1", metric_parameters="{}") if is_plugin(target.metric) else target


def counterparts(ours: Targets, theirs: Targets) -> dict[str, Target]:
    """For each of our targets, theirs of that name, or their only one, if the two share a label."""
    alone = len(ours.scored) == len(theirs.scored) == 1
    return {
        target.name: other
        for target in ours.scored
        for other in theirs.scored
        if (alone or label_key(target.name) == label_key(other.name))
        and (target.kind == "multilabel") == (other.kind == "multilabel")
        and not set(map(label_key, target.labels)).isdisjoint(map(label_key, other.labels))
    }


def relabelled(matrix: Matrix, source: Targets, wider: Targets, lacking: float = 0) -> Matrix:
    """A label that `source` does not have is `lacking`, and a target that it does not have is NaN."""
    moved = np.full((len(matrix), wider.width), np.nan, dtype=np.float32)
    for name, old in counterparts(wider, source).items():
        target, block = wider[name], old.per_label(matrix[:, source.columns(old)])
        new = np.full(len(matrix), lacking if target.kind == "multilabel" else 0) + 0 * block[:, 0]
        places = {label_key(label): at for at, label in enumerate(old.labels)}
        own = [places.get(label_key(label), -1) for label in target.labels]
        moved[:, wider.columns(target)] = np.column_stack([block, new])[:, own[-target.width :]]
    return moved


def compared(
    targets: Targets, truth: Matrix, ours: Matrix, other: Targets, theirs: Matrix, seed: int = 0
) -> dict[str, tuple[float, Difference]]:
    """By target: the other model's score, and ours less that. `theirs` are decisions under `other`."""
    wider = widened(targets, {name: each.labels for name, each in counterparts(targets, other).items()})
    truth = relabelled(truth, targets, wider, lacking=np.nan)
    both = {"ours": relabelled(ours, targets, wider), "theirs": relabelled(theirs, other, wider)}
    our_scores, their_scores = (score_targets(wider, truth, each) for each in both.values())
    draws = paired_draws(wider, truth, both, seed)
    return {
        name: (
            each.score,
            paired_test(our_scores[name].score - each.score, draws["ours"][name], draws["theirs"][name]),
        )
        for name, each in their_scores.items()
        if name in our_scores
    }
