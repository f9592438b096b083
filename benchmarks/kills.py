"""Kill a sweep's driver, workers and nodes at seeded random moments, and count what that cost.

python -m benchmarks.kills NEW_DIR [--kills 30] [--stops 6] [--seed 0] [--own-ray]

A stop is Ctrl-C or SIGTERM. The sweep runs on a head and two nodes that share no disk. Half of the nodes'
deaths are cut links. With --own-ray it runs on a Ray of its own, and workers die in the nodes' place.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks import synthetic
from benchmarks.default_run import command
from benchmarks.isolated_cluster import IsolatedCluster

PATIENCE = 400
STARTING_SECONDS, TRAINING_SECONDS = 40, 4
ENDS_A_CALL = ("driver", "SIGINT", "SIGTERM")
OF_A_SWEEP = (
    "RayTrainWorker",
    "TrainController",
    "Trainable",
    "ray::JobQueue",
    "FileStore",
    "Synchronization",
)
# Run by every Python process. A fold that is trained again leaves no trace, since the first one is kept.
WITNESS = """
import os, sys

def witness(event, arguments):
    if event == "os.rename" and os.path.basename(target := os.fspath(arguments[1])).startswith("fold-"):
        if target.startswith({workspace!r}):
            with open({log!r}, "a") as log:
                print("again" if os.path.exists(target) else "first", target, file=log)

sys.addaudithook(witness)
"""


class Ordeal:
    def __init__(self, folder: Path, cluster: IsolatedCluster, seed: int) -> None:
        self.folder, self.cluster, self.random = folder, cluster, random.Random(seed)
        self.workspace = folder / "runs"
        encoder = synthetic.write_encoder(folder / "encoder")
        space = synthetic.write_space(folder / "space.yaml", encoder, tuned_layers=[0, 1], epochs=[3, 6])
        task = synthetic.write_task(folder, rows=2000)
        self.sweep = command("sweep", task, "--space", space, "--workspace", self.workspace)
        self.seen: dict[Path, str] = {}
        self.lost: set[Path] = set()
        self.stops: list[dict[str, Any]] = []
        self.calls = self.left = 0

    def call(self, blows: list[str], trials: int = 100_000) -> int:
        """One `sweep`. Returns its exit code."""
        self.calls += 1
        on_head, address = (self.cluster.nodes[0].enter, "auto") if self.cluster.nodes else ([], "local")
        self.driver = psutil.Popen(
            [*on_head, *self.sweep, "--trials", str(trials), "--address", address],
            env=os.environ if address == "local" else self.cluster.environment,
            stdout=sys.stderr,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            for blow in blows:
                self._await_moment(blow)
                print(f"--- {blow}, with {len(self.seen)} folds finished", file=sys.stderr)
                self._strike(blow)
            return int(self.driver.wait(None if not blows else PATIENCE))
        finally:
            with contextlib.suppress(psutil.Error):
                self.driver.kill()
            self.look()

    def look(self) -> int:
        paths = self.workspace.glob("tasks/*/sweeps/*/trials/*/fold-*/fold.json")
        now = {path: path.read_text() for path in paths}
        self.lost |= {path for path, report in self.seen.items() if now.get(path) != report}
        self.seen = now | self.seen
        return len(now)

    def _await_moment(self, blow: str) -> None:
        """Half of the driver's ends come at any moment, its start included. The rest come in training."""
        anywhen, share = blow in ENDS_A_CALL and self.random.random() < 0.5, self.random.random()
        if not anywhen:
            before = self.look()
            self._until(lambda: self.look() > before and bool(self._victims(blow)))
        time.sleep(share * (STARTING_SECONDS if anywhen else TRAINING_SECONDS))
        self._until(lambda: bool(self._victims(blow)))

    def _victims(self, blow: str) -> list[psutil.Process]:
        if blow in ("node", "link"):
            return self.cluster.connected[1].processes("RayTrainWorker")
        return [self.driver] if blow in ENDS_A_CALL else self._processes("RayTrainWorker")

    def _strike(self, blow: str) -> None:
        if blow in ("node", "link"):
            (self.cluster.kill if blow == "node" else self.cluster.cut)(self.cluster.connected[1])
            self.cluster.add(cpus=1)
        elif blow == "worker":
            victims = self._victims(blow)
            victims[int(self.random.random() * len(victims))].kill()
        else:
            started, own = time.monotonic(), self.driver.children(recursive=True)
            if blow == "SIGINT":
                os.killpg(self.driver.pid, signal.SIGINT)
            else:
                self.driver.send_signal(signal.SIGKILL if blow == "driver" else signal.SIGTERM)
            code = int(self.driver.wait(PATIENCE))
            if blow != "driver":
                self.stops.append({"by": blow, "exit": code, "seconds": round(time.monotonic() - started, 1)})
            on_nodes = [each for title in OF_A_SWEEP for each in self._processes(title)]
            alive = psutil.wait_procs([*own, *on_nodes], timeout=15)[1]
            self.left += sum(_lives(process) for process in alive)

    def _processes(self, title: str) -> list[psutil.Process]:
        found = [each for node in self.cluster.connected for each in node.processes(title)]
        with contextlib.suppress(psutil.Error):
            for process in self.driver.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found += [process] * (title in " ".join(process.cmdline()))
        return found

    def _until(self, condition: Callable[[], bool]) -> None:
        give_up = time.monotonic() + PATIENCE
        while True:
            if self.driver.poll() is not None or time.monotonic() > give_up:
                sys.exit("The sweep ended or stalled by itself.")
            if condition():
                return
            time.sleep(0.3)


