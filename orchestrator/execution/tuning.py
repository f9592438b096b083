"""Ray Tune's loop: the planner is its searcher and scheduler, and its trials post their folds as jobs."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.errors import SweepError
from orchestrator.execution.job_queue import JOB_QUEUE, Activity, JobQueue
from orchestrator.execution.nodes import Nodes, on_this_node
from orchestrator.execution.worker_pool import WorkerPool
from orchestrator.search.jobs import ChunkJob, FoldJob, Job, TrialJobs
from orchestrator.search.scoring import with_next_fold
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep

# Each trial's process loads this module, and would spend seconds on the planner's torch and Optuna.
if TYPE_CHECKING:
    from orchestrator.search.planner import Assignment, Planner

_sweep = lru_cache(maxsize=1)(Sweep)

POLL_SECONDS = 0.5
# What Ray raises while it starts a dead job queue again.
QUEUE_UNAVAILABLE = ray.exceptions.ActorUnavailableError


class Tuning:
    def __init__(
        self, planner: "Planner", nodes: Nodes, deadline: float, warn: Callable[[str], None]
    ) -> None:
        """Starts the workers, which get ready in the background. `deadline` is by `time.monotonic`."""
        self.planner, self.scratch, self.deadline = planner, nodes.scratch, deadline
        # All but the workers stay with the driver, so another node's death takes nothing else with it.
        self.here = on_this_node()
        # A new queue is empty. Its death ends the trials' calls, and they post their jobs again.
        job_queue = ray.remote(JobQueue).options(
            name=JOB_QUEUE, num_cpus=0, label_selector=self.here, max_restarts=-1
        )
        self.job_queue = job_queue.remote(planner.throughput)
        self.pool = WorkerPool(self.job_queue, planner.resources, nodes, warn)
        self.pool.tend()

    def run(
        self, first: "Assignment", on_trial: Callable[[Trial], None], on_activity: Callable[[Activity], None]
    ) -> None:
        """Returns when no trial is called for or the time is up."""

        def record(trial: Trial) -> Trial:
            trial = self.planner.record(trial)
            if trial.state not in ("running", "waiting"):
                self.job_queue.cancel.remote(trial.number)
            on_trial(trial)
            return trial

        def poll() -> None:
            if time.monotonic() >= self.deadline:
                raise _OutOfTime
            with contextlib.suppress(QUEUE_UNAVAILABLE, ray.exceptions.GetTimeoutError):
                activity = ray.get(self.job_queue.activity.remote(), timeout=POLL_SECONDS)
                if activity.disk_full:
                    raise activity.disk_full
                self.planner.throughput = activity.throughput
                on_activity(activity)
                self.pool.tend()
                self.planner.resources = replace(self.planner.resources, workers=max(1, len(self.pool)))

        tuner = tune.Tuner(
            # A trial only waits for the workers: if it held a CPU they might never get theirs.
            tune.with_resources(
                TrialActor, tune.PlacementGroupFactory([{"memory": 1}], bundle_label_selector=[self.here])
            ),
            tune_config=tune.TuneConfig(
                search_alg=_PlannerSearch(self.planner, first, self.deadline, record),
                scheduler=_PlannerScheduler(record),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(self.scratch),
                callbacks=[_Every(poll)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        try:
            with contextlib.suppress(_OutOfTime):
                tuner.fit()
        except ray.exceptions.RayError as error:
            raise SweepError(
                f"Ray has failed: {error}\nFinished folds are kept: run the same command to carry on."
            ) from error
        finally:
            self.pool.dismiss()


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.job_queue = ray.get_actor(JOB_QUEUE)
        self.trial: Trial = config["trial"]
        self.jobs: TrialJobs = config["jobs"]
        self.posted: set[Path] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        fold = self.jobs.folds[self.trial.folds_done]
        sweep, error = _sweep(fold.sweep), None
        if self.posted is None:
            left = self.jobs.unfinished()
            error = self._wait(self._post([job for job in left if isinstance(job, ChunkJob)]))
            folds = [replace(job, begun=job.checkpoint.exists()) for job in left if isinstance(job, FoldJob)]
            self.posted = set() if error else self._post(folds)
        if error := error or self._wait(self.posted & {fold.output}):
            self.trial = replace(self.trial, state="fail", error=error)
        else:
            self.trial = with_next_fold(sweep, self.trial)
        return {"trial": self.trial, "score": self.trial.score or 0.0}

    def _post(self, jobs: Sequence[Job]) -> set[Path]:
        ray.get(self.job_queue.post.remote(self.trial.number, jobs))
        return {job.output for job in jobs}

    def _wait(self, outputs: set[Path]) -> str | None:
        errors = ray.get([self.job_queue.outcome.remote(output) for output in outputs])
        return next(filter(None, errors), None)


class _OutOfTime(BaseException):
    """Leaves Tune at once, as Ctrl-C does. Not an Exception, which Tune would catch."""


class _DriverOnly:
    """Tune pickles its parts for a restore that is never used. They hold open files, so store nothing."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _PlannerSearch(_DriverOnly, Searcher):
    def __init__(
        self, planner: "Planner", first: "Assignment", deadline: float, record: Callable[[Trial], Trial]
    ) -> None:
        super().__init__(metric="score", mode="max")
        self.planner, self.deadline, self.record = planner, deadline, record
        self.ready = [first]
        self.numbers: dict[str, int] = {}
        # Tune asks ten times a second, and the answer only changes when a trial ends.
        self.idle = False

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        resources, folds = self.planner.resources, self.planner.sweep.design.validated_folds
        if self.idle or len(self.numbers) >= resources.concurrent_trials(folds):
            return None
        assignment = self.ready.pop() if self.ready else self.planner.next(self.deadline - time.monotonic())
        if assignment is None:
            self.idle = True
            return None if self.planner.active else Searcher.FINISHED
        self.numbers[trial_id] = assignment.trial.number
        return {"trial": assignment.trial, "jobs": assignment.jobs}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.idle = False
        number = self.numbers.pop(trial_id)
        if number in self.planner.active:
            self.record(self.planner.lost(number))

    def save(self, checkpoint_path: str) -> None:
        """The workspace holds all the state."""


class _PlannerScheduler(_DriverOnly, FIFOScheduler):
    def __init__(self, record: Callable[[Trial], Trial]) -> None:
        super().__init__()
        self.record = record

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return str(self.CONTINUE if self.record(result["trial"]).state == "running" else self.STOP)


class _Every(_DriverOnly, tune.Callback):
    def __init__(self, poll: Callable[[], None]) -> None:
        self.poll = poll
        self.due = 0.0

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() >= self.due:
            self.poll()
            self.due = time.monotonic() + POLL_SECONDS
