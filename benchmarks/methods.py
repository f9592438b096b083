"""What each method of training gains on pcl_sub1, out of fold, paired with the same recipe without it.

python -m benchmarks.methods --data DIR --workspace DIR [--trials 8]
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, f1_score

from benchmarks.default_run import run
from benchmarks.paper_claims import SPACES
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.intervals import interval
from orchestrator.voting.selection import Rule, cross_fitted_decisions

# With the method and without it, by their indices in the space's `recipes`.
PAIRS = {
    "The grade as a soft target": (0, 1),
    "The categories as an auxiliary target": (0, 2),
    "Mean pooling, for a head alone": (4, 5),
    "A tuned layer above the trunk": (0, 4),
    "RoBERTa-large": (3, 0),
    "A head start, for two layers": (6, 7),
    "Two layers with a head start, for one": (6, 0),
}
RESAMPLES = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--workspace", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=8, help="6 leaves out the two slow recipes")
    arguments = parser.parse_args()
    trials = range(arguments.trials)
    listed = ("--space", SPACES / "methods.yaml", "--trials", len(trials))
    run("sweep", "pcl_sub1", *listed, "--data", arguments.data, "--workspace", arguments.workspace)

    sweep, _ = Workspace(arguments.workspace).latest_sweep("pcl_sub1")
    targets, labels = sweep.targets, sweep.train.labels
    column = targets.columns(targets.scored[0]).start
    truth, rng = labels[:, column], np.random.default_rng(0)
    # The first is the rows as they are.
    samples = [np.arange(len(truth)), *rng.integers(len(truth), size=(RESAMPLES, len(truth)))]
    scores: dict[str, list[np.ndarray]] = {"average precision": [], "F1": []}
    for trial in trials:
        answers = sweep.out_of_fold(trial, sweep.design.folds)
        decided = cross_fitted_decisions(targets, labels, {trial: answers}, sweep.folds, Rule(everyone=True))
        for name, metric, given in (
            ("average precision", average_precision_score, answers),
            ("F1", f1_score, decided),
        ):
            scores[name].append(np.array([metric(truth[rows], given[rows, column]) for rows in samples]))
    for method, (ours, theirs) in PAIRS.items():
        if max(ours, theirs) not in trials:
            continue
        print(method)
        for name, each in scores.items():
            gain = each[ours] - each[theirs]
            low, high = interval(gain[1:])
            print(f"  {name} {each[ours][0]:.3f}, a gain of {gain[0]:+.3f} ({low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    main()
