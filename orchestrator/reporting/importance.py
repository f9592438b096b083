"""Which settings tell the better half of the trials from the rest, by Optuna's PED-ANOVA."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

optuna.logging.set_verbosity(optuna.logging.WARNING)

# Optuna advises at least five trials in the top quantile.
LEAST_TRIALS = 10
FEW_TRIALS = 50
# Optuna's default, the top tenth, is two or three trials of a short sweep, and then favours numeric fields.
_TOP_QUANTILE = 0.5
# With scores of pure noise, one of ten fields beats this many shuffles in one sweep of twenty.
_SHUFFLES = 199
_MOST_CATEGORIES = 4


@dataclass(frozen=True)
class Importance:
    # By field, summing to 1.
    shares: dict[str, float]
    # Whether the leading field is more important than it ever is with the scores shuffled.
    beyond_chance: bool


def varied_fields(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Those with two values or more among the trials that they apply to, with their values in order."""
    fields = dict.fromkeys(field for each in settings for field in each)
    values = {field: {each[field] for each in settings if field in each} for field in fields}
    return {
        field: sorted(own, key=lambda value: (not _is_number(value), value))
        for field, own in values.items()
        if len(own) > 1
    }


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_range(values: Sequence[Any]) -> bool:
    """A few numbers are categories: PED-ANOVA's kernels would be so narrow as to overrate them."""
    return len(values) > _MOST_CATEGORIES and all(map(_is_number, values))


def importance(settings: Sequence[Mapping[str, Any]], scores: Sequence[float]) -> Importance | None:
    """None with too little to go on. A field that is absent from a trial's settings does not apply to it."""
    fields = varied_fields(settings)
    if len(scores) < LEAST_TRIALS or not fields:
        return None
    study, generator = _study(settings, fields), np.random.default_rng(0)
    found = _evaluate(study, np.array(scores), list(fields))
    if not (total := sum(found.values())):
        return None
    leader = max(fields, key=found.__getitem__)
    by_chance = (_evaluate(study, generator.permutation(scores), [leader])[leader] for _ in range(_SHUFFLES))
    shares = {field: found[field] / total for field in fields}
    return Importance(shares, all(each < found[leader] for each in by_chance))


def _study(settings: Sequence[Mapping[str, Any]], fields: dict[str, list[Any]]) -> optuna.Study:
    """Not the sweep's own study, where Optuna would pass over the pruned trials: the poor ones.

    A value stands as its rank, so that neither a range nor a log scale need be known.
    """
    ranks = {field: {value: rank for rank, value in enumerate(own)} for field, own in fields.items()}
    distributions: dict[str, BaseDistribution] = {
        field: IntDistribution(0, len(own) - 1) if is_range(own) else CategoricalDistribution(range(len(own)))
        for field, own in fields.items()
    }
    study = optuna.create_study()
    for each in settings:
        params = {field: ranks[field][each[field]] for field in fields if field in each}
        own = {field: distributions[field] for field in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=own, value=0))
    return study


def _evaluate(study: optuna.Study, scores: NDArray[np.float64], fields: list[str]) -> dict[str, float]:
    evaluator = PedAnovaImportanceEvaluator(target_quantile=_TOP_QUANTILE)
    # Optuna warns that it minimises `target`, and of few trials, which the page says itself.
    with warnings.catch_warnings(action="ignore"):
        return get_param_importances(
            study,
            evaluator=evaluator,
            params=fields,
            target=lambda trial: -scores[trial.number],
            normalize=False,
        )
