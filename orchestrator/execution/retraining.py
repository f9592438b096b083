"""Training again, in this process, the folds of a chosen member whose weights were dropped."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.ensembling.candidates import Meter
from orchestrator.errors import SweepError, counted
from orchestrator.execution.runner import run_job
from orchestrator.models.encoders import Encoder
from orchestrator.search.job_builder import JobBuilder
from orchestrator.search.jobs import Job
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.training.checkpoints import DivergedError
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import TooLargeError

# Less than this in a probability is rounding.
SAME = 1e-4


class Retrainer:
    def __init__(self, workspace: Workspace, sweep: Sweep, tell: Callable[[str], None], meter: Meter) -> None:
        self._workspace, self._sweep, self._tell, self._meter = workspace, sweep, tell, meter

    def __call__(self, stand_in: Sweep, trial: Trial, folds: Sequence[int]) -> None:
        """Leaves the folds in `stand_in`, so the sweep's own predictions and reports stay as they are."""
        count = counted(len(folds), "fold")
        self._tell(f"Trial {trial.number}'s weights were dropped or are damaged: training {count} again.")
        folder_of = self._workspace.encoder_folder
        encoders = {name: Encoder.read(folder_of(key)) for name, key in trial.encoder_keys.items()}
        job_builder = JobBuilder(self._workspace, stand_in, encoders, self._tell)
        jobs, hardware = job_builder.start(trial.number, trial.recipe), Hardware.detect()
        wanted = replace(jobs, folds=tuple(jobs.folds[fold] for fold in folds))
        left = wanted.unfinished() if any(not job.output.exists() for job in wanted.folds) else []
        total, done = sum(job.work for job in left), 0.0
        with self._meter(f"Training trial {trial.number} again") as show:
            for job in left:
                # A running sweep may have written the chunk since.
                if not job.output.exists():
                    _run(job, trial, hardware, _within(show, done / total, job.work / total))
                done += job.work
        self._compare(stand_in, trial.number, folds)

    def _compare(self, stand_in: Sweep, trial: int, folds: Sequence[int]) -> None:
        gaps = (
            stand_in.probabilities(trial, fold) - self._sweep.probabilities(trial, fold) for fold in folds
        )
        gap = max(float(np.nan_to_num(np.abs(each)).max(initial=0)) for each in gaps)
        if gap > SAME:
            self._tell(
                f"Trial {trial} has come out differently: its out-of-fold probabilities moved by up to "
                f"{gap:.2g}, as they may on other hardware or another number of threads. The estimate is "
                "of the first training, and the held-out scores are of what is saved."
            )
        else:
            self._tell(f"Trial {trial} has come out the same as in the sweep.")


def _run(job: Job, trial: Trial, hardware: Hardware, on_progress: Callable[[float], None]) -> None:
    try:
        run_job(job, hardware, on_progress)
    except (TooLargeError, DivergedError) as error:
        raise SweepError(
            f"Trial {trial.number} cannot be trained again here, on {hardware}: {error}.\n"
            "Run `ensemble` on a machine like the sweep's workers."
        ) from error


def _within(show: Callable[[float], None], start: float, width: float) -> Callable[[float], None]:
    return lambda fraction: show(start + fraction * width)
