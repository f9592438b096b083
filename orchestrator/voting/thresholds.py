"""From probabilities to hard labels, and the thresholds that one set of rows suggests."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from orchestrator.metrics import Floats
from orchestrator.targets import Indices, Mask, Matrix, Target, Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.metrics import MEAN_F1, f1
from orchestrator.voting.threshold_search import HALF_WAY_ROWS, LARGEST_OFFSET, ROUNDS, searched_options

# A class's threshold as powers of its mean probability and of its number of rows. These lift rare classes
# and undo a model's bias with next to nothing fitted, so they are safe on a few rows.
_POWERS = ((0.5, 0), (1, -0.5))

# The fitted offset of a class with fewer rows would be shrunk to next to nothing.
_LEAST_ROWS = 5

Vector = NDArray[np.float32]

UNTUNED = 0.5
# How much of the way from 0.5 to the fitted cut, in log odds, each option goes.
_KEPT = np.array([0, 0.9, 1])
# The cuts that are weighed, by the log of how many rows they let in for each positive one.
_SPREAD = np.linspace(-3, 3, 385)
# The best cut lets in about as many rows as are positive: this is the standard deviation of that log.
_PRIOR_WIDTH = 0.7
# A cut that is this many standard errors behind the best weighs 1/e as much.
_TOLERANCE = 0.5


def decide(targets: Targets, probabilities: Matrix, thresholds: Vector) -> Matrix:
    """Ungated hard labels; NaN where nothing is predicted, and for auxiliary targets.

    `thresholds` may have a row for each row.
    """
    decisions = np.full_like(probabilities, np.nan, dtype=np.float32)
    for target in targets.scored:
        columns = targets.columns(target)
        decisions[:, columns] = _decide_block(target, probabilities[:, columns], thresholds[..., columns])
    return decisions


def is_collapsed(targets: Targets, probabilities: Matrix, thresholds: Vector) -> bool:
    """Whether one model gives all these rows the same decision in every scored column it predicts."""
    decisions = decide(targets, probabilities, thresholds)
    return not np.any((decisions == 0).any(axis=0) & (decisions == 1).any(axis=0))


def threshold_options(targets: Targets, truth: Matrix, probabilities: Matrix) -> list[Matrix]:
    """For each scored target, a row of thresholds for each option: the plain decision's first."""
    options: list[Matrix] = []
    for target in targets.scored:
        columns = targets.columns(target)
        gold, block = truth[:, columns], probabilities[:, columns]
        excluded = _excluded(targets, target, probabilities, options)
        if target.kind == "multiclass":
            own = UNTUNED * _class_options(*_known_classes(gold, block))
        else:
            macro = target.kind == "binary" and target.metric == "macro_f1"
            pairs = zip(np.ascontiguousarray(gold.T), np.ascontiguousarray(block.T), strict=True)
            own = np.stack([_cut_options(*pair, macro, excluded) for pair in pairs], axis=1)
        if target.metric not in MEAN_F1:
            # F1's options are cheap and steady, so they stay as rivals and as places to start from.
            starts = np.vstack([np.full(target.width, UNTUNED), own[1:]])
            own = searched_options(target, gold, block, excluded, starts)
        options.append(own.astype(np.float32))
    return options


def option_counts(
    targets: Targets, truth: Matrix, probabilities: Matrix, options: list[Matrix]
) -> list[Indices]:
    """For each scored target, what F1 counts on these rows, as [hits, chosen and support, option, label]."""
    counts = []
    for target, own in zip(targets.scored, options, strict=True):
        columns = targets.columns(target)
        gold, block = truth[:, columns], probabilities[:, columns]
        if target.kind == "multiclass":
            classes, block = _known_classes(gold, block)
            winners = ((block / each).argmax(axis=1) for each in own)
            found = [
                [np.bincount(each, minlength=target.width) for each in (won[won == classes], won, classes)]
                for won in winners
            ]
        else:
            gold, block = np.ascontiguousarray(gold.T), np.ascontiguousarray(block.T)
            known = ~np.isnan(gold + block)
            actual, usable = known & (gold == 1), known & ~_excluded(targets, target, probabilities, options)
            answers = [(actual, usable & (block >= each[:, None])) for each in own]
            if target.kind == "binary" and target.metric == "macro_f1":
                answers = [(np.r_[yes, known & ~yes], np.r_[said, known & ~said]) for yes, said in answers]
            found = [[each.sum(axis=1) for each in (yes & said, said, yes)] for yes, said in answers]
        counts.append(np.stack(found, axis=1))
    return counts


