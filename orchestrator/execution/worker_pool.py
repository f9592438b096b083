"""Keeping a Ray Train run in every worker slot of the nodes that are fit to train.

A Train run takes many seconds to start, which is longer than a cheap fold, so each worker is one long
run. Folds share no gradients: a plain `DataParallelTrainer` opens no process group and no port, and one
worker's death stops no other.
"""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.train import ControllerError, FailureConfig, Result, RunConfig, ScalingConfig
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from orchestrator.errors import SweepError
from orchestrator.execution.file_store import RemoteFiles
from orchestrator.execution.job_queue import Arrival
from orchestrator.execution.node_cache import drop_cache
from orchestrator.execution.nodes import NODE_LABEL, Nodes, on_this_node
from orchestrator.execution.worker import serve
from orchestrator.search.resources import WorkerResources

# Within one run. When they are used up, or the wait for a busy or dead node is, a new run is considered.
RESTARTS = 2
# Runs in a row whose worker never came to ask for a job.
FALSE_STARTS = 2
SECONDS_TO_CLEAN = 3
# Each costs a process and seconds of every start. No worker reads Ray Data, and the cleaner never ends on
# a cluster without a dashboard, so `WorkerPool` frees placement groups itself.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


class WorkerPool:
    def __init__(
        self, job_queue: Any, resources: WorkerResources, nodes: Nodes, warn: Callable[[str], None]
    ) -> None:
        self._job_queue, self._resources, self._nodes, self._warn = job_queue, resources, nodes, warn
        self._runs: dict[int, _Run] = {}
        self._numbers = itertools.count()
        self._false_starts = Counter[str]()
        self._files, self._call = RemoteFiles() if nodes.is_cluster else None, uuid.uuid4().hex
        self._with_cache: set[str] = set()

    def __len__(self) -> int:
        return len(self._runs)

    def tend(self) -> None:
        """Retires the workers that are gone, and starts one in each free slot."""
        nodes = self._nodes.usable()
        gone = {run.node for run in self._runs.values()} - nodes.keys()
        for node in gone:
            self._warn(f"The node {node[:8]} is gone. Its folds go to other workers.")
        last_error = None
        for worker, run in list(self._runs.items()):
            if run.ended or run.node in gone:
                last_error = self._retire(worker, node_died=run.node in gone) or last_error
        slots = {
            node: self._resources.room_on(machine)
            for node, machine in nodes.items()
            if self._false_starts[node] < FALSE_STARTS
        }
        if last_error and not any(slots.values()):
            raise SweepError(f"No worker can be started: {last_error}")
        if last_error:
            self._warn(f"A node gets no more work, since its workers fail to start: {last_error}")
        while len(self._runs) < self._resources.most_workers:
            taken = Counter(run.node for run in self._runs.values())
            free = [node for node in slots if taken[node] < slots[node]]
            if not free:
                break
            self._start(min(free, key=taken.__getitem__))
        wanted = min(self._resources.asked_workers or 1, self._resources.most_workers)
        self._nodes.ask_for(int(wanted), self._resources)

    def dismiss(self) -> None:
        """On a cluster the workers would otherwise train on until the command has ended."""
        for worker in self._runs:
            self._job_queue.retire.remote(worker, False)
        self._nodes.ask_for(0, self._resources)
        cleaning = (
            [
                ray.remote(drop_cache)
                .options(num_cpus=0, label_selector={NODE_LABEL: node})
                .remote(self._call)
                for node in self._with_cache & self._nodes.alive().keys()
            ]
            if self._with_cache
            else []
        )
        if cleaning:
            ray.wait(cleaning, num_returns=len(cleaning), timeout=SECONDS_TO_CLEAN)

    def _retire(self, worker: int, node_died: bool) -> BaseException | None:
        """Returns the error if this was its node's last chance."""
        arrival: Arrival | None = ray.get(self._job_queue.retire.remote(worker, node_died))
        run = self._runs.pop(worker)
        error = None if node_died else run.error()
        if arrival:
            self._false_starts[run.node] = 0
            ray.util.remove_placement_group(arrival.placement_group)
        # A controller gives up when other jobs hold the node's resources, which is no fault of the node's.
        elif not node_died and not _timed_out(error):
            self._false_starts[run.node] += 1
        return error if self._false_starts[run.node] == FALSE_STARTS else None

    def _start(self, node: str) -> None:
        worker, resources = next(self._numbers), self._resources
        if is_remote := {NODE_LABEL: node} != on_this_node():
            self._with_cache.add(node)
        trainer = _Trainer(
            serve,
            train_loop_config={
                "job_queue": self._job_queue,
                "worker": worker,
                "threads": resources.cpus_each,
                "remote": (self._files, self._call) if is_remote else None,
            },
            scaling_config=ScalingConfig(
                num_workers=1,
                use_gpu=bool(resources.gpus_each),
                resources_per_worker=resources.share,
                label_selector={NODE_LABEL: node},
            ),
            run_config=RunConfig(
                name=f"worker-{worker}",
                storage_path=str(self._nodes.scratch / "train"),
                failure_config=FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),
            ),
        )
        trainer.fit()
        self._runs[worker] = _Run(node, trainer)


class _OnItsNode(FixedScalingPolicy):
    """Asks the autoscaler for nothing, which saves an actor that would outlive the sweep. The pool asks."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _Trainer(DataParallelTrainer):
    """Its `fit` returns at once. A thread that waited in Ray's own could crash the driver at its end."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in UNUSED_CALLBACKS]

    def _initialize_and_run_controller(self, **arguments: Any) -> Result:
        arguments["scaling_policy"] = _OnItsNode(self.scaling_config)
        variables = {"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0", **get_env_vars_to_propagate()}
        options = {"num_cpus": 0, "label_selector": on_this_node(), "runtime_env": {"env_vars": variables}}
        self.controller = ray.remote(TrainController).options(**options).remote(**arguments)
        self.running = self.controller.run.remote()
        return Result(metrics=None, checkpoint=None, error=None, path="")


@dataclass
class _Run:
    node: str
    trainer: _Trainer

    @property
    def ended(self) -> bool:
        return bool(ray.wait([self.trainer.running], timeout=0)[0])

    def error(self) -> BaseException | None:
        """Once it has ended."""
        try:
            ray.get(self.trainer.running)
            found: BaseException | None = ray.get(self.trainer.controller.get_result.remote()).error
        except ray.exceptions.RayError as error:
            return error
        return found


def _timed_out(error: BaseException | None) -> bool:
    return isinstance(error, ControllerError) and isinstance(
        error.controller_failure, WorkerGroupStartupTimeoutError
    )
