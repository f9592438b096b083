"""Figures: inline SVG charts for the report, and plots that MLflow keeps as PNG files.

Users' words stay out of the SVG charts, in the page's own text.
"""

import base64
import io
from collections.abc import Iterator, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from orchestrator.ensembling.heldout import SplitResult
from orchestrator.ensembling.result import Result
from orchestrator.metrics import metric_title
from orchestrator.reporting.labels import MOST_CLASSES
from orchestrator.reporting.sizes import Sizes
from orchestrator.targets import Target, Targets
from orchestrator.voting.curves import Curve
from orchestrator.voting.metrics import confusion

# Okabe and Ito's, which colour-blind readers can tell apart.
MEMBER_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333")
BLUE, ORANGE = MEMBER_COLOURS[:2]
GREY = "#66707c"

MOST_BARS = 25
MOST_LETTERS = 28


def as_image(figure: Figure) -> str:
    """A data: address. In an <img>, an SVG can neither run scripts nor fetch anything."""
    drawn = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}):
        figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def precision_recall_chart(curves: Sequence[Curve], guessing: float) -> str:
    figure = Figure(figsize=(2.7, 2.3))
    axes = plain(figure.add_axes((0.19, 0.18, 0.76, 0.79)))
    axes.axhline(guessing, color=GREY, linewidth=0.8, linestyle=":")
    for curve, colour in zip(curves, MEMBER_COLOURS, strict=False):
        axes.plot(curve.recall, curve.precision, color=colour, linewidth=1.1, alpha=0.8)
        axes.plot(*curve.chosen, "o", color=colour, markeredgecolor="white", zorder=3, clip_on=False)
    ticks = (0, 0.5, 1)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=ticks, yticks=ticks, xlabel="recall", ylabel="precision")
    # Left to itself, matplotlib measures every tick to place these, which doubles the time.
    axes.xaxis.set_label_coords(0.5, -0.135)
    axes.yaxis.set_label_coords(-0.155, 0.5)
    return as_image(figure)


def sizes_chart(sizes: Sizes) -> str:
    figure = Figure(figsize=(11, 3), layout="constrained")
    speeds = [each.speed for each in (*sizes.steps, sizes.saved) if each.speed]
    priced = len(speeds) > len(sizes.steps)
    left, *right = map(plain, figure.subplots(1, 1 + priced, sharey=True, squeeze=False)[0])
    caps, scores = [step.cap or 0 for step in sizes.steps], [step.score for step in sizes.steps]
    left.plot(caps, scores, "o-", color=BLUE)
    left.axhline(sizes.saved.score, color=ORANGE, linestyle="--", linewidth=1, label="the saved ensemble")
    left.set(xticks=caps, xlabel=sizes.flag, ylabel="cross-fitted score")
    left.legend(frameon=False, loc="lower right")
    # A scale of at least two points, so that noise does not look like a trend.
    low, high = min(*scores, sizes.saved.score), max(*scores, sizes.saved.score)
    margin = max(0.2 * (high - low), (0.02 - (high - low)) / 2)
    left.set_ylim(low - margin, high + margin)
    for axes in right:
        *costs, saved = latencies = [each.latency_ms for each in speeds]
        slowest = [each.latency_p95_ms for each in speeds]
        axes.hlines([*scores, sizes.saved.score], latencies, slowest, color=BLUE, linewidth=1, alpha=0.35)
        axes.plot(costs, scores, "o", color=BLUE)
        axes.plot(saved, sizes.saved.score, "o", color=ORANGE, fillstyle="none", markersize=12)
        span = max(slowest)
        axes.set_xlim(0, 1.1 * span)
        # Points that all but coincide share one caption.
        named: dict[tuple[float, float], list[str]] = {}
        reach = span / 12, (high - low + 2 * margin) / 16
        for cap, cost, score in zip(caps, costs, scores, strict=True):
            near = (at for at in named if abs(at[0] - cost) <= reach[0] and abs(at[1] - score) <= reach[1])
            named.setdefault(next(near, (cost, score)), []).append(str(cap))
        for point, names in named.items():
            axes.annotate(", ".join(names), point, xytext=(8, 4), textcoords="offset points", fontsize=9)
        axes.set_xlabel("milliseconds for one text on one core: p50, with a line to p95")
    return as_image(figure)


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
            _systems(left, outcome, name, result.titles)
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
    axes.axhline(
        choice.baseline.score, color="tab:orange", linestyle="--", linewidth=1, label="best TF-IDF model"
    )
    axes.set(xlabel="trial", ylabel="out-of-fold score")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=9, colors=GREY)
    axes.grid(color="#eceff3")
    axes.set_axisbelow(True)
    return axes


def _systems(axes: Axes, outcome: SplitResult, target: str, titles: dict[str, str]) -> None:
    for index, system in enumerate(titles):
        if measured := outcome.systems[system].get(target):
            axes.plot(measured.score, index, "o", color="tab:blue")
            if measured.low is not None and measured.high is not None:
                axes.hlines(index, measured.low, measured.high, color="tab:blue")
    axes.set_yticks(range(len(titles)), titles.values())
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
    axes.set(xlim=(0, 1), xlabel="each label's F1 in the vote")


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
    axes.set(xlabel="vote", ylabel="given label")


def _label_names(target: Target) -> dict[str, str]:
    return {label: _drawable(label, f"label {index}") for index, label in enumerate(target.labels, 1)}


def _drawable(name: str, otherwise: str) -> str:
    """A PNG has one font, and letters that it lacks would come out as boxes."""
    font = get_font(findfont(FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name[:MOST_LETTERS]):
        return otherwise
    return name if len(name) <= MOST_LETTERS else name[: MOST_LETTERS - 1] + "…"
