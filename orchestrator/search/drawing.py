"""The recipes that tune layers or a head: an earlier sweep's best, the space's `start`, and the sampler's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.models.encoders import Encoder
from orchestrator.recipe import Recipe
from orchestrator.search.outlook import Outlook, Proposal
from orchestrator.search.space import Settings, Space
from orchestrator.search.study import Study
from orchestrator.storage.files import digest
from orchestrator.storage.records import Trial

# Tried when the sampler's proposal is a repeat or too slow for the time left.
RANDOM_DRAWS = 300
ARCHITECTURE = ("encoder", "tuned_layers", "trunk_share", "pooling")
# A frozen encoder's score says only roughly how it will tune, so the best two get the first `start`.
# So does a third that is within this many standard errors of the best.
NEAR_THE_BEST = 2
INHERITED = "earlier"


class Drawing:
    """`frozen` are the scores of the encoders' linear heads, the best first."""

    def __init__(self, space: Space, study: Study, inherited: Sequence[Recipe]) -> None:
        self._space, self._study, self._inherited = space, study, inherited

    def first(
        self, outlook: Outlook, number: int, frozen: Mapping[str, float], fits: Callable[[Recipe], bool]
    ) -> Iterator[Proposal]:
        """Those that are tried whatever they gain."""
        yield from (Proposal(recipe, INHERITED) for recipe in self._inherited)
        starts: Iterable[tuple[int, Settings]] = enumerate(self._space.start)
        if self._space.linear:
            named = [(index, start) for index, start in starts if "encoder" in start]
            given = self._space.values("encoder") if self._space.encoders_given else []
            encoders = dict.fromkeys(
                [
                    *_worth_tuning(outlook, self._affordable(outlook, frozen, fits)),
                    *sorted(self._space.unsplittable),
                    *given,
                ]
            )
            if given:
                # Each that the user names is tuned, in place of those that the space does.
                named, first = [], list(enumerate(self._space.start))[:1] or [(0, {})]
            else:
                first = self._open[:1]
            starts = named + [(i, start | {"encoder": each}) for i, start in first for each in encoders]
        yield from self._starts(outlook, number, starts)

    def further(self, outlook: Outlook, number: int, frozen: Mapping[str, float]) -> Iterator[Proposal]:
        encoders = self._contending(outlook, frozen) if self._space.linear else []
        settled = [{"encoder": each} for each in encoders] or [{}]
        if self._space.linear:
            starts = ((index, start | each) for index, start in self._open for each in settled)
            yield from self._starts(outlook, number, starts)
        # The encoders take turns.
        turn = number % len(settled)
        for each in settled[turn:] + settled[:turn]:
            yield Proposal(self._study.propose(number, each, outlook.trials))
        # The first random recipe that fits would mostly be a cheap and poor one.
        for architecture in _best_architectures(outlook.trials) if self._space.fit_budget else ():
            yield Proposal(self._study.propose(number, architecture, outlook.trials))
        yield from map(Proposal, self._study.at_random(number, RANDOM_DRAWS, settled))

    def transfers(
        self, outlook: Outlook, strong: Sequence[str], encoders: Mapping[str, Encoder]
    ) -> Iterator[Proposal]:
        """The best recipe that the space could draw, on each `strong` encoder that has not been tuned.

        A trial on another encoder makes other mistakes, so it may help the vote though it scores less.
        """
        plain = (replace(recipe, training_seed=None) for recipe, _ in _complete(outlook.trials))
        if (best := next((each for each in plain if self._space.locate(each) is not None), None)) is None:
            return
        for name in (each for each in strong if each not in outlook.tuned_encoders):
            settings = best.settings() | {"encoder": name}
            # Under Adam, the rate that suits a layer falls with its width (Yang et al., 2021).
            rate = float(f"{best.learning_rate * encoders[best.encoder].width / encoders[name].width:.3g}")
            scaled = self._space.first_recipe(settings | {"learning_rate": rate})
            recipe = scaled if scaled.learning_rate == rate else self._space.first_recipe(settings)
            yield Proposal(recipe, "transferred")

    def _affordable(
        self, outlook: Outlook, frozen: Mapping[str, float], fits: Callable[[Recipe], bool]
    ) -> dict[str, float]:
        """An encoder that is too costly to tune leaves its place to the next."""
        return {
            name: score
            for name, score in frozen.items()
            for _, start in self._open[:1]
            if name in outlook.tuned_encoders or fits(self._space.first_recipe(start | {"encoder": name}))
        }

    @property
    def _open(self) -> list[tuple[int, Settings]]:
        """The entries of `start` that name no encoder."""
        return [(index, start) for index, start in enumerate(self._space.start) if "encoder" not in start]

    def _starts(
        self, outlook: Outlook, number: int, starts: Iterable[tuple[int, Settings]]
    ) -> Iterator[Proposal]:
        used = {trial.origin for trial in outlook.trials}
        for index, preferred in starts:
            encoders = [] if self._space.linear else self._space.values("encoder")
            if (origin := f"start-{index}-{digest(preferred, encoders)}") not in used:
                yield Proposal(self._study.propose(number, preferred, outlook.trials), origin)

    def _contending(self, outlook: Outlook, frozen: Mapping[str, float]) -> list[str]:
        """The best first."""
        scored = (t.recipe.encoder for t in outlook.contenders if isinstance(t.recipe, Recipe))
        tuning = (
            t.recipe.encoder for t in outlook.trials if t.state == "running" and isinstance(t.recipe, Recipe)
        )
        return list(dict.fromkeys(scored) or dict.fromkeys([*list(frozen)[:1], *tuning]))


def _worth_tuning(outlook: Outlook, frozen: Mapping[str, float]) -> list[str]:
    names = list(frozen)
    near = (
        name for name in names[2:3] if frozen[name] >= frozen[names[0]] - NEAR_THE_BEST * outlook.vote.error
    )
    return [*names[:2], *near]


def _complete(trials: Iterable[Trial]) -> Iterator[tuple[Recipe, float]]:
    """The best first."""
    for trial in sorted(
        (each for each in trials if each.state == "complete"), key=lambda each: -each.history[-1]
    ):
        if isinstance(trial.recipe, Recipe):
            yield trial.recipe, trial.history[-1]


def _best_architectures(trials: Iterable[Trial]) -> Iterable[dict[str, Any]]:
    """The fields that decide what a recipe costs, as the complete trials have them, the best first."""
    found = (tuple(getattr(recipe, field) for field in ARCHITECTURE) for recipe, _ in _complete(trials))
    return (dict(zip(ARCHITECTURE, each, strict=True)) for each in dict.fromkeys(found))
