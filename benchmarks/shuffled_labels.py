"""Sweep labels that no text says anything of, and compare `estimate` and the naive scores with chance.

python -m benchmarks.shuffled_labels --folder NEW_DIR

The metric is macro-F1 on two classes of one size. Decisions that do not depend on the labels, with a share q
for one class, score q / (2q + 1) + (1 - q) / (3 - 2q) on many rows. Chance is the most that this can be: 0.5.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.default_run import command
from benchmarks.synthetic import TARGET, write_encoder, write_space, write_task
from orchestrator.ensembling.choice import choose
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.metrics import score_targets
from orchestrator.voting.selection import Rule, vote_out_of_fold

CHANCE = 0.5


def scores_of(task: Path, flags: list[object], workspace: Path) -> dict[str, float]:
    where = ("--workspace", workspace)
    subprocess.run(command("sweep", task, *flags, *where), stdout=sys.stderr, check=True)
    result = json.loads(subprocess.check_output(command("ensemble", "--json", *where)))
    trials = json.loads(subprocess.check_output(command("status", "--json", *where)))["trials"]
    return {
        "estimate": result["estimate"][TARGET],
        "naive_best_trial": max(trial["score"] for trial in trials if trial["state"] == "complete"),
        "naive_vote": naive_vote(workspace),
        "heldout": result["heldout"]["test"][TARGET]["score"],
    }


def naive_vote(workspace: Path) -> float:
    """The vote's score on the rows that chose it, which no command prints."""
    sweep, _ = Workspace(workspace).latest_sweep(None)
    choice = choose(sweep, Rule())
    probabilities = {number: each.probabilities for number, each in choice.candidates.items()}
    vote = vote_out_of_fold(sweep.targets, choice.members, probabilities)
    return score_targets(sweep.targets, choice.truth, vote.decisions)[TARGET].score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--folder", type=Path, required=True)
    # With fewer, the mean of five seeds is too noisy to place within 0.02; with more, luck hardly shows.
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True)
    space = write_space(folder / "space.yaml", write_encoder(folder / "encoder"))

    runs = []
    for seed in range(arguments.seeds):
        own = folder / f"seed-{seed}"
        task = write_task(own, arguments.rows, seed, shuffled=True, test_rows=arguments.rows)
        flags = ["--space", space, "--trials", arguments.trials, "--folds", arguments.folds, "--seed", seed]
        runs.append(scores_of(task, flags, own / "runs"))
        print(json.dumps(runs[-1]), file=sys.stderr)
    columns = {name: [run[name] for run in runs] for name in runs[0]}
    report = {
        **{name: value for name, value in vars(arguments).items() if name != "folder"},
        "chance": CHANCE,
        "mean": {name: fmean(scores) for name, scores in columns.items()},
        "standard_error": {
            name: stdev(scores) / len(runs) ** 0.5 for name, scores in columns.items() if len(runs) > 1
        },
        "estimate_less_chance": fmean(columns["estimate"]) - CHANCE,
        "by_seed": runs,
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
