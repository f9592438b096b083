"""The Optuna study: it records every finished trial, and proposes the next recipe."""

import copy
import heapq
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from orchestrator.recipe import Recipe
from orchestrator.search.space import Case, Choice, Domain, Settings, Space
from orchestrator.storage.files import atomic, digest
from orchestrator.storage.records import Trial
from orchestrator.storage.workspace import sqlite_url

optuna.logging.set_verbosity(optuna.logging.WARNING)

# A short sweep tunes few trials in all, and a space's `start` has spread the first of them.
RANDOM_TRIALS = 5
# The sampler's work grows with what it reads, so it reads this many trials: the best, and the latest others.
MOST_READ, BEST_READ = 100, 25
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "fail": TrialState.FAIL}


class Study:
    """Proposals are drawn on a copy in memory, and the stored study holds finished trials only.

    So a kill leaves nothing RUNNING in it, and a proposal that is turned down leaves no trace.
    """

    def __init__(self, file: Path, space: Space, seed: int) -> None:
        self.space = space
        self.seed = seed
        if not file.exists():
            # Optuna makes its tables in several steps, and cannot open what a kill between them leaves.
            with atomic(file) as temporary, _storage(temporary):
                pass
        # Optuna refuses a changed list of choices, so each version of a space has its own study.
        self.stored = optuna.create_study(
            storage=sqlite_url(file),
            study_name=f"{space.name}-{space.key}",
            direction="maximize",
            load_if_exists=True,
        )
        # A later entry of one number takes the place of a failed one.
        self._states = {
            each.user_attrs["number"]: each.state for each in self.stored.get_trials(deepcopy=False)
        }
        # What the sampler reads, by number. The values include the bonus for the vote.
        self._scored: dict[int, FrozenTrial] = {}

    def tell(self, trial: Trial) -> None:
        """Every trial is stored. The sampler reads those that this space could have drawn."""
        if trial.state not in STATES:
            return
        draws = [] if self.space.recipes else self._draws(trial)
        ended = optuna.trial.create_trial(
            state=STATES[trial.state],
            value=None if trial.state == "fail" else trial.score,
            **_parameters(draws or []),
            intermediate_values=dict(enumerate(trial.history, 1)),
            user_attrs={"number": trial.number},
        )
        # A failed trial may be taken up again under its number, and end otherwise.
        state = self._states.get(trial.number)
        if state is None or (state == TrialState.FAIL and trial.state != "fail"):
            self.stored.add_trial(_with_scores(ended, trial))
            self._states[trial.number] = ended.state
        if draws is not None and trial.state != "fail":
            ended.value = trial.objective
            self._scored[trial.number] = ended

    def propose(self, number: int, preferred: Mapping[str, Any], others: Iterable[Trial] = ()) -> Recipe:
        """The sampler's recipe for trial `number`, with the `preferred` values where the space has them.

        It keeps away from those of the `others` that are running.
        """
        # Optuna marks `group` as experimental. A space whose fields depend on each other needs it.
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS,
                seed=self._seed(number),
                multivariate=True,
                group=True,
                constant_liar=True,
            )
        scratch = optuna.create_study(direction="maximize", sampler=sampler)
        scratch.add_trials(self._sampler_history())
        for draws in filter(None, (self._draws(other) for other in others if other.state == "running")):
            scratch.add_trial(optuna.trial.create_trial(state=TrialState.RUNNING, **_parameters(draws)))
        return self._draw(scratch.ask(), preferred)

    def at_random(self, number: int, count: int, preferred: Sequence[Settings] = ({},)) -> Iterator[Recipe]:
        """Each with the next of the `preferred` values."""
        scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=self._seed(number) + 1))
        return (self._draw(scratch.ask(), each) for each in islice(cycle(preferred), count))

    def _draws(self, trial: Trial) -> list[tuple[Case, Any]] | None:
        return self.space.locate(trial.recipe) if isinstance(trial.recipe, Recipe) else None

    def _sampler_history(self) -> list[FrozenTrial]:
        """In the order of their numbers, which the sampler weighs them by."""
        scored, indices = [self._scored[number] for number in sorted(self._scored)], range(len(self._scored))
        complete = (index for index in indices if scored[index].state == TrialState.COMPLETE)
        best = set(heapq.nlargest(BEST_READ, complete, key=lambda index: scored[index].values))
        latest = [index for index in indices[-MOST_READ:] if index not in best][len(best) - MOST_READ :]
        return [scored[index] for index in sorted([*best, *latest])]

    def _seed(self, number: int) -> int:
        """One seed for all would propose the same recipes again after a restart."""
        return int(digest(self.seed, number), 16) % 2**31

    def _draw(self, trial: optuna.Trial, preferred: Mapping[str, Any]) -> Recipe:
        def pick(field: str, case: Case) -> Any:
            domain = case.domain
            if field in preferred and preferred[field] in domain:
                return preferred[field]
            if isinstance(domain, Choice):
                return trial.suggest_categorical(case.name, domain.values)
            if domain.whole:
                return trial.suggest_int(case.name, int(domain.low), int(domain.high), log=domain.log)
            # Three digits are all that matter, and a recipe can then be read and typed again.
            value = float(f"{trial.suggest_float(case.name, domain.low, domain.high, log=domain.log):.3g}")
            return min(max(value, domain.low), domain.high)

        return self.space.draw(pick)


def correct_scores(file: Path, trials: Mapping[int, Trial]) -> None:
    """Makes the values of every study in `file` the scores of `trials`, where they are anything else."""
    if not file.exists():
        return
    with _storage(file) as storage:
        studies = [
            (each, storage.get_all_trials(storage.get_study_id_from_name(each.study_name)))
            for each in storage.get_all_studies()
        ]

    def corrected(stored: FrozenTrial) -> FrozenTrial:
        trial = trials.get(stored.user_attrs.get("number", -1))
        return _with_scores(stored, trial) if trial and STATES.get(trial.state) == stored.state else stored

    if all(corrected(each) == each for _, stored in studies for each in stored):
        return
    # Optuna refuses to change a finished trial.
    with atomic(file) as temporary, _storage(temporary) as storage:
        for study, stored in studies:
            anew = optuna.create_study(
                storage=storage, study_name=study.study_name, directions=study.directions
            )
            anew.add_trials(map(corrected, stored))
            for key, value in study.user_attrs.items():
                anew.set_user_attr(key, value)


def _parameters(draws: list[tuple[Case, Any]]) -> dict[str, Any]:
    return {
        "params": {case.name: value for case, value in draws},
        "distributions": {case.name: _distribution(case.domain) for case, _ in draws},
    }


def _with_scores(stored: FrozenTrial, trial: Trial) -> FrozenTrial:
    if trial.state == "fail":
        return stored
    changed = copy.deepcopy(stored)
    changed.value, changed.intermediate_values = trial.score, dict(enumerate(trial.history, 1))
    if trial.collapsed and not changed.constraints:
        # `best_trial` then passes it over, as `status` does.
        changed.set_constraint("collapsed", 1)
    return changed


@contextmanager
def _storage(file: Path) -> Iterator[optuna.storages.RDBStorage]:
    storage = optuna.storages.RDBStorage(sqlite_url(file))
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if domain.whole:
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)
