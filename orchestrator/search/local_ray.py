"""A Ray on this machine that listens on loopback, contacts nothing and leaves nothing behind."""

import os
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import joblib
import torch

from orchestrator.search.crew import BF16_CORE_SPEED, FP32_CORE_SPEED, Crew, Machine, Wishes, local_crew
from orchestrator.search.ray_settings import configure_ray
from orchestrator.search.reaper import reaping
from orchestrator.training.hardware import Hardware
from orchestrator.training.system_memory import system_memory

if TYPE_CHECKING:
    from orchestrator.search.nodes import Nodes

# At "0", and read when Ray is imported, it makes Ray bind to 127.0.0.1 on every system.
LOOPBACK_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# Ray's socket names go under its folder, and a socket's whole path may have 107 bytes.
LONGEST_TEMP_FOLDER = 25
# Only jobs' descriptions and scores pass through Ray's object store.
OBJECT_STORE_BYTES = 100 * 2**20


class LocalRay:
    def __init__(self, wishes: Wishes) -> None:
        self._wishes = wishes
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        self._machine = Machine(
            # Two threads of one core add little, so they count only for a user who sets the numbers.
            joblib.cpu_count(only_physical_cores=not (wishes.workers and wishes.cpus_each)),
            gpus,
            system_memory().total,
            BF16_CORE_SPEED
            if not gpus and Hardware.detect().precision == torch.bfloat16
            else FP32_CORE_SPEED,
        )
        self.crew()

    def crew(self, jobs: int | None = None) -> Crew:
        return local_crew(self._machine, self._wishes, jobs)

    @contextmanager
    def running(self, crew: Crew) -> Iterator["Nodes"]:
        if "ray" in sys.modules and os.environ.get(LOOPBACK_SWITCH) != "0":
            raise RuntimeError(
                "Ray was imported before its settings were made, and would listen on the network."
            )
        os.environ[LOOPBACK_SWITCH] = "0"
        # At Ray's own 15, a worker gets next to none of a core that another process wants.
        os.environ.setdefault("RAY_worker_niceness", "0")
        # `--address local` wins over it, for Ray's own processes too.
        os.environ.pop("RAY_ADDRESS", None)
        configure_ray()
        import ray

        from orchestrator.search.nodes import Nodes

        short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMP_FOLDER
        scratch = Path(tempfile.mkdtemp(prefix="ray-", dir=None if short else "/tmp"))
        terminate = signal.getsignal(signal.SIGTERM)
        with reaping(scratch):
            try:
                with _environment(private_home(scratch)):
                    ray.init(
                        address="local",
                        num_cpus=crew.workers * crew.cpus_each,
                        num_gpus=self._machine.gpus if crew.gpus_each else 0,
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
