"""Where a sweep runs: on a local Ray that contacts nothing and leaves nothing behind, or on a cluster."""

import math
import os
import shutil
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orchestrator.errors import UserError
from orchestrator.execution.reaper import reaping
from orchestrator.search.resources import (
    BF16_CORE_SPEED,
    FP32_CORE_SPEED,
    Machine,
    ResourceRequest,
    WorkerResources,
    local_resources,
)
from orchestrator.system_memory import system_memory

if TYPE_CHECKING:
    from orchestrator.execution.nodes import Nodes

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # A thread that outlives this Ray must not start another, with the default settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # Ctrl-C is the command's to handle: Tune would swallow it and exit with 0.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The workspace is what a sweep resumes from, not Tune's snapshot.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    # The planner decides how many trials run. Left alone, Tune would start them one at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
}

# At "0", and read when Ray is imported, it makes Ray bind to 127.0.0.1 on every system.
LOOPBACK_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# Ray's socket names go under its folder, and a socket's whole path may have 107 bytes.
LONGEST_TEMP_FOLDER = 25
# On one machine only jobs' descriptions and scores pass through Ray's object store.
OBJECT_STORE_BYTES = 100 * 2**20

# Ray and its workers would take half of such a budget to start, so the command does the jobs itself.
LONGEST_IN_PROCESS = 90

SECONDS_TO_ANSWER = 5
SUBMIT = "Run the command on one of the cluster's nodes, or send it there with `ray job submit`."


class RayBackend(Protocol):
    def resources(self, jobs: int | None = None) -> WorkerResources:
        """`jobs` is the most that could ever run side by side, if that is known."""

    def running(self, resources: WorkerResources) -> AbstractContextManager["Nodes"]:
        """Ray is ready for work in this block."""


@contextmanager
def ray_backend(
    address: str | None,
    request: ResourceRequest,
    scratch: Path,
    warn: Callable[[str], None],
    budget: float = math.inf,
    deadline: float = math.inf,
) -> Iterator[RayBackend]:
    """Refuses a resource request that cannot be met. `scratch` is for Ray's files, in the workspace."""
    if address is None:
        yield LocalRay(request, budget)
    else:
        with _joined(address, scratch):
            # Ray may be imported only once its settings are made.
            from orchestrator.execution.cluster import Cluster
            from orchestrator.execution.nodes import ClusterNodes

            yield Cluster(ClusterNodes(scratch, warn), request, deadline, warn)


class LocalRay:
    def __init__(self, request: ResourceRequest, budget: float = math.inf) -> None:
        # Imported here because `sweep --help` loads this module.
        import joblib
        import torch

        from orchestrator.training.devices import Hardware

        self._request = request
        # Not `is_available`, which takes a driver that is too old for no card at all.
        gpus = torch.cuda.device_count()
        self._machine = Machine(
            # Two threads of one core add little, so they count only for a user who sets the numbers.
            joblib.cpu_count(only_physical_cores=not (request.workers and request.cpus_each)),
            gpus,
            system_memory().total,
            BF16_CORE_SPEED
            if not gpus and Hardware.detect().precision == torch.bfloat16
            else FP32_CORE_SPEED,
        )
        self._in_process = budget <= LONGEST_IN_PROCESS and request.is_default and not gpus
        if gpus and request.gpus_each != 0:
            from orchestrator.execution.gpu_speed import measure_gpu

            self._machine = replace(self._machine, card=measure_gpu(request.text_tokens))
        # A request that cannot be met is refused now.
        self.resources()

    def resources(self, jobs: int | None = None) -> WorkerResources:
        if self._in_process:
            return replace(local_resources(self._machine, self._request, 1), in_process=True)
        return local_resources(self._machine, self._request, jobs)

    @contextmanager
    def running(self, resources: WorkerResources) -> Iterator["Nodes"]:
        if "ray" in sys.modules and os.environ.get(LOOPBACK_SWITCH) != "0":
            raise RuntimeError(
                "Ray was imported before its settings were made, and would listen on the network."
            )
        os.environ[LOOPBACK_SWITCH] = "0"
        # At Ray's own 15, a worker gets next to none of a core that another process wants.
        os.environ.setdefault("RAY_worker_niceness", "0")
        # `--address local` wins over it, for Ray's own processes too.
        os.environ.pop("RAY_ADDRESS", None)
        _configure_ray()
        import ray

        from orchestrator.execution.nodes import Nodes

        short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMP_FOLDER
        scratch = Path(tempfile.mkdtemp(prefix="ray-", dir=None if short else "/tmp"))
        terminate = signal.getsignal(signal.SIGTERM)
        with reaping(scratch):
            try:
                with _environment(private_home(scratch)):
                    ray.init(
                        address="local",
                        num_cpus=resources.workers * resources.cpus_each,
                        num_gpus=self._machine.gpus if resources.gpus_each else 0,
                        # Looking for a TPU can query a cloud's metadata host.
                        resources={"TPU": 0},
                        include_dashboard=False,
                        object_store_memory=OBJECT_STORE_BYTES,
                        _temp_dir=str(scratch),
                    )
                # Ray has put its own handler in the place of the command's.
                signal.signal(signal.SIGTERM, terminate)
                yield Nodes(scratch)
            finally:
                ray.shutdown()


def private_home(scratch: Path) -> dict[str, str]:
    """The variables that Ray's processes are started with."""
    home = scratch / "home"
    home.mkdir()
    # Without this file Ray asks cloud metadata addresses where it runs, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


def _configure_ray() -> None:
    os.environ.update(ENVIRONMENT)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _joined(address: str, scratch: Path) -> Iterator[None]:
    """Ray ends all that a driver started once it leaves or dies."""
    _check_address(address)
    # Where Ray unpacks a job's --working-dir.
    if "runtime_resources" in scratch.parts:
        raise UserError(
            "The workspace lies in the job's working directory, which Ray deletes when the job ends. "
            "Give --workspace the full path of a folder that stays."
        )
    _configure_ray()
    import ray

    terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address)
    except Exception as error:  # Tokens, versions and connections each have a type of their own.
        cause = " ".join(str(error).split())
        raise UserError(f"Cannot join the Ray cluster at {address}: {cause}\n{SUBMIT}") from error
    finally:
        # Ray has put its own handler in the place of the command's.
        signal.signal(signal.SIGTERM, terminate)
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        yield
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


def _check_address(address: str) -> None:
    """Ray itself would keep trying a wrong one for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        raise UserError(
            f"{address!r}, from --address or RAY_ADDRESS, is not the HOST:PORT of a Ray head (usually port "
            f"6379), `auto` or `local`. {SUBMIT}"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_ANSWER).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise UserError(
            f"No Ray cluster answers at {address}, from --address or RAY_ADDRESS ({error}). "
            "Start it, or give --address local to sweep on this machine."
        ) from None
