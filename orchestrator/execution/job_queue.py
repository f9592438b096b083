"""The queue between Tune's trials, which post jobs, and Train's workers, which take them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.search.jobs import FoldJob, Job, Throughput

# Its name in the sweep's own Ray namespace.
JOB_QUEUE = "job_queue"
# Micro-batches per batch, by how many workers the job has killed. One death may be chance; more
# are most often the system's answer to a lack of memory. After the last the job fails.
MICRO_BATCHES = (1, 1, 4, 16)


@dataclass
class _Entry:
    job: Job
    trial: int
    deaths: int = 0
    # False for a resumed job, whose time says nothing about throughput.
    from_scratch: bool = True
    started: float = 0
    fraction: float = 0
    cancelled: bool = False
    error: str | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(frozen=True)
class Arrival:
    placement_group: Any
    # Where the worker is, if it holds a GPU that its torch cannot use.
    idle_gpu: str | None = None


@dataclass(frozen=True)
class Activity:
    # Each running job with its fraction complete.
    running: list[tuple[Job, float]]
    throughput: Throughput
    workers: int
    idle_gpu: str | None
    # The error of a worker that found a disk full.
    disk_full: Exception | None
    # What all workers have spent on the models' arithmetic.
    computing_seconds: float


class JobQueue:
    """Runs as an asynchronous Ray actor. The earliest trial goes first, so trials end in order."""

    def __init__(self, throughput: Throughput) -> None:
        self._throughput = throughput
        self._entries: dict[Path, _Entry] = {}
        self._waiting: list[_Entry] = []
        self._held: dict[int, _Entry] = {}
        self._tickets: dict[int, object] = {}
        self._arrivals: dict[int, Arrival] = {}
        self._retired: set[int] = set()
        self._changed = asyncio.Event()
        self._disk_full: Exception | None = None
        self._computing_seconds = 0.0

    async def post(self, trial: int, jobs: Sequence[Job]) -> None:
        """A job that another trial has posted, as with a shared trunk, is done once."""
        for job in jobs:
            earlier = self._entries.get(job.output)
            if earlier is None or earlier.error or earlier.cancelled:
                self._entries[job.output] = _Entry(job, trial, from_scratch=not job.begun)
                self._waiting.append(self._entries[job.output])
        self._changed.set()

    async def outcome(self, output: Path) -> str | None:
        """Waits for a posted job, and gives its error if it had one."""
        entry = self._entries[output]
        await entry.ended.wait()
        return entry.error

    async def cancel(self, trial: int) -> None:
        """Drops a trial's folds. Its trunk may be another trial's too."""
        for entry in [*self._waiting, *self._held.values()]:
            entry.cancelled |= entry.trial == trial and entry.job.kind != "trunk"
        self._waiting = [entry for entry in self._waiting if not entry.cancelled]

    async def arrive(self, worker: int, arrival: Arrival) -> None:
        """A worker that arrives while it holds a job has died and been started again."""
        self._retry(worker, blamed=True)
        if worker not in self._retired:
            self._arrivals[worker] = arrival

    async def retire(self, worker: int, node_died: bool) -> Arrival | None:
        """The worker will not be back. Returns its latest arrival, if it ever came."""
        self._retired.add(worker)
        self._retry(worker, blamed=not node_died)
        return self._arrivals.pop(worker, None)

    async def take(self, worker: int) -> Job | None:
        """Waits for a job. None tells the worker to end."""
        ticket = self._tickets[worker] = object()
        while True:
            # A call outlives a worker that died while it waited.
            if self._tickets.get(worker) is not ticket or worker in self._retired:
                return None
            if self._waiting and not self._disk_full:
                break
            self._changed.clear()
            await self._changed.wait()
        entry = min(self._waiting, key=lambda each: each.trial)
        self._waiting = [each for each in self._waiting if each is not entry]
        entry.started, entry.fraction = time.monotonic(), 0
        self._held[worker] = entry
        job = entry.job
        return replace(job, micro_batches=MICRO_BATCHES[entry.deaths]) if isinstance(job, FoldJob) else job

    async def still_wanted(self, worker: int, fraction: float, computed: float = 0) -> bool:
        self._computing_seconds += computed
        if entry := self._held.get(worker):
            entry.fraction = fraction
        return entry is not None and not entry.cancelled

    async def finish(self, worker: int, error: str | None, computed: float = 0) -> None:
        self._computing_seconds += computed
        if entry := self._held.pop(worker, None):
            if error is None and entry.from_scratch:
                self._throughput.observe(entry.job, time.monotonic() - entry.started)
            entry.error = error
            entry.ended.set()

    async def halt(self, error: Exception) -> None:
        """A full disk is no fault of a recipe's: no job fails of it, and none is handed out."""
        self._disk_full = error

    async def activity(self) -> Activity:
        running = [(each.job, each.fraction) for each in self._held.values()]
        idle_gpu = next(filter(None, (arrival.idle_gpu for arrival in self._arrivals.values())), None)
        workers = len(self._arrivals)
        return Activity(
            running, self._throughput, workers, idle_gpu, self._disk_full, self._computing_seconds
        )

    def _retry(self, worker: int, blamed: bool) -> None:
        self._tickets.pop(worker, None)
        self._changed.set()
        if (lost := self._held.pop(worker, None)) is None:
            return
        lost.deaths, lost.from_scratch = lost.deaths + blamed, False
        if lost.job.output.exists() or lost.cancelled:
            lost.ended.set()
        elif lost.deaths < len(MICRO_BATCHES):
            self._waiting.insert(0, lost)
        else:
            lost.error = (
                f"its worker died {lost.deaths} times, perhaps out of memory even in micro-batches; "
                "try fewer --workers, a smaller encoder or a lower max_tokens"
            )
            lost.ended.set()
