"""Pictures of an ensemble's scores."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.ensembling.heldout import SplitResult
from orchestrator.ensembling.result import SYSTEMS, Result
from orchestrator.targets import Target, Targets
from orchestrator.voting.metrics import confusion

# Past this many, a confusion matrix cannot be read and the labels get bars of their F1 instead.
MOST_CLASSES = 15
MOST_BARS = 40


def plots(result: Result) -> Iterator[tuple[str, Figure]]:
    yield "trials", _trials(result)
    for split, outcome in result.heldout.items():
        figure = Figure(figsize=(11, 3.4 * len(outcome.scores)), layout="constrained")
        for name, (left, right) in zip(
            outcome.scores, figure.subplots(len(outcome.scores), 2, squeeze=False), strict=True
        ):
            target = result.targets[name]
            _systems(left, outcome, name)
            left.set_title(f"{name} on {split}, with 95% intervals", parse_math=False)
            if target.kind == "multilabel" or len(target.labels) > MOST_CLASSES:
                _labels(right, outcome, name)
            else:
                _confusion(right, outcome, result.targets, target)
        yield f"heldout-{split}", figure


def _trials(result: Result) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    chosen = {member.trial for member in result.choice.members}
    for label, colour, voting in (("other complete trials", "silver", False), ("members", "tab:blue", True)):
        trials = [trial for trial in result.choice.candidates.values() if (trial.number in chosen) == voting]
        axes.scatter([t.number for t in trials], [t.history[-1] for t in trials], color=colour, label=label)
    axes.set(xlabel="trial", ylabel="out-of-fold score")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    return figure


def _systems(axes: Axes, outcome: SplitResult, target: str) -> None:
    for place, system in enumerate(SYSTEMS):
        if measured := outcome.systems[system].get(target):
            axes.plot(measured.score, place, "o", color="tab:blue")
            if measured.low is not None and measured.high is not None:
                axes.hlines(place, measured.low, measured.high, color="tab:blue")
    axes.set_yticks(range(len(SYSTEMS)), SYSTEMS.values())
    axes.invert_yaxis()
    axes.set_xlabel("score")


def _labels(axes: Axes, outcome: SplitResult, target: str) -> None:
    commonest = sorted(outcome.scores[target].per_label.items(), key=lambda pair: -pair[1].support)[
        :MOST_BARS
    ]
    axes.barh(range(len(commonest)), [scores.f1 for _, scores in commonest])
    axes.set_yticks(
        range(len(commonest)), [f"{name} ({s.support})" for name, s in commonest], parse_math=False
    )
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="F1 of the hard vote")


def _confusion(axes: Axes, outcome: SplitResult, targets: Targets, target: Target) -> None:
    columns = targets.columns(target)
    counts = confusion(target, outcome.truth[:, columns], outcome.decisions[:, columns])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(counts)), target.labels, parse_math=False)
    axes.set_yticks(range(len(counts)), target.labels, parse_math=False)
    axes.set(xlabel="hard vote", ylabel="given label")
