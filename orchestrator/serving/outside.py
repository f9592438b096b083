"""Predictions that were made elsewhere, as labels or probabilities."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.tables import Place, Table, columns_of
from orchestrator.errors import UserError, counted, quoted, suggest
from orchestrator.targets import Mask, Matrix, Target, Targets, label_key

# By name, with a row for each text.
Outside = Mapping[str, Matrix]

# For a task of one target. They go before a column of its name, which may then hold the gold labels.
USUAL_NAMES = ("prediction", "predicted", "pred")


def check_names(needed: Sequence[str], given: Collection[str]) -> None:
    for name in (each for each in needed if each not in given):
        raise UserError(
            f"{name} is a member of this ensemble, which needs its predictions for these rows too. "
            f"Give --outside {name}=FILE, or in Python outside={{{name!r}: predictions}}."
        )
    for name in (each for each in given if each not in needed):
        raise UserError(f"{name} is no member of this model. Leave out its outside predictions.")


def in_order(name: str, given: pd.DataFrame | Iterable[object], targets: Targets, count: int) -> Matrix:
    """From Python: a DataFrame with a file's columns, or a label or probability for each text."""
    frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame({USUAL_NAMES[0]: list(given)})
    if len(frame) != count:
        raise UserError(f"{name} has {counted(len(frame), 'prediction')} for {counted(count, 'text')}.")
    cells, path = frame.astype("str").fillna("").to_numpy().tolist(), Path(name)
    table = Table(
        path, list(map(str, frame.columns)), cells, [Place(path, row, "row") for row in range(count)]
    )
    answers = answers_in(table, targets, {"id"}, [])
    if len(gaps := np.flatnonzero(np.isnan(answers[:, ~np.isnan(answers).all(axis=0)]).any(axis=1))):
        raise UserError(f"{table.places[gaps[0]]} has no prediction. Give one for each text.")
    return answers


def answers_in(table: Table, targets: Targets, keys: Collection[str], notes: list[str]) -> Matrix:
    """NaN for a target that it leaves out, and for an empty cell. `keys` are columns of no prediction."""
    matrix = np.full((len(table.rows), targets.width), np.nan, dtype=np.float32)
    others = [name for name in table.header if column_key(name) not in map(column_key, keys)]
    found, left_empty = False, dict[str, Mask]()
    for target in targets.scored:
        usual = [*USUAL_NAMES, target.name, *others * (len(others) == 1)]
        column = table.find(usual if len(targets.scored) == 1 else [target.name])
        if len(targets.scored) == 1 and target.kind == "binary" and table.find(["probability"]):
            # Beside a column of labels, one that is never under a half is the confidence in that label.
            column = (
                "probability" if column is None or (_numbers(table, "probability") < 0.5).any() else column
            )
        block = _probabilities(table, targets.share_columns(target, "probability"), target)
        if block is None and (column is None or target.kind == "multilabel"):
            names = targets.label_columns(target) if target.kind == "multilabel" else list(target.labels)
            block = _probabilities(table, names, target)
        if block is None and column is not None:
            block = _one_column(table, column, target, notes)
        if block is None:
            notes.append(f"{table.path.name} has no column for {target.name}, and does not vote on it.")
            continue
        if target.parent:
            # As `predict` leaves a child empty where its parent's answer excludes it.
            left_empty[target.name] = empty = _may_be_empty(targets, target, matrix, left_empty)
            block[np.isnan(block) & empty[:, None]] = (
                0 if target.kind == "multilabel" else 1 / len(target.labels)
            )
        matrix[:, targets.columns(target)], found = block, True
    if not found:
        first = targets.scored[0]
        raise UserError(
            f"{table.path} holds no predictions. Name a column {first.name!r} for labels, or "
            f"{targets.share_columns(first, 'probability')[-1]!r} and so on for probabilities. "
            f"{columns_of(table)}"
        )
    return matrix


def _may_be_empty(targets: Targets, target: Target, matrix: Matrix, left_empty: Mapping[str, Mask]) -> Mask:
    """The rows on which the file's own answers for its ancestors do not call for `target`."""
    parent = targets[str(target.parent)]
    answers = parent.per_label(matrix[:, targets.columns(parent)])
    called_for = np.isin(answers.argmax(axis=1), [parent.labels.index(label) for label in target.when])
    return np.asarray(~called_for | np.isnan(answers[:, 0]) | left_empty.get(parent.name, False))


def _probabilities(table: Table, names: list[str], target: Target) -> Matrix | None:
    """None unless the table has all of these columns. Of a binary target's two, it needs the second."""
    if not all(table.find([name]) for name in names[-target.width :]):
        return None
    # A child's two may add up to its parent's probability, as those of `predict` do.
    read = names if target.parent and table.find(names[:1]) else names[-target.width :]
    block = np.column_stack([_numbers(table, name) for name in read])
    if target.kind == "multilabel" or len(read) == 1:
        return block
    totals = block.sum(axis=1, keepdims=True)
    return np.asarray(block / np.where(totals > 0, totals, np.nan), dtype=np.float32)[:, -target.width :]


def _numbers(table: Table, column: str) -> Matrix:
    cells = pd.Series(table.column(column), dtype=object).str.strip()
    values = pd.to_numeric(cells.str.casefold().replace({"true": "1", "false": "0"}), errors="coerce")
    for row in np.flatnonzero(~values.between(0, 1) & (cells != "")).tolist():
        raise UserError(
            f"{table.places[row]}: {column} is {quoted(cells[row])}; it must be a number from 0 to 1, with a "
            "point for decimals."
        )
    return np.array(values, dtype=np.float32)


def _one_column(table: Table, column: str, target: Target, notes: list[str]) -> Matrix:
    """Of labels or, for a binary target, of the second one's probability."""
    cells, places = table.column(column), {label_key(label): at for at, label in enumerate(target.labels)}
    different = dict.fromkeys(cells)
    are_labels = all(label_key(cell) in places for cell in different if cell.strip())
    if (
        target.kind == "binary"
        and not are_labels
        and any(re.fullmatch(r"\s*0[.,]\d+\s*", c) for c in different)
    ):
        notes.append(f"{table.path.name}: read {column} as the probability of {quoted(target.labels[1])}.")
        return _numbers(table, column)[:, None]
    encoded = {}
    for cell in different:
        joined = target.kind == "multilabel" and label_key(cell) not in places
        names = (
            [each.strip(" '\"") for each in re.split("[;,|]", cell.strip(" []"))]
            if joined
            else [cell.strip()]
        )
        encoded[cell] = np.full(len(places), 0 if joined or cell.strip() else np.nan, dtype=np.float32)
        for name in filter(None, names):
            if label_key(name) not in places:
                raise UserError(
                    f"{table.places[cells.index(cell)]}: {column} is {quoted(name)}, which is no label of "
                    f"{target.name}. {suggest(name, target.labels)}"
                )
            encoded[cell][places[label_key(name)]] = 1
    return np.array([encoded[cell] for cell in cells]).reshape(len(cells), len(places))[:, -target.width :]
