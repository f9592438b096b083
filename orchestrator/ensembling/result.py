"""What `ensemble` reports, and the captions that the console and the report share."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.ensembling.choice import MemberChoice
from orchestrator.ensembling.heldout import Breakdown, Measured, ScoreOnRows, SplitResult, break_down
from orchestrator.ensembling.latency import Limited
from orchestrator.ensembling.previous import Previous
from orchestrator.errors import DataWarning, counted, first_few
from orchestrator.metrics import metric_setting, metric_title
from orchestrator.plugins import is_plugin
from orchestrator.serving.speed import Speed
from orchestrator.targets import Target, Targets
from orchestrator.voting.hierarchy import is_gated
from orchestrator.voting.label_errors import LabelError, label_errors
from orchestrator.voting.operating_points import Judged, OperatingPoint, Rates, missed_warnings

SYSTEMS = {
    "hard_vote": "Hard vote",
    "soft_vote": "Soft vote",
    "best_trial": "Best single trial",
    "one_model": "One of its models (mean)",
    "tfidf": "TF-IDF",
}
# Copies of training rows get a warning from this share of a split's rows, or where they add this much.
MANY_COPIES = 0.1
FLATTERY = 0.02
_OF_THE_ESTIMATE = ("rows", "labels", "left_out", "end_to_end")

MOST_NAMED = 30


@dataclass(frozen=True)
class Result:
    task: str
    path: Path
    targets: Targets
    choice: MemberChoice
    heldout: dict[str, SplitResult]
    previous: Previous | None = None
    speed: Speed | None = None
    limited: Limited | None = None

    @property
    def titles(self) -> dict[str, str]:
        """By system, the saved one first."""
        saved = self.choice.system
        return {saved: f"{SYSTEMS[saved]} (saved)"} | {key: SYSTEMS[key] for key in SYSTEMS if key != saved}

    @property
    def judged(self) -> dict[str | None, Judged]:
        """By split. None is the training rows, out of fold."""
        heldout = {split: each.judged for split, each in self.heldout.items() if each.judged}
        return {None: self.choice.calibrated.out_of_fold} | heldout

    @cached_property
    def points(self) -> list[tuple[OperatingPoint, dict[str | None, Rates]]]:
        """With their rates on each of `judged` that has labels for them."""
        return [
            (
                point,
                {
                    key: each.rates(point)
                    for key, each in self.judged.items()
                    if point.goal.target in each.reliabilities
                },
            )
            for point in self.choice.calibrated.points
        ]

    @cached_property
    def label_errors(self) -> list[LabelError]:
        """Their rows count the validated ones."""
        judged = self.choice.calibrated.out_of_fold
        return label_errors(self.targets, judged.truth, judged.probabilities)

    @cached_property
    def estimate(self) -> dict[str, Breakdown]:
        choice = self.choice
        measured = {
            name: Measured(each.precision, each.recall, each.score)
            for name, each in choice.estimates[choice.system].items()
        }
        return break_down(self.targets, choice.truth, choice.decisions[choice.system], measured, seed=0)

    @property
    def warnings(self) -> list[DataWarning]:
        """The gravest first."""
        verdict = [DataWarning("no_encoder_gain", self.choice.verdict)] if self.choice.verdict else []
        shift = (warning for outcome in self.heldout.values() for warning in outcome.shift)
        return [
            *sorted(shift, key=lambda warning: warning.kind != "shift"),
            *(
                each
                for split, own in self.heldout.items()
                for each in overlap_warnings(split, own.breakdowns)
            ),
            *(self.previous.warnings if self.previous else ()),
            *(point.warning for point, _ in self.points if not point.reachable),
            *(
                warning
                for split in self.heldout
                for warning in missed_warnings(
                    split, ((p, own[split]) for p, own in self.points if split in own)
                )
            ),
            *verdict,
        ]

    def to_json(self) -> dict[str, Any]:
        """docs/reference.md names these keys, so they stay."""
        members = ((self.choice.candidates[each.trial], each.most_votes) for each in self.choice.members)
        errors = {
            split: {name: each.error for name, each in judged.reliabilities.items()}
            for split, judged in self.judged.items()
        }
        return {
            "task": self.task,
            "path": str(self.path),
            "warnings": [asdict(warning) for warning in self.warnings],
            "members": [
                {"trial": each.number, "score": each.score, "votes": votes, "recipe": each.recipe.settings()}
                for each, votes in members
            ],
            "metrics": {target.name: metric_setting(target) for target in self.targets.scored},
            "estimate": {name: own.score for name, own in self.estimate.items()},
            "estimate_details": {
                name: {key: value for key, value in own.to_json().items() if key in _OF_THE_ESTIMATE}
                for name, own in self.estimate.items()
            },
            "heldout": {
                split: {name: own.to_json() for name, own in outcome.breakdowns.items()}
                for split, outcome in self.heldout.items()
            },
            "encoder_beats_tfidf": self.choice.verdict is None,
            "comparisons": {system: self.of_system(system) for system in list(self.titles)[1:]},
            "vote": "soft" if self.choice.soft else "hard",
            "calibration_error": {
                "estimate": errors.pop(None),
                "heldout": errors,
            },
            "operating_points": {
                point.goal.name: point.report(own[None])
                | {"heldout": {split: asdict(each) for split, each in own.items() if split is not None}}
                for point, own in self.points
            },
        }

    def speed_json(self) -> dict[str, Any]:
        """It is of this machine, and so is not stored."""
        speed = asdict(self.speed) if self.speed else dict.fromkeys(Speed.__dataclass_fields__)
        return {**speed, "max_latency": self.limited and self.limited.to_json()}

    def stored_json(self) -> dict[str, Any]:
        """For the saved folder and MLflow, which hold no text. A warning's message may quote some."""
        return {**self.to_json(), "warnings": [{"kind": warning.kind} for warning in self.warnings]}

    def of_system(self, system: str) -> dict[str, Any]:
        return {
            "estimate": {name: each.score for name, each in self.choice.estimates.get(system, {}).items()},
            "heldout": {
                split: {name: asdict(each) for name, each in result.systems[system].items()}
                for split, result in self.heldout.items()
            },
        }


