"""How often a cut meets its goal on rows that had no part in it, over random halves of a sweep's rows.

python -m benchmarks.operating_points --workspace DIR --precision remove=OFF:0.9 --recall review=OFF:0.9

Members, thresholds, calibration and cuts are all chosen on one half of the stored predictions, as `ensemble`
chooses them, and scored on the other.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.cli.flags import add_point_flags
from orchestrator.ensembling.candidates import trial_candidates
from orchestrator.ensembling.probabilities import calibrated
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.cross_fitting import parts_of
from orchestrator.voting.operating_points import Judged, parse_goals
from orchestrator.voting.selection import Rule, Selector, vote_out_of_fold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=20)
    add_point_flags(parser)
    arguments, rule, runs = parser.parse_args(), Rule(), []
    sweep = Workspace(arguments.workspace).current_sweep(None)
    targets, truth, folds = sweep.targets, sweep.train.labels[sweep.validated], sweep.folds[sweep.validated]
    goals, candidates = (
        parse_goals(targets, arguments.goals, arguments.confidence, ()),
        trial_candidates(sweep)[0],
    )
    families = {each.number: each.recipe.family for each in candidates}
    for seed in range(arguments.splits):
        seen = np.random.default_rng(seed).permutation(len(truth)) < len(truth) / 2
        ours, others = ({c.number: c.probabilities[rows] for c in candidates} for rows in (seen, ~seen))
        selector = Selector(targets, truth[seen], ours, parts_of(folds[seen]), families)
        found = calibrated(selector, rule, *selector.cross_fitted([(rule, False)]), goals)
        members = selector.members(rule)
        probabilities = found.calibration.probabilities(
            targets, ((m.trial, others[m.trial]) for m in members)
        )
        decisions = vote_out_of_fold(targets, members, others).decisions
        unseen = Judged.of(targets, truth[~seen], decisions, probabilities)
        for point in found.points:
            rates, goal = unseen.rates(point), point.goal
            reached = rates.of(goal.measure)[0]
            met = {"met": reached >= goal.wanted, "met_as_said": reached >= min(goal.wanted, point.assured)}
            runs.append({"name": goal.name, "reachable": point.reachable, **met, **asdict(rates)})
    counts = dict.fromkeys(("reachable", "met", "met_as_said"), "sum")
    means = dict.fromkeys(("precision", "recall", "share"), "mean")
    print(pd.DataFrame(runs).groupby("name", sort=False).agg(counts | means).round(3).to_string())


if __name__ == "__main__":
    main()
