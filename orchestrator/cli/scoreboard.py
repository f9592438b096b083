"""An ensemble's warnings, members and scores, as the console shows them."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from orchestrator.cli.leaderboard import as_score
from orchestrator.cli.output import Output, visible
from orchestrator.ensembling.heldout import Breakdown, Measured, SplitResult
from orchestrator.ensembling.result import SYSTEMS, Result, basis, measure_names, metric_name, remarks
from orchestrator.errors import DataWarning
from orchestrator.targets import Target, Targets
from orchestrator.voting.operating_points import Judged, OperatingPoint, Rates

if TYPE_CHECKING:
    from orchestrator.distilling.comparison import StudentComparison

MOST_LABELS = 30


def print_result(output: Output, result: Result) -> None:
    """The warnings first, since they say how far to trust the rest."""
    print_warnings(output, result.warnings)
    output.say(f"Task: {result.task}")
    _print_choice(output, result)
    for name, own in result.estimate.items():
        target = result.targets[name]
        if said := list(remarks(target, own)):
            output.say(" ".join([f"{name}: {basis(result.targets, target, own)}.", *said]))
    for split, outcome in result.heldout.items():
        _print_split(output, result, split, outcome)

    def named(split: str | None) -> str:
        return "training, out of fold" if split is None else split

    print_points(output, [(p, {named(key): each for key, each in own.items()}) for p, own in result.points])
    print_calibration(output, {named(split): each for split, each in result.judged.items()})
    if result.speed:
        output.say("", f"On one core: {result.speed}.", *[str(result.limited)] * bool(result.limited))
    if result.previous:
        output.say("", f"Previous ensemble: {result.previous.path}")
        output.say(*(sentence for _, sentence in result.previous.sentences()))


def print_warnings(output: Output, warnings: Iterable[DataWarning]) -> None:
    for warning in warnings:
        # The verdict on the encoders casts no doubt on a score.
        prefix = "" if warning.kind == "no_encoder_gain" else "Warning: "
        output.print(prefix + visible(warning.message), style="bold yellow", soft_wrap=True)
        output.say("")


def print_points(output: Output, points: Iterable[tuple[OperatingPoint, Mapping[str, Rates]]]) -> None:
    """Each with its rates, by the name of the rows."""
    for point, own in points:
        share = "Answered" if point.goal.label is None else "Flagged"
        rows = (
            (name, as_score(each.precision), as_score(each.recall), f"{each.flagged:,}", f"{each.share:.1%}")
            for name, each in own.items()
        )
        header = ("Rows", "Precision", "Recall", share, "Of all")
        output.table(f"{point.goal.name}: {point.summary}", header, rows)


def print_calibration(output: Output, judged: Mapping[str, Judged]) -> None:
    names = list(dict.fromkeys(name for each in judged.values() for name in each.reliabilities))
    rows = (
        (title, *(as_score(own[name].error) if name in own else "" for name in names))
        for title, each in judged.items()
        if (own := each.reliabilities)
    )
    output.table("Expected calibration error of the probabilities", ("Rows", *names), rows)


def print_next_step(output: Output, result: Result, predict: str) -> None:
    if any(outcome.shift for outcome in result.heldout.values()):
        output.say(f"Read the warning at the top before you use this ensemble with `{predict}`.")
    else:
        output.say(f"Next: `{predict}`.")


def _print_choice(output: Output, result: Result) -> None:
    targets, choice = result.targets, result.choice
    members = [choice.candidates[member.trial] for member in choice.members]
    voters = sum(len(each.folds) for each in members)
    votes = [member.most_votes for member in choice.members]
    output.table(
        f"Members: {len(members)} of {len(choice.candidates)} candidates; voters: {voters}",
        ("Member", "Score", "Models", "Votes each", "Recipe"),
        (
            (each.name, as_score(each.score), str(len(each.folds)), str(count), each.recipe.brief())
            for each, count in zip(members, votes, strict=True)
        ),
        left=(0, 4),
    )
    output.say(*choice.notes)
    if not (best := choice.candidates[choice.best_single[0].trial]).trial:
        output.say(f"Below, the best single trial is {best.name}.")
    names = list(choice.estimates["hard_vote"])
    several = len(names) > 1
    rows = []
    for system in filter(choice.estimates.get, result.titles):
        scores = [choice.estimates[system][name].score for name in names]
        rows.append((result.titles[system], *map(as_score, [*scores, fmean(scores)] if several else scores)))
    header = ("", *(_scored(targets[name]) for name in names), *["mean"] * several)
    output.table("Estimate, cross-fitted on the training rows", header, rows)


def _print_split(output: Output, whole: Result, split: str, result: SplitResult) -> None:
    targets = whole.targets
    for name, own in result.breakdowns.items():
        measured = {
            title: each
            for system, title in whole.titles.items()
            if (each := result.systems[system].get(name))
        }
        print_systems(output, targets, targets[name], f"Held-out split {split}", own, measured)
        output.say(*remarks(targets[name], own))
        print_labels(output, f"The {SYSTEMS[whole.choice.system].lower()}, label by label", own)
    if len(result.scores) > 1:
        output.say(
            "", f"Mean over the targets on {split}: {fmean(s.score for s in result.scores.values()):.3f}"
        )


def print_student(output: Output, targets: Targets, comparison: "StudentComparison") -> None:
    for split, models in comparison.heldout.items():
        for name, student in models["student"].items():
            both = {model.capitalize(): own[name] for model, own in models.items()}
            print_systems(output, targets, targets[name], f"Held-out split {split}", student, both)
            for model, own in both.items():
                output.say(*(f"{model}. {remark}" for remark in remarks(targets[name], own)))
            for model, own in both.items():
                print_labels(output, f"{model}, label by label", own)
        if (kept := comparison.score_kept(split)) is not None:
            output.say("", f"On {split} the student keeps {kept:.1%} of the ensemble's score.")
    if not comparison.heldout:
        output.say("", "There is no held-out split, so the student's score is not known.")
    output.say(*(f"The {model}, on one core: {speed}." for model, speed in comparison.one_core.items()))
    output.say(f"In batches the student is {comparison.speedup:.1f} times as fast.")


def print_systems(
    output: Output,
    targets: Targets,
    target: Target,
    where: str,
    own: Breakdown,
    systems: Mapping[str, Measured],
) -> None:
    output.table(
        f"{where}: {_scored(target)}, on {basis(targets, target, own)}",
        ("", *measure_names(target), "95% interval"),
        (_row(title, each) for title, each in systems.items()),
    )


def print_labels(output: Output, title: str, own: Breakdown, every: bool = False) -> None:
    rows = [
        (label, f"{each.support:,}", *map(as_score, (each.precision, each.recall, each.f1)))
        for label, each in own.labels.items()
        if label not in own.left_out
    ]
    if rows and (every or len(rows) <= MOST_LABELS):
        output.table(title, ("Label", "Rows", "Precision", "Recall", "F1"), rows)


def _scored(target: Target) -> str:
    return f"{target.name} ({metric_name(target)})"


def _row(system: str, measured: Measured) -> tuple[str, ...]:
    interval = "" if measured.low is None else f"{as_score(measured.low)} to {as_score(measured.high)}"
    return (system, *map(as_score, (measured.precision, measured.recall, measured.score)), interval)
