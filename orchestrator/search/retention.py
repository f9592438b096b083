"""Which trials keep their weights: those that could still join the ensemble, while they fit the limit."""

from collections.abc import Callable, Iterable
from typing import get_args

import numpy as np

from orchestrator.models.outputs import outputs_of
from orchestrator.search.scoring import column_scores
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.units import as_size
from orchestrator.voting.ranking import Per, TrialScores, cover, selection_groups, shortlist
from orchestrator.voting.selection import SHORTLIST


class Retention:
    def __init__(self, sweep: Sweep, limit: int, tell: Callable[[str], None]) -> None:
        self._sweep, self._limit, self._tell = sweep, limit, tell
        [self._units] = selection_groups(sweep.targets, "task")
        # The likeliest member first. One that falls out seldom returns, and `ensemble` then trains it again.
        self._contenders: list[TrialScores] = []
        self._judged: set[int] = set()
        self._told = False

    def apply(self, trials: Iterable[Trial]) -> None:
        """Given all of the sweep's trials. Only those that are new or keep weights cost anything."""
        by_number = {trial.number: trial for trial in trials}
        unfinished = [trial for trial in by_number.values() if trial.state in ("running", "waiting")]
        self._judged -= {trial.number for trial in unfinished}
        new = by_number.keys() - self._judged - {trial.number for trial in unfinished}
        if new:
            self._judge([by_number[number] for number in sorted(new)])
            self._judged |= new
        order = [by_number[trial_scores.trial] for trial_scores in self._contenders]
        for trial in unfinished:
            order.insert(_rank_among(order, trial), trial)
        self._fit(order)

    def _judge(self, new: list[Trial]) -> None:
        listed = self._sweep.design.system is not None
        voters = [trial for trial in new if trial.state == "complete" and (listed or not trial.collapsed)]
        entrants = {each.trial for each in self._contenders} | {trial.number for trial in new}
        if voters:
            all_scores = sorted(
                [*self._contenders, *map(self._trial_scores, voters)], key=lambda each: each.trial
            )
            self._contenders = self._shortlisted(all_scores, len(all_scores) if listed else SHORTLIST - 1)
        for number in entrants - {each.trial for each in self._contenders}:
            self._sweep.drop_weights(number)
        for trial in new:
            self._sweep.drop_checkpoints(trial.number)

    def _shortlisted(self, all_scores: list[TrialScores], others: int) -> list[TrialScores]:
        """All that `ensemble` weighs under any --per. Those of the default come first."""
        answered = {unit for trial_scores in all_scores for unit in trial_scores.scores}
        shortlisted: dict[TrialScores, None] = {}
        for per in get_args(Per):
            lists = []
            for group in selection_groups(self._sweep.targets, per):
                if units := [unit for unit in group if unit in answered]:
                    needed = cover(units, all_scores)
                    lists.append(needed + shortlist(units, all_scores, needed, others))
            # Every selection group's best before any group's second.
            placed = sorted((pair for each in lists for pair in enumerate(each)), key=lambda pair: pair[0])
            shortlisted |= dict.fromkeys(trial_scores for _, trial_scores in placed)
        return list(shortlisted)

    def _trial_scores(self, trial: Trial) -> TrialScores:
        targets = self._sweep.targets
        columns = range(targets.width)
        predicted = {column for out in outputs_of(trial.recipe, targets) for column in columns[out.columns]}
        units = [unit for unit in self._units if unit.columns[0] in predicted]
        by_column = self._column_scores(trial) if any(each.label is not None for each in units) else []
        scores = {
            each: trial.target_scores.get(each.target.name, 0.0)
            if each.label is None
            else by_column[each.columns[0]]
            for each in units
        }
        # Ranking reads no thresholds.
        return TrialScores(trial.number, np.empty(0, dtype=np.float32), scores, trial.recipe.family)

    def _column_scores(self, trial: Trial) -> list[float]:
        """A trial's record has no score for each label, so they are worked out once and stored."""
        sweep = self._sweep
        if (scores := sweep.column_scores(trial.number)) is None:
            scores = column_scores(sweep, trial)
            sweep.save_column_scores(trial.number, scores)
        return scores

    def _fit(self, order: list[Trial]) -> None:
        files = [pair for trial in order for pair in self._sweep.kept_weights(trial.number).items()]
        excess = sum(size for _, size in files) - self._limit
        if excess > 0 and not self._told:
            self._told = True
            self._tell(
                f"The weights have reached --disk-limit {as_size(self._limit).replace(' ', '')}, so the "
                "lowest-ranked are dropped. `ensemble` trains a member again if it needs them."
            )
        while excess > 0:
            path, size = files.pop()
            path.unlink(missing_ok=True)
            excess -= size


def _rank_among(order: list[Trial], unfinished: Trial) -> int:
    """After the last trial that scored at least as well over the same folds."""
    done, score = unfinished.folds_done, unfinished.score
    if score is None:
        return len(order)
    so_far = (trial.history[:done][-1:] for trial in order)
    return max((index for index, last in enumerate(so_far, 1) if last >= (score,)), default=0)
