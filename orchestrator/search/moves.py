"""Where the next minute goes: to the move that has been raising the vote's score, or nowhere if none has."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

from orchestrator.recipe import NgramRecipe, Recipe
from orchestrator.search.outlook import Outlook, Proposal
from orchestrator.search.space import Space
from orchestrator.storage.records import Trial

Move = Literal["draw", "encoder", "transferred", "promoted", "longer", "reseeded", "enlarged"]
# These change a trial that did well. Their trials' origins are the move and that trial's number.
DERIVED: tuple[Move, ...] = ("promoted", "longer", "reseeded", "enlarged")

# What a move is expected to gain before it has been made, in standard errors of the vote's score.
HOPE: dict[Move, float] = {
    "draw": 1,
    "encoder": 1,
    "transferred": 1,
    "promoted": 1,
    "longer": 0.5,
    "reseeded": 0.5,
    "enlarged": 2,
}
# So many tuned trials end before any is a parent, and this many best ones take turns.
SETTLING_TRIALS = 3
MOST_PARENTS = 3
LARGEST_SHARE = 0.9
# More of one recipe's seeds would crowd unlike trials out of the vote, and win their places by luck.
MOST_FURTHER_SEEDS = 2
# A trial on a sample is given this many times its rows: the first of these that fits.
GROWTHS = (2, 1.4)
# Search has stopped paying when this many tuned trials in a row, and half of the call's work, have together
# raised the vote by less than this many standard errors.
PATIENCE, LEAST_GAIN = 10, 0.25


def move_of(trial: Trial) -> Move | None:
    """None for the linear heads that a sweep begins with."""
    named = (trial.origin or "").partition("-")[0]
    return next(
        (move for move in HOPE if move == named), "draw" if isinstance(trial.recipe, Recipe) else None
    )


def moves_of(space: Space) -> tuple[Move, ...]:
    """Those of `DERIVED` that it allows."""
    return tuple(move for move in DERIVED if (space.promote if move == "promoted" else space.linear))


class Allocator:
    def __init__(
        self, space: Space, work_of: Callable[[Recipe], float], rows: int = 0, spare: int = 0
    ) -> None:
        """`work_of` is the work of one of a recipe's folds. `spare` rows lie outside a sample of `rows`."""
        self._space, self._work_of, self._rows, self._spare = space, work_of, rows, spare
        # The trials that have ended in this call, in that order.
        self._ended: list[Trial] = []

    def on_end(self, trial: Trial) -> None:
        self._ended.append(trial)

    def derived(self, outlook: Outlook) -> dict[Move, Proposal | None]:
        parents = _parents(outlook)
        return {
            move: outlook.first_fitting(
                self._enlargements(outlook) if move == "enlarged" else self._changes(move, parents, outlook),
                LARGEST_SHARE,
            )
            for move in moves_of(self._space)
        }

    def choose(
        self, outlook: Outlook, options: Mapping[Move, Proposal], seconds: Mapping[int, float]
    ) -> Proposal:
        """By gain for each second, with the next trial's counted in. `seconds` are by trial.

        So moves that gain nothing get about equal time, and a costly one waits until cheap ones have had it.
        """
        gains, spent = Counter[Move | None](), Counter[Move | None]()
        firsts = _first_tuned(outlook.trials)
        for trial in (each for each in outlook.trials if each.number not in firsts):
            gains[move_of(trial)] += max(trial.vote_gain, 0)  # type: ignore[assignment]
            spent[move_of(trial)] += seconds.get(trial.number, 0)  # type: ignore[assignment]

        def rate(move: Move) -> float:
            hope = HOPE[move] * outlook.vote.error
            return (hope + gains[move]) / (spent[move] + outlook.cost(options[move].recipe).whole)

        return options[max(options, key=rate)]

    def spent_moves(self, error: float, seconds: Mapping[int, float]) -> set[Move | None]:
        """The moves made since the vote last rose, if that is long enough ago to give them up."""
        gained, barren = 0.0, []
        for trial in reversed(self._ended):
            if (gained := gained + trial.vote_gain) >= LEAST_GAIN * error:
                break
            barren.append(trial)
        since, whole = (sum(seconds[trial.number] for trial in some) for some in (barren, self._ended))
        tuned = sum(isinstance(trial.recipe, Recipe) for trial in barren)
        # Each further encoder is unlike the last, so that move is never given up.
        return set(map(move_of, barren)) - {"encoder"} if tuned >= PATIENCE and since >= whole / 2 else set()

    def _enlargements(self, outlook: Outlook) -> Iterator[Proposal]:
        """Of the best trial with an encoder, one at a time. So rows are added only while they pay."""
        trials = [each for each in outlook.trials if not isinstance(each.recipe, NgramRecipe)]
        best = max((each for each in trials if each.usable), key=lambda each: each.history[-1], default=None)
        if best is None or isinstance(recipe := best.recipe, NgramRecipe):
            return
        origin, had = f"enlarged-{best.number}", self._rows + (recipe.more_rows or 0)
        if any(t.origin == origin or (move_of(t), t.state) == ("enlarged", "running") for t in trials):
            return
        for growth in GROWTHS if had < self._rows + self._spare else ():
            more = min(round(had * growth) - self._rows, self._spare)
            larger = replace(recipe, more_rows=more)
            if isinstance(larger, Recipe) and larger.rows_per_epoch != "all":
                larger = replace(larger, rows_per_epoch=larger.rows_per_epoch * (self._rows + more) // had)
            yield Proposal(larger, origin)

    def _changes(self, move: Move, parents: list[Trial], outlook: Outlook) -> Iterator[Proposal]:
        """The parent that has had the fewest turns goes first."""
        turns = Counter(trial.origin for trial in outlook.trials)
        # A recipe that was pruned may be mended by more training, but not by another seed.
        parents = [parent for parent in parents if parent.usable or move != "reseeded"]
        for parent in sorted(parents, key=lambda each: turns[f"{move}-{each.number}"]):
            if isinstance(parent.recipe, Recipe) and (recipe := self._changed(move, parent.recipe, outlook)):
                yield Proposal(recipe, f"{move}-{parent.number}")

    def _changed(self, move: Move, recipe: Recipe, outlook: Outlook) -> Recipe | None:
        if move == "longer":
            return replace(recipe, epochs=2 * recipe.epochs)
        if move == "reseeded":
            seeded = (replace(recipe, training_seed=seed) for seed in range(1, MOST_FURTHER_SEEDS + 1))
            return next((each for each in seeded if each not in outlook.tried), None)
        # A promotion's learning rate is for layers above a trunk.
        steps = () if recipe.tuned_layers == "all" else self._space.promote
        # One step at a time: the next is taken only if this one's trial does well enough to be a parent.
        larger = (self._space.changed(recipe, step) for step in steps)
        return next((each for each in larger if self._work_of(each) > self._work_of(recipe)), None)


def _first_tuned(trials: list[Trial]) -> set[int]:
    """Each encoder's. It gains by being the first, which says nothing of what a further draw would."""
    return set(
        {t.recipe.encoder: t.number for t in reversed(trials) if isinstance(t.recipe, Recipe)}.values()
    )


def _parents(outlook: Outlook) -> list[Trial]:
    """The best tuned trial, and those in the vote that are near it. If all were pruned, the best of those."""
    tuned = [
        trial
        for trial in outlook.trials
        if trial.finished and trial.history and isinstance(trial.recipe, Recipe)
    ]
    if len(tuned) < SETTLING_TRIALS:
        return []
    ranked = sorted(tuned, key=lambda trial: (not trial.usable, -trial.history[-1]))
    voting = (t for t in outlook.contenders if t is not ranked[0] and t.number in outlook.vote.members)
    return [ranked[0], *voting][:MOST_PARENTS]
