"""A Ray Train worker, which stays warm and takes one job after another."""

import os
import socket
import time
import traceback
from dataclasses import replace
from typing import Any

import ray

from orchestrator.files import is_disk_full
from orchestrator.search.board import Arrival
from orchestrator.search.shared_folder import await_files

SECONDS_PER_CHECK_IN = 0.5


class _CancelledError(Exception):
    """The job's trial was pruned, or the job has gone to another worker."""


def serve(config: dict[str, Any]) -> None:
    context = ray.get_runtime_context()
    gpus = context.get_accelerator_ids().get("GPU", [])
    # Encoders are read from the workspace.
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not gpus:
        # Ray leaves a node's GPUs visible to a worker that was given none.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    # Imported here because Train's controller loads this module too.
    import torch

    from orchestrator.search.runner import run_job
    from orchestrator.training.hardware import Hardware

    board, worker = config["board"], config["worker"]
    torch.set_num_threads(config["threads"])
    # Denormals in Adam's moments and in saturated losses slow a CPU down many times.
    torch.set_flush_denormal(True)
    place = [socket.gethostname(), f"node {context.get_node_id()[:8]}", *(f"GPU {gpu}" for gpu in gpus)]
    hardware = replace(Hardware.detect(), place=", ".join(place))
    idle_gpu = hardware.place if gpus and hardware.device.type != "cuda" else None
    ray.get(board.arrive.remote(worker, Arrival(ray.util.get_current_placement_group(), idle_gpu)))
    checked_in = time.monotonic()

    def check_in(share: float) -> None:
        nonlocal checked_in
        if time.monotonic() - checked_in > SECONDS_PER_CHECK_IN:
            if not ray.get(board.still_wanted.remote(worker, share)):
                raise _CancelledError
            checked_in = time.monotonic()

    while job := ray.get(board.take.remote(worker)):
        error = None
        try:
            # Its last worker may have died between storing it and saying so.
            if not job.output.exists():
                await_files([job.tokens, *job.needs])
                run_job(job, hardware, check_in)
        except _CancelledError:
            error = "cancelled"
        except ray.exceptions.RayError:
            raise
        except Exception as failure:  # One recipe's failure is its trial's, and the worker goes on.
            error = f"{type(failure).__name__}: {failure}"
            if is_disk_full(failure):
                ray.get(board.halt.remote(error))
                continue
            traceback.print_exc()
        ray.get(board.finish.remote(worker, error))
