"""Ray Train workers that stay warm and take one job after another.

A Train run takes many seconds to start, which is longer than a cheap fold, so each worker is one
long run. Folds share no gradients: a plain `DataParallelTrainer` opens no process group and no port.
"""

import threading
import time
import traceback
from pathlib import Path
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from orchestrator.search.crew import Crew

SECONDS_PER_CHECK_IN = 0.5
RESTARTS = 20


class _CancelledError(Exception):
    """The job's trial was pruned."""


class Workers:
    def __init__(self, board: Any, crew: Crew, scratch: Path) -> None:
        self._errors: list[BaseException] = []
        for worker in range(crew.workers):
            resources = {"CPU": crew.cpus_each} | ({"GPU": crew.gpus_each} if crew.gpus_each else {})
            trainer = DataParallelTrainer(
                _serve,
                train_loop_config={"board": board, "worker": worker, "threads": crew.cpus_each},
                scaling_config=ScalingConfig(
                    num_workers=1, use_gpu=bool(crew.gpus_each), resources_per_worker=resources
                ),
                run_config=RunConfig(
                    name=f"worker-{worker}",
                    storage_path=str(scratch),
                    failure_config=FailureConfig(max_failures=RESTARTS),
                ),
            )
            threading.Thread(target=self._fit, args=(trainer,), daemon=True).start()

    @property
    def error(self) -> BaseException | None:
        """Why a worker is gone for good."""
        return next(iter(self._errors), None)

    def _fit(self, trainer: DataParallelTrainer) -> None:
        try:
            trainer.fit()
        except BaseException as error:
            self._errors.append(error)


def _serve(config: dict[str, Any]) -> None:
    import torch

    from orchestrator.search.runner import run_job
    from orchestrator.training.hardware import Hardware

    board, worker = config["board"], config["worker"]
    torch.set_num_threads(config["threads"])
    # Denormals in Adam's moments and in saturated losses slow a CPU down many times.
    torch.set_flush_denormal(True)
    hardware = Hardware.detect()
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
            run_job(job, hardware, check_in)
        except _CancelledError:
            error = "cancelled"
        except Exception as failure:  # One recipe's failure is its trial's, and the worker goes on.
            traceback.print_exc()
            error = f"{type(failure).__name__}: {failure}"
        ray.get(board.finish.remote(worker, error))
