"""From probabilities to hard labels."""

import numpy as np
from numpy.typing import NDArray

from orchestrator.targets import Indices, Mask, Matrix, Target, Targets
from orchestrator.voting.class_thresholds import fit_class_thresholds
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.metrics import f1

Vector = NDArray[np.float32]

UNTUNED = 0.5


def fit_thresholds(targets: Targets, truth: Matrix, probabilities: Matrix) -> Vector:
    """The threshold per column that maximises each target's metric; 0.5 where nothing can be learnt."""
    thresholds = np.full(targets.width, UNTUNED, dtype=np.float32)
    decisions = np.full_like(probabilities, np.nan)
    for target in targets.scored:
        columns = targets.columns(target)
        gold, block = truth[:, columns], probabilities[:, columns]
        if target.kind == "multiclass":
            known = ~np.isnan(gold[:, 0] + block[:, 0])
            thresholds[columns] *= fit_class_thresholds(gold[known].argmax(axis=1), block[known])
        elif target.kind == "binary":
            thresholds[columns] = _best_cut(gold[:, 0], block[:, 0], macro=target.metric == "macro_f1")
        else:
            # Tuned as it is scored: behind the parent's decision, which is already made.
            excluded = excluded_rows(targets, target, decisions)
            thresholds[columns] = [
                _best_cut(gold[:, label], block[:, label], excluded=excluded) for label in range(target.width)
            ]
        if target.kind != "multilabel":
            decisions[:, columns] = _decide_block(target, block, thresholds[columns])
    return thresholds


def trial_thresholds(
    targets: Targets, truth: Matrix, probabilities: Matrix, threshold: float | None
) -> Vector:
    """`threshold` in every column, or fitted ones if it is None."""
    if threshold is None:
        return fit_thresholds(targets, truth, probabilities)
    return np.full(targets.width, threshold, dtype=np.float32)


def decide(targets: Targets, probabilities: Matrix, thresholds: Vector) -> Matrix:
    """Ungated hard labels; NaN where nothing is predicted, and for auxiliary targets."""
    decisions = np.full_like(probabilities, np.nan, dtype=np.float32)
    for target in targets.scored:
        columns = targets.columns(target)
        decisions[:, columns] = _decide_block(target, probabilities[:, columns], thresholds[columns])
    return decisions


def _decide_block(target: Target, block: Matrix, thresholds: Vector) -> Matrix:
    if target.kind == "multiclass":
        chosen = (block / thresholds).argmax(axis=1)[:, None] == np.arange(target.width)
    else:
        chosen = block >= thresholds
    return np.where(np.isnan(block), np.float32(np.nan), chosen)


def _best_cut(
    gold: Vector, probabilities: Vector, macro: bool = False, excluded: Mask | None = None
) -> float:
    """The best threshold for one column. `excluded` rows are negative whatever it is."""
    usable = ~np.isnan(gold + probabilities)
    support = np.count_nonzero(usable & (gold == 1))
    if excluded is not None:
        usable &= ~excluded
    ranked, positives = _ranked(probabilities[usable], gold[usable] == 1)
    if not len(positives):
        return UNTUNED

    # Letting in only negatives never helps, so the best cut is just below a positive or above all rows.
    # A cut between equal probabilities loses positives alone, so it never wins.
    rejected = np.append(positives, len(ranked))
    missed = np.arange(len(rejected))
    scores = f1(len(positives) - missed, len(ranked) - rejected, support)
    if macro:
        scores += f1(rejected - missed, rejected, len(ranked) - support)
    first_in = rejected[scores.argmax()]

    below = ranked[first_in - 1] if first_in else np.float32(0)
    above = ranked[first_in] if first_in < len(ranked) else np.float32(1)
    # The midpoint of adjacent floats can round down onto the row that it should keep out.
    floor = np.nextafter(below, np.float32(np.inf)) if first_in else below
    return float(max((below + above) / 2, floor))


def _ranked(probabilities: Vector, positive: Mask) -> tuple[Vector, Indices]:
    """The probabilities in rising order, and the positives' places in it: first among equals."""
    # Floats that are not negative sort as their bits do. A label packed below them rides along in a
    # plain sort, which is several times quicker than argsort.
    keys = probabilities.astype(np.float32, copy=False).view(np.uint32) << 1 | ~positive
    keys.sort()
    return (keys >> 1).view(np.float32), np.flatnonzero(keys & 1 == 0)
