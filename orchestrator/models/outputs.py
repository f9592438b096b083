"""Which of a task's columns a recipe learns, and from which rows."""

from dataclasses import dataclass

import numpy as np

from orchestrator.errors import UserError, suggest
from orchestrator.recipe import AnyRecipe, Recipe
from orchestrator.targets import Indices, Matrix, Target, Targets


@dataclass(frozen=True)
class HeadOutput:
    """One head's part of the task's matrix: a whole target, or one label of a multi-label one."""

    target: Target
    columns: slice

    @property
    def width(self) -> int:
        return int(self.columns.stop - self.columns.start)


def outputs_of(recipe: AnyRecipe, targets: Targets) -> tuple[HeadOutput, ...]:
    if not isinstance(recipe, Recipe):
        return tuple(HeadOutput(target, targets.columns(target)) for target in targets.scored)
    if recipe.only is None:
        learned = [target for target in targets if recipe.auxiliary or not target.auxiliary]
        return tuple(HeadOutput(target, targets.columns(target)) for target in learned)
    choices = {target.name: HeadOutput(target, targets.columns(target)) for target in targets.scored}
    for target in targets.scored:
        if target.kind == "multilabel":
            for column, label in enumerate(target.labels, targets.columns(target).start):
                choices.setdefault(label, HeadOutput(target, slice(column, column + 1)))
    if recipe.only not in choices:
        raise UserError(
            f"The search space has `only: {recipe.only}`, which is neither a scored target of this task nor "
            f"one of its labels. Is the space for another task? {suggest(recipe.only, choices)}"
        )
    return (choices[recipe.only],)


def usable_rows(recipe: Recipe, targets: Targets, labels: Matrix, rows: Indices) -> Indices:
    """Those of `rows` that teach the recipe something."""
    outputs = outputs_of(recipe, targets)
    keep = np.zeros(len(labels), dtype=bool)
    for output in outputs:
        keep |= ~np.isnan(labels[:, output.columns]).all(axis=1)
    if recipe.rows == "positive":
        scored = [output.target for output in outputs if not output.target.auxiliary]
        keep &= np.any([targets.allowed(target, labels) for target in scored], axis=0)
    return rows[keep[rows]]
