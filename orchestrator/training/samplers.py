"""Drawing an epoch's rows. A sampler returns positions in the labels it is given."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.recipe import Recipe
from orchestrator.targets import Indices, Matrix
from orchestrator.training.outputs import Output

Sampler = Callable[[Matrix, Sequence[Output], Recipe, int, np.random.Generator], Indices]


def shuffle(
    labels: Matrix, outputs: Sequence[Output], recipe: Recipe, count: int, rng: np.random.Generator
) -> Indices:
    """No row is drawn again until all have been."""
    passes = -(-count // len(labels))
    return np.concatenate([rng.permutation(len(labels)) for _ in range(passes)])[:count]


def weighted(
    labels: Matrix, outputs: Sequence[Output], recipe: Recipe, count: int, rng: np.random.Generator
) -> Indices:
    """With replacement; a row's weight is 1 / the size of its class, to the power `balance`."""
    weights = _class_sizes(labels, outputs) ** -recipe.balance
    return rng.choice(len(labels), size=count, p=weights / weights.sum())


def _class_sizes(labels: Matrix, outputs: Sequence[Output]) -> NDArray[np.float64]:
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


SAMPLERS: dict[str, Sampler] = {"shuffle": shuffle, "weighted": weighted}
