"""One call's search: start Ray, run trials until a bound is reached, and leave the rest for the next call."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import SweepError, UserError
from orchestrator.execution.backends import RayBackend
from orchestrator.execution.job_queue import Activity
from orchestrator.search.jobs import STARTING_SECONDS
from orchestrator.storage.records import Trial
from orchestrator.units import as_flag

if TYPE_CHECKING:
    from orchestrator.search.planner import Planner

# Starting Ray cannot be cut short, so with less time than this it is not begun.
LEAST_SECONDS = 12.0
# Ending Ray and the last records.
CLOSING_SECONDS = 2.5
ADVICE_MARGIN = 1.5


def search(
    planner: "Planner",
    backend: RayBackend,
    deadline: float,
    log: Path,
    listeners: Sequence[Callable[[Trial], None]],
    on_activity: Callable[[Activity], None],
    warn: Callable[[str], None],
) -> None:
    """`deadline` is by `time.monotonic`. Raises if the sweep is left with no whole trial."""

    def on_trial(trial: Trial) -> None:
        for listener in listeners:
            listener(trial)

    deadline -= CLOSING_SECONDS
    first = planner.next(deadline - time.monotonic())
    try:
        if first is not None and planner.resources.in_process:
            # It needs torch, which `sweep --help` does without.
            from orchestrator.execution.in_process import run_in_process

            run_in_process(planner, first, deadline, on_trial, on_activity)
        elif first is not None and deadline - time.monotonic() >= LEAST_SECONDS:
            with backend.running(planner.resources) as nodes:
                # Ray may be imported only once its settings are made.
                from orchestrator.execution.tuning import Tuning

                Tuning(planner, nodes, deadline, warn).run(first, on_trial, on_activity)
    finally:
        planner.suspend()
    _check_outcome(planner, log)


def seconds_to_finish(planner: "Planner") -> float:
    """A budget in which the quickest of the unfinished trials would end."""
    needed = min((planner.seconds_for([jobs]) for jobs in planner.active.values()), default=math.inf)
    return STARTING_SECONDS + ADVICE_MARGIN * needed


def _check_outcome(planner: "Planner", log: Path) -> None:
    if planner.hopeless or (planner.failures and not planner.finished and not planner.active):
        last = planner.failures[-1]
        raise SweepError(
            f"The sweep stopped because its trials fail. Trial {last.number}: {last.error}\nThe log is {log}."
        )
    if planner.space.recipes and planner.failures:
        last = planner.failures[-1]
        raise SweepError(
            f"A recipe that the space lists has failed. Trial {last.number}: {last.error}\n"
            f"The others are kept, and the same command tries it again. The log is {log}."
        )
    if not planner.finished and planner.active:
        raise UserError(
            "The time budget ended before one whole trial. What was done is kept: run the same command with "
            f"--time-budget {as_flag(seconds_to_finish(planner))} to finish one, or with --trials 1."
        )