def _lives(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def schedule(kills: int, stops: int, seed: int, own_ray: bool) -> list[list[str]]:
    """Each call's blows, the last of which ends it."""
    kinds = (
        ("driver", "worker", "worker")
        if own_ray
        else ("driver", "worker", "node", "driver", "worker", "link")
    )
    blows = [kinds[n % len(kinds)] for n in range(1, kills)]
    blows += [("SIGINT", "SIGTERM")[n % 2] for n in range(stops)]
    random.Random(seed).shuffle(blows)
    calls: list[list[str]] = [[]]
    for blow in [*blows, "driver"]:
        calls[-1].append(blow)
        calls += [[]] * (blow in ENDS_A_CALL)
    return calls[:-1]


def json_of(name: str, workspace: Path) -> Any:
    return json.loads(subprocess.check_output(command(name, "--json", "--workspace", workspace)))


def stored_states(database: Path, query: str) -> dict[str, int]:
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return Counter(state for (state,) in connection.execute(query))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    for flag, default in {"--kills": 30, "--stops": 6, "--seed": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--own-ray", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True)
    stored = folder / "stored-folds.log"
    (folder / "sitecustomize.py").write_text(WITNESS.format(log=str(stored), workspace=str(folder / "runs")))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    calls = schedule(arguments.kills, arguments.stops, arguments.seed, arguments.own_ray)
    (folder / "runs").mkdir()
    with IsolatedCluster(heads_own=folder / "runs") as cluster:
        for cpus in () if arguments.own_ray else (0, 1, 1):
            cluster.add(cpus)
        ordeal = Ordeal(folder, cluster, arguments.seed)
        for blows in calls:
            ordeal.call(blows)
        last_exit = ordeal.call([], trials=len(json_of("status", ordeal.workspace)["trials"]) + 2)

    from orchestrator import load_ensemble

    workspace = ordeal.workspace
    trials, ensemble = json_of("status", workspace)["trials"], json_of("ensemble", workspace)
    times = Counter(line.split()[0] for line in stored.read_text().splitlines())
    [study] = workspace.glob("tasks/*/sweeps/*/optuna.db")
    report = {
        "blows": Counter(blow for blows in calls for blow in blows),
        "calls": ordeal.calls,
        "last_exit": last_exit,
        "trials": Counter(trial["state"] for trial in trials),
        "repeated_recipes": len(trials) - len({json.dumps(trial["recipe"]) for trial in trials}),
        "folds": {"finished": len(ordeal.seen), "witnessed": times["first"]},
        "folds_lost": len(ordeal.lost),
        "folds_trained_twice": times["again"],
        "processes_left": ordeal.left,
        "stops": ordeal.stops,
        "optuna": stored_states(study, "select state from trials"),
        "mlflow": stored_states(workspace / "mlflow.db", "select status from runs"),
        "heldout": ensemble["heldout"]["test"][synthetic.TARGET]["score"],
        "loaded": load_ensemble(ensemble["path"]).predict(["north0 north1"])[synthetic.TARGET][0],
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
