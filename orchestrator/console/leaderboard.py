"""Trials as lines and tables."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.console.output import Output
from orchestrator.recipe import Recipe
from orchestrator.workspace.records import Trial


def brief(recipe: Recipe) -> str:
    """The fields that most often tell two trials apart."""
    layers = {"all": "all layers", 0: "head only", 1: "1 layer"}.get(recipe.tuned_layers)
    rows = "" if recipe.rows_per_epoch == "all" else f" of {recipe.rows_per_epoch}"
    parts = [
        recipe.only and f"only {recipe.only}",
        Path(recipe.encoder).name,
        layers or f"{recipe.tuned_layers} layers",
        recipe.pooling,
        recipe.head != Recipe.head and recipe.head,
        f"focal α {recipe.alpha:g} γ {recipe.gamma:g}" if recipe.loss == "focal" else f"{recipe.loss} loss",
        recipe.sampler == "weighted" and f"WRS {recipe.balance:g}",
        recipe.soft_labels and "soft",
        recipe.auxiliary and "aux",
        f"lr {recipe.learning_rate:g}",
        f"{recipe.epochs} epoch{'s' * (recipe.epochs > 1)}{rows}",
    ]
    return ", ".join(part for part in parts if part)


def as_score(score: float | None) -> str:
    return "" if score is None else f"{score:.3f}"


def state_of(trial: Trial) -> str:
    return "collapsed" if trial.collapsed and trial.state == "complete" else trial.state


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Complete trials first: a score on fewer folds is not comparable."""
    return sorted(trials, key=lambda t: (state_of(t) != "complete", -(t.score or 0), t.number))


def print_trials(output: Output, title: str, trials: Sequence[Trial], folds: int) -> None:
    rows = (
        (str(t.number), state_of(t), f"{t.folds_done}/{folds}", as_score(t.score), t.error or brief(t.recipe))
        for t in trials
    )
    output.table(title, ("Trial", "State", "Folds", "Score", "Recipe"), rows, left=(1, 4))
