"""How many workers this machine gets, and what each of them has."""

from dataclasses import dataclass

import joblib
import psutil
import torch

from orchestrator.training.hardware import Hardware

# Enough to fine-tune a base-sized encoder in full.
BYTES_PER_CPU_WORKER = 4 * 2**30
# A guess at a worker's speed against the reference core, replaced by measurement once a job has finished.
GPU_SPEED = 100.0
CORE_SPEEDS = {torch.bfloat16: 1.3, torch.float32: 0.7}


@dataclass(frozen=True)
class Crew:
    workers: int
    cpus_each: int
    gpus_each: int
    assumed_pace: float

    def concurrent_trials(self, folds: int) -> int:
        """One more than fills the workers, so that none idles through a trial's last fold."""
        # With one worker each trial hears of all the trials before it, and a sweep repeats exactly.
        return 1 if self.workers == 1 else -(-self.workers // folds) + 1

    def __str__(self) -> str:
        share = "a GPU" if self.gpus_each else f"{self.cpus_each} CPU core{'s' * (self.cpus_each > 1)}"
        return f"1 worker with {share}" if self.workers == 1 else f"{self.workers} workers with {share} each"


def has_gpu() -> bool:
    return torch.cuda.is_available()


def plan_crew(jobs: int | None) -> Crew:
    """A worker per GPU, or else per core: folds side by side beat threads within a fold."""
    cores = joblib.cpu_count(only_physical_cores=True)
    most_useful = jobs or cores
    if has_gpu():
        workers = min(torch.cuda.device_count(), cores, most_useful)
        return Crew(workers, cores // workers, gpus_each=1, assumed_pace=1 / GPU_SPEED)
    workers = max(1, min(cores, most_useful, round(psutil.virtual_memory().total / BYTES_PER_CPU_WORKER)))
    speed = CORE_SPEEDS[Hardware.detect().precision] * (cores // workers)
    return Crew(workers, cores // workers, gpus_each=0, assumed_pace=1 / speed)