def metric_name(target: Target) -> str:
    return f"F1 of {target.labels[1]}" if target.metric == "f1" else metric_title(target)


def measure_names(target: Target) -> tuple[str, str, str]:
    """A mean over the labels must not pass for the rare label's own figure."""
    if target.metric == "f1":
        return "Precision", "Recall", "F1"
    title = metric_title(target)
    return "Mean precision", "Mean recall", title if is_plugin(title) else title[0].upper() + title[1:]


def basis(targets: Targets, target: Target, own: Breakdown) -> str:
    """The rows that a target is scored on, and the part that its parent plays."""
    rows = counted(own.rows, "row")
    if not is_gated(targets, target):
        return rows
    if target.kind == "multilabel":
        return f"{rows}, after the vote for {target.parent}"
    if target.under:
        return f"{rows}, among the classes under the vote for {target.parent}"
    return f"{rows} that it applies to, as if {target.parent} were known"


def remarks(target: Target, own: Breakdown) -> Iterator[str]:
    """The sentences that go with a score."""
    if rest := own.without_copies:
        copies = counted(own.rows - rest.rows, "row")
        yield f"Without the {copies} with a copy or near-copy in training: {_worded(rest)}."
    if own.left_out:
        names = first_few(own.left_out, MOST_NAMED)
        count = f" ({len(own.left_out):,} labels)" if len(own.left_out) > MOST_NAMED else ""
        yield f"Neither given nor predicted, and so left out of the mean: {names}{count}."
    if own.end_to_end:
        yield f"End to end, after the vote for {target.parent}: {_worded(own.end_to_end)}."


def overlap_warnings(split: str, breakdowns: dict[str, Breakdown]) -> Iterator[DataWarning]:
    clauses = []
    for name, own in breakdowns.items():
        if (rest := own.without_copies) is None:
            continue
        if rest.score is None:
            clauses.append(f"{name} scores {own.score:.3f}, and all its rows are copies")
        elif own.rows - rest.rows >= MANY_COPIES * own.rows or own.score - rest.score >= FLATTERY:
            clauses.append(
                f"{name} scores {own.score:.3f} on all {own.rows:,} rows, and {rest.score:.3f} on the "
                f"{rest.rows:,} that are not copies"
            )
    if clauses:
        yield DataWarning(
            "overlap",
            f"Rows of {split} are copies or near-copies of training rows, which the members have learnt: "
            f"{'; '.join(clauses)}. Only new rows tell how the ensemble will do in use.",
        )


def _worded(some: ScoreOnRows) -> str:
    if some.score is None:
        return "no row is left to score"
    return f"{some.score:.3f} on {counted(some.rows, 'row')} (95% interval {some.low:.3f} to {some.high:.3f})"
