"""Targets and matrices that the voting tests share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from orchestrator.targets import Target, Targets
from orchestrator.voting.selection import Selector

NAN = np.nan

BINARY = Targets((Target("spam", "binary", ("no", "yes"), "f1"),))
BINARY_MACRO = Targets((Target("spam", "binary", ("no", "yes")),))
CLASSES = Targets((Target("topic", "multiclass", ("a", "b", "c")),))
LABELS = Targets((Target("tags", "multilabel", ("x", "y", "z")),))
FAMILY = Targets((*BINARY, Target("tags", "multilabel", ("x", "y"), parent="spam", when=("yes",))))
CHAIN = Targets(
    (
        Target("offensive", "binary", ("no", "yes")),
        Target("aimed", "binary", ("aimed", "unaimed"), parent="offensive", when=("yes",)),
        Target("victim", "multiclass", ("person", "group", "other"), parent="aimed", when=("aimed",)),
    )
)

quickly = settings(derandomize=True, max_examples=25, deadline=None, database=None)
seeds = st.integers(0, 2**32 - 1)


def matrix(*rows):
    return np.array(rows, dtype=np.float32)


def column(*values):
    return matrix(*values)[:, None]


def halves(targets):
    return np.full(targets.width, 0.5, dtype=np.float32)


def random_labels(targets, generator, rows, rate=0.3):
    blocks = [
        np.eye(target.width)[generator.integers(target.width, size=rows)]
        if target.kind == "multiclass"
        else generator.random((rows, target.width)) < rate
        for target in targets
    ]
    return np.hstack(blocks).astype(np.float32)


def noisy(truth, generator, signal=1.0):
    """Probabilities that lean towards `truth`; with no signal, pure noise."""
    logits = signal * (2 * truth - 1) + generator.normal(size=truth.shape)
    return (1 / (1 + np.exp(-logits))).astype(np.float32)


def choose_members(targets, truth, candidates, rule, parts=None):
    return Selector(targets, truth, candidates, parts).members(rule)
