"""Charts of a model's own probabilities: its precision against its recall, and reliability diagrams."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
from matplotlib.figure import Figure

from orchestrator.reporting.plots import GREY, MEMBER_COLOURS, as_image, plain
from orchestrator.voting.operating_points import Judged, OperatingPoint, Ranking

MOST_POINTS = 300
MOST_DIAGRAMS = 9

# A target's name and its label, or None for the vote's answers.
Subject = tuple[str, str | None]


@dataclass(frozen=True)
class Chart:
    image: str
    # In the order of `MEMBER_COLOURS`.
    lines: list[Subject]
    # The squares, by their letters.
    points: dict[str, OperatingPoint]


def precision_recall(judged: Judged, points: Sequence[OperatingPoint]) -> Chart | None:
    wanted = dict.fromkeys([*((each.goal.target, each.goal.label) for each in points), *_subjects(judged)])
    rankings = [(subject, found) for subject in wanted if (found := judged.ranking(*subject)).right.any()]
    if not (lines := dict(rankings[: len(MEMBER_COLOURS)])):
        return None
    figure = Figure(figsize=(6.4, 4.3))
    axes, colours = (
        plain(figure.add_axes((0.09, 0.11, 0.89, 0.86))),
        dict(zip(lines, MEMBER_COLOURS, strict=False)),
    )
    for subject, ranking in lines.items():
        _, flagged, hits = ranking.cuts()
        kept = np.unique(np.searchsorted(hits, np.linspace(1, hits[-1], MOST_POINTS)))
        axes.plot(
            hits[kept] / ranking.positives, (hits / flagged)[kept], color=colours[subject], linewidth=1.8
        )
        voted = _voted(judged, subject, ranking)
        axes.plot(
            *voted,
            "o",
            color=colours[subject],
            markersize=9,
            markeredgecolor="white",
            clip_on=False,
            zorder=3,
        )
    on_a_line = (each for each in points if (each.goal.target, each.goal.label) in lines)
    drawn = dict(zip(ascii_uppercase, on_a_line, strict=False))
    for letter, point in drawn.items():
        rates, colour = judged.rates(point), colours[point.goal.target, point.goal.label]
        box = {"boxstyle": "square,pad=0.25", "facecolor": "white", "edgecolor": colour, "linewidth": 1.5}
        axes.text(rates.recall, rates.precision, letter, ha="center", va="center", fontsize=9, bbox=box)
    ticks = np.linspace(0, 1, 11)
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02), xticks=ticks, yticks=ticks, xlabel="recall", ylabel="precision")
    return Chart(as_image(figure), list(lines), drawn)


def reliability_diagrams(judged: Mapping[str | None, Judged]) -> dict[str, str]:
    """By target. Each of `judged` has its colour in `MEMBER_COLOURS`."""
    names = dict.fromkeys(name for each in judged.values() for name in each.reliabilities)
    images = {}
    for name in list(names)[:MOST_DIAGRAMS]:
        figure = Figure(figsize=(3.6, 3.4))
        axes = plain(figure.add_axes((0.16, 0.14, 0.8, 0.83)))
        axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
        for each, colour in zip(judged.values(), MEMBER_COLOURS, strict=False):
            if bins := each.reliabilities.get(name):
                areas = 4 + 160 * np.sqrt(bins.rows / bins.rows.sum())
                axes.scatter(
                    bins.stated, bins.observed, areas, colour, alpha=0.7, linewidths=0, clip_on=False
                )
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="stated probability", ylabel="share that was right")
        images[name] = as_image(figure)
    return images


def _subjects(judged: Judged) -> Iterator[Subject]:
    for target in judged.targets.scored:
        if target.kind == "binary":
            negatives, positives = (judged.truth[:, judged.targets.label_span(target)] == 1).sum(axis=0)
            yield target.name, target.labels[int(target.metric == "f1" or positives <= negatives)]
        elif target.width <= len(MEMBER_COLOURS):
            yield from ((target.name, label) for label in target.labels)
        else:
            yield target.name, None


def _voted(judged: Judged, subject: Subject, ranking: Ranking) -> tuple[float, float]:
    """The recall and precision of the vote's own labels."""
    name, label = subject
    if label is not None:
        target = judged.targets[name]
        column = judged.targets.label_span(target).start + target.labels.index(label)
        chosen = judged.voted[~np.isnan(judged.truth[:, column]), column] == 1
        ranking = Ranking(np.where(chosen, 1.0, -1.0), ranking.right, ranking.positives)
    rates = ranking.at(0)
    return rates.recall, rates.precision
