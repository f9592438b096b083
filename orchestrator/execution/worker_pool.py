"""Keeping a Ray Train run in every worker slot of the nodes that are fit to train.

A Train run takes many seconds to start, which is longer than a cheap fold, so each worker is one long
run. Folds share no gradients: a plain `DataParallelTrainer` opens no process group and no port, and one
worker's death stops no other.
"""

import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.errors import SweepError, UserError
from orchestrator.execution.job_queue import Arrival
from orchestrator.execution.worker import serve
from orchestrator.search.resources import Machine, WorkerResources

# A node that is slower, as when it installs a job's packages, is treated as one that joins later.
SECONDS_FOR_FIRST_CHECK = 60

NODE_LABEL = "ray.io/node-id"
# Within one run. When they are used up, or the wait for a busy or dead node is, a new run is considered.
RESTARTS = 2
# Runs in a row whose worker never came to ask for a job.
FALSE_STARTS = 2
# Each costs a process and seconds of every start. No worker reads Ray Data, and the cleaner never ends on
# a cluster without a dashboard, so `WorkerPool` frees placement groups itself.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


class Nodes:
    def __init__(self, scratch: Path) -> None:
        """`scratch` is a folder for Ray's files that every node can write to."""
        self.scratch = scratch

    def alive(self) -> dict[str, Machine]:
        return {node["NodeID"]: _machine(node["Resources"]) for node in ray.nodes() if node["Alive"]}

    def usable(self) -> dict[str, Machine]:
        return self.alive()


class WorkerPool:
    def __init__(
        self, job_queue: Any, resources: WorkerResources, nodes: Nodes, warn: Callable[[str], None]
    ) -> None:
        self._job_queue, self._resources, self._nodes, self._warn = job_queue, resources, nodes, warn
        self._runs: dict[int, _Run] = {}
        self._numbers = itertools.count()
        self._false_starts = Counter[str]()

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

    def dismiss(self) -> None:
        """On a cluster the workers would otherwise train on until the command has ended."""
        for worker in self._runs:
            self._job_queue.retire.remote(worker, False)

    def _retire(self, worker: int, node_died: bool) -> BaseException | None:
        """Returns the error if this was its node's last chance."""
        arrival: Arrival | None = ray.get(self._job_queue.retire.remote(worker, node_died))
        run = self._runs.pop(worker)
        if arrival:
            self._false_starts[run.node] = 0
            ray.util.remove_placement_group(arrival.placement_group)
        # A controller gives up when other jobs hold the node's resources, which is no fault of the node's.
        elif not node_died and not _timed_out(run.error):
            self._false_starts[run.node] += 1
        return run.error if self._false_starts[run.node] == FALSE_STARTS else None

    def _start(self, node: str) -> None:
        worker, resources = next(self._numbers), self._resources
        trainer = _Trainer(
            serve,
            train_loop_config={
                "job_queue": self._job_queue,
                "worker": worker,
                "threads": resources.cpus_each,
            },
            scaling_config=ScalingConfig(
                num_workers=1,
                use_gpu=bool(resources.gpus_each),
                resources_per_worker={"CPU": resources.cpus_each, "GPU": resources.gpus_each},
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


class CheckedNodes(Nodes):
    """A node gets work once it has shown that it shares the workspace and has the same code."""

    def __init__(self, scratch: Path, warn: Callable[[str], None]) -> None:
        super().__init__(scratch)
        self._warn = warn
        self._wanted: Callable[[Machine], bool] = lambda _: True
        self._asked: dict[Any, str] = {}
        self._seen: set[str] = set()
        self._fit: set[str] = set()
        # A new name each time, so that a copy of the workspace does not pass for the workspace.
        self._mark = scratch / f"mark-{uuid.uuid4().hex}"
        self._mark.mkdir(parents=True)
        self._examine = _examination()
        self._own = self._examine(str(self._mark))

    def check(self, wanted: Callable[[Machine], bool]) -> None:
        """Refuses a cluster in which one of the `wanted` nodes is unfit."""
        self._wanted = wanted
        give_up = time.monotonic() + SECONDS_FOR_FIRST_CHECK
        while True:
            if faults := self._collect_faults(self.alive(), seconds=0.5):
                raise UserError("\n".join(faults))
            if not self._asked or time.monotonic() > give_up:
                return

    def usable(self) -> dict[str, Machine]:
        alive = self.alive()
        for fault in self._collect_faults(alive, seconds=0):
            self._warn(f"A node that joined gets no work. {fault}")
        return {node: machine for node, machine in alive.items() if node in self._fit}

    def _collect_faults(self, alive: dict[str, Machine], seconds: float) -> list[str]:
        for node in alive.keys() - self._seen:
            self._seen.add(node)
            if self._wanted(alive[node]):
                there = NodeAffinitySchedulingStrategy(node, soft=False)
                task = ray.remote(self._examine).options(num_cpus=0, scheduling_strategy=there)
                self._asked[task.remote(str(self._mark))] = node
        faults = []
        for answer in ray.wait(list(self._asked), timeout=seconds)[0] if self._asked else ():
            node = self._asked.pop(answer)
            try:
                fault = self._fault(ray.get(answer))
            except ray.exceptions.RuntimeEnvSetupError as error:
                fault = f"The node {node[:8]} cannot set up the job's environment: {error}"
            except ray.exceptions.RayError:
                # It is dying, and is asked again for as long as Ray counts it as alive.
                self._seen.remove(node)
                continue
            if fault:
                faults.append(fault)
            else:
                self._fit.add(node)
        return faults

    def _fault(self, found: dict[str, str]) -> str | None:
        if found["trouble"]:
            return (
                f"The node {found['host']} does not share the workspace ({found['trouble']}). Give "
                "--workspace a folder that every node mounts at the same path, and can write to."
            )
        if found["code"] != self._own["code"]:
            return (
                f"The node {found['host']} has {'another version of' if found['code'] else 'no'} "
                "orchestrator installed. Install the same one on every node."
            )
        return None


def _machine(resources: dict[str, float]) -> Machine:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


def _examination() -> Callable[[str], dict[str, str]]:
    # Nested, so that Ray sends its code: the node may not have this package.
    def examine(mark: str) -> dict[str, str]:
        import hashlib
        import importlib.util
        import socket
        import tempfile
        from pathlib import Path

        found = {"host": socket.gethostname(), "trouble": "", "code": ""}
        try:
            tempfile.NamedTemporaryFile(dir=mark).close()
        except OSError as error:
            found["trouble"] = f"{error.strerror}: {Path(mark).parent}"
        package = importlib.util.find_spec("orchestrator")
        if package and package.origin:
            sources = (path.read_bytes() for path in sorted(Path(package.origin).parent.rglob("*.py")))
            found["code"] = hashlib.sha256(b"".join(sources)).hexdigest()
        return found

    return examine


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in UNUSED_CALLBACKS]


@dataclass
class _Run:
    node: str
    error: BaseException | None = None
    ended: bool = False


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
