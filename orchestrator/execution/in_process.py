"""Running the planner's trials in the command's own process, one job after another."""

import contextlib
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import replace

from orchestrator.execution.job_queue import Activity
from orchestrator.execution.runner import run_job
from orchestrator.search.jobs import Job
from orchestrator.search.planner import Assignment, Planner
from orchestrator.search.scoring import with_next_fold
from orchestrator.storage.files import is_disk_full
from orchestrator.storage.records import Trial
from orchestrator.training.devices import Hardware, dedicate_to_training


def run_in_process(
    planner: Planner,
    first: Assignment,
    deadline: float,
    on_trial: Callable[[Trial], None],
    on_activity: Callable[[Activity], None],
) -> None:
    """Returns when no trial is called for or the time is up. `deadline` is by `time.monotonic`."""
    dedicate_to_training(planner.resources.cpus_each)
    hardware, computing = replace(Hardware.detect(), location=socket.gethostname()), 0.0

    def do(job: Job) -> str | None:
        """Gives its error, if it has one."""
        nonlocal computing
        started = time.monotonic()

        def on_progress(fraction: float) -> None:
            if (now := time.monotonic()) >= deadline:
                raise _OutOfTime
            on_activity(
                Activity([(job, fraction)], planner.throughput, 1, None, None, computing + now - started)
            )

        if not job.output.exists():
            try:
                run_job(job, hardware, on_progress)
            except Exception as failure:  # One recipe's failure is its trial's, and the sweep goes on.
                if is_disk_full(failure):
                    raise
                traceback.print_exc()
                return f"{type(failure).__name__}: {failure}"
            planner.throughput.observe(job, time.monotonic() - started)
            computing += time.monotonic() - started
        return None

    assignment: Assignment | None = first
    with contextlib.suppress(_OutOfTime):
        while assignment:
            trial, jobs = assignment.trial, assignment.jobs
            while trial.state == "running":
                error = next(filter(None, map(do, (*jobs.chunks, jobs.folds[trial.folds_done]))), None)
                ended = (
                    replace(trial, state="fail", error=error)
                    if error
                    else with_next_fold(planner.sweep, trial)
                )
                on_trial(trial := planner.record(ended))
            assignment = planner.next(deadline - time.monotonic())


class _OutOfTime(BaseException):
    """Not an Exception, which would count as the trial's failure."""
