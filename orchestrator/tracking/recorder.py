"""Recording that never costs the work it records."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.trials import TrialRuns
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep


class Recorder:
    def __init__(self, workspace: Workspace, sweep: Sweep, warn: Callable[[str], None]) -> None:
        self._workspace, self._sweep, self._warn = workspace, sweep, warn
        self._failed = False

    @cached_property
    def experiment(self) -> Experiment:
        return Experiment(self._workspace, self._sweep)

    @cached_property
    def _runs(self) -> TrialRuns:
        return TrialRuns(self.experiment, self._sweep)

    def trial(self, trial: Trial) -> None:
        # A store that is down answers slowly, so it is left alone until `catch_up`.
        if not self._failed:
            with self.guarded():
                self._runs.record(trial)

    def catch_up(self) -> None:
        self._failed = False
        with self.guarded():
            runs = self._runs
            for trial in self._sweep.trials():
                runs.record(trial)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow, its database and its HTTP client share no base class.
            self._failed = True
            logging.getLogger(__name__).debug("MLflow failed", exc_info=True)
            cause = str(error).strip().partition("\n")[0]
            self._warn(f"MLflow's record is behind, and the next run of this command fills it in: {cause}")
