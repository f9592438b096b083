"""What is stored about a sweep, a trial and a fold."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from orchestrator.recipe import AnyRecipe, LinearRecipe, recipe_of
from orchestrator.targets import Mask

# Optuna's states. "waiting" is a trial that was interrupted, and is finished first by the next call.
State = Literal["running", "waiting", "complete", "pruned", "fail"]


@dataclass(frozen=True)
class Design:
    """What trials must share to be compared and to vote together."""

    data_hash: str
    seed: int
    folds: int
    # Fewer than `folds` where a space asks for a single split.
    validated_folds: int
    # None where thresholds are tuned.
    threshold: float | None
    # Names a listed system with its exact recipes; None for a search, whose space may change.
    system: str | None
    # How many recipes that system lists.
    listed: int = 0
    # Names a grid with its exact recipes. Its members are chosen, as a search's are.
    grid: str | None = None


@dataclass(frozen=True)
class Sample:
    """The part of a large table's training rows that encoders learn from, and that folds are cut from."""

    share: float
    rows: Mask


@dataclass(frozen=True)
class Trial:
    number: int
    recipe: AnyRecipe
    # The fetched encoders' folder names, with spaces between them.
    encoder: str
    # The entry of the space's `start` that it came from, or the move and trial that led to it, if any.
    origin: str | None = None
    state: State = "running"
    # The out-of-fold score over the first fold, the first two, and so on.
    history: tuple[float, ...] = ()
    target_scores: dict[str, float] = field(default_factory=dict)
    collapsed_folds: tuple[int, ...] = ()
    error: str | None = None
    # What it added to the vote of the trials that were complete before it.
    vote_gain: float = 0.0
    # False where the scores are from the rows that fitted the thresholds, as release 1 stored them.
    cross_fitted: bool = True
    # For each column, the votes that a listed system gives it. Empty where the space does not say.
    votes: tuple[int, ...] = ()

    @property
    def encoder_keys(self) -> dict[str, str]:
        """Each encoder's folder name, by the name that the recipe has for it."""
        return dict(zip(self.recipe.encoders, self.encoder.split(), strict=False))

    @property
    def is_audition(self) -> bool:
        return isinstance(self.recipe, LinearRecipe) and self.recipe.audition is not None

    @property
    def outcome(self) -> str:
        """Its state as users are told it: an audition is stored as pruned, though it lost to nothing."""
        return "audition" if self.is_audition and self.finished else self.state

    @property
    def folds_done(self) -> int:
        return len(self.history)

    @property
    def finished(self) -> bool:
        """Whether it counts toward `--trials`."""
        return self.state in ("complete", "pruned")

    @property
    def usable(self) -> bool:
        """Whether it could vote."""
        return self.state == "complete" and not self.collapsed

    @property
    def score(self) -> float | None:
        return self.history[-1] if self.history else None

    @property
    def objective(self) -> float | None:
        """What the search seeks."""
        return self.history[-1] + self.vote_gain if self.history else None

    @property
    def collapsed(self) -> bool:
        return 0 < len(self.collapsed_folds) == self.folds_done

    def back_to(self, folds: int) -> "Trial":
        """As if it had stopped after so many folds."""
        return replace(
            self,
            state=self.state if self.state in ("pruned", "fail") else "waiting",
            history=self.history[:folds],
            target_scores={},
            collapsed_folds=tuple(fold for fold in self.collapsed_folds if fold < folds),
            vote_gain=0.0,
        )

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "recipe": self.recipe.settings()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Trial":
        tuples = {name: tuple(stored[name]) for name in ("history", "collapsed_folds")}
        tuples["votes"] = tuple(stored.get("votes", ()))
        return cls(**{"cross_fitted": False, **stored, **tuples, "recipe": recipe_of(stored["recipe"])})


@dataclass(frozen=True)
class FoldReport:
    # (step, mean training loss since the point before)
    curve: list[tuple[int, float]]
    started: float
    seconds: float
    hardware: str
    # The worker that finished it: its host, Ray node and GPU.
    worker: str
    # The epochs that an interrupted attempt had done.
    resumed_epochs: int