def option_decisions(
    targets: Targets, target: Target, probabilities: Matrix, options: list[Matrix], option: int
) -> Matrix:
    """The target's columns as they are scored, under one of its options."""
    own = options[targets.scored.index(target)][option]
    decisions = _decide_block(target, probabilities[:, targets.columns(target)], own)
    decisions[_excluded(targets, target, probabilities, options)] *= 0
    return decisions


def _decide_block(target: Target, block: Matrix, thresholds: Vector) -> Matrix:
    if target.kind == "multiclass":
        chosen = (block / thresholds).argmax(axis=1)[:, None] == np.arange(target.width)
    else:
        chosen = block >= thresholds
    return np.where(np.isnan(block), np.float32(np.nan), chosen)


def _excluded(targets: Targets, target: Target, probabilities: Matrix, options: list[Matrix]) -> Mask:
    """A multi-label child is tuned as it is scored: behind its parent's decision."""
    if target.kind != "multilabel" or target.parent is None:
        return np.zeros(len(probabilities), dtype=bool)
    decisions = np.full_like(probabilities, np.nan)
    for earlier, own in zip(targets.scored, options, strict=False):
        if earlier.kind != "multilabel":
            columns = targets.columns(earlier)
            decisions[:, columns] = _decide_block(earlier, probabilities[:, columns], own[-1])
    return excluded_rows(targets, target, decisions)


def _class_options(classes: Indices, probabilities: Matrix) -> Floats:
    """A row of thresholds for each option, from plain argmax to the most closely fitted. Its mean is 1."""
    support = np.bincount(classes, minlength=probabilities.shape[1])
    offsets = np.zeros((len(_POWERS) + 2, len(support)))
    if (present := support > 0).any():
        means = np.maximum(probabilities.mean(axis=0, dtype=np.float64), 1e-30)
        shared = np.array(_POWERS) @ np.log([means[present], support[present]])
        # A class with no rows gets the highest threshold.
        offsets[1:-1, present] = np.maximum(shared - shared.max(axis=1, keepdims=True), -2 * LARGEST_OFFSET)
        offsets[-1] = _ascend(classes, probabilities, support)
    thresholds = np.exp(offsets)
    return np.asarray(thresholds / thresholds.mean(axis=1, keepdims=True))


def _ascend(classes: Indices, probabilities: Matrix, support: Indices) -> Floats:
    """Log thresholds by coordinate ascent on macro-F1, each shrunk towards plain argmax."""
    logs, width = np.log(np.maximum(probabilities, np.float32(1e-30))), len(support)
    offsets, winners = np.zeros(width, dtype=np.float32), logs.argmax(axis=1)
    chosen = np.bincount(winners, minlength=width)
    hits = np.bincount(winners[winners == classes], minlength=width)
    # A class contends for the rows that it is nearest to winning, which keeps many classes cheap.
    behind = np.ascontiguousarray((logs.max(axis=1, keepdims=True) - logs).T)
    reach = np.minimum(len(classes), 2 * np.maximum(chosen, support) + 50)
    contended = {
        label: np.argpartition(behind[label], reach[label] - 1)[: reach[label]].copy()
        for label in np.argsort(-support, kind="stable")[: np.count_nonzero(support >= _LEAST_ROWS)]
    }

    def count(rows: Indices, sign: int) -> None:
        won = winners[rows]
        chosen[:] += sign * np.bincount(won, minlength=width)
        hits[:] += sign * np.bincount(won[won == classes[rows]], minlength=width)

    def give(rows: Indices, labels: Indices | int) -> None:
        count(rows, -1)
        winners[rows] = labels
        count(rows, 1)

    for _ in range(ROUNDS):
        for label, rows in contended.items():
            if hits[label] == chosen[label] == support[label]:
                continue
            # `label` stands aside, and takes each row back where its offset is below the row's margin.
            held = rows[winners[rows] == label]
            others = logs[held] - offsets
            others[:, label] = -np.inf
            give(held, others.argmax(axis=1))
            rivals = winners[rows]
            margins = logs[rows, label] - logs[rows, rivals] + offsets[rivals]
            order = np.argsort(-margins)
            gains = _gains(label, rivals[order], classes[rows[order]], hits, chosen, support)
            if (best := _best_offset(margins[order], gains)) is not None:
                offsets[label] = best * support[label] / (support[label] + HALF_WAY_ROWS)
            give(rows[margins > offsets[label]], label)
    return offsets.astype(np.float64)


