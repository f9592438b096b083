"""Folds an hour of two workers with a core each, beside one worker on one core.

python -m benchmarks.two_workers --data DIR --folder NEW_DIR [--trials 2] [--repeats 3]

Both train the same folds of one MiniLM layer on PCL. The time runs from the first fold's start to the
last one's end, so it leaves out the start of Ray and the trunk's pass.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.default_run import command
from benchmarks.training import MODELS
from orchestrator.storage.workspace import Workspace

RECIPE = {
    "encoder": MODELS["minilm"],
    "tuned_layers": 1,
    "trunk_share": 0.67,
    "pooling": "mean",
    "rows_per_epoch": 1600,
    "epochs": 1,
}


def folds_an_hour(folder: Path, data: Path, trials: int, workers: int, seed: int) -> float:
    """Each seed is a sweep of its own, on the same trunk."""
    recipes = [{"learning_rate": 0.0005 + number / 100_000} for number in range(trials)]
    (folder / "space.yaml").write_text(json.dumps({"version": 1, "parameters": RECIPE, "recipes": recipes}))
    flags = ("--space", folder / "space.yaml", "--data", data, "--seed", seed, "--workspace", folder / "runs")
    cores = sorted(os.sched_getaffinity(0))[:workers]
    subprocess.run(
        command("sweep", "pcl_sub1", *flags, "--workers", workers, "--cpus-per-worker", 1),
        stdout=sys.stderr,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    sweep, _ = Workspace(folder / "runs").latest_sweep(None)
    folds = [
        sweep.fold_report(each.number, fold) for each in sweep.trials() for fold in range(each.folds_done)
    ]
    seconds = max(fold.started + fold.seconds for fold in folds) - min(fold.started for fold in folds)
    return 3600 * len(folds) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for flag in ("--data", "--folder"):
        parser.add_argument(flag, type=Path, required=True)
    for flag, default in {"--trials": 2, "--repeats": 3}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    rates: dict[int, list[int]] = {1: [], 2: []}
    for seed, workers in enumerate([*rates] * arguments.repeats):
        rate = folds_an_hour(arguments.folder, arguments.data, arguments.trials, workers, seed)
        rates[workers].append(round(rate))
    print(
        json.dumps({"folds_an_hour": rates, "times": round(median(rates[2]) / median(rates[1]), 2)}, indent=2)
    )


if __name__ == "__main__":
    main()
