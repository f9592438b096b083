"""Trials and sweeps as lines and tables."""

from collections.abc import Sequence
from typing import Any

from orchestrator.cli.output import Output
from orchestrator.storage.provenance import calls_of
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep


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


def sweep_facts(sweep: Sweep, trials: Sequence[Trial], latest: bool) -> dict[str, Any]:
    """Of its latest call. A sweep of release 1 has no record of any."""
    call = next(reversed(calls_of(sweep.folder)), None)
    return {
        "sweep": sweep.name,
        "latest": latest,
        "complete": sum(trial.state == "complete" for trial in trials),
        "best": max((trial.history[-1] for trial in trials if trial.usable), default=None),
        **{key: getattr(sweep.design, key) for key in ("seed", "folds", "data_hash")},
        **{key: getattr(call, key, None) for key in ("space", "command", "started", "versions")},
    }


def print_sweeps(output: Output, sweeps: Sequence[dict[str, Any]]) -> None:
    rows = (
        (
            each["sweep"] + " (latest)" * each["latest"],
            each["space"] or "",
            str(each["complete"]),
            as_score(each["best"]),
            each["command"] or f"--seed {each['seed']} --folds {each['folds']}",
        )
        for each in sweeps
    )
    header = ("Sweep", "Space", "Complete", "Best", "Command")
    output.table("The task's sweeps. Other commands take one with --sweep", header, rows, left=(0, 1, 4))
