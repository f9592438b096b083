"""Which hyperparameters mattered in a sweep, by Optuna's PED-ANOVA."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from orchestrator.recipe import Recipe, as_written
from orchestrator.storage.records import Trial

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


@dataclass(frozen=True)
class ValueGroup:
    values: str
    trials: int
    median: float


@dataclass(frozen=True)
class Field:
    name: str
    share: float | None
    # How many trials it applies to.
    trials: int
    groups: list[ValueGroup]
    # Each trial's value and score.
    points: list[tuple[Any, float]]

    @property
    def is_numeric(self) -> bool:
        return all(_is_number(value) for value, _ in self.points)


@dataclass(frozen=True)
class Findings:
    trials: int
    # Those of them that lack some folds, and whose scores are extrapolated.
    pruned: int
    # Trials that learnt other targets, and so have scores of another kind.
    left_out: int
    importance: Importance | None
    fields: list[Field]
    # False for a sweep that release 1 scored.
    cross_fitted: bool = True
    # Each focal trial's α, γ and score, where both were searched.
    focal: Sequence[tuple[float, float, float]] = ()


def what_mattered(trials: Sequence[Trial]) -> Findings:
    """Of the trials that tune a network: a linear head has none of their fields."""
    ended = [(t, t.recipe) for t in trials if t.finished and t.history and isinstance(t.recipe, Recipe)]
    if not ended:
        return Findings(0, 0, 0, None, [])
    [(only, _)] = Counter(recipe.only for _, recipe in ended).most_common(1)
    alike = [trial for trial, recipe in ended if recipe.only == only]
    settings = [trial.recipe.settings() for trial in alike]
    settings = [{name: value for name, value in each.items() if name != "training_seed"} for each in settings]
    scores = _on_all_folds(alike)
    found = importance(settings, scores)
    fields = []
    for name, values in _varied_fields(settings).items():
        pairs = [(each[name], score) for each, score in zip(settings, scores, strict=True) if name in each]
        fields.append(
            Field(name, found.shares[name] if found else None, len(pairs), _groups(values, pairs), pairs)
        )
    fields.sort(key=lambda field: -(field.share or 0))
    pruned = sum(trial.state == "pruned" for trial in alike)
    cross_fitted = all(trial.cross_fitted for trial in alike)
    return Findings(
        len(alike), pruned, len(ended) - len(alike), found, fields, cross_fitted, _focal(settings, scores)
    )


def _focal(
    settings: Sequence[Mapping[str, Any]], scores: Sequence[float]
) -> list[tuple[float, float, float]]:
    """Empty where the points lie on a line, since they then span no surface."""
    pairs = zip(settings, scores, strict=True)
    points = [
        (each["alpha"], each["gamma"], score)
        for each, score in pairs
        if each.get("loss") == "focal" and {"alpha", "gamma"} <= each.keys()
    ]
    places = np.array([point[:2] for point in points], dtype=float)
    return points if len(points) > 2 and np.linalg.matrix_rank(places - places[0], tol=1e-9) == 2 else []


def importance(settings: Sequence[Mapping[str, Any]], scores: Sequence[float]) -> Importance | None:
    """None with too little to go on. A field that is absent from a trial's settings does not apply to it."""
    fields = _varied_fields(settings)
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


def _on_all_folds(trials: Sequence[Trial]) -> list[float]:
    """Folds differ in difficulty, so a pruned trial's score moves as the complete ones' went on to."""
    folds = max(trial.folds_done for trial in trials)
    whole = [trial.history for trial in trials if trial.folds_done == folds]
    moves = [median(history[-1] - history[fold] for history in whole) for fold in range(folds)]
    return [trial.history[-1] + moves[trial.folds_done - 1] for trial in trials]


def _varied_fields(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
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


def _groups(values: list[Any], pairs: list[tuple[Any, float]]) -> list[ValueGroup]:
    """The scores of one field's trials, by its value, or by thirds of a range."""
    names = {value: as_written(value, 3) for value in values}
    if _is_range(values):
        for third in range(3):
            inside = values[third * len(values) // 3 : (third + 1) * len(values) // 3]
            ends = dict.fromkeys(as_written(each, 3) for each in (inside[0], inside[-1]))
            names |= dict.fromkeys(inside, " to ".join(ends))
    scores: dict[str, list[float]] = defaultdict(list)
    for value, score in pairs:
        scores[names[value]].append(score)
    return [
        ValueGroup(name, len(scores[name]), median(scores[name])) for name in dict.fromkeys(names.values())
    ]


def _is_range(values: Sequence[Any]) -> bool:
    """A few numbers are categories: PED-ANOVA's kernels would be so narrow as to overrate them."""
    return len(values) > _MOST_CATEGORIES and all(map(_is_number, values))


def _study(settings: Sequence[Mapping[str, Any]], fields: dict[str, list[Any]]) -> optuna.Study:
    """Not the sweep's own study, where Optuna would pass over the pruned trials: the poor ones.

    A value stands as its rank, so that neither a range nor a log scale need be known.
    """
    ranks = {field: {value: rank for rank, value in enumerate(own)} for field, own in fields.items()}
    distributions: dict[str, BaseDistribution] = {
        field: IntDistribution(0, len(own) - 1)
        if _is_range(own)
        else CategoricalDistribution(range(len(own)))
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
