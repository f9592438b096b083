"""The report's charts, as inline SVG images. Users' words stay out of them, in the page's own text."""

import base64
import io
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.reporting.sizes import Sizes, times
from orchestrator.voting.diagnostics import Curve

# Okabe and Ito's, which colour-blind readers can tell apart.
MEMBER_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333")
BLUE, ORANGE = MEMBER_COLOURS[:2]
GREY = "#66707c"


def as_image(figure: Figure) -> str:
    """A data: address. In an <img>, an SVG can neither run scripts nor fetch anything."""
    drawn = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}):
        figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def precision_recall_chart(curves: Sequence[Curve], guessing: float) -> str:
    figure = Figure(figsize=(2.7, 2.3))
    axes = _plain(figure.add_axes((0.19, 0.18, 0.76, 0.79)))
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
    priced = sizes.saved.cost is not None
    left, *right = map(_plain, figure.subplots(1, 1 + priced, sharey=True, squeeze=False)[0])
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
        costs = [step.cost or 0 for step in sizes.steps]
        axes.plot(costs, scores, "o", color=BLUE)
        axes.plot(
            sizes.saved.cost or 0, sizes.saved.score, "o", color=ORANGE, fillstyle="none", markersize=12
        )
        lowest, highest = min(*costs, sizes.saved.cost or 0), max(*costs, sizes.saved.cost or 0)
        span = max(highest - lowest, 0.15)
        axes.set_xlim(lowest - 0.1 * span, lowest + 1.3 * span)
        # Points that all but coincide share one caption.
        named: dict[tuple[float, float], list[str]] = {}
        reach = span / 12, (high - low + 2 * margin) / 16
        for cap, cost, score in zip(caps, costs, scores, strict=True):
            near = (at for at in named if abs(at[0] - cost) <= reach[0] and abs(at[1] - score) <= reach[1])
            named.setdefault(next(near, (cost, score)), []).append(str(cap))
        for point, names in named.items():
            axes.annotate(", ".join(names), point, xytext=(10, -3), textcoords="offset points", fontsize=9)
        axes.xaxis.set_major_formatter(lambda cost, _: times(cost) if cost > 0 else "")
        axes.set_xlabel("prediction cost, relative to the best single trial")
    return as_image(figure)


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=9, colors=GREY)
    axes.grid(color="#eceff3")
    axes.set_axisbelow(True)
    return axes
