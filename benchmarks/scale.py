"""Sweep ten times the rows and ten times the trials, and measure how time, memory and disk grow.

python -m benchmarks.scale --folder NEW_DIR

The start-up is the time of a sweep of one trial on a few rows. A ratio is larger run over smaller.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.default_run import command, measure
from benchmarks.synthetic import write_encoder, write_space, write_task
from orchestrator.ensembling.choice import choose
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.selection import Rule

FEW_ROWS = 200
# The rows are measured at a few trials on the usual folds, and the trials on a few rows and the fewest folds.
FEW_TRIALS, USUAL_FOLDS, FEWEST_FOLDS = 3, 5, 2


def sweep(folder: Path, space: Path, rows: int, trials: int, folds: int) -> dict[str, float]:
    flags = ("--space", space, "--trials", trials, "--folds", folds, "--workspace", folder / "runs")
    return measure(command("sweep", write_task(folder, rows), *flags), sys.stderr)


def run(folder: Path, space: Path, rows: int, trials: int, folds: int, start_up: float) -> dict[str, Any]:
    swept, workspace = sweep(folder, space, rows, trials, folds), folder / "runs"
    disk = sum(path.stat().st_size for path in workspace.rglob("*") if path.is_file())
    started = time.monotonic()
    subprocess.check_output(command("status", "--workspace", workspace))
    status_seconds = time.monotonic() - started
    built = measure(command("ensemble", "--workspace", workspace), sys.stderr)

    # After `ensemble`, which has fitted TF-IDF and stored it.
    started = time.monotonic()
    stored, _ = Workspace(workspace).latest_sweep(None)
    choice = choose(stored, Rule())
    selection_seconds = time.monotonic() - started
    result = {
        "rows": len(stored.train),
        "trials": Counter(trial.state for trial in stored.trials()),
        "folds_trained": sum(trial.folds_done for trial in stored.trials()),
        "candidates": len(choice.candidates),
        "costs": {
            "sweep_seconds": swept["seconds"],
            "sweep_seconds_less_start_up": swept["seconds"] - start_up,
            "sweep_peak_pss_gib": swept["peak_pss_gib"],
            "workspace_mib": round(disk / 2**20, 1),
            "status_seconds": round(status_seconds, 2),
            "selection_seconds": round(selection_seconds, 2),
            "ensemble_seconds": built["seconds"],
            "ensemble_peak_pss_gib": built["peak_pss_gib"],
        },
    }
    print(json.dumps(result), file=sys.stderr)
    return result


def compared(small: dict[str, Any], large: dict[str, Any]) -> dict[str, Any]:
    """A ratio is null where the smaller run is lost in the start-up's noise."""
    costs = small["costs"].items()
    ratios = {name: round(large["costs"][name] / cost, 2) if cost > 0 else None for name, cost in costs}
    return {"small": small, "large": large, "ratios": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 100_000], metavar="N")
    parser.add_argument("--trials", type=int, nargs=2, default=[50, 500], metavar="N")
    parser.add_argument("--only", choices=("rows", "trials"))
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True)
    space = write_space(folder / "space.yaml", write_encoder(folder / "encoder"))

    sizes = {
        "rows": [(rows, FEW_TRIALS, USUAL_FOLDS) for rows in arguments.rows],
        "trials": [(FEW_ROWS, trials, FEWEST_FOLDS) for trials in arguments.trials],
    }
    report: dict[str, Any] = {"start_up": sweep(folder / "start-up", space, FEW_ROWS, 1, FEWEST_FOLDS)}
    for grown in [arguments.only] if arguments.only else sizes:
        runs = [
            run(folder / f"{grown}-{name}", space, *size, report["start_up"]["seconds"])
            for name, size in zip(("small", "large"), sizes[grown], strict=True)
        ]
        report[grown] = compared(*runs)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
