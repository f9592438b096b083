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
    return (output_named(recipe.only, targets, "only"),)


def output_named(name: str, targets: Targets, key: str) -> HeadOutput:
    """A target, or a multi-label target's label, alone or as TARGET.LABEL. `key` is the space's."""
    choices = {target.name: HeadOutput(target, targets.columns(target)) for target in targets.scored}
    in_full = {}
    for target in targets.scored:
        if target.kind == "multilabel":
            for column, label in enumerate(target.labels, targets.columns(target).start):
                in_full[f"{target.name}.{label}"] = output = HeadOutput(target, slice(column, column + 1))
                choices.setdefault(label, output)
    if name not in choices | in_full:
        raise UserError(
            f"The search space has `{key}: {name}`, which is neither a scored target of this task nor "
            f"one of its labels. Is the space for another task? {suggest(name, choices)}"
        )
    return (in_full | choices)[name]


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
