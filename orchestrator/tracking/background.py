"""Recording a sweep from a thread, so that the search never waits for the store."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.database import repair_database
from orchestrator.tracking.ownership import writing
from orchestrator.tracking.store import cause_of, left_behind, short_waits, tracking_uri

# Between attempts in an outage.
RETRY_SECONDS = (1.0, 2.0, 5.0, 10.0)
# One failure gets no message.
FAILURES_UNSAID = 1
# At the end, the longest wait for the next trial to be written. Making the database must fit in it.
STALLED_SECONDS = 60.0
# After Ctrl-C: the wait, and the part of it in which another trial's run may still be opened.
HURRIED_SECONDS = 3.0
HURRIED_OPENING_SECONDS = 1.5


@contextmanager
def recording(
    workspace: Workspace, sweep: Sweep, warn: Callable[[str], None]
) -> Iterator[Callable[[Trial], None]]:
    """Yields a function to call with each trial once it is stored. `warn` is also called from the thread."""
    _import_store(workspace)
    with short_waits():
        writer = _Writer(workspace, sweep, warn)
        # A daemon, since a call to a hung store cannot be interrupted.
        threading.Thread(target=writer.work, name="mlflow-record", daemon=True).start()
        try:
            yield writer.tell
        except KeyboardInterrupt:
            writer.hurry()
            raise
        finally:
            writer.finish()


def _import_store(workspace: Workspace) -> None:
    """MLflow shares packages with Ray, and two threads that import one at once can each get half of it."""
    import_module("orchestrator.tracking.trials")
    if not tracking_uri(workspace).startswith(("http", "databricks")):
        import_module("mlflow.store.tracking.sqlalchemy_store")
        import_module("mlflow.store.model_registry.sqlalchemy_store")


class _Writer:
    def __init__(self, workspace: Workspace, sweep: Sweep, warn: Callable[[str], None]) -> None:
        self._workspace, self._sweep, self._warn = workspace, sweep, warn
        self._lock = writing(workspace, sweep.task, "trial")
        self._home = os.environ.get("HOME")
        # Only a trial's latest state is kept, so a slow store is sent less.
        self._told: dict[int, Trial] = {}
        self._changed = threading.Condition()
        self._ending = False
        self._done = threading.Event()
        self._hurried_at = math.inf
        self._advanced_at = time.monotonic()
        self._failures = 0
        # Whether a request has failed, which may yet be carried out.
        self._unsure = False
        self._said_behind = False
        self._cause = "the store did not answer in time."
        self._whole = self._abandoned = False

    def tell(self, trial: Trial) -> None:
        with self._changed:
            self._told[trial.number] = trial
            self._changed.notify()

    def hurry(self) -> None:
        self._hurried_at = min(self._hurried_at, time.monotonic())

    def finish(self) -> None:
        with self._changed:
            self._ending, self._advanced_at = True, time.monotonic()
            self._changed.notify()
        try:
            self._wait()
        except KeyboardInterrupt:
            self.hurry()
            self._wait()
            raise
        finally:
            self._abandoned = True
            if not self._whole:
                self._warn(left_behind(self._cause))

    def work(self) -> None:
        try:
            while not self._attempt():
                pause = RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS)) - 1]
                with self._changed:
                    self._changed.wait_for(lambda: self._ending, pause)
        finally:
            self._lock.release(force=True)
            self._done.set()

    def _wait(self) -> None:
        while not self._done.wait(0.05):
            if time.monotonic() > min(
                self._advanced_at + STALLED_SECONDS, self._hurried_at + HURRIED_SECONDS
            ):
                return

    def _attempt(self) -> bool:
        """Whether it was the last."""
        last = self._ending
        try:
            self._follow()
        except Exception as error:  # MLflow, its database and its HTTP client share no base class.
            self._failures, self._unsure, self._cause = self._failures + 1, True, cause_of(error)
            # While Ray starts, HOME is another folder, without the user's credentials for a server.
            if self._failures > FAILURES_UNSAID and not self._ending and os.environ.get("HOME") == self._home:
                self._say_behind()
            return last or self._abandoned
        return True

    def _follow(self) -> None:
        from orchestrator.tracking.trials import TaskRecord

        # An `ensemble` may be filling in the record.
        self._lock.acquire(timeout=STALLED_SECONDS)
        repair_database(self._workspace, self._warn)
        record, ending = TaskRecord(self._workspace, self._sweep), self._ending
        if not ending:
            # What was told is put over the files, so that no trial is followed by an earlier state of itself.
            stored = {trial.number: trial for trial in self._sweep.trials()}
            for _ in record.catch_up((stored | self._take()).values()):
                if self._ending:
                    break
            else:
                self._caught_up()
            while trial := self._next():
                record.runs.record(trial)
            if self._unsure and self._hurried_at == math.inf:
                record = TaskRecord(self._workspace, self._sweep)
        trials, closed = self._sweep.trials_at_rest(), False
        for _ in record.catch_up(trials):
            self._advanced_at = time.monotonic()
            if self._hurried_at < math.inf and not closed:
                record.runs.close_open()
                closed = True
            if self._abandoned or time.monotonic() > self._hurried_at + HURRIED_OPENING_SECONDS:
                self._cause = "the sweep was stopped first."
                return
        self._caught_up()
        self._whole = True

    def _take(self) -> dict[int, Trial]:
        with self._changed:
            told, self._told = self._told, {}
        return told

    def _next(self) -> Trial | None:
        """None at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._told or self._ending)
            return None if self._ending else self._told.pop(next(iter(self._told)))

    def _say_behind(self) -> None:
        if not self._said_behind:
            self._said_behind = True
            self._warn(f"MLflow's record is behind. Training goes on, and it is tried again: {self._cause}")

    def _caught_up(self) -> None:
        self._failures = 0
        if self._said_behind and not self._abandoned:
            self._said_behind = False
            self._warn("MLflow's record has caught up.")
