"""Charts of the score against hyperparameters: a slice for each, and a contour of focal loss's two."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from orchestrator.recipe import as_written
from orchestrator.reporting.plots import BLUE, ORANGE, as_image, plain
from orchestrator.reporting.settings import Field, Findings

MOST_SLICES = 8
# Values that span this factor are drawn on a log scale.
WIDE = 20
MOST_TICKS = 5


def slice_chart(field: Field, findings: Findings) -> str:
    """All slices share their scale of scores."""
    figure = Figure(figsize=(2.9, 2.1))
    axes = plain(figure.add_axes((0.22, 0.13, 0.74, 0.84)))
    values, scores = zip(*field.points, strict=True)
    if not field.is_numeric:
        places = {group.values: place for place, group in enumerate(field.groups, 1)}
        values = tuple(places[as_written(each, 3)] for each in values)
        axes.set_xticks(list(places.values()), [f"({place})" for place in places.values()])
        axes.set_xlim(0.5, len(places) + 0.5)
    elif 0 < WIDE * min(values) <= max(values):
        axes.set_xscale("log")
    elif len(ticks := sorted(set(values))) <= MOST_TICKS:
        axes.set_xticks(ticks, [as_written(each, 2) for each in ticks])
    else:
        axes.locator_params(axis="x", nbins=3)
    axes.plot(values, scores, "o", color=BLUE, alpha=0.6, markersize=5)
    every = [score for each in findings.fields for _, score in each.points]
    margin = max(0.08 * (max(every) - min(every)), 0.005)
    axes.set(ylim=(min(every) - margin, max(every) + margin), ylabel="score")
    return as_image(figure)


def focal_chart(points: Sequence[tuple[float, float, float]]) -> str:
    by_pair = defaultdict(list)
    for alpha, gamma, score in points:
        by_pair[alpha, gamma].append(score)
    (alphas, gammas), scores = np.array(list(by_pair)).T, np.array([fmean(each) for each in by_pair.values()])
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    # Triangles are cut on equal scales, or γ's wider range would stretch them.
    scaled = Triangulation(alphas / np.ptp(alphas), gammas / np.ptp(gammas))
    # A scale of at least two points, so that noise does not look like a slope.
    levels = np.linspace(scores.min(), max(scores.max(), scores.min() + 0.02), 11)
    surface = axes.tricontourf(Triangulation(alphas, gammas, scaled.triangles), scores, levels, cmap="Blues")
    axes.plot(alphas, gammas, "o", color="black", markeredgecolor="white", clip_on=False)
    best = alphas[scores.argmax()], gammas[scores.argmax()]
    axes.plot(*best, "*", color=ORANGE, markeredgecolor="white", markersize=16, clip_on=False)
    axes.set(xlabel="α", ylabel="γ")
    figure.colorbar(surface, label="out-of-fold score", format="%.3f")
    return as_image(figure)
