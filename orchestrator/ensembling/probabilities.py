"""An ensemble's calibration and operating points, from its members' out-of-fold probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from orchestrator.metrics import Floats
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Mask, Matrix
from orchestrator.voting.calibration import Calibration, fit_calibration
from orchestrator.voting.operating_points import Goal, Judged, OperatingPoint, choose_cut
from orchestrator.voting.selection import Rule, Selector

# In log odds. A stratified sample is off by less than this.
LEAST_EXCESS = 0.1


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    # Each part's probabilities are those of members and a calibration that were chosen without it.
    out_of_fold: Judged
    points: tuple[OperatingPoint, ...]


def calibrated(
    selector: Selector, rule: Rule, decisions: Matrix, goals: Sequence[Goal], excess: Floats
) -> Calibrated:
    """`decisions` are cross-fitted."""
    targets, truth, parts = selector.targets, selector.truth, selector.parts
    assert parts is not None

    def fitted(rows: Mask | None) -> Calibration:
        members, some = selector.members(rule, rows), slice(None) if rows is None else rows
        answers = {each.trial: selector.candidates[each.trial][some] for each in members}
        found = fit_calibration(targets, truth[some], members, answers)
        return replace(found, bias=found.bias - excess)

    probabilities = np.empty((len(truth), targets.label_count))
    for inside in (parts == part for part in np.unique(parts)):
        calibration = fitted(None if inside.all() else ~inside)
        held = ((member, selector.candidates[member][inside]) for member in calibration.weights)
        probabilities[inside] = calibration.probabilities(targets, held)
    judged = Judged.of(targets, truth, decisions, probabilities)

    def cut(goal: Goal) -> OperatingPoint:
        target = targets[goal.target]
        own = excess[targets.columns(target)]
        by_label = np.r_[-own, own] if target.kind == "binary" else own
        times = 1 if goal.label is None else np.exp(max(0, by_label[target.labels.index(goal.label)]))
        return choose_cut(goal, judged.ranking(goal.target, goal.label), times)

    return Calibrated(fitted(None), judged, tuple(map(cut, goals)))


def excess_of_sample(sweep: Sweep) -> Floats:
    """A sample takes more than its share of a rare label's rows."""
    if not sweep.spare:
        return np.zeros(sweep.targets.width)
    ours = sweep.train.labels

    def log_odds(labels: Matrix) -> Floats:
        known = np.maximum((~np.isnan(labels)).sum(axis=0), 1)
        return np.asarray(logit(((labels == 1).sum(axis=0) / known).clip(1e-9, 1 - 1e-9)))

    excess = log_odds(ours) - log_odds(np.concatenate([ours, sweep.spare.labels]))
    in_sample = (ours == 1).any(axis=0) & (ours == 0).any(axis=0)
    return np.where(in_sample & (np.abs(excess) >= LEAST_EXCESS), excess, 0).round(5)
