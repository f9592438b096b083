"""What may vote: a sweep's complete trials, and TF-IDF models."""

from dataclasses import dataclass

from orchestrator.errors import UserError
from orchestrator.recipe import NgramRecipe, Recipe
from orchestrator.targets import Matrix
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep, damage_notes


@dataclass(frozen=True)
class Candidate:
    # A trial's number, or -1, -2 and so on for the TF-IDF models.
    number: int
    recipe: Recipe | NgramRecipe
    score: float
    # The folds whose models vote.
    folds: tuple[int, ...]
    # Out of fold, with a row for each validated training row.
    probabilities: Matrix
    trial: Trial | None = None

    @property
    def name(self) -> str:
        return f"trial {self.number}" if self.trial else f"TF-IDF {-self.number}"


def trial_candidates(sweep: Sweep) -> tuple[list[Candidate], list[str]]:
    """With notes on what is left out."""
    complete = [trial for trial in sweep.trials() if trial.state == "complete"]
    damage = damage_notes([sweep])
    if not complete:
        advice = (
            f"The latest sweep of {sweep.task!r} has no complete trial yet. Run it again to carry it on. "
            "To go back to an earlier sweep, run that one's command with --trials 1."
        )
        raise UserError("\n".join([*damage, advice]))
    # A listed system is scored as it was published, even where one of its models learnt nothing.
    listed = sweep.design.system is not None
    usable = [
        Candidate(
            trial.number,
            trial.recipe,
            trial.history[-1],
            tuple(fold for fold in range(trial.folds_done) if listed or fold not in trial.collapsed_folds),
            sweep.out_of_fold(trial.number, trial.folds_done),
            trial,
        )
        for trial in complete
        if listed or not trial.collapsed
    ]
    left_out = [str(trial.number) for trial in complete if trial.collapsed and not listed]
    notes = [f"Collapsed, and so left out: trial {', '.join(left_out)}."] if left_out else []
    if len(complete) < sweep.design.listed:
        notes.append(
            f"This is not the whole system: {len(complete)} of its {sweep.design.listed} recipes have been "
            f"trained. Run the sweep again with --trials {sweep.design.listed}."
        )
    return usable, damage + notes
