"""Keeping a Ray Train run on every place that the nodes have for a worker.

A Train run takes many seconds to start, which is longer than a cheap fold, so each worker is one long
run. Folds share no gradients: a plain `DataParallelTrainer` opens no process group and no port, and one
worker's death stops no other.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from orchestrator.errors import SweepError
from orchestrator.search.board import Arrival
from orchestrator.search.crew import Crew
from orchestrator.search.nodes import Nodes
from orchestrator.search.worker import serve

NODE_LABEL = "ray.io/node-id"
# Within one run. When they are used up, or the wait for a busy or dead node is, a new run is considered.
RESTARTS = 2
# Runs in a row whose worker never came to ask for a job.
FALSE_STARTS = 2
# Each costs a process and seconds of every start. No worker reads Ray Data, and the cleaner never ends on
# a cluster without a dashboard, so `Fleet` frees placement groups itself.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in UNUSED_CALLBACKS]


@dataclass
class _Run:
    node: str
    error: BaseException | None = None
    ended: bool = False


class Fleet:
    def __init__(self, board: Any, crew: Crew, nodes: Nodes, warn: Callable[[str], None]) -> None:
        self._board, self._crew, self._nodes, self._warn = board, crew, nodes, warn
        self._runs: dict[int, _Run] = {}
        self._numbers = itertools.count()
        self._false_starts = Counter[str]()

    def __len__(self) -> int:
        return len(self._runs)

    def tend(self) -> None:
        """Gives up the workers that are gone, and starts one wherever there is room."""
        nodes = self._nodes.usable()
        gone = {run.node for run in self._runs.values()} - nodes.keys()
        for node in gone:
            self._warn(f"The node {node[:8]} is gone. Its folds go to other workers.")
        last_error = None
        for worker, run in list(self._runs.items()):
            if run.ended or run.node in gone:
                last_error = self._retire(worker, node_died=run.node in gone) or last_error
        room = {
            node: self._crew.room_on(machine)
            for node, machine in nodes.items()
            if self._false_starts[node] < FALSE_STARTS
        }
        if last_error and not any(room.values()):
            raise SweepError(f"No worker can be started: {last_error}")
        if last_error:
            self._warn(f"A node gets no more work, since its workers fail to start: {last_error}")
        while len(self._runs) < self._crew.most_workers:
            taken = Counter(run.node for run in self._runs.values())
            free = [node for node in room if taken[node] < room[node]]
            if not free:
                break
            self._start(min(free, key=taken.__getitem__))

    def dismiss(self) -> None:
        """On a cluster the workers would otherwise train on until the command has ended."""
        for worker in self._runs:
            self._board.retire.remote(worker, False)

    def _retire(self, worker: int, node_died: bool) -> BaseException | None:
        """Returns the error if this was its node's last chance."""
        arrival: Arrival | None = ray.get(self._board.retire.remote(worker, node_died))
        run = self._runs.pop(worker)
        if arrival:
            self._false_starts[run.node] = 0
            ray.util.remove_placement_group(arrival.placement_group)
        # A controller gives up when other jobs hold the node's resources, which is no fault of the node's.
        elif not node_died and not _timed_out(run.error):
            self._false_starts[run.node] += 1
        return run.error if self._false_starts[run.node] == FALSE_STARTS else None

    def _start(self, node: str) -> None:
        worker, crew = next(self._numbers), self._crew
        trainer = _Trainer(
            serve,
            train_loop_config={"board": self._board, "worker": worker, "threads": crew.cpus_each},
            scaling_config=ScalingConfig(
                num_workers=1,
                use_gpu=bool(crew.gpus_each),
                resources_per_worker={"CPU": crew.cpus_each, "GPU": crew.gpus_each},
                label_selector={NODE_LABEL: node},
            ),
            run_config=RunConfig(
                name=f"worker-{worker}",
                storage_path=str(self._nodes.scratch / "train"),
                failure_config=FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),
            ),
        )
        self._runs[worker] = _Run(node)
        threading.Thread(target=_fit, args=(trainer, self._runs[worker]), daemon=True).start()


def _fit(trainer: DataParallelTrainer, run: _Run) -> None:
    try:
        trainer.fit()
    except BaseException as error:
        run.error = error
    run.ended = True


def _timed_out(error: BaseException | None) -> bool:
    return isinstance(error, ControllerError) and isinstance(
        error.controller_failure, WorkerGroupStartupTimeoutError
    )