def _gains(
    label: int, losers: Indices, actual: Indices, hits: Indices, chosen: Indices, support: Indices
) -> Floats:
    """The change in the sum of F1 as `label` takes rows of the `actual` classes from `losers`, one by one."""
    # Small integers get a radix sort.
    by_loser = np.argsort(losers.astype(np.min_scalar_type(len(support))), kind="stable")
    loser, indices = losers[by_loser], np.arange(len(losers))
    was_hit = actual[by_loser] == loser
    first = np.maximum.accumulate(np.where(loser != np.roll(loser, 1), indices, 0))
    earlier_hits = np.cumsum(was_hit) - was_hit
    own_hits, own_chosen = hits[loser] - earlier_hits + earlier_hits[first], chosen[loser] - indices + first
    steps = np.empty(len(losers))
    steps[by_loser] = f1(own_hits - was_hit, own_chosen - 1, support[loser])
    steps[by_loser] -= f1(own_hits, own_chosen, support[loser])
    own = f1(hits[label] + np.cumsum(actual == label), chosen[label] + indices + 1, support[label])
    return np.asarray(np.cumsum(steps) + own)


def _best_offset(margins: Matrix, gains: Floats) -> float | None:
    """For falling margins: 0 if that is as good as any cut, and None if they are all alike."""
    edges = margins.clip(-LARGEST_OFFSET, LARGEST_OFFSET)
    cuts = np.flatnonzero(edges[:-1] > edges[1:])
    if not len(cuts):
        return None
    best, plain = cuts[gains[cuts].argmax()], np.count_nonzero(margins > 0)
    if gains[best] <= (gains[plain - 1] if plain else 0) + 1e-12:
        return 0
    return float(edges[best] + edges[best + 1]) / 2


def _known_classes(gold: Matrix, block: Matrix) -> tuple[Indices, Matrix]:
    known = ~np.isnan(gold[:, 0] + block[:, 0])
    return gold.argmax(axis=1)[known], block[known]


def _cut_options(gold: Vector, probabilities: Vector, macro: bool, excluded: Mask) -> NDArray[np.float64]:
    """For one column. `excluded` rows are negative whatever the threshold is."""
    known = ~np.isnan(gold + probabilities)
    actual = known & (gold == 1)
    positives = np.sort(probabilities[actual & ~excluded])
    if not len(positives):
        return np.full(len(_KEPT), UNTUNED)
    cut = _smoothed_cut(np.sort(probabilities[known & ~excluded]), positives, int(actual.sum()), macro)
    # Where 0.5 finds no positive at all, there is nothing to fall back on.
    if positives[-1] < UNTUNED:
        return np.full(len(_KEPT), cut)
    return np.append(expit(_KEPT[:-1] * logit(np.clip(cut, 1e-30, 1 - 1e-9))), cut)


def _smoothed_cut(ranked: Vector, positives: Vector, support: int, macro: bool) -> float:
    """The middle of the cuts that score about as well as the best, which alone would follow the noise.

    It goes by ranks, so a model's calibration does not matter. Both vectors are in rising order.
    """
    wanted = np.rint(len(positives) * np.exp(_SPREAD)).astype(np.int64).clip(1, len(ranked))
    lowest_in = ranked[-wanted]
    # A cut cannot part equal probabilities.
    rejected, missed = np.searchsorted(ranked, lowest_in), np.searchsorted(positives, lowest_in)
    chosen = len(ranked) - rejected
    scores = f1(len(positives) - missed, chosen, support)
    if macro:
        scores = (scores + f1(rejected - missed, rejected, len(ranked) - support)) / 2
    best = scores.max()
    error = max(np.sqrt(best * (1 - best) / support), 1e-9)
    weights = np.exp((scores - best) / (_TOLERANCE * error) - (_SPREAD / _PRIOR_WIDTH) ** 2 / 2)
    sizes = np.log(chosen)
    first_in = rejected[np.abs(sizes - np.average(sizes, weights=weights)).argmin()]
    if not first_in:
        return float(ranked[0] / 2)
    below, above = ranked[first_in - 1], ranked[first_in]
    # The midpoint of adjacent floats can round down onto the row that it should keep out.
    return float(max((below + above) / 2, np.nextafter(below, above)))
