"""An ensemble's members and scores as tables."""

from statistics import fmean
from typing import TYPE_CHECKING

from orchestrator.console.leaderboard import as_score
from orchestrator.console.output import Output
from orchestrator.ensembling.choice import Choice
from orchestrator.ensembling.heldout import Measured, SplitResult
from orchestrator.ensembling.result import SYSTEMS
from orchestrator.targets import Target, Targets

if TYPE_CHECKING:
    from orchestrator.distilling.comparison import Comparison

MEASURES = ("", "Precision", "Recall", "F1", "95% interval")
MOST_LABELS = 30


def print_choice(output: Output, targets: Targets, choice: Choice) -> None:
    members = [choice.candidates[member.trial] for member in choice.members]
    voters = sum(len(each.folds) for each in members)
    output.table(
        f"Members: {len(members)} of {len(choice.candidates)} candidates; voters: {voters}",
        ("Member", "Score", "Models", "Recipe"),
        ((each.name, as_score(each.score), str(len(each.folds)), each.recipe.brief()) for each in members),
        left=(0, 3),
    )
    output.say(*choice.notes)
    if not (best := choice.candidates[choice.best_single[0].trial]).trial:
        output.say(f"Below, the best single trial is {best.name}, and TF-IDF is the plain baseline.")
    names = list(choice.estimates["hard_vote"])
    several = len(names) > 1
    rows = []
    for system, estimate in choice.estimates.items():
        scores = [estimate[name].score for name in names]
        rows.append((SYSTEMS[system], *map(as_score, [*scores, fmean(scores)] if several else scores)))
    header = ("", *(_scored(targets[name]) for name in names), *["mean"] * several)
    output.table("Estimate, cross-fitted on the training rows", header, rows)


def print_split(output: Output, targets: Targets, split: str, result: SplitResult) -> None:
    for name, scores in result.scores.items():
        measured = {system: result.systems[system].get(name) for system in SYSTEMS}
        output.table(
            f"Held-out split {split}: {_scored(targets[name])}",
            MEASURES,
            (_row(SYSTEMS[system], each) for system, each in measured.items() if each),
        )
        if targets[name].kind != "binary" and len(scores.per_label) <= MOST_LABELS:
            by_label = (f"{label} {each.f1:.3f}" for label, each in scores.per_label.items())
            output.say(f"F1 by label: {', '.join(by_label)}")
    if len(result.scores) > 1:
        output.say(
            "", f"Mean over the targets on {split}: {fmean(s.score for s in result.scores.values()):.3f}"
        )


def print_student(output: Output, targets: Targets, comparison: "Comparison") -> None:
    for split, models in comparison.heldout.items():
        for name in models["student"]:
            rows = (_row(model.capitalize(), own[name]) for model, own in models.items())
            output.table(f"Held-out split {split}: {_scored(targets[name])}", MEASURES, rows)
        if (kept := comparison.score_kept(split)) is not None:
            output.say("", f"On {split} the student keeps {kept:.1%} of the ensemble's score.")
    if not comparison.heldout:
        output.say("", "The task has no held-out split, so the student's score is not known.")
    speeds = comparison.rows_per_second
    output.say(
        f"It is {comparison.speedup:.1f} times as fast: {speeds['student']:,.1f} rows a second against "
        f"{speeds['ensemble']:,.1f}."
    )


def _scored(target: Target) -> str:
    return f"{target.name} ({'F1' if target.metric == 'f1' else 'macro-F1'})"


def _row(system: str, measured: Measured) -> tuple[str, ...]:
    interval = "" if measured.low is None else f"{as_score(measured.low)} to {as_score(measured.high)}"
    return (system, *map(as_score, (measured.precision, measured.recall, measured.score)), interval)
