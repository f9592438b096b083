"""Which trial runs next, and the record of those that ran."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from orchestrator.recipe import AnyRecipe, Recipe
from orchestrator.search.drawing import INHERITED, Drawing
from orchestrator.search.job_builder import JobBuilder
from orchestrator.search.jobs import Throughput, TrialJobs
from orchestrator.search.linear_stage import LinearStage
from orchestrator.search.members import votes_by_column
from orchestrator.search.moves import DERIVED, Allocator, Move, move_of, moves_of
from orchestrator.search.outlook import Cost, Outlook, Proposal
from orchestrator.search.pruning import should_prune
from orchestrator.search.resources import WorkerResources
from orchestrator.search.retention import Retention
from orchestrator.search.scoring import StandingVote, rescored, store_column_scores
from orchestrator.search.space import Space
from orchestrator.search.study import Study, correct_scores
from orchestrator.storage.records import Trial

# Under `fit_budget`, the most that a drawn trial may take of the time that the running ones leave.
LARGEST_SHARE = 0.65
# Less after linear heads, whose score is in hand, so that the time is spread over several attempts.
LARGEST_SHARE_AFTER_HEADS = 0.4
LAST_SHARE = 0.9
# A head alone is worth trying only while it is cheap: on a large table a tuned layer does far better.
LARGEST_HEAD_SHARE = 0.15
# This many failures in a row stop the sweep: before any trial has worked, and after.
EARLY_FAILURES = 4
LATE_FAILURES = 10
# How often a trial's Tune process may end under it before the trial counts as the cause.
MOST_LOSSES = 5

Ending = Literal["exhausted", "too_slow", "stalled"]


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    jobs: TrialJobs


class Planner:
    def __init__(
        self,
        job_builder: JobBuilder,
        space: Space,
        resources: WorkerResources,
        wanted: int | None,
        inherited: Sequence[Recipe] = (),
    ) -> None:
        """`wanted` is the total of complete and pruned trials to reach. `inherited` recipes go first."""
        self.job_builder, self.space, self.resources, self.wanted = job_builder, space, resources, wanted
        self.sweep = job_builder.sweep
        self.throughput = Throughput(resources.assumed_throughput)
        self.trials = {trial.number: trial for trial in self.sweep.trials()}
        self._last_stored = self.sweep.next_number - 1
        self._rescore()
        self.vote = StandingVote(self.sweep, self.trials.values())
        correct_scores(self.sweep.study_file, self.trials)
        self.study = Study(self.sweep.study_file, space, self.sweep.design.seed)
        self.active: dict[int, TrialJobs] = {}
        # Of this call only: what failed earlier may work now.
        self.failures: list[Trial] = []
        self._failures_in_a_row = 0
        self._losses = Counter[int]()
        # Why no trial was started when one was last asked for.
        self.ending: Ending | None = None
        self._budget: float | None = None
        self._has_started = False
        # What each trial has taken of the clock, or is expected to, and its trunk's part in that.
        self._costs: dict[int, Cost] = {}
        self._listed = space.listed()
        self._linear = LinearStage(space, job_builder.encoders, len(self.sweep.train), wanted)
        self._drawing = Drawing(space, self.study, inherited)
        self._allocator = Allocator(
            space,
            lambda recipe: job_builder.jobs(-1, recipe).folds[0].work,
            len(self.sweep.train),
            len(self.sweep.spare_order),
        )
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
        return min(filter(None, [self.wanted, len(self._listed)]), default=None)

    @property
    def hopeless(self) -> bool:
        return self._failures_in_a_row >= (LATE_FAILURES if self.finished else EARLY_FAILURES)

    def next(self, seconds_left: float = math.inf) -> Assignment | None:
        """Start a trial, or None if none is called for while the active ones run."""
        if self.hopeless or (self.wanted is not None and self.finished + len(self.active) >= self.wanted):
            return None
        self._budget = self._budget or seconds_left
        taken, number = self.seconds_for(self.active.values()), self._next_number
        own = list(filter(self._has_encoders, self.trials.values()))
        outlook = Outlook(
            own, self.vote, self._budget, seconds_left - taken, partial(self._cost, number, taken)
        )
        # Until an encoder has a whole trial, the quickest is begun all the same, for a later call to finish.
        shown = any(each.state == "complete" and each.recipe.encoders for each in self.trials.values())
        self.ending, must = None, not (self.active or shown)
        earlier = self._earlier(first=True)
        trial = next((each for each in earlier if must or self._can_finish(each, taken, outlook)), None)
        trial = trial or self._new(outlook, number, must)
        if trial is None and self.ending == "exhausted":
            failed = self._earlier(first=False)
            trial = next((each for each in failed if self._can_finish(each, taken, outlook)), None)
        # A call that has nothing else to do takes an interrupted trial some way further.
        if trial is None and not self._has_started:
            trial = next((each for each in earlier if each.state == "waiting"), None)
        if trial is None:
            return None
        self._has_started = True
        self.ending, self._costs[trial.number] = None, self._cost(trial.number, taken, trial.recipe)
        self.active[trial.number] = self.job_builder.start(trial.number, trial.recipe)
        return Assignment(self._save(replace(trial, state="running", error=None)), self.active[trial.number])

    def record(self, trial: Trial) -> Trial:
        """Store a trial after one of its folds, as pruned if it is behind."""
        space, folds = self.space, self.sweep.design.validated_folds
        if trial.state == "running" and not space.recipes:
            error = self.vote.error if space.fit_budget else None
            if should_prune(trial, self.trials.values(), folds, error, by_family=bool(space.linear)):
                trial = replace(trial, state="pruned")
        if trial.state == "complete" and trial.is_audition:
            trial = replace(trial, state="pruned")
        if trial.usable and not space.recipes:
            trial = replace(trial, vote_gain=self.vote.offer(trial))
        if trial.finished:
            self._costs[trial.number] = self._measured(trial)
            self._allocator.on_end(trial)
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
        vote = StandingVote(self.sweep, [])
        for trial in stale:
            trial = rescored(self.sweep, trial)
            searched = trial.usable and self.sweep.design.system is None
            self._save(replace(trial, vote_gain=vote.offer(trial) if searched else 0.0))

    def _earlier(self, first: bool) -> list[Trial]:
        """Trials to take up again, with their finished folds. `first` are those that go before new ones."""

        def goes_first(trial: Trial) -> bool:
            named = self.space.recipes or (trial.origin is not None and move_of(trial) not in DERIVED)
            return trial.state == "waiting" or bool(named)

        unfinished = (each for each in self.trials.values() if each.state in ("waiting", "fail"))
        found = (
            t for t in unfinished if goes_first(t) == first and t not in self.failures and self._belongs(t)
        )
        return sorted(found, key=lambda trial: trial.state != "waiting")

    def _can_finish(self, trial: Trial, taken: float, outlook: Outlook) -> bool:
        """A listed system needs every recipe, however many calls that takes."""
        if self.space.recipes or outlook.free == math.inf:
            return True
        return self._cost(trial.number, taken, trial.recipe).whole <= outlook.free

    def _has_encoders(self, trial: Trial) -> bool:
        known = set(trial.recipe.encoders) <= self.job_builder.encoders.keys()
        return known and self.job_builder.encoder_keys(trial.recipe) == trial.encoder

    def _belongs(self, trial: Trial) -> bool:
        if not self._has_encoders(trial):
            return False
        if not isinstance(trial.recipe, Recipe):
            return bool(self.space.linear) or trial.recipe in self._listed
        # The built-in spaces that began a sweep of release 1 drew other recipes than today's.
        if self.sweep.format == 1 and self.space.linear and not trial.recipe.plugins:
            return True
        if (move := move_of(trial)) in DERIVED:
            return move in moves_of(self.space)
        return (
            bool(self.space.recipes or trial.origin == INHERITED)
            or self.space.locate(trial.recipe) is not None
        )

    def _new(self, outlook: Outlook, number: int, must: bool) -> Trial | None:
        if self.space.recipes:
            listed = (Proposal(recipe) for recipe in self._listed if recipe not in outlook.tried)
            proposal, self.ending = next(listed, None), "exhausted"
        else:
            proposal = self._linear.next(outlook)
            if proposal is None and not self._linear.is_pending(outlook):
                proposal = self._move(outlook, number)
        if proposal is None and must:
            proposal = min(outlook.too_slow, key=outlook.too_slow.__getitem__, default=None)
        if proposal is None:
            return None
        (recipe, origin), votes = proposal, self._listed.get(proposal.recipe)
        by_column = votes_by_column(votes, self.sweep.targets) if votes else ()
        return Trial(number, recipe, self.job_builder.encoder_keys(recipe), origin, votes=by_column)

    def _move(self, outlook: Outlook, number: int) -> Proposal | None:
        frozen = self._linear.scores(outlook)
        starts = self._drawing.first(
            outlook, number, frozen, lambda r: outlook.fits(r, self._largest_share(r))
        )
        if first := outlook.first_fitting(starts, self._largest_share):
            return first
        drawn = outlook.first_fitting(self._drawing.further(outlook, number, frozen), self._largest_share)
        found: dict[Move, Proposal | None] = {"draw": drawn}
        # With no budget there is nothing to share out.
        if outlook.free < math.inf:
            strong = self._linear.strong(outlook)
            transfers = self._drawing.transfers(outlook, strong, self.job_builder.encoders)
            by_cost = sorted(transfers, key=lambda each: outlook.cost(each.recipe).whole)
            found["transferred"] = outlook.first_fitting(by_cost, LAST_SHARE)
            found |= {"encoder": self._linear.further_encoder(outlook), **self._allocator.derived(outlook)}
        if self.space.linear and not any(found.values()):
            # As the last trial, it may have nearly all that is left.
            last = (each for each in list(outlook.too_slow) if isinstance(each.recipe, Recipe))
            found["draw"] = outlook.first_fitting(last, LAST_SHARE)
        options = {move: proposal for move, proposal in found.items() if proposal}
        self.ending = "too_slow" if outlook.too_slow else "exhausted"
        if (options.keys() <= {"draw"} and not self.space.linear) or outlook.free == math.inf:
            return drawn
        seconds = {each.number: self._cost_so_far(each).whole for each in self.trials.values()}
        if options and self.space.linear and self.wanted is None:
            spent = self._allocator.spent_moves(self.vote.error, seconds)
            options, self.ending = (
                {move: each for move, each in options.items() if move not in spent},
                "stalled",
            )
        return self._allocator.choose(outlook, options, seconds) if options else None

    def _largest_share(self, recipe: AnyRecipe) -> float:
        if not self.space.fit_budget:
            return 1
        if isinstance(recipe, Recipe) and recipe.tuned_layers == 0:
            return LARGEST_HEAD_SHARE
        whole = isinstance(recipe, Recipe) and recipe.tuned_layers == "all"
        return LARGEST_SHARE_AFTER_HEADS if self.space.linear and not whole else LARGEST_SHARE

    def _cost(self, number: int, taken: float, recipe: AnyRecipe) -> Cost:
        jobs, active = self.job_builder.jobs(number, recipe), self.active.values()
        whole, trunk = (self.seconds_for([*active, each]) - taken for each in (jobs, replace(jobs, folds=())))
        # One that would end in the shadow of a long job still takes workers from the others.
        own = self.throughput.worker_seconds(job for job in jobs.folds if not job.output.exists())
        return Cost(max(whole, own / self.resources.workers), trunk)

    def _cost_so_far(self, trial: Trial) -> Cost:
        if trial.number not in self._costs:
            self._costs[trial.number] = self._measured(trial)
        return self._costs[trial.number]

    def _measured(self, trial: Trial) -> Cost:
        """No record holds the seconds of a trunk that an earlier call ran."""
        trunk = self._costs.get(trial.number, Cost(0, 0)).trunk
        reports = (self.sweep.fold_report(trial.number, fold) for fold in range(trial.folds_done))
        return Cost(trunk + sum(report.seconds for report in reports) / self.resources.workers, trunk)

    @property
    def _next_number(self) -> int:
        return max(self._last_stored, *self.trials, -1) + 1

    def _save(self, trial: Trial) -> Trial:
        self.sweep.save_trial(trial)
        self.trials[trial.number] = trial
        return trial
