"""Which trial runs next, when one is pruned, and the record of those that ran."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from orchestrator.recipe import Recipe
from orchestrator.search.job_builder import JobBuilder
from orchestrator.search.jobs import LARGEST_TRUNK_SHARE, Throughput, TrialJobs
from orchestrator.search.promotion import Promoter, is_promoted
from orchestrator.search.resources import WorkerResources
from orchestrator.search.retention import Retention
from orchestrator.search.scoring import Leaders, rescored, store_column_scores
from orchestrator.search.space import Space
from orchestrator.search.study import Study, correct_scores
from orchestrator.storage.files import digest
from orchestrator.storage.records import State, Trial
from orchestrator.voting.metrics import score_scale

LEAST_PEERS = 4
# Well over what two folds differ by through chance alone.
FAR_BEHIND = 0.07

# Tried when the sampler's proposal is a repeat or too slow for the time left.
RANDOM_DRAWS = 300
# Under `fit_budget`, the most that one trial may take of the time that the running ones leave.
LARGEST_SHARE = 0.65
# A head alone is worth trying only while it is cheap: on a large table a tuned layer does far better.
LARGEST_HEAD_SHARE = 0.15
# Of the time left, what a promotion may take so that others can follow it; and failing that, as the last.
PROMOTION_SHARES = (0.45, 0.9)
ARCHITECTURE = ("encoder", "tuned_layers", "trunk_share", "pooling")
# This many failures in a row stop the sweep: before any trial has worked, and after.
EARLY_FAILURES = 4
LATE_FAILURES = 10
# How often a trial's Tune process may end under it before the trial counts as the cause.
MOST_LOSSES = 5

# A recipe and its origin.
Proposal = tuple[Recipe, str | None]


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    jobs: TrialJobs


class Planner:
    def __init__(
        self, job_builder: JobBuilder, space: Space, resources: WorkerResources, wanted: int | None
    ) -> None:
        """`wanted` is the total of complete and pruned trials to reach."""
        self.job_builder, self.space, self.resources, self.wanted = job_builder, space, resources, wanted
        self.sweep = job_builder.sweep
        self.throughput = Throughput(resources.assumed_throughput)
        self.trials = {trial.number: trial for trial in self.sweep.trials()}
        self._last_stored = self.sweep.next_number - 1
        self._scale = score_scale(self.sweep.targets, self.sweep.train.labels)
        self._leaders = Leaders(self.sweep)
        self._rescore()
        correct_scores(self.sweep.study_file, self.trials)
        self.study = Study(self.sweep.study_file, space, self.sweep.design.seed)
        self.active: dict[int, TrialJobs] = {}
        # Of this call only: what failed earlier may work now.
        self.failures: list[Trial] = []
        self._failures_in_a_row = 0
        self._losses = Counter[int]()
        self.exhausted = False
        self._promoter = Promoter(self.sweep, space)
        self._retention = Retention(self.sweep, job_builder.limits.weights, job_builder.tell)
        self.suspend()
        for trial in self.trials.values():
            self.study.tell(trial)

    @property
    def finished(self) -> int:
        return sum(trial.finished for trial in self.trials.values())

    @property
    def goal(self) -> int | None:
        """How many finished trials end the sweep, if that is known."""
        return min(filter(None, [self.wanted, len(self.space.recipes)]), default=None)

    @property
    def hopeless(self) -> bool:
        return self._failures_in_a_row >= (LATE_FAILURES if self.finished else EARLY_FAILURES)

    def next(self, seconds_left: float = math.inf) -> Assignment | None:
        """Start a trial, or None if none is called for while the active ones run."""
        if self.hopeless or (self.wanted is not None and self.finished + len(self.active) >= self.wanted):
            return None
        trial = self._earlier("waiting") or self._earlier("fail", named=True)
        trial = trial or self._promoted(seconds_left) or self._new(seconds_left) or self._earlier("fail")
        self.exhausted = trial is None
        if trial is None:
            return None
        self.active[trial.number] = self.job_builder.start(trial.number, trial.recipe)
        return Assignment(self._save(replace(trial, state="running", error=None)), self.active[trial.number])

    def record(self, trial: Trial) -> Trial:
        """Store a trial after one of its folds, as pruned if it is behind."""
        searching = trial.state == "running" and not self.space.recipes
        folds = self.sweep.design.validated_folds
        if searching and should_prune(trial, self.trials.values(), folds, self.space.fit_budget, self._scale):
            trial = replace(trial, state="pruned")
        if trial.state == "complete" and not self.space.recipes:
            trial = replace(trial, vote_gain=self._leaders.vote_gain(trial, self.trials.values()))
        store_column_scores(self.sweep, trial)
        self._save(trial)
        if trial.state != "running":
            del self.active[trial.number]
        if trial.state not in ("running", "waiting"):
            self.study.tell(trial)
            self._failures_in_a_row = self._failures_in_a_row + 1 if trial.state == "fail" else 0
        if trial.state == "fail":
            self.failures.append(trial)
        self._retention.apply(self.trials.values())
        return trial

    def lost(self, number: int) -> Trial:
        """What to record of an active trial whose Tune process has ended."""
        self._losses[number] += 1
        if self._losses[number] < MOST_LOSSES:
            return replace(self.trials[number], state="waiting")
        reason = f"its Tune process ended {MOST_LOSSES} times; the log has the details"
        return replace(self.trials[number], state="fail", error=reason)

    def suspend(self) -> None:
        """Leave what is unfinished for the next call. No worker may be running."""
        self.sweep.drop_temporaries()
        for trial in list(self.trials.values()):
            if trial.state == "running":
                self._save(replace(trial, state="waiting"))
        self._retention.apply(self.trials.values())

    def seconds_for(self, trials: Iterable[TrialJobs]) -> float:
        """Wall-clock time for what is left of these trials."""
        jobs = {job.output: job for trial in trials for job in trial.unfinished()}.values()
        # Near the end there are fewer jobs than workers: count half of the longest job as idle time.
        longest = max((self.throughput.worker_seconds([job]) for job in jobs), default=0)
        return max(longest, self.throughput.worker_seconds(jobs) / self.resources.workers + longest / 2)

    def _rescore(self) -> None:
        """Scores that are not cross-fitted run high, and would outrank and prune every new trial."""
        stale = [trial for trial in self.trials.values() if not trial.cross_fitted]
        if any(trial.history for trial in stale):
            self.job_builder.tell("Scoring the stored trials again, cross-fitted as new ones are.")
        for trial in stale:
            trial = rescored(self.sweep, trial)
            if trial.vote_gain:
                earlier = (other for other in self.trials.values() if other.number < trial.number)
                trial = replace(trial, vote_gain=self._leaders.vote_gain(trial, earlier))
            self._save(trial)

    def _earlier(self, state: State, named: bool = False) -> Trial | None:
        """A trial to take up again, with its finished folds. `named` asks for one that the space names."""
        for trial in self.trials.values():
            unnamed = named and not self.space.recipes and (trial.origin is None or is_promoted(trial))
            if trial.state == state and not unnamed and trial not in self.failures and self._belongs(trial):
                return trial
        return None

    def _belongs(self, trial: Trial) -> bool:
        encoder = self.job_builder.encoders.get(trial.recipe.encoder)
        if encoder is None or encoder.folder.name != trial.encoder:
            return False
        if is_promoted(trial):
            return bool(self.space.promote)
        return bool(self.space.recipes) or self.space.locate(trial.recipe) is not None

    def _promoted(self, seconds_left: float) -> Trial | None:
        """With no budget there is nothing to size a promotion by."""
        if seconds_left == math.inf or not self.space.promote:
            return None
        trials, jobs = list(filter(self._belongs, self.trials.values())), self.job_builder.jobs
        if not self._promoter.is_due(trials, seconds_left * self.resources.workers):
            return None
        # A longer budget may have brought in an encoder that has had no trial yet.
        if start := self._first_fitting(self._starts(), seconds_left)[0]:
            return start
        number, tried = self._next_number, {(trial.recipe, trial.encoder) for trial in self.trials.values()}
        taken = self.seconds_for(self.active.values())
        options: list[tuple[float, Trial]] = []
        for parent, recipe, origin in self._promoter.promotions(trials):
            # A promotion's learning rate is for layers above a trunk.
            if (recipe, parent.encoder) in tried or parent.recipe.tuned_layers == "all":
                continue
            own = jobs(number, recipe)
            if own.folds[0].work > jobs(parent.number, parent.recipe).folds[0].work:
                seconds = self.seconds_for([*self.active.values(), own]) - taken
                options.append((seconds, Trial(number, recipe, parent.encoder, origin)))
        limits = (share * (seconds_left - taken) for share in PROMOTION_SHARES)
        return next((trial for limit in limits for seconds, trial in options if seconds <= limit), None)

    def _new(self, seconds_left: float) -> Trial | None:
        """The first proposal that is new and fits in the time left, or else the quickest new one."""
        fitting, too_slow = self._first_fitting(self._proposals(), seconds_left)
        # The finished folds of one that is too slow are kept for the next call.
        return fitting or min(too_slow, key=lambda pair: pair[0], default=(0, None))[1]

    def _first_fitting(
        self, proposals: Iterable[Proposal], seconds_left: float
    ) -> tuple[Trial | None, list[tuple[float, Trial]]]:
        """With the new proposals before it, and their seconds."""
        number = self._next_number
        seen = {(trial.recipe, trial.encoder) for trial in self.trials.values()}
        taken = self.seconds_for(self.active.values())
        too_slow: list[tuple[float, Trial]] = []
        for recipe, origin in proposals:
            trial = Trial(number, recipe, self.job_builder.encoders[recipe.encoder].folder.name, origin)
            if (recipe, trial.encoder) in seen:
                continue
            seen.add((recipe, trial.encoder))
            if self.space.recipes or seconds_left == math.inf:
                return trial, too_slow
            jobs, free = self.job_builder.jobs(number, recipe), seconds_left - taken
            seconds = self.seconds_for([*self.active.values(), jobs])
            trunk = self.seconds_for([*self.active.values(), replace(jobs, folds=())]) - taken
            if seconds - taken <= self._largest_share(recipe) * free and trunk <= LARGEST_TRUNK_SHARE * free:
                return trial, too_slow
            too_slow.append((seconds, trial))
        return None, too_slow

    def _largest_share(self, recipe: Recipe) -> float:
        if not self.space.fit_budget:
            return 1
        return LARGEST_HEAD_SHARE if recipe.tuned_layers == 0 else LARGEST_SHARE

    @property
    def _next_number(self) -> int:
        return max(self._last_stored, *self.trials, -1) + 1

    def _starts(self) -> Iterator[Proposal]:
        used = {trial.origin for trial in self.trials.values()}
        for index, preferred in enumerate(self.space.start):
            if (origin := f"start-{index}-{digest(preferred, self.space.values('encoder'))}") not in used:
                yield self.study.propose(self._next_number, preferred), origin

    def _proposals(self) -> Iterator[Proposal]:
        if self.space.recipes:
            yield from ((recipe, None) for recipe in self.space.listed())
            return
        number = self._next_number
        yield from self._starts()
        yield self.study.propose(number, {}), None
        # The first random recipe that fits would mostly be a cheap and poor one.
        for architecture in self._best_architectures() if self.space.fit_budget else ():
            yield self.study.propose(number, architecture), None
        for recipe in self.study.at_random(number, RANDOM_DRAWS):
            yield recipe, None

    def _best_architectures(self) -> Iterable[dict[str, Any]]:
        """The fields that decide what a recipe costs, as the complete trials have them, the best first."""
        complete = (trial for trial in self.trials.values() if trial.state == "complete")
        ranked = sorted(complete, key=lambda trial: -trial.history[-1])
        architectures = dict.fromkeys(
            tuple(getattr(trial.recipe, field) for field in ARCHITECTURE) for trial in ranked
        )
        return (dict(zip(ARCHITECTURE, architecture, strict=True)) for architecture in architectures)

    def _save(self, trial: Trial) -> Trial:
        self.sweep.save_trial(trial)
        self.trials[trial.number] = trial
        return trial


def should_prune(
    trial: Trial, others: Iterable[Trial], folds: int, hurried: bool = False, scale: float = 1
) -> bool:
    """Whether it is behind the median complete trial on the very same rows.

    A `hurried` search may never have enough trials for a median, so it also drops one far behind the best.
    `scale` is the span of the metric's values.
    """
    # One fold in five is too noisy to judge by.
    if trial.folds_done < (2 if folds > 3 else 1) or trial.folds_done >= folds:
        return False
    step = trial.folds_done - 1
    peers = [other.history[step] for other in others if other.state == "complete"]
    if hurried and peers and trial.history[step] < max(peers) - FAR_BEHIND * scale:
        return True
    return len(peers) >= LEAST_PEERS and trial.history[step] < median(peers)
