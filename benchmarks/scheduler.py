"""How busy the real scheduler keeps workers whose folds only wait, and what that means for 64 of them.

python -m benchmarks.scheduler NEW_DIR [--workers N] [--seconds 90]

A fold waits so long that folds end as often as 64 workers' one-minute folds would. By default there are as
many workers as memory allows, on one node that shares no disk with the head.
"""

import argparse
import contextlib
import json
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks import synthetic
from benchmarks.default_run import command
from benchmarks.isolated_cluster import IsolatedCluster, Node

PROJECTED_WORKERS, FOLD_SECONDS = 64, 60
BYTES_PER_WORKER = 0.7 * 2**30
PARTS = {
    "orchestrator.sweep": "driver",
    "TrainController": "controllers",
    "Synchronization": "controllers",
    "Trainable": "trials",
    "JobQueue": "queue",
    "FileStore": "file store",
}
# A fold is one step, and so one call of its loss.
WAITING_LOSS = """
import os, time

def waiting(batch, *, weight: float = 1.0):
    # The driver tries a plug-in out, on a few rows.
    if len(batch.labels) == 64:
        with open({log!r}, "a") as log:
            print(os.getpid(), time.time(), file=log)
        time.sleep({seconds})
    return -weight * batch.labels * batch.log_p - (1 - batch.labels) * batch.log_not_p
"""


def starts(log: Path) -> dict[str, list[float]]:
    """Of each worker's waits."""
    found: dict[str, list[float]] = {}
    for worker, moment in map(str.split, log.read_text().splitlines()):
        found.setdefault(worker, []).append(float(moment))
    return found


def usage(head: Node) -> tuple[Counter[str], Counter[str]]:
    """Processor seconds and MiB, by part."""
    seconds, memory = Counter[str](), Counter[str]()
    for process in head.processes():
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline())
            part = next((part for sign, part in PARTS.items() if sign in title), "Ray")
            seconds[part] += sum(process.cpu_times()[:2])
            memory[part] += process.memory_full_info().pss // 2**20
    return seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=psutil.virtual_memory().available // BYTES_PER_WORKER)
    parser.add_argument("--seconds", type=float, default=90)
    arguments = parser.parse_args()
    folder, workers = arguments.folder.resolve(), int(min(arguments.workers, PROJECTED_WORKERS))
    (folder / "runs").mkdir(parents=True)
    wait, log = FOLD_SECONDS * workers / PROJECTED_WORKERS, folder / "waits.log"
    log.touch()
    (folder / "stand_in.py").write_text(WAITING_LOSS.format(log=str(log), seconds=wait))
    fields = {"loss": "stand_in:waiting", "epochs": 1, "rows_per_epoch": 64}
    space = synthetic.write_space(
        folder / "space.yaml", synthetic.write_encoder(folder / "encoder"), **fields
    )
    line = command("sweep", synthetic.write_task(folder, 2000), "--space", space, "--trials", 100_000)
    line += [
        "--workers",
        str(workers),
        "--cpus-per-worker",
        "1",
        "--address",
        "auto",
        "--workspace",
        str(folder / "runs"),
    ]

    with IsolatedCluster(heads_own=folder / "runs") as cluster:
        at_once = {"RAY_worker_maximum_startup_concurrency": str(psutil.cpu_count())}
        head, _ = cluster.add(0, **at_once), cluster.add(workers, **at_once)
        launched = time.time()
        driver = psutil.Popen([*head.enter, *line], env=cluster.environment, stdout=sys.stderr)
        while len(starts(log)) < workers:
            if driver.poll() is not None:
                sys.exit("The sweep ended by itself.")
            time.sleep(1)
        started = time.time()
        time.sleep(wait)
        began, (before, _) = time.time(), usage(head)
        time.sleep(arguments.seconds)
        ended, (after, memory) = time.time(), usage(head)

    every = starts(log).values()
    # The next start cuts short the wait of a fold that was pruned.
    spans = [(start, min(start + wait, later)) for own in every for start, later in pairwise([*own, ended])]
    busy = (
        sum(max(0, min(end, ended) - max(start, began)) for start, end in spans) / workers / (ended - began)
    )
    folds = sum(began <= start < ended for start, _ in spans)
    idle = wait * (1 - busy) / busy
    by_part = {part: round((after[part] - before[part]) / folds, 3) for part in after}
    report = {
        "workers": workers,
        "seconds_to_start_all": round(started - launched),
        "fold_seconds": wait,
        "folds": folds,
        "busy": round(busy, 3),
        "idle_seconds_a_fold": round(idle, 2),
        "head_core_seconds_a_fold": by_part,
        "head_mib": memory,
        "projected": {
            "busy": round(FOLD_SECONDS / (FOLD_SECONDS + idle), 3),
            "head_cores": round(sum(by_part.values()) * PROJECTED_WORKERS / FOLD_SECONDS, 2),
            "head_mib": round(
                memory.total()
                + (memory["controllers"] + memory["trials"]) * (PROJECTED_WORKERS / workers - 1)
            ),
        },
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
