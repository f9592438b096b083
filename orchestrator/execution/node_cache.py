"""Doing jobs on a node that has no access to the workspace, on copies that its workers share."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from orchestrator.execution.file_store import RemoteFiles, StoreError
from orchestrator.search.jobs import FoldJob, Job
from orchestrator.storage.files import digest, remove
from orchestrator.storage.leases import is_held

if TYPE_CHECKING:
    from orchestrator.training.devices import Hardware

# Between making a cache and locking it.
SECONDS_TO_CLAIM = 10


class NodeCache:
    """Each path is fetched once: within a call, what a job reads never changes."""

    def __init__(self, files: RemoteFiles, call: str) -> None:
        """`call` is a name for this call of `sweep`."""
        self._files, self.folder = files, _private_folder() / call
        self.folder.mkdir(exist_ok=True)
        self._in_use = FileLock(self.folder / f"{os.getpid()}.worker")
        self._in_use.acquire()
        _drop_abandoned()

    def run(self, job: Job, hardware: "Hardware", on_progress: Callable[[float], None]) -> None:
        # Imported here because it needs torch, and `drop_cache` does not.
        from orchestrator.execution.runner import run_job

        # Its last worker may have died between storing it and saying so.
        if self._files.exists(job.output):
            return
        own = job.with_paths(self._copy_of)
        self._fetch([*job.inputs, *job.by_products])
        if not (isinstance(job, FoldJob) and isinstance(own, FoldJob)):
            run_job(own, hardware, on_progress)
            self._files.keep(job.output, own.output)
            return
        try:
            remove(own.checkpoint)
            # The trial may end, and its checkpoints go, at any moment.
            with suppress(StoreError):
                self._fetch([job.checkpoint])
            run_job(own, hardware, on_progress, partial(self._files.keep_checkpoint, job))
            for path in job.by_products:
                if not self._files.exists(path):
                    self._files.keep(path, self._copy_of(path))
            self._files.keep_fold(job, own.output)
        finally:
            remove(own.output)
            remove(own.checkpoint)

    def _fetch(self, paths: Iterable[Path]) -> None:
        if missing := [path for path in paths if not self._copy_of(path).exists()]:
            for path, sizes in self._files.sizes(missing).items():
                with FileLock(self.folder / f"{digest(str(path))}.lock"):
                    if not self._copy_of(path).exists():
                        self._files.download(path, sizes, self._copy_of(path))

    def _copy_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(path.anchor)


def drop_cache(call: str) -> None:
    shutil.rmtree(_private_folder() / call, ignore_errors=True)


def _private_folder() -> Path:
    """It is never deleted, so a worker that writes on after its cache is gone still writes in private."""
    folder = Path(tempfile.gettempdir(), f"orchestrator-cache-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone. Delete it, or give Ray another TMPDIR.")
    return folder


def _drop_abandoned() -> None:
    """What killed sweeps left."""
    for folder in _private_folder().iterdir():
        with suppress(FileNotFoundError):
            is_old = time.time() - folder.stat().st_mtime > SECONDS_TO_CLAIM
            if is_old and not any(map(is_held, folder.glob("*.worker"))):
                drop_cache(folder.name)
