"""Recipes side by side: their trials under each seed, and what tells them apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from orchestrator.errors import UserError, first_few, suggest
from orchestrator.models.outputs import outputs_of
from orchestrator.recipe import AnyRecipe, Recipe, as_written
from orchestrator.storage.provenance import calls_of, space_name
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix, Target
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.differences import Runs, against_first, runs_of
from orchestrator.voting.intervals import Difference
from orchestrator.voting.votes import hard_vote

# None for the sweep's own.
Threshold = float | Literal["tuned"] | None


@dataclass(frozen=True)
class Entry:
    sweep: Sweep
    # With no training seed.
    recipe: AnyRecipe
    trials: list[Trial]

    @property
    def predicted(self) -> list[tuple[int, int]]:
        outputs = outputs_of(self.recipe, self.sweep.targets)
        return [(each.columns.start, each.columns.stop) for each in outputs if not each.target.auxiliary]


@dataclass(frozen=True)
class Row:
    entry: Entry
    label: str
    runs: Runs
    # None for the first.
    difference: Difference | None

    def to_json(self) -> dict[str, Any]:
        gap = self.difference
        return {
            "trials": [trial.number for trial in self.entry.trials],
            "recipe": self.entry.recipe.settings(),
            "mean": self.runs.mean,
            "sd": self.runs.sd,
            "difference": gap.value if gap else 0.0,
            "low": gap.low if gap else None,
            "high": gap.high if gap else None,
            "p": gap.p_value if gap else None,
            "label": self.label,
            "sweep": self.entry.sweep.name,
            "scores": self.runs.scores.tolist(),
        }


@dataclass(frozen=True)
class Ablation:
    targets: list[Target]
    validated_rows: int
    rows: list[Row]
    notes: list[str]


def complete_trials(sweep: Sweep, named: Sequence[str] | None) -> list[Trial]:
    """Those that are named, in that order, or else all."""
    trials = {str(trial.number): trial for trial in sweep.trials_at_rest()}
    complete = [name for name, trial in trials.items() if trial.state == "complete"]
    if not complete:
        raise UserError(f"The sweep {sweep.name} of {sweep.task!r} has no complete trial yet. Run it again.")
    for name in (each for each in named or () if each not in complete):
        why = f"Trial {name} is not complete: its state is {trials[name].outcome}" if name in trials else ""
        raise UserError(
            f"{why or f'There is no trial {name!r}'}. The complete ones of the sweep {sweep.name} are "
            f"{first_few(complete, 40)}."
        )
    return [trials[name] for name in named or complete]


def ablation(
    sweeps: Sequence[Sweep], named: Sequence[str] | None, target: str | None, threshold: Threshold
) -> Ablation:
    """A trial that is `named` stands for its recipe, in each sweep."""
    first, notes = sweeps[0], []
    for other in sweeps[1:]:
        _check_paired(first, other)
    scored = {each.name: each for each in first.targets.scored}
    if target is not None and target not in scored:
        raise UserError(f"{first.task!r} scores no target {target!r}. {suggest(target, scored)}")
    entries = [entry for sweep in sweeps for entry in _entries(sweep, named)]
    if target is not None:
        columns = first.targets.columns(scored[target])
        lacking = [each for each in entries if (columns.start, columns.stop) not in each.predicted]
        if lacking and (named or len(lacking) == len(entries)):
            raise UserError(f"Trial {lacking[0].trials[0].number} does not predict all of {target}.")
        entries = [each for each in entries if each not in lacking]
    elif unlike := next((each for each in entries if each.predicted != entries[0].predicted), None):
        raise UserError(
            f"Trials {entries[0].trials[0].number} and {unlike.trials[0].number} predict different things. "
            "Give --target, or --trials that predict the same."
        )
    outputs = outputs_of(entries[0].recipe, first.targets)
    names = [target] if target else [each.target.name for each in outputs if not each.target.auxiliary]
    decisions = [[_decisions(each.sweep, trial, threshold) for trial in each.trials] for each in entries]
    truth = first.train.labels[first.validated]
    runs = runs_of(first.targets, names, truth, decisions, first.design.seed)
    if any(len(each.trials) == 1 and isinstance(each.recipe, Recipe) for each in entries):
        notes.append("With one seed, a test is of the trained models and not of their recipe. See --repeats.")
    if not all(sweep.design.system or sweep.design.grid for sweep in sweeps):
        notes.append(
            "A search chose these recipes by their scores on these rows, which flatters them. "
            "For an ablation, list them, or use `search: grid`."
        )
    for sweep in sweeps:
        trials = sweep.trials()
        wanted = max([len(trials), *(call.listed for call in calls_of(sweep.folder))])
        if (done := sum(trial.state == "complete" for trial in trials)) < wanted:
            notes.append(f"Only {done:,} of the {wanted:,} trials of the sweep {sweep.name} are complete.")
    rows = map(Row, entries, _labels(entries, sweeps), runs, [None, *against_first(runs)])
    return Ablation([scored[name] for name in names], len(truth), list(rows), notes)


def _check_paired(first: Sweep, other: Sweep) -> None:
    same = (
        (first.targets, first.train.texts) == (other.targets, other.train.texts)
        and np.array_equal(first.train.labels, other.train.labels, equal_nan=True)
        and np.array_equal(first.folds, other.folds)
        and first.design.validated_folds == other.design.validated_folds
    )
    if not same:
        raise UserError(
            f"The sweeps {first.name} and {other.name} have other training rows, targets or folds, so their "
            "scores are not paired. Compare each one alone."
        )


def _entries(sweep: Sweep, named: Sequence[str] | None) -> list[Entry]:
    def unseeded(trial: Trial) -> AnyRecipe:
        return replace(trial.recipe, training_seed=None) if isinstance(trial.recipe, Recipe) else trial.recipe

    by_recipe: dict[AnyRecipe, list[Trial]] = {unseeded(each): [] for each in complete_trials(sweep, named)}
    for trial in complete_trials(sweep, None):
        by_recipe.get(unseeded(trial), []).append(trial)
    return [Entry(sweep, recipe, trials) for recipe, trials in by_recipe.items()]


def _decisions(sweep: Sweep, trial: Trial, threshold: Threshold) -> Matrix:
    fixed = None if threshold == "tuned" else threshold or sweep.design.threshold
    truth, folds = sweep.train.labels[sweep.validated], sweep.folds[sweep.validated]
    tuner = Tuner(sweep.targets, truth, sweep.out_of_fold(trial.number, trial.folds_done), folds, fixed)
    return hard_vote(sweep.targets, [tuner.ballot()]).decisions


def _labels(entries: Sequence[Entry], sweeps: Sequence[Sweep]) -> list[str]:
    """A tuned recipe goes by the settings that not all of them share."""
    tuned = [each.recipe.settings() for each in entries if isinstance(each.recipe, Recipe)]
    shared = set.intersection(*(set(each.items()) for each in tuned)) if tuned else set()

    def label(entry: Entry) -> str:
        own = entry.recipe.settings().items() if isinstance(entry.recipe, Recipe) else ()
        parts = [f"{name} {as_written(value)}" for name, value in own if (name, value) not in shared]
        parts = parts or [entry.recipe.brief()]
        if len(sweeps) > 1:
            extra = f", {len(entry.sweep.extra):,} extra rows" if entry.sweep.extra else ""
            return (
                f"{space_name(entry.sweep.folder) or 'sweep'} {entry.sweep.name}{extra}: {', '.join(parts)}"
            )
        return ", ".join(parts)

    return list(map(label, entries))
