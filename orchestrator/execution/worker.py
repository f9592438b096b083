"""A Ray Train worker, which stays warm and takes one job after another."""

import errno
import os
import socket
import time
import traceback
from dataclasses import replace
from typing import Any

import ray

from orchestrator.errors import UserError
from orchestrator.execution.file_store import StoreError
from orchestrator.execution.job_queue import Arrival
from orchestrator.execution.node_cache import NodeCache
from orchestrator.storage.files import is_disk_full

SECONDS_PER_REPORT = 0.5


def serve(config: dict[str, Any]) -> None:
    context = ray.get_runtime_context()
    gpus = context.get_accelerator_ids().get("GPU", [])
    # Encoders come from the workspace.
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not gpus:
        # Ray leaves a node's GPUs visible to a worker that was given none.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    # Imported here because Train's controller loads this module too.
    import torch

    from orchestrator.execution.runner import run_job
    from orchestrator.training.devices import Hardware, dedicate_to_training

    job_queue, worker = config["job_queue"], config["worker"]
    dedicate_to_training(config["threads"])
    location = [socket.gethostname(), f"node {context.get_node_id()[:8]}", *(f"GPU {gpu}" for gpu in gpus)]
    hardware = replace(Hardware.detect(), location=", ".join(location))
    idle_gpu = hardware.location if gpus and hardware.device.type != "cuda" else None
    # Beside the driver, copies would only double the disk and the memory that a trunk takes.
    cache = NodeCache(*config["remote"]) if config["remote"] else None
    ray.get(job_queue.arrive.remote(worker, Arrival(ray.util.get_current_placement_group(), idle_gpu)))
    while job := ray.get(job_queue.take.remote(worker)):
        error, on_progress = None, _ProgressCallback(job_queue, worker)
        try:
            if cache:
                cache.run(job, hardware, on_progress)
            # Its last worker may have died between storing it and saying so.
            elif not job.output.exists():
                run_job(job, hardware, on_progress)
        except _CancelledError:
            error = "cancelled"
        except (ray.exceptions.RayError, torch.AcceleratorError):
            # After a fault on a GPU every later job in this process would fail too. Train starts a new one.
            raise
        except Exception as failure:  # One recipe's failure is its trial's, and the worker goes on.
            error = f"{type(failure).__name__}: {failure}"
            if is_disk_full(failure):
                halt: Exception = OSError(errno.ENOSPC, error)
                if cache and not isinstance(failure, StoreError):
                    halt = UserError(
                        f"The disk of a worker ({hardware.location}) is full, under {cache.folder}. "
                        "Finished folds are kept. Start its Ray with a larger TMPDIR, or lower --trunk-limit."
                    )
                ray.get(job_queue.halt.remote(halt))
                continue
            traceback.print_exc()
        # Another worker on the same card may need it.
        torch.cuda.empty_cache()
        ray.get(job_queue.finish.remote(worker, error, on_progress.unreported_seconds))


class _CancelledError(Exception):
    """The job's trial was pruned, or the job has gone to another worker."""


class _ProgressCallback:
    """Called after each batch of one job, so the time between two calls is the model's arithmetic."""

    def __init__(self, job_queue: Any, worker: int) -> None:
        self._job_queue, self._worker = job_queue, worker
        self._left_at: tuple[float, float] | None = None
        self._answer: Any = None
        self.unreported_seconds = 0.0

    def __call__(self, fraction: float) -> None:
        if self._left_at is not None:
            # The lesser, so that waiting for the disk or for a core does not count.
            self.unreported_seconds += min(
                now - then for now, then in zip(_clocks(), self._left_at, strict=True)
            )
        if self.unreported_seconds > SECONDS_PER_REPORT:
            # The answer to the call before, which has long been there.
            if self._answer is not None and not ray.get(self._answer):
                raise _CancelledError
            self._answer = self._job_queue.still_wanted.remote(
                self._worker, fraction, self.unreported_seconds
            )
            self.unreported_seconds = 0.0
        self._left_at = _clocks()


def _clocks() -> tuple[float, float]:
    return time.monotonic(), time.process_time()
