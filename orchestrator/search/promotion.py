"""Spending a long budget: the best cheap recipes are trained again with more layers and rows."""

from collections import Counter
from collections.abc import Collection, Iterator

from orchestrator.recipe import Recipe
from orchestrator.search.space import Space
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.voting.selection import Rule, choose_members

# Drawn recipes get this share of the workers' time, and at least this many trials, before any is promoted.
SETTLING_SHARE = 0.15
SETTLING_TRIALS = 8
MOST_PARENTS = 6
ORIGIN = "promoted-"


def is_promoted(trial: Trial) -> bool:
    return (trial.origin or "").startswith(ORIGIN)


class Promoter:
    def __init__(self, sweep: Sweep, space: Space) -> None:
        self._sweep, self._space = sweep, space
        self._seconds: dict[int, float] = {}
        # The trials that a vote takes, for each set of the best.
        self._votes: dict[frozenset[int], list[int]] = {}

    def is_due(self, trials: Collection[Trial], worker_seconds_left: float) -> bool:
        """Earlier calls count, so a sweep that is run in parts does not settle again in each."""
        finished = [trial for trial in trials if trial.finished]
        drawn = [trial for trial in finished if not is_promoted(trial)]
        if len(drawn) < SETTLING_TRIALS:
            return False
        whole = sum(map(self._seconds_of, finished)) + worker_seconds_left
        return sum(map(self._seconds_of, drawn)) >= SETTLING_SHARE * whole

    def promotions(self, trials: Collection[Trial]) -> Iterator[tuple[Trial, Recipe, str]]:
        """Each parent with a recipe and its origin. Parents take turns, each with the largest step first."""
        turns = Counter(trial.origin for trial in trials)
        for parent in sorted(self._parents(trials), key=lambda each: turns[_origin(each)]):
            for step in reversed(self._space.promote):
                yield parent, self._space.changed(parent.recipe, step), _origin(parent)

    def _parents(self, trials: Collection[Trial]) -> list[Trial]:
        """The best drawn trials. First come those that a vote of them takes, in the order that it does."""
        sweep = self._sweep
        usable = (trial for trial in trials if trial.usable and not is_promoted(trial))
        best = {t.number: t for t in sorted(usable, key=lambda t: -(t.objective or 0))[:MOST_PARENTS]}
        if not best:
            return []
        if (key := frozenset(best)) not in self._votes:
            candidates = {number: sweep.out_of_fold(number, each.folds_done) for number, each in best.items()}
            truth, folds = sweep.train.labels[sweep.validated], sweep.folds[sweep.validated]
            rule = Rule(threshold=sweep.design.threshold)
            self._votes[key] = [
                m.trial for m in choose_members(sweep.targets, truth, candidates, rule, folds)
            ]
        return [best[number] for number in dict.fromkeys([*self._votes[key], *best])]

    def _seconds_of(self, trial: Trial) -> float:
        if trial.number not in self._seconds:
            reports = (self._sweep.fold_report(trial.number, fold) for fold in range(trial.folds_done))
            self._seconds[trial.number] = sum(report.seconds for report in reports)
        return self._seconds[trial.number]


def _origin(parent: Trial) -> str:
    return f"{ORIGIN}{parent.number}"
