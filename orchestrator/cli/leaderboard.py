"""Trials as lines and tables."""

from collections.abc import Sequence

from orchestrator.cli.output import Output
from orchestrator.storage.records import Trial


def as_score(score: float | None) -> str:
    return "" if score is None else f"{score:.3f}"


def state_of(trial: Trial) -> str:
    return "collapsed" if trial.collapsed and trial.state == "complete" else trial.outcome


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Complete trials first: a score on fewer folds is not comparable."""
    return sorted(
        trials,
        key=lambda t: (state_of(t) != "complete", t.score is None, t.is_audition, -(t.score or 0), t.number),
    )


def print_trials(output: Output, title: str, trials: Sequence[Trial], folds: int) -> None:
    rows = (
        (
            str(t.number),
            state_of(t),
            f"{t.folds_done}/{folds}",
            as_score(t.score),
            t.error or t.recipe.brief(),
        )
        for t in trials
    )
    output.table(title, ("Trial", "State", "Folds", "Score", "Recipe"), rows, left=(1, 4))
