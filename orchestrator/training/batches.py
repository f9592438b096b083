"""Drawing an epoch's rows, and cutting rows into batches that need little padding."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.models.outputs import HeadOutput
from orchestrator.recipe import Recipe
from orchestrator.targets import Indices, Matrix

Sampler = Callable[[Matrix, Sequence[HeadOutput], Recipe, int, np.random.Generator], Indices]

# Sorting within a window, not a whole epoch, keeps a batch's company random from epoch to epoch.
BATCHES_PER_WINDOW = 50
# A CPU is fastest while a batch stays in its cache, and a GPU needs more to be kept busy.
TOKENS_PER_INFERENCE_BATCH = {"cpu": 2048, "cuda": 16384}
# On a CPU, reading the weights for one more batch costs about as much as this many tokens.
TOKENS_PER_CALL = 40


def shuffle(
    labels: Matrix, outputs: Sequence[HeadOutput], recipe: Recipe, count: int, rng: np.random.Generator
) -> Indices:
    """No row is drawn again until all have been."""
    passes = -(-count // len(labels))
    return np.concatenate([rng.permutation(len(labels)) for _ in range(passes)])[:count]


def weighted(
    labels: Matrix, outputs: Sequence[HeadOutput], recipe: Recipe, count: int, rng: np.random.Generator
) -> Indices:
    """With replacement; a row's weight is 1 / the size of its class, to the power `balance`."""
    weights = _class_sizes(labels, outputs) ** -recipe.balance
    return rng.choice(len(labels), size=count, p=weights / weights.sum())


SAMPLERS: dict[str, Sampler] = {"shuffle": shuffle, "weighted": weighted}


def training_batches(drawn: Indices, lengths: Indices, size: int, rng: np.random.Generator) -> list[Indices]:
    """Exactly the drawn rows, repeats included, in batches of similar length and in random order."""
    batches: list[Indices] = []
    for window in _cut(drawn, size * BATCHES_PER_WINDOW):
        batches += _cut(window[np.argsort(lengths[window], kind="stable")], size)
    return [batches[index] for index in rng.permutation(len(batches))]


def inference_batches(rows: Indices, lengths: Indices, device: str = "cpu") -> list[Indices]:
    """The rows from the longest down, so that too little memory shows at once."""
    ordered = rows[np.argsort(-lengths[rows], kind="stable")]
    batches = []
    while len(ordered):
        size = max(1, TOKENS_PER_INFERENCE_BATCH[device] // int(lengths[ordered[0]]))
        batches.append(ordered[:size])
        ordered = ordered[size:]
    return batches


def serving_batches(lengths: Indices, device: str = "cpu") -> list[Indices]:
    """As `inference_batches`, and cut again where a few texts of many lengths would be mostly padding."""
    batches = []
    for rows in inference_batches(np.arange(len(lengths)), lengths, device):
        while len(rows):
            padding = np.cumsum(lengths[rows[0]] - lengths[rows])
            size = int(np.count_nonzero(padding <= TOKENS_PER_CALL)) if device == "cpu" else len(rows)
            batches.append(rows[:size])
            rows = rows[size:]
    return batches


def _class_sizes(labels: Matrix, outputs: Sequence[HeadOutput]) -> NDArray[np.float64]:
    """The size of each row's rarest class: in a hierarchy that is its leaf."""
    sizes = np.full(len(labels), float(len(labels)))
    for output in outputs:
        if output.target.auxiliary:
            continue
        block = labels[:, output.columns]
        # Rows with no positive column form a class too: a binary target's negatives, for one.
        members = np.column_stack([block == 1, (block == 0).all(axis=1)])
        sizes = np.minimum(sizes, np.where(members, members.sum(axis=0), np.inf).min(axis=1))
    return sizes


def _cut(rows: Indices, size: int) -> list[Indices]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
