"""How many workers the machines get, and what each of them has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from orchestrator.errors import UserError, counted

# Enough to fine-tune a base-sized encoder in full.
BYTES_PER_CPU_WORKER = 4 * 2**30
# On a cluster, cores that a GPU worker would leave idle are better left to other jobs.
CORES_PER_CLUSTER_GPU_WORKER = 4
# Enough to fine-tune a large encoder in full.
CARD_BYTES_PER_WORKER = 12 * 2**30
MOST_WORKERS_PER_CARD = 4
# Guesses at a core's speed against the reference core, replaced by measurement once a job has finished.
FP32_CORE_SPEED, BF16_CORE_SPEED = 0.7, 1.3


@dataclass(frozen=True)
class Card:
    """A GPU as it was measured. Speeds are against the reference core."""

    # Of one fold alone, on the task's texts.
    speed: float
    # On batches that fill it.
    full_speed: float
    memory: float

    @property
    def workers(self) -> int:
        """So many folds keep it busy, and fit in it."""
        room = min(self.full_speed / self.speed, self.memory / CARD_BYTES_PER_WORKER)
        return max(1, min(int(room), MOST_WORKERS_PER_CARD))

    def speed_of(self, share: float) -> float:
        return min(self.speed, share * max(self.speed, self.full_speed))


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int
    memory: float
    core_speed: float = FP32_CORE_SPEED
    card: Card | None = None


@dataclass(frozen=True)
class ResourceRequest:
    """What the user asked for. None leaves it to the machines."""

    workers: int | None = None
    cpus_each: int | None = None
    gpus_each: float | None = None
    concurrent_trials: int | None = None
    # About how long the task's texts are, which decides how much of a GPU a fold fills.
    text_tokens: int = field(default=64, compare=False)

    @property
    def is_default(self) -> bool:
        return self == ResourceRequest()

    def __post_init__(self) -> None:
        if self.gpus_each and self.gpus_each > 1:
            raise UserError(
                f"--gpus-per-worker is {self.gpus_each:g}, but a fold trains on one GPU. "
                "Give 1 or a fraction: more GPUs train more folds side by side."
            )


@dataclass(frozen=True)
class WorkerResources:
    # As many as there is room for now: a cluster's nodes come and go.
    workers: int
    cpus_each: int
    gpus_each: float
    assumed_throughput: float
    most_workers: float = math.inf
    trials_at_once: int | None = None
    # The one worker is the command's own process, and no Ray is started.
    in_process: bool = False
    # What a cluster's autoscaler is asked for.
    asked_workers: int = 0

    @property
    def share(self) -> dict[str, float]:
        """One worker's, as Ray names it."""
        return {"CPU": self.cpus_each, "GPU": self.gpus_each}

    def room_on(self, machine: Machine) -> int:
        by_cores = machine.cores // self.cpus_each
        return min(by_cores, _gpu_shares(machine, self.gpus_each)) if self.gpus_each else by_cores

    def concurrent_trials(self, folds: int) -> int:
        """One more than fills the workers, so that none idles through a trial's last fold."""
        # With one worker the sampler knows every earlier trial, and a sweep repeats exactly.
        return self.trials_at_once or (1 if self.workers == 1 else -(-self.workers // folds) + 1)

    def __str__(self) -> str:
        share = counted(self.cpus_each, "CPU core")
        if self.gpus_each:
            share = f"{'' if self.gpus_each == 1 else f'{self.gpus_each:g} of '}a GPU and {share}"
        return f"1 worker with {share}" if self.workers == 1 else f"{self.workers} workers with {share} each"


def local_resources(machine: Machine, request: ResourceRequest, jobs: int | None = None) -> WorkerResources:
    """A worker per GPU, or else per core: folds side by side beat threads within a fold."""
    most = min(request.workers or math.inf, jobs or math.inf)
    gpus_each = _gpus_each([machine], request, most, "This machine has")
    workers = min(most, request.workers or _natural_workers(machine, gpus_each))
    cpus_each = request.cpus_each or max(1, int(machine.cores // workers))
    return _resources(
        [machine], request, cpus_each, gpus_each, request.workers or 1, workers, "This machine has"
    )


def cluster_resources(
    machines: Sequence[Machine], request: ResourceRequest, most_workers: int
) -> WorkerResources:
    """Every worker has the same share, so it is sized for the smallest node. More nodes may yet come."""
    most = request.workers or most_workers
    gpus_each = _gpus_each(machines, request, most, "The cluster's nodes have")
    usable = (machine for machine in machines if machine.cores and (machine.gpus or not gpus_each))
    share = min((machine.cores // _natural_workers(machine, gpus_each) for machine in usable), default=1)
    cpus_each = request.cpus_each or (min(share, CORES_PER_CLUSTER_GPU_WORKER) if gpus_each else share)
    found = _resources(machines, request, cpus_each, gpus_each, 1, most, "The cluster's nodes have")
    return replace(found, asked_workers=request.workers or 0)


def sizes_of(machines: Sequence[Machine]) -> str:
    sizes = dict.fromkeys((machine.cores, machine.gpus) for machine in machines)
    return "; ".join(f"{counted(cores, 'CPU core')} and {counted(gpus, 'GPU')}" for cores, gpus in sizes)


def _gpus_each(machines: Sequence[Machine], request: ResourceRequest, most: float, they_have: str) -> float:
    with_gpu = [machine for machine in machines if machine.gpus and machine.cores]
    if request.gpus_each and not with_gpu:
        raise UserError(
            f"--gpus-per-worker is {request.gpus_each:g}. {they_have} no GPU: leave the flag out."
        )
    if request.gpus_each is not None or not with_gpu:
        return request.gpus_each or 0.0
    # Ray fills one card before the next, so no card takes more than its part of the workers.
    each = most / sum(machine.gpus for machine in with_gpu)
    rooms = [math.ceil(each) if request.workers else each]
    for machine in with_gpu:
        hosted = min(machine.cores / (request.cpus_each or 1), machine.memory / BYTES_PER_CPU_WORKER)
        rooms += [machine.card.workers if machine.card else 1, hosted / machine.gpus]
    return math.floor(10_000 / max(1, int(min(rooms)))) / 10_000


def _natural_workers(machine: Machine, gpus_each: float) -> int:
    most = _gpu_shares(machine, gpus_each) if gpus_each else round(machine.memory / BYTES_PER_CPU_WORKER)
    return max(1, min(machine.cores, most))


def _gpu_shares(machine: Machine, gpus_each: float) -> int:
    """A share never spans two GPUs. Ray counts in ten-thousandths."""
    return machine.gpus * (10_000 // max(1, round(gpus_each * 10_000)))


def _resources(
    machines: Sequence[Machine],
    request: ResourceRequest,
    cpus_each: int,
    gpus_each: float,
    least: int,
    most: float,
    they_have: str,
) -> WorkerResources:
    speeds = [each.card.speed_of(gpus_each) for each in machines if each.card and gpus_each]
    speed = min(speeds or [cpus_each * each.core_speed for each in machines])
    wanted = WorkerResources(least, cpus_each, gpus_each, speed)
    room = sum(map(wanted.room_on, machines))
    if room < least:
        raise UserError(
            f"There is no room for {wanted}. {they_have} {sizes_of(machines)}, which is room for {room}. "
            "Lower --workers, --cpus-per-worker or --gpus-per-worker."
        )
    return WorkerResources(int(min(room, most)), cpus_each, gpus_each, speed, most, request.concurrent_trials)
