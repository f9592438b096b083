"""How a sweep begins: TF-IDF, a linear head on each encoder that is worth its pass, and heads on several."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from orchestrator.models.encoders import Encoder
from orchestrator.models.tfidf import ENTRIES_PER_FOLD
from orchestrator.recipe import LinearRecipe, NgramRecipe
from orchestrator.search.outlook import Outlook, Proposal
from orchestrator.search.space import Space
from orchestrator.training.ngrams import RECIPES

ORIGIN = "linear"
# Encoders are added while their passes end within this share of the budget.
ENCODING_SHARE = 0.6
# Of the free time.
TFIDF_SHARE, COMBINATION_SHARE, AUDITIONS_SHARE = 0.15, 0.25, 0.1
# Fewer rows rank encoders by chance. A table must have three times an audition's rows to gain by it.
AUDITION_ROWS = (2400, 1200, 600, 300)
# In standard errors of an audition's score. So near, the space's order decides; so far behind, none is run.
TIED, OUTCLASSED = 1, 2
# In standard errors: an encoder this far behind the best adds only noise to a head or a vote of several.
TOO_WEAK = 6


class LinearStage:
    def __init__(self, space: Space, encoders: Mapping[str, Encoder], rows: int, wanted: int | None) -> None:
        self._space, self._rows = space, rows
        self._alone = {each.encoder: LinearRecipe((each,)) for each in space.features(encoders)}
        # A number of trials is shared with the recipes that are tuned.
        self._most = math.inf if wanted is None else (wanted + bool(self._alone)) // 2

    def next(self, outlook: Outlook) -> Proposal | None:
        if not self._space.linear or sum(t.origin == ORIGIN for t in outlook.trials) >= self._most:
            return None
        first = [Proposal(recipe, ORIGIN) for recipe in list(self._alone.values())[:1]]
        return (
            outlook.first_fitting(first, 1)
            or self._tfidf(outlook, RECIPES[0])
            or self._opening_encoder(outlook)
            or self._combination(outlook)
            # Where trials are counted, the last place is kept for the head on all encoders.
            or (
                None
                if self._most < math.inf and self.is_pending(outlook)
                else self._tfidf(outlook, RECIPES[1])
            )
        )

    def is_pending(self, outlook: Outlook) -> bool:
        """Whether an encoder is being tried, whose score decides what comes next."""
        running = (trial.recipe for trial in outlook.trials if trial.state == "running")
        return any(
            isinstance(each, LinearRecipe) and replace(each, audition=None) in self._alone.values()
            for each in running
        )

    def scores(self, outlook: Outlook) -> dict[str, float]:
        """Of the encoders that have run over the whole table, the best first."""
        trials = ((name, outlook.tried.get(recipe)) for name, recipe in self._alone.items())
        scores = {name: trial.history[-1] for name, trial in trials if trial and trial.state == "complete"}
        return dict(sorted(scores.items(), key=lambda pair: -pair[1]))

    def strong(self, outlook: Outlook) -> list[str]:
        """Those of `scores` that are not far behind the best."""
        scores = self.scores(outlook)
        bar = max(scores.values(), default=0) - TOO_WEAK * outlook.vote.error
        return [name for name, score in scores.items() if score >= bar]

    def further_encoder(self, outlook: Outlook) -> Proposal | None:
        """The likeliest of those that the opening left out."""
        waiting = self._waiting(outlook) if self._space.linear else []
        return next((Proposal(recipe, "encoder") for recipe in self._likeliest(outlook, waiting)), None)

    def _tfidf(self, outlook: Outlook, recipe: NgramRecipe) -> Proposal | None:
        """On fewer rows for each label, if need be. `ensemble` compares with it, so the first must run."""
        if any(
            isinstance(each, NgramRecipe) and replace(each, most_entries=None) == recipe
            for each in outlook.tried
        ):
            return None
        limits = [None, *(ENTRIES_PER_FOLD // 3**step for step in range(1, 5))]
        sized = [Proposal(replace(recipe, most_entries=limit), ORIGIN) for limit in limits]
        return outlook.first_fitting(sized, TFIDF_SHARE) or outlook.first_fitting(
            sized[-1:] * (recipe == RECIPES[0]), 1
        )

    def _opening_encoder(self, outlook: Outlook) -> Proposal | None:
        if not (waiting := self._waiting(outlook)):
            return None
        if outlook.free == math.inf or self._space.encoders_given:
            return Proposal(waiting[0], ORIGIN)
        allowance = outlook.free - (1 - ENCODING_SHARE) * outlook.budget
        if sum(outlook.cost(recipe).whole for recipe in waiting) <= allowance:
            return Proposal(min(waiting, key=lambda recipe: outlook.cost(recipe).whole), ORIGIN)
        # Until the first encoder has run, this machine's speed is a guess.
        if not self.scores(outlook) and self.is_pending(outlook):
            return None
        if self._most == math.inf and (audition := self._audition(outlook, waiting)):
            return audition
        if self.is_pending(outlook):
            return None
        # The likeliest runs whatever the allowance: a stronger encoder gains more than any search.
        is_first = sum(recipe in outlook.tried for recipe in self._alone.values()) < 2
        taken = (
            r for r in self._likeliest(outlook, waiting) if is_first or outlook.cost(r).whole <= allowance
        )
        return next((Proposal(recipe, ORIGIN) for recipe in taken), None)

    def _waiting(self, outlook: Outlook) -> list[LinearRecipe]:
        """The encoders that have had no trial, and could."""
        return [each for each in self._alone.values() if each not in outlook.tried and outlook.fits(each)]

    def _audition(self, outlook: Outlook, waiting: list[LinearRecipe]) -> Proposal | None:
        """The first encoder, which is cached, auditions too: it is what the others must come near."""
        entrants = list(dict.fromkeys([*waiting, next(iter(self._alone.values()))]))

        def is_affordable(rows: int) -> bool:
            seconds = sum(outlook.cost(replace(each, audition=rows)).trunk for each in entrants)
            return 3 * rows <= self._rows and seconds <= AUDITIONS_SHARE * outlook.free

        rows = _audition_rows(outlook) or next(filter(is_affordable, AUDITION_ROWS), None)
        auditions = (Proposal(replace(each, audition=rows), ORIGIN) for each in entrants if rows)
        return outlook.first_fitting(auditions, COMBINATION_SHARE)

    def _likeliest(self, outlook: Outlook, waiting: list[LinearRecipe]) -> Iterator[LinearRecipe]:
        rows = _audition_rows(outlook)
        trials = (
            (each, outlook.tried.get(replace(each, audition=rows))) for each in self._alone.values() if rows
        )
        scores = {
            each: trial.history[-1] for each, trial in trials if trial and trial.finished and trial.history
        }
        error = outlook.vote.error * (self._rows / (rows or self._rows)) ** 0.5
        bar = max(scores.values(), default=0) - OUTCLASSED * error
        left = [each for each in waiting if scores.get(each, -math.inf) >= bar]
        while left:
            best = max(scores[each] for each in left)
            yield left.pop(next(i for i, each in enumerate(left) if scores[each] >= best - TIED * error))
        # With no audition to go by, those that need the fewest rows are the safest.
        needs = {each.encoder: each.least_rows for each in self._space.linear}
        yield from sorted(
            (each for each in waiting if each not in scores), key=lambda r: needs[r.encoders[0]]
        )

    def _combination(self, outlook: Outlook) -> Proposal | None:
        if self.is_pending(outlook) or not (strong := self.strong(outlook)):
            return None
        features = tuple(recipe.features[0] for name, recipe in self._alone.items() if name in strong)
        recipes = [
            LinearRecipe(features, tfidf=True),
            LinearRecipe(features),
            replace(self._alone[strong[0]], tfidf=True),
        ]
        return outlook.first_fitting((Proposal(recipe, ORIGIN) for recipe in recipes), COMBINATION_SHARE)


def _audition_rows(outlook: Outlook) -> int | None:
    """All auditions of a sweep are on the same rows."""
    return next(
        (each.audition for each in outlook.tried if isinstance(each, LinearRecipe) and each.audition), None
    )
