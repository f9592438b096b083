"""Test the papers' claims at a size that two cores allow, with the systems in benchmarks/claims/.

python benchmarks/paper_claims.py losses|heads|solid --data DIR --workspace DIR
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

from orchestrator.targets import Matrix, Targets
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import Rule, cross_fitted_decisions
from orchestrator.workspace.layout import Workspace

SPACES = Path(__file__).parent / "claims"
RESAMPLES = 2000
# Each system's trials, by their place in the space's `recipes`.
LOSSES = {"plain": [0], "focal": [1], "WRS": [2]}
HEADS = {"single": [0, 1, 2], "MTL": [3], "HMTL": [4]}


def command(name: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", f"orchestrator.{name}", *map(str, arguments)], check=True)


def resampled(targets: Targets, truth: Matrix, decisions: Matrix) -> np.ndarray:
    """The same rows are drawn for every system, so that differences are paired."""
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(truth), size=len(truth)) for _ in range(RESAMPLES))
    return np.array([mean_score(score_targets(targets, truth[rows], decisions[rows])) for rows in draws])


def compare(workspace: Path, task: str, systems: dict[str, list[int]]) -> None:
    sweep, _ = Workspace(workspace).latest_sweep(task)
    targets, truth = sweep.targets, sweep.train.labels
    for threshold in (0.5, None):
        print(f"\nOut of fold, with {threshold or 'cross-fitted'} thresholds")
        earlier: dict[str, np.ndarray] = {}
        for name, trials in systems.items():
            candidates = {trial: sweep.out_of_fold(trial, sweep.design.folds) for trial in trials}
            rule = Rule(threshold=threshold, everyone=True)
            decisions = cross_fitted_decisions(targets, truth, candidates, sweep.folds, rule)
            scores, draws = score_targets(targets, truth, decisions), resampled(targets, truth, decisions)
            parts = [f"{target} {each.score:.3f}" for target, each in scores.items()]
            parts.append(f"mean {mean_score(scores):.3f}")
            for other, theirs in earlier.items():
                low, high = np.percentile(draws - theirs, [2.5, 97.5])
                parts.append(f"less {other} {low:+.3f} to {high:+.3f}")
            print(f"{name}: {', '.join(parts)}", flush=True)
            earlier[name] = draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=("losses", "heads", "solid"))
    parser.add_argument("--data", required=True)
    parser.add_argument("--workspace", type=Path, required=True)
    arguments = parser.parse_args()
    where = ("--workspace", arguments.workspace)

    def sweep(task: str, space: str, trials: int, *more: str) -> None:
        listed = ("--space", SPACES / f"{space}.yaml", "--trials", trials)
        command("sweep", task, *listed, "--data", arguments.data, *where, *more)

    if arguments.claim == "losses":
        sweep("pcl_sub1", "losses", 3)
        compare(arguments.workspace, "pcl_sub1", LOSSES)
        # The best of the three out of fold: its five-fold vote, beside its models one at a time.
        command("ensemble", "pcl_sub1", "--top", 1, *where)
    elif arguments.claim == "heads":
        sweep("olid", "heads", 5)
        compare(arguments.workspace, "olid", HEADS)
    else:
        for weak in ((), ("--weak", "balanced")):
            sweep("olid", "hmtl", 1, *weak)
            command("ensemble", "olid", *where)


if __name__ == "__main__":
    main()
