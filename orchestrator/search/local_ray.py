"""A Ray on this machine that listens on loopback, contacts nothing and leaves nothing behind."""

import os
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.search.crew import Crew
from orchestrator.search.reaper import reaping

# Several are read when Ray is imported.
ENVIRONMENT = {
    # Makes Ray bind to 127.0.0.1, on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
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
}
# Ray's socket names go under its folder, and a socket's whole path may have 107 bytes.
LONGEST_TEMP_FOLDER = 25
# Only jobs' descriptions and scores pass through Ray's object store.
OBJECT_STORE_BYTES = 100 * 2**20


@contextmanager
def local_ray(crew: Crew) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as this Ray."""
    if "ray" in sys.modules and os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        raise RuntimeError("Ray was imported before its settings were made, and would listen on the network.")
    os.environ.update(ENVIRONMENT)
    import ray

    short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMP_FOLDER
    scratch = Path(tempfile.mkdtemp(prefix="ray-", dir=None if short else "/tmp"))
    with reaping(scratch):
        try:
            with _environment(_for_ray_processes(scratch)):
                ray.init(
                    address="local",
                    num_cpus=crew.workers * crew.cpus_each,
                    num_gpus=crew.workers * crew.gpus_each,
                    # Looking for a TPU can query a cloud's metadata host.
                    resources={"TPU": 0},
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    _temp_dir=str(scratch),
                )
            yield scratch
        finally:
            ray.shutdown()


def _for_ray_processes(scratch: Path) -> dict[str, str]:
    home = scratch / "home"
    home.mkdir()
    # Without this file Ray asks cloud metadata addresses where it runs, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        # Workers read encoders from the workspace.
        "HF_HUB_OFFLINE": "1",
    }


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
