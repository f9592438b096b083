"""An ensemble's calibration and operating points, from its members' out-of-fold probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from orchestrator.metrics import Floats, ratio
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Mask, Matrix, Targets
from orchestrator.voting.calibration import Calibration, exclusive_columns, fit_calibration, given_by_label
from orchestrator.voting.hierarchy import excluded_rows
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
    selector: Selector, rule: Rule, decisions: Matrix, goals: Sequence[Goal], table: Matrix | None = None
) -> Calibrated:
    """`decisions` are cross-fitted. `table` has the labels of all rows, where the selector's are a sample."""
    targets, truth, parts = selector.targets, selector.truth, selector.parts
    assert parts is not None
    excess = 0 if table is None else _excess(_prior(targets, truth), _prior(targets, table))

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
        times, target = 1.0, targets[goal.target]
        if table is not None and goal.label is not None:
            column = [targets.label_span(target).start + target.labels.index(goal.label)]
            odds = (logit(_shares(given_by_label(targets, each)[:, column])) for each in (truth, table))
            times = float(np.exp(max(0, _excess(*odds)[0])))
        return choose_cut(goal, judged.ranking(goal.target, goal.label), times)

    return Calibrated(fitted(None), judged, tuple(map(cut, goals)))


def labels_of_table(sweep: Sweep) -> Matrix | None:
    """None unless it took a sample, which has more than its share of a rare label's rows."""
    return np.concatenate([sweep.train.labels, sweep.spare.labels]) if sweep.spare else None


def _prior(targets: Targets, labels: Matrix) -> Floats:
    """Each column's share of the rows that it applies to, as a logit."""
    blocks = (labels[~excluded_rows(targets, each, labels), targets.columns(each)] for each in targets)
    shares = np.concatenate(list(map(_shares, blocks)))
    return np.where(exclusive_columns(targets), np.log(shares), logit(shares))


def _shares(labels: Matrix) -> Floats:
    shares = ratio((labels == 1).sum(axis=0), (~np.isnan(labels)).sum(axis=0))
    return np.where((shares > 0) & (shares < 1), shares, np.nan)


def _excess(in_sample: Floats, in_table: Floats) -> Floats:
    excess = np.nan_to_num(in_sample - in_table)
    return np.where(np.abs(excess) >= LEAST_EXCESS, excess, 0).round(5)
