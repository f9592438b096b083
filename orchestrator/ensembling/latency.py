"""Saving the best ensemble that answers one text in time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.ensembling.choice import MemberChoice, chosen_again
from orchestrator.ensembling.timing import candidate_costs
from orchestrator.errors import UserError
from orchestrator.serving.ensemble import Ensemble, one_core_speed
from orchestrator.serving.manifest import SCORES
from orchestrator.serving.speed import Speed, as_ms
from orchestrator.storage.files import remove
from orchestrator.storage.sweeps import SWEEP_AGAIN, Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.costs import Cost, together
from orchestrator.voting.metrics import mean_score

# Of the limit. The rest is for the next measurement's noise.
USABLE = 0.9
# The parts' times can be a fifth too long, which must not rule out members that would fit.
FIRST_TRIED = 1.25


@dataclass(frozen=True)
class Limited:
    limit_ms: float
    # Means over the targets, cross-fitted.
    estimate: float
    unlimited_estimate: float
    unlimited_ms: float

    def __str__(self) -> str:
        cost = self.unlimited_estimate - self.estimate
        return (
            f"The limit of {as_ms(self.limit_ms)} costs {f'{cost:.3f}' if cost >= 0.0005 else 'nothing'}: "
            f"the estimate is {self.estimate:.3f}, against {self.unlimited_estimate:.3f} for about "
            f"{as_ms(self.unlimited_ms)} without it."
        )

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "cost": self.unlimited_estimate - self.estimate}


@dataclass(frozen=True)
class Saved:
    choice: MemberChoice
    ensemble: Ensemble
    # None with an outside member.
    speed: Speed | None
    limited: Limited | None = None


def saved_and_timed(sweep: Sweep, choice: MemberChoice, save: Callable[[MemberChoice], Path]) -> Saved:
    # Its plug-ins are those that the sweep was given.
    ensemble = Ensemble(save(choice), trust_code=True)
    return Saved(
        choice, ensemble, None if ensemble.manifest.outside else one_core_speed(ensemble, sweep.train.texts)
    )


def saved_within(
    sweep: Sweep, free: MemberChoice, limit: float, save: Callable[[MemberChoice], Path]
) -> Saved:
    """`limit` is in seconds. The parts' times guide the choice, and the saved ensemble's own time decides."""
    if (costs := candidate_costs(sweep, free.candidates.values())) is None:
        raise UserError(f"The candidates cannot be timed, since an encoder's files are gone. {SWEEP_AGAIN}")
    free, budget = replace(free, selector=replace(free.selector, costs=costs)), FIRST_TRIED * limit
    is_given = free.rule.everyone or free.rule.top is not None
    least = min(together([each])[0] for each in costs.values())
    workspace, tried = Workspace.holding(sweep), list[Path]()
    earlier = set(workspace.ensemble_folder(sweep.task, "").glob("*"))
    try:
        while True:
            choice = free if is_given else chosen_again(free, max(budget, least))
            saved, planned = saved_and_timed(sweep, choice, save), _seconds(choice, costs)
            assert saved.speed
            if (took := saved.speed.latency_ms / 1000) <= USABLE * limit:
                earlier.add(saved.ensemble.folder)
                scores = (mean_score(each.estimates[free.system]) for each in (choice, free))
                unlimited = 1000 * max(took, _seconds(free, costs) + took - planned)
                return replace(saved, limited=Limited(1000 * limit, next(scores), next(scores), unlimited))
            tried.append(saved.ensemble.folder)
            del saved
            if is_given or budget <= least or planned > max(budget, least):
                raise _too_slow(sweep, took, is_given)
            budget = planned * min(0.95, USABLE * limit / took)
    finally:
        # One that has scores is another command's.
        for folder in (each for each in tried if each not in earlier and not (each / SCORES).exists()):
            remove(folder)


def _too_slow(sweep: Sweep, seconds: float, is_given: bool) -> UserError:
    which = "These members take" if is_given else "The fastest ensemble takes"
    return UserError(
        f"No ensemble meets --max-latency here. {which} {as_ms(1000 * seconds)} for one text on one core, so "
        f"--max-latency {1000 * seconds / USABLE**2 + 1:.0f}ms would do"
        f"{', or let the members be chosen' * is_given}. For one small model in place of a vote, run "
        f"`orchestrator distill {sweep.task} --max-latency …` on an ensemble with no limit."
    )


def _seconds(choice: MemberChoice, costs: Mapping[int, Cost]) -> float:
    return float(together(costs[member.trial] for member in choice.members)[0])
