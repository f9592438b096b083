"""Cutting rows into batches that need little padding."""

import numpy as np

from orchestrator.targets import Indices

# Sorting within a window, not a whole epoch, keeps a batch's company random from epoch to epoch.
BATCHES_PER_WINDOW = 50
TOKENS_PER_INFERENCE_BATCH = 2048


def training_batches(drawn: Indices, lengths: Indices, size: int, rng: np.random.Generator) -> list[Indices]:
    """Exactly the drawn rows, repeats included, in batches of similar length and in random order."""
    batches: list[Indices] = []
    for window in _cut(drawn, size * BATCHES_PER_WINDOW):
        batches += _cut(window[np.argsort(lengths[window], kind="stable")], size)
    return [batches[index] for index in rng.permutation(len(batches))]


def inference_batches(rows: Indices, lengths: Indices) -> list[Indices]:
    """The rows from the longest down, so that too little memory shows at once."""
    ordered = rows[np.argsort(-lengths[rows], kind="stable")]
    batches = []
    while len(ordered):
        size = max(1, TOKENS_PER_INFERENCE_BATCH // int(lengths[ordered[0]]))
        batches.append(ordered[:size])
        ordered = ordered[size:]
    return batches


def _cut(rows: Indices, size: int) -> list[Indices]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
