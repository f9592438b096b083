"""Predictions that were made elsewhere, as labels or probabilities, and their join by id."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.tables import Place, Table, columns_of, read_table
from orchestrator.errors import UserError, counted, first_few, quoted, suggest
from orchestrator.targets import Mask, Matrix, Target, Targets, label_key

# By name, with a row for each text.
Outside = Mapping[str, Matrix]

# For a task of one target. They go before a column of its name, which may then hold the gold labels.
USUAL_NAMES = ("prediction", "predicted", "pred")
SPLIT = "split"
BY_SPLIT = f"tell the predictions apart by a column `{SPLIT}` that holds train, or a held-out split's name"


def check_names(needed: Sequence[str], given: Collection[str]) -> None:
    for name in (each for each in needed if each not in given):
        raise UserError(
            f"{name} is a member of this ensemble, which needs its predictions for these rows too. "
            f"Give --outside {name}=FILE, or in Python outside={{{name!r}: predictions}}."
        )
    for name in (each for each in given if each not in needed):
        raise UserError(f"{name} is no member of this model. Leave out its outside predictions.")


class OutsideFile:
    """One model's predictions, from one file or several."""

    def __init__(self, name: str, paths: Sequence[Path], targets: Targets, id_names: Sequence[str]) -> None:
        self.name, self._files, self.notes = name, " or ".join(map(str, paths)), list[str]()
        names = [*id_names, *USUAL_NAMES, *(column for t in targets.scored for column in _names(targets, t))]
        tables = [read_table(_existing(path), names) for path in paths]
        id_columns = [_id_column(table, id_names) for table in tables]
        self._answers = np.concatenate(
            [
                _matrix(table, targets, {own, SPLIT}, self.notes)
                for table, own in zip(tables, id_columns, strict=True)
            ]
        )
        self._answered = ~np.isnan(self._answers).all(axis=0)
        # By split, which is "" where the file does not say, and id.
        self._rows: dict[tuple[str, str], int] = {}
        places = (
            (split.strip().casefold(), row_id.strip(), place)
            for table, own in zip(tables, id_columns, strict=True)
            for split, row_id, place in zip(_splits(table), table.column(own), table.places, strict=True)
        )
        for row, (split, row_id, place) in enumerate(places):
            first = self._rows.setdefault((split, row_id), row)
            if first != row and not np.array_equal(self._answers[first], self._answers[row], equal_nan=True):
                raise UserError(
                    f"{place}: the id {quoted(row_id)} has had another prediction. Keep one, or {BY_SPLIT}."
                )
        self.notes += (note for table in tables for note in table.notes)
        self._splits = {split for split, _ in self._rows}
        self._texts: dict[int, int] = {}

    def check(self, rows: Iterable[tuple[str, str]], what: str, split: str = "") -> None:
        """That each id and text has a prediction, and shares it with no other text that was checked."""
        missing = []
        for row_id, text in rows:
            if (row := self._row(row_id, split)) is None or np.isnan(
                self._answers[row, self._answered]
            ).any():
                missing.append(quoted(row_id))
            elif self._texts.setdefault(row, hash(text)) != hash(text):
                raise UserError(
                    f"The id {quoted(row_id)} of {what} is another text's too, so {self._files} cannot be "
                    f"joined by it. Give each row its own id, or {BY_SPLIT}."
                )
        if missing:
            raise UserError(
                f"{self._files} has no prediction of {self.name} for {counted(len(missing), 'row')} of "
                f"{what}: id {first_few(missing, 10)}. Add them there, or with a second "
                f"--outside {self.name}=FILE."
            )

    def answers(self, ids: Sequence[str], split: str = "") -> Matrix:
        """For rows that were checked."""
        return self._answers[np.array([self._row(each, split) for each in ids], dtype=np.int64)]

    def _row(self, row_id: str, split: str) -> int | None:
        """A row that --train-on has moved may have its split before its id. New rows are in no split."""
        before, _, after = (row_id := row_id.strip()).partition(":")
        for key in ((split.casefold(), row_id), ("", row_id), (before.casefold(), after)):
            if key in self._rows:
                return self._rows[key]
        others = (each for each in self._splits if each != "train" or not split)
        found = {each: self._rows[each, row_id] for each in others if (each, row_id) in self._rows}
        found = {each: row for each, row in found.items() if each != "train"} or found
        return next(iter(found.values())) if len(found) == 1 and split in ("", "train") else None


def outside_files(
    given: Sequence[tuple[str, Path]], targets: Targets, id_names: Sequence[str]
) -> list[OutsideFile]:
    return [
        OutsideFile(name, [path for own, path in given if own == name], targets, id_names)
        for name in dict(given)
    ]


def in_order(name: str, given: pd.DataFrame | Iterable[object], targets: Targets, count: int) -> Matrix:
    """From Python: a DataFrame with a file's columns, or a label or probability for each text."""
    frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame({USUAL_NAMES[0]: list(given)})
    if len(frame) != count:
        raise UserError(f"{name} has {counted(len(frame), 'prediction')} for {counted(count, 'text')}.")
    cells, path = frame.astype("str").fillna("").to_numpy().tolist(), Path(name)
    table = Table(
        path, list(map(str, frame.columns)), cells, [Place(path, row, "row") for row in range(count)]
    )
    answers = _matrix(table, targets, {"id"}, [])
    if len(gaps := np.flatnonzero(np.isnan(answers[:, ~np.isnan(answers).all(axis=0)]).any(axis=1))):
        raise UserError(f"{table.places[gaps[0]]} has no prediction. Give one for each text.")
    return answers


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    return path


def _id_column(table: Table, names: Sequence[str]) -> str:
    if (found := table.find(names)) is None:
        raise UserError(f"{table.path} is joined by id, and has no column {names[0]!r}. {columns_of(table)}")
    return found


def _splits(table: Table) -> list[str]:
    return table.column(SPLIT) if table.find([SPLIT]) else [""] * len(table.rows)


def _names(targets: Targets, target: Target) -> list[str]:
    return [target.name, *targets.share_columns(target, "probability"), *target.labels]


def _matrix(table: Table, targets: Targets, keys: Collection[str], notes: list[str]) -> Matrix:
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
    block = np.column_stack([_numbers(table, name) for name in names[-target.width :]])
    if target.kind != "multiclass":
        return block
    totals = block.sum(axis=1, keepdims=True)
    return np.asarray(block / np.where(totals > 0, totals, np.nan), dtype=np.float32)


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
