"""Which hyperparameters mattered in a sweep."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from orchestrator.reporting.importance import Importance, importance, is_range, varied_fields
from orchestrator.workspace.records import Trial


@dataclass(frozen=True)
class Group:
    values: str
    trials: int
    median: float


@dataclass(frozen=True)
class Field:
    name: str
    share: float | None
    # How many trials it applies to.
    trials: int
    groups: list[Group]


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


def what_mattered(trials: Sequence[Trial]) -> Findings:
    ended = [trial for trial in trials if trial.finished and trial.history]
    if not ended:
        return Findings(0, 0, 0, None, [])
    [(only, _)] = Counter(trial.recipe.only for trial in ended).most_common(1)
    alike = [trial for trial in ended if trial.recipe.only == only]
    settings, scores = [trial.recipe.settings() for trial in alike], _on_all_folds(alike)
    found = importance(settings, scores)
    fields = []
    for name, values in varied_fields(settings).items():
        pairs = [(each[name], score) for each, score in zip(settings, scores, strict=True) if name in each]
        fields.append(Field(name, found.shares[name] if found else None, len(pairs), _groups(values, pairs)))
    fields.sort(key=lambda field: -(field.share or 0))
    pruned = sum(trial.state == "pruned" for trial in alike)
    return Findings(
        len(alike), pruned, len(ended) - len(alike), found, fields, all(t.cross_fitted for t in alike)
    )


def _on_all_folds(trials: Sequence[Trial]) -> list[float]:
    """Folds differ in difficulty, so a pruned trial's score moves as the complete ones' went on to."""
    folds = max(trial.folds_done for trial in trials)
    whole = [trial.history for trial in trials if trial.folds_done == folds]
    moves = [median(history[-1] - history[fold] for history in whole) for fold in range(folds)]
    return [trial.history[-1] + moves[trial.folds_done - 1] for trial in trials]


def _groups(values: list[Any], pairs: list[tuple[Any, float]]) -> list[Group]:
    """The scores of one field's trials, by its value, or by thirds of a range."""
    names = {value: _written(value) for value in values}
    if is_range(values):
        for third in range(3):
            inside = values[third * len(values) // 3 : (third + 1) * len(values) // 3]
            ends = dict.fromkeys(map(_written, (inside[0], inside[-1])))
            names |= dict.fromkeys(inside, " to ".join(ends))
    scores: dict[str, list[float]] = defaultdict(list)
    for value, score in pairs:
        scores[names[value]].append(score)
    return [Group(name, len(scores[name]), median(scores[name])) for name in dict.fromkeys(names.values())]


def _written(value: object) -> str:
    """As in a search space's file."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else str(value)
