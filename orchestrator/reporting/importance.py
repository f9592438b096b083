"""Which settings tell good trials from poor ones, judged on trials that the judge was not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold

from orchestrator.targets import Mask

Floats = NDArray[np.float64]

LEAST_TRIALS = 10
_PARTS = 5
_TREES = 40
_SHUFFLES = 10


@dataclass(frozen=True)
class Importance:
    # The share of the variance in the trials' ranks that the settings predict, out of sample.
    explained: float
    # By field, summing to 1. Empty where `explained` is no more than chance gives.
    shares: dict[str, float]


def varied_fields(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those with two values or more among the trials that they apply to."""
    fields = dict.fromkeys(field for each in settings for field in each)
    return [field for field in fields if len({each[field] for each in settings if field in each}) > 1]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def importance(settings: Sequence[Mapping[str, Any]], scores: Sequence[float]) -> Importance | None:
    """How much a random forest's error grows when each field is shuffled; None with too little to go on.

    A field that is absent from a trial's settings does not apply to it.
    """
    fields = varied_fields(settings)
    if len(scores) < LEAST_TRIALS or len(set(scores)) < 2 or not fields:
        return None
    # Ranks, or one collapsed trial would be all that there is to explain.
    ranks, generator = rankdata(scores), np.random.default_rng(0)
    applies = [np.array([field in each for each in settings]) for field in fields]
    blocks = [
        _encoded([each[field] for each in settings if field in each], mask, generator)
        for field, mask in zip(fields, applies, strict=True)
    ]
    # The true table, then each field shuffled in turn.
    tables = np.stack(
        [np.hstack(blocks)]
        + [
            np.hstack([*blocks[:place], _shuffled(blocks[place], mask, generator), *blocks[place + 1 :]])
            for place, mask in enumerate(applies)
            for _ in range(_SHUFFLES)
        ]
    )
    guesses = np.empty(tables.shape[:2])
    for fitted, held in KFold(_PARTS, shuffle=True, random_state=0).split(ranks):
        forest = RandomForestRegressor(_TREES, min_samples_leaf=2, random_state=0)
        forest.fit(tables[0, fitted], ranks[fitted])
        guesses[:, held] = forest.predict(np.concatenate(tables[:, held])).reshape(len(tables), -1)
    errors = ((guesses - ranks) ** 2).mean(axis=1)
    explained = float(1 - errors[0] / ranks.var())
    losses = np.maximum(errors[1:].reshape(len(fields), -1).mean(axis=1) - errors[0], 0)
    # With scores that are pure noise, fewer than one sweep in twenty gets past this.
    if explained < max(3 / len(ranks), 0.05) or not losses.any():
        return Importance(explained, {})
    return Importance(explained, dict(zip(fields, (losses / losses.sum()).tolist(), strict=True)))


def _encoded(values: list[Any], applies: Mask, generator: np.random.Generator) -> Floats:
    """One field's columns. `values` are those of the trials that it applies to."""
    if all(map(is_number, values)):
        known = np.array(values, dtype=np.float64)[:, None]
    else:
        levels = list(dict.fromkeys(values))
        known = np.eye(len(levels))[[levels.index(value) for value in values]]
    # Elsewhere it takes values at random: a marker would let it stand in for the field it depends on.
    block = known[generator.integers(len(known), size=len(applies))]
    block[applies] = known
    return block


def _shuffled(block: Floats, applies: Mask, generator: np.random.Generator) -> Floats:
    shuffled = block.copy()
    shuffled[applies] = generator.permutation(block[applies])
    return shuffled
