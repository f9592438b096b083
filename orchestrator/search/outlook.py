"""What the planner knows as it picks a trial: those so far, the time left, and what a recipe would take."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from orchestrator.recipe import AnyRecipe, Recipe
from orchestrator.search.jobs import LARGEST_TRUNK_SHARE
from orchestrator.search.scoring import StandingVote
from orchestrator.storage.records import Trial

# Linear heads need little time after their pass.
LARGEST_LINEAR_TRUNK_SHARE = 0.75
# In standard errors. Two trials share their rows, so the error of their difference is less than either's own.
CONTENDING = 1


class Proposal(NamedTuple):
    recipe: AnyRecipe
    origin: str | None = None


class Cost(NamedTuple):
    """In wall-clock seconds, once the running trials have had theirs."""

    whole: float
    trunk: float


@dataclass(frozen=True)
class Outlook:
    # Those of the sweep that are on this call's encoders.
    trials: list[Trial]
    vote: StandingVote
    # The call's seconds, and those of them that the running trials leave. Infinite with no budget.
    budget: float
    free: float
    cost_of: Callable[[AnyRecipe], Cost]
    # The new proposals that did not fit.
    too_slow: dict[Proposal, float] = field(default_factory=dict)
    _costs: dict[AnyRecipe, Cost] = field(default_factory=dict)

    @cached_property
    def tried(self) -> dict[AnyRecipe, Trial]:
        return {trial.recipe: trial for trial in self.trials}

    @cached_property
    def tuned_encoders(self) -> set[str]:
        return {each.encoder for each in self.tried if isinstance(each, Recipe)}

    @cached_property
    def contenders(self) -> list[Trial]:
        """The complete tuned trials that are near the best of them, the best first."""
        tuned = (each for each in self.trials if each.state == "complete" and isinstance(each.recipe, Recipe))
        ranked = sorted(tuned, key=lambda each: -each.history[-1])
        return [t for t in ranked if t.history[-1] >= ranked[0].history[-1] - CONTENDING * self.vote.error]

    def cost(self, recipe: AnyRecipe) -> Cost:
        if recipe not in self._costs:
            self._costs[recipe] = self.cost_of(recipe)
        return self._costs[recipe]

    def fits(self, recipe: AnyRecipe, share: float = 1) -> bool:
        """In this share of the free time, with time for other trials after its trunk."""
        if self.free == math.inf:
            return True
        whole, trunk = self.cost(recipe)
        most = LARGEST_TRUNK_SHARE if isinstance(recipe, Recipe) else LARGEST_LINEAR_TRUNK_SHARE
        return whole <= share * self.free and trunk <= most * self.free

    def first_fitting(
        self, proposals: Iterable[Proposal], share: float | Callable[[AnyRecipe], float]
    ) -> Proposal | None:
        """Of those that have not been tried."""
        for proposal in proposals:
            if proposal.recipe not in self.tried:
                if self.fits(proposal.recipe, share(proposal.recipe) if callable(share) else share):
                    return proposal
                self.too_slow[proposal] = self.cost(proposal.recipe).whole
        return None
