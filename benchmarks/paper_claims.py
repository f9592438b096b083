"""Test the papers' claims at a size that two cores allow, with the systems in benchmarks/claims/.

python -m benchmarks.paper_claims losses|heads|solid --data DIR --workspace DIR
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.default_run import run
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.intervals import paired_draws, paired_test
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import Rule, cross_fitted_decisions

SPACES = Path(__file__).parent / "claims"
# Each system's trials, by their index in the space's `recipes`.
LOSSES = {"plain": [0], "focal": [1], "WRS": [2]}
HEADS = {"single": [0, 1, 2], "MTL": [3], "HMTL": [4]}


def compare(workspace: Path, task: str, systems: dict[str, list[int]]) -> None:
    sweep, _ = Workspace(workspace).latest_sweep(task)
    targets, truth = sweep.targets, sweep.train.labels
    for threshold in (0.5, None):
        print(f"\nOut of fold, with {threshold or 'cross-fitted'} thresholds")
        rule, decisions = Rule(threshold=threshold, everyone=True), {}
        for name, trials in systems.items():
            candidates = {trial: sweep.out_of_fold(trial, sweep.design.folds) for trial in trials}
            decisions[name] = cross_fitted_decisions(targets, truth, candidates, sweep.folds, rule)
        by_target = paired_draws(targets, truth, decisions, seed=0)
        draws = {name: np.mean(list(each.values()), axis=0) for name, each in by_target.items()}
        earlier: dict[str, float] = {}
        for name in systems:
            scores = score_targets(targets, truth, decisions[name])
            parts = [f"{target} {each.score:.3f}" for target, each in scores.items()]
            parts.append(f"mean {mean_score(scores):.3f}")
            for other, theirs in earlier.items():
                gap = paired_test(mean_score(scores) - theirs, draws[name], draws[other])
                parts.append(f"less {other} {gap.low:+.3f} to {gap.high:+.3f}")
            print(f"{name}: {', '.join(parts)}", flush=True)
            earlier[name] = mean_score(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=("losses", "heads", "solid"))
    parser.add_argument("--data", required=True)
    parser.add_argument("--workspace", type=Path, required=True)
    arguments = parser.parse_args()
    where = ("--workspace", arguments.workspace)

    def sweep(task: str, space: str, trials: int, *more: str) -> None:
        listed = ("--space", SPACES / f"{space}.yaml", "--trials", trials)
        run("sweep", task, *listed, "--data", arguments.data, *where, *more)

    if arguments.claim == "losses":
        sweep("pcl_sub1", "losses", 3)
        compare(arguments.workspace, "pcl_sub1", LOSSES)
        # The best of the three out of fold: its five-fold vote, beside its models one at a time.
        run("ensemble", "pcl_sub1", "--top", 1, *where)
    elif arguments.claim == "heads":
        sweep("olid", "heads", 5)
        compare(arguments.workspace, "olid", HEADS)
    else:
        for weak in ((), ("--weak", "balanced")):
            sweep("olid", "hmtl", 1, *weak)
            run("ensemble", "olid", *where)


if __name__ == "__main__":
    main()
