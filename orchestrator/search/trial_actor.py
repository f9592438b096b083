"""One Tune trial: it hands its folds to the Train workers and reports after each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from ray import tune

from orchestrator.search.board import BOARD
from orchestrator.search.jobs import ChunkJob, FoldJob, Job, TrialJobs
from orchestrator.search.scoring import with_next_fold
from orchestrator.search.shared_folder import await_files
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep

_sweep = lru_cache(maxsize=1)(Sweep)


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.board = ray.get_actor(BOARD)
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
            chunks = tuple(chunk.output for chunk in self.jobs.chunks)
            folds = [
                replace(job, needs=chunks, begun=sweep.progress_file(job.trial, job.fold).exists())
                for job in left
                if isinstance(job, FoldJob)
            ]
            self.posted = set() if error else self._post(folds)
        if error := error or self._wait(self.posted & {fold.output}):
            self.trial = replace(self.trial, state="fail", error=error)
        else:
            await_files([fold.output])
            self.trial = with_next_fold(sweep, self.trial)
        return {"trial": self.trial, "score": self.trial.score or 0.0}

    def _post(self, jobs: Sequence[Job]) -> set[Path]:
        ray.get(self.board.post.remote(self.trial.number, jobs))
        return {job.output for job in jobs}

    def _wait(self, outputs: set[Path]) -> str | None:
        errors = ray.get([self.board.outcome.remote(output) for output in outputs])
        return next(filter(None, errors), None)
