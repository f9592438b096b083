"""Which hyperparameters mattered in a sweep."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from orchestrator.reporting.importance import Importance, importance, is_number, varied_fields
from orchestrator.workspace.records import Trial

# A numeric field with more values is cut into thirds.
MOST_VALUES = 4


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
    # All are compared on their first `folds` folds.
    folds: int
    # Trials that learnt other targets, and so have scores of another kind.
    left_out: int
    importance: Importance | None
    fields: list[Field]


def what_mattered(trials: Sequence[Trial]) -> Findings:
    ended = [trial for trial in trials if trial.finished and trial.history]
    if not ended:
        return Findings(0, 0, 0, None, [])
    [(only, _)] = Counter(trial.recipe.only for trial in ended).most_common(1)
    alike = [trial for trial in ended if trial.recipe.only == only]
    folds = min(trial.folds_done for trial in alike)
    settings, scores = [t.recipe.settings() for t in alike], [t.history[folds - 1] for t in alike]
    found = importance(settings, scores)
    fields = []
    for name in varied_fields(settings):
        pairs = [(each[name], score) for each, score in zip(settings, scores, strict=True) if name in each]
        fields.append(Field(name, found.shares.get(name) if found else None, len(pairs), _groups(pairs)))
    fields.sort(key=lambda field: -(field.share or 0))
    return Findings(len(alike), folds, len(ended) - len(alike), found, fields)


def _groups(pairs: list[tuple[Any, float]]) -> list[Group]:
    """The scores of one field's trials, by its value."""
    values = sorted(dict.fromkeys(value for value, _ in pairs), key=lambda v: (not is_number(v), v))
    names = {value: _written(value) for value in values}
    if len(values) > MOST_VALUES and all(map(is_number, values)):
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
