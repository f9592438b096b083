"""One Tune trial: it hands its folds to the Train workers and reports after each."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import ray
from ray import tune

from orchestrator.search.jobs import Job, TrialJobs
from orchestrator.search.scoring import with_next_fold
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep

_sweep = lru_cache(maxsize=1)(Sweep)


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.board = ray.get_actor(config["board"])
        self.trial: Trial = config["trial"]
        self.jobs: TrialJobs = config["jobs"]
        self.posted: set[Job] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        fold = self.jobs.folds[self.trial.folds_done]
        error = None
        if self.posted is None:
            error = self._wait(self._post(self.jobs.chunks))
            self.posted = set() if error else self._post(self.jobs.folds)
        if error := error or self._wait(self.posted & {fold}):
            self.trial = replace(self.trial, state="fail", error=error)
        else:
            self.trial = with_next_fold(_sweep(fold.sweep), self.trial)
        return {"trial": self.trial, "score": self.trial.score or 0.0}

    def _post(self, jobs: tuple[Job, ...]) -> set[Job]:
        unfinished = [job for job in jobs if not job.output.exists()]
        ray.get(self.board.post.remote(self.trial.number, unfinished))
        return set(unfinished)

    def _wait(self, jobs: set[Job]) -> str | None:
        errors = ray.get([self.board.outcome.remote(job.output) for job in jobs])
        return next(filter(None, errors), None)
