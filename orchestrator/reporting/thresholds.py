"""Where each member's thresholds sit on its precision-recall curves."""

from dataclasses import dataclass

import numpy as np

from orchestrator.ensembling.choice import MemberChoice
from orchestrator.reporting.plots import MEMBER_COLOURS, precision_recall_chart
from orchestrator.targets import Target, Targets
from orchestrator.voting.curves import Curve, label_curves

# For the whole report, since each takes a moment to draw.
MOST_PANELS = 32


@dataclass(frozen=True)
class ThresholdMark:
    member: str
    threshold: float
    curve: Curve


@dataclass(frozen=True)
class Panel:
    label: str
    support: int
    # In the order of `MEMBER_COLOURS`.
    marks: list[ThresholdMark]
    # How many members vote on the label, drawn or not.
    voters: int
    image: str


def threshold_panels(targets: Targets, choice: MemberChoice) -> dict[str, list[Panel]]:
    """By target, for its commonest labels."""
    room, panels = MOST_PANELS, {}
    # The narrowest first, so that the wide ones get what they leave.
    for done, target in enumerate(sorted(targets.scored, key=lambda target: target.width)):
        share = max(1, room // (len(targets.scored) - done))
        panels[target.name] = _panels(targets, target, choice, share)
        room -= len(panels[target.name])
    return panels


def _panels(targets: Targets, target: Target, choice: MemberChoice, most: int) -> list[Panel]:
    own = targets.columns(target)
    support = np.count_nonzero(choice.truth == 1, axis=0)
    commonest = own.start + np.argsort(-support[own], kind="stable")[:most]
    marks: dict[int, list[ThresholdMark]] = {int(column): [] for column in commonest}
    for member in choice.members:
        candidate = choice.candidates[member.trial]
        columns = [column for column in marks if column in member.columns]
        curves = label_curves(
            targets, target, choice.truth, candidate.probabilities, member.thresholds, columns
        )
        for column, curve in curves:
            marks[column].append(ThresholdMark(candidate.name, float(member.thresholds[column]), curve))
    panels = []
    for column, found in marks.items():
        if drawn := found[: len(MEMBER_COLOURS)]:
            label = target.labels[1 if target.kind == "binary" else column - own.start]
            guessing = float(np.nanmean(choice.truth[:, column]))
            image = precision_recall_chart([mark.curve for mark in drawn], guessing)
            panels.append(Panel(label, int(support[column]), drawn, len(found), image))
    return panels
