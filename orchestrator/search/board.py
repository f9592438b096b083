"""The queue between Tune's trials, which post jobs, and Train's workers, which take them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.search.costs import Pace
from orchestrator.search.jobs import Job

# A job that kills this many workers is the cause, most often by running out of memory.
ATTEMPTS = 3


@dataclass
class _Posting:
    job: Job
    trial: int
    attempts: int = 0
    started: float = 0
    share: float = 0
    cancelled: bool = False
    error: str | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(frozen=True)
class Activity:
    # Each running job with its share done.
    running: list[tuple[Job, float]]
    pace: Pace
    # When the first worker was ready, by the wall clock.
    ready_at: float | None


class Board:
    """Runs as an asynchronous Ray actor. The earliest trial goes first, so trials end in order."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._postings: dict[Path, _Posting] = {}
        self._queue: list[_Posting] = []
        self._held: dict[int, _Posting] = {}
        self._tickets: dict[int, object] = {}
        self._changed = asyncio.Event()
        self._ready_at: float | None = None

    async def post(self, trial: int, jobs: Sequence[Job]) -> None:
        """A job that another trial has posted, as with a shared trunk, is done once."""
        for job in jobs:
            earlier = self._postings.get(job.output)
            if earlier is None or earlier.ended.is_set():
                self._postings[job.output] = _Posting(job, trial)
                self._queue.append(self._postings[job.output])
        self._changed.set()

    async def outcome(self, output: Path) -> str | None:
        """Waits for a posted job, and gives its error if it had one."""
        posting = self._postings[output]
        await posting.ended.wait()
        return posting.error

    async def cancel(self, trial: int) -> None:
        """Drops a trial's folds. Its trunk may be another trial's too."""
        for posting in [*self._queue, *self._held.values()]:
            posting.cancelled |= posting.trial == trial and posting.job.kind != "trunk"
        self._queue = [posting for posting in self._queue if not posting.cancelled]

    async def take(self, worker: int) -> Job | None:
        """Waits for a job. A worker that asks while it holds one has died and been started again."""
        self._ready_at = self._ready_at or time.time()
        if lost := self._held.pop(worker, None):
            self._retry(lost)
        ticket = self._tickets[worker] = object()
        while not self._queue:
            self._changed.clear()
            await self._changed.wait()
        if self._tickets[worker] is not ticket:
            return None  # The worker that made this call died while it waited.
        posting = min(self._queue, key=lambda each: each.trial)
        self._queue = [each for each in self._queue if each is not posting]
        posting.attempts, posting.started, posting.share = posting.attempts + 1, time.monotonic(), 0
        self._held[worker] = posting
        return posting.job

    async def still_wanted(self, worker: int, share: float) -> bool:
        self._held[worker].share = share
        return not self._held[worker].cancelled

    async def finish(self, worker: int, error: str | None) -> None:
        posting = self._held.pop(worker)
        if error is None:
            self._pace.observe(posting.job, time.monotonic() - posting.started)
        posting.error = error
        posting.ended.set()

    async def activity(self) -> Activity:
        return Activity([(each.job, each.share) for each in self._held.values()], self._pace, self._ready_at)

    def _retry(self, lost: _Posting) -> None:
        if lost.job.output.exists() or lost.cancelled:
            lost.ended.set()
        elif lost.attempts < ATTEMPTS:
            self._queue.insert(0, lost)
            self._changed.set()
        else:
            lost.error = f"its worker died {ATTEMPTS} times, perhaps out of memory; try a smaller batch_size"
            lost.ended.set()
