"""Reading a binary target's graded labels."""

import numpy as np

from orchestrator.corpus.label_cells import as_number
from orchestrator.corpus.tables import Table
from orchestrator.corpus.task import Grade, Task
from orchestrator.corpus.wording import quoted
from orchestrator.errors import UserError
from orchestrator.targets import Matrix, Targets


def encode_grades(task: Task, targets: Targets, table: Table, labels: Matrix) -> Matrix | None:
    """A row with no grade keeps its hard label."""
    grades = {name: spec.soft for name, spec in task.spec.targets.items() if spec.soft}
    if not grades:
        return None
    soft = labels.copy()
    for name, grade in grades.items():
        values = _grade_values(grade, table)
        column = soft[:, targets.columns(targets[name]).start]
        np.copyto(column, values, where=~np.isnan(values) & ~np.isnan(column))
    return soft


def _grade_values(grade: Grade, table: Table) -> Matrix:
    values = np.full(len(table.rows), np.nan, dtype=np.float32)
    for row, cell in enumerate(table.column(grade.column)):
        if not cell.strip():
            continue
        value = as_number(cell)
        if not grade.low <= value <= grade.high:
            raise UserError(
                f"{table.places[row]}: {grade.column} is {quoted(cell)}; it must be a number from "
                f"{grade.low:g} to {grade.high:g}, with a point for decimals."
            )
        values[row] = (value - grade.low) / (grade.high - grade.low)
    return values
