"""Pictures of an ensemble's scores, fit to be saved as PNG files."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from orchestrator.ensembling.heldout import SplitResult
from orchestrator.ensembling.result import SYSTEMS, Result
from orchestrator.metrics import metric_title
from orchestrator.reporting.labels import MOST_CLASSES
from orchestrator.targets import Target, Targets
from orchestrator.voting.metrics import confusion

MOST_BARS = 25
MOST_LETTERS = 28


def plots(result: Result) -> Iterator[tuple[str, Figure]]:
    yield "trials", trials_plot(result)
    for split, outcome in result.heldout.items():
        if not outcome.scores:
            continue
        figure = Figure(figsize=(11, 4.2 * len(outcome.scores)), layout="constrained")
        for name, (left, right) in zip(
            outcome.scores, figure.subplots(len(outcome.scores), 2, squeeze=False), strict=True
        ):
            target = result.targets[name]
            _systems(left, outcome, name)
            left.set_xlabel(_drawable(metric_title(target), "score"), parse_math=False)
            title = _drawable(name, f"Target {result.targets.scored.index(target) + 1}")
            left.set_title(
                f"{title} on {_drawable(split, 'this split')}, with 95% intervals", parse_math=False
            )
            if target.kind == "multilabel" or len(target.labels) > MOST_CLASSES:
                _labels(right, outcome, target)
            else:
                _confusion(right, outcome, result.targets, target)
        yield f"heldout-{split}", figure


def trials_plot(result: Result) -> Figure:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes, choice = figure.subplots(), result.choice
    chosen = {member.trial for member in choice.members}
    for label, colour, voting in (("members", "tab:blue", True), ("other complete trials", "silver", False)):
        if trials := [c for c in choice.candidates.values() if c.trial and (c.number in chosen) == voting]:
            axes.scatter([t.number for t in trials], [t.score for t in trials], color=colour, label=label)
    if tfidf := [candidate.score for candidate in choice.candidates.values() if not candidate.trial]:
        axes.axhline(max(tfidf), color="tab:orange", linestyle="--", linewidth=1, label="best TF-IDF model")
    axes.set(xlabel="trial", ylabel="out-of-fold score")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def _systems(axes: Axes, outcome: SplitResult, target: str) -> None:
    for index, system in enumerate(SYSTEMS):
        if measured := outcome.systems[system].get(target):
            axes.plot(measured.score, index, "o", color="tab:blue")
            if measured.low is not None and measured.high is not None:
                axes.hlines(index, measured.low, measured.high, color="tab:blue")
    axes.set_yticks(range(len(SYSTEMS)), SYSTEMS.values())
    axes.invert_yaxis()


def _labels(axes: Axes, outcome: SplitResult, target: Target) -> None:
    scores, names = outcome.scores[target.name], _label_names(target)
    per_label = {label: each for label, each in scores.per_label.items() if label not in scores.left_out}
    commonest = sorted(per_label, key=lambda label: -per_label[label].support)[:MOST_BARS]
    axes.barh(range(len(commonest)), [per_label[label].f1 for label in commonest])
    ticks = [f"{names[label]} ({per_label[label].support})" for label in commonest]
    axes.set_yticks(
        range(len(commonest)), ticks, parse_math=False, fontsize=min(10, 180 / max(len(ticks), 1))
    )
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="each label's F1 in the hard vote")


def _confusion(axes: Axes, outcome: SplitResult, targets: Targets, target: Target) -> None:
    columns = targets.columns(target)
    counts = confusion(target, outcome.truth[:, columns], outcome.decisions[:, columns])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    names = list(_label_names(target).values())
    axes.set_xticks(range(len(counts)), names, parse_math=False, rotation=30, ha="right")
    axes.set_yticks(range(len(counts)), names, parse_math=False)
    axes.set(xlabel="hard vote", ylabel="given label")


def _label_names(target: Target) -> dict[str, str]:
    return {label: _drawable(label, f"label {index}") for index, label in enumerate(target.labels, 1)}


def _drawable(name: str, otherwise: str) -> str:
    """A PNG has one font, and letters that it lacks would come out as boxes."""
    font = get_font(findfont(FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name[:MOST_LETTERS]):
        return otherwise
    return name if len(name) <= MOST_LETTERS else name[: MOST_LETTERS - 1] + "…"
