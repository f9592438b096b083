"""A sweep's progress: a line for each finished trial, and a status line that a terminal keeps in place."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.live import Live
from rich.text import Text

from orchestrator.cli.leaderboard import as_score, print_trials, ranked, state_of
from orchestrator.cli.output import Output
from orchestrator.execution.job_queue import Activity
from orchestrator.search.jobs import FoldJob, TrialJobs
from orchestrator.storage.records import Trial
from orchestrator.units import as_clock

if TYPE_CHECKING:
    from orchestrator.search.planner import Planner

# Away from a terminal the status is printed after this long with nothing else to say.
QUIET_SECONDS = 30
LEADERS = 5
ENDINGS = {
    "exhausted": "The search space has no recipe left to try.",
    "too_slow": "No further trial would end in the time left. The same command carries on.",
    "stalled": "The sweep ends early: more search has stopped raising the vote's score. More labelled rows "
    "are likelier to help than more time. To search on all the same, give --trials too.",
}


class SweepProgress:
    def __init__(self, output: Output, planner: "Planner", started: float, deadline: float) -> None:
        self.output, self.planner, self.started, self.deadline = output, planner, started, deadline
        self.folds = planner.sweep.design.validated_folds
        self.doing = "starting"
        self.last_said = time.monotonic()
        self.finished_before = planner.finished
        self.working_since: float | None = None
        self.told_of_gpu = False
        self.computing_seconds, self.most_workers = 0.0, 0

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self.output.is_terminal:
            yield
            return
        with Live(
            console=self.output,
            get_renderable=lambda: Text(self.status()),
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            yield

    def on_trial(self, trial: Trial) -> None:
        if trial.state in ("running", "waiting"):
            return
        outcome = trial.error or f"score {as_score(trial.score)}"
        beside = " (compare with auditions alone)" if trial.is_audition else self._best()
        self._say(
            f"{self._clock()} trial {trial.number} {state_of(trial)}, {trial.folds_done}/{self.folds} folds, "
            f"{outcome}{beside}: {trial.recipe.brief()}"
        )

    def on_activity(self, activity: Activity) -> None:
        self.computing_seconds = activity.computing_seconds
        self.most_workers = max(self.most_workers, activity.workers)
        if activity.idle_gpu and not self.told_of_gpu:
            self.told_of_gpu = True
            self._say(
                f"A worker ({activity.idle_gpu}) has a GPU that its torch cannot use, and trains on CPU. "
                "Check that node's torch build and driver."
            )
        if not activity.workers:
            self.doing = "waiting for a worker to start"
        else:
            self.working_since = self.working_since or time.monotonic()
            parts = [
                f"trial {job.trial} fold {job.fold + 1}/{self.folds} {fraction:.0%}"
                for job, fraction in activity.running
                if isinstance(job, FoldJob)
            ]
            if len(parts) < len(activity.running):
                parts.append(f"running the trunk {_trunk_fraction(list(self.planner.active.values())):.0%}")
            self.doing = ", ".join(parts[:4]) + (f" and {len(parts) - 4} more" if len(parts) > 4 else "")
        if not self.output.is_terminal and time.monotonic() - self.last_said >= QUIET_SECONDS:
            self._say(self.status())

    def conclude(self) -> None:
        planner = self.planner
        trials = ranked(list(planner.trials.values()))
        shown = trials if planner.space.recipes else trials[:LEADERS]
        print_trials(self.output, f"Trials: {self._counts()}. The best, out of fold:", shown, self.folds)
        self.output.say("")
        if self.most_workers:
            fraction = self.computing_seconds / self.most_workers / (time.monotonic() - self.started)
            self.output.say(f"The workers spent {fraction:.0%} of this call on the models' arithmetic.")
        if planner.active:
            self.output.say("The time is up. The same command carries on, with the unfinished trials first.")
        elif planner.ending and not planner.space.recipes:
            self.output.say(ENDINGS[planner.ending])

    def status(self) -> str:
        goal = f" of {self.planner.goal}" if self.planner.goal else ""
        return f"{self._clock()} trials: {self._counts()}{goal}{self._best()}; {self.doing or 'scoring'}"

    def _counts(self) -> str:
        states = Counter(t.outcome for t in list(self.planner.trials.values()))
        words = {"complete": "complete", "pruned": "pruned", "audition": "auditioned", "fail": "failed"}
        return ", ".join(f"{states[s]} {word}" for s, word in words.items() if states[s] or s == "complete")

    def _clock(self) -> str:
        now = time.monotonic()
        by_budget, by_trials = self.deadline - now, math.inf
        done = self.planner.finished - self.finished_before
        if self.planner.goal and done and self.working_since:
            by_trials = (now - self.working_since) / done * (self.planner.goal - self.planner.finished)
        if by_trials < by_budget:
            return f"[{as_clock(now - self.started)}, about {as_clock(by_trials)} left]"
        left = f", {as_clock(by_budget)} left" if by_budget < math.inf else ""
        return f"[{as_clock(now - self.started)}{left}]"

    def _best(self) -> str:
        trials = ranked(list(self.planner.trials.values()))
        # A listed system's trials may predict different targets, so none is the best.
        if self.planner.space.recipes or not trials or state_of(trials[0]) != "complete":
            return ""
        return f" (best {as_score(trials[0].score)}, trial {trials[0].number})"

    def _say(self, line: str) -> None:
        self.output.say(line)
        self.last_said = time.monotonic()


def _trunk_fraction(trials: list[TrialJobs]) -> float:
    chunks = {job.output: job.work for trial in trials for job in trial.chunks}
    return sum(work for output, work in chunks.items() if output.exists()) / (sum(chunks.values()) or 1)
