"""Finding a corpus's files, and the splits that a reader returns."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.task import Task, TaskSpec
from orchestrator.errors import UserError, counted, first_few, quoted

DEPTH = 3

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
    **dict.fromkeys(("dev", "development"), "dev"),
    **dict.fromkeys(("validation", "valid", "val", "eval"), "validation"),
}
# As `split`: every row is a training row, whatever a column says.
NO_SPLIT = "none"
ROWS_TO_JUDGE = 200
# Teams may be called Training and Testing too, beside others.
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Splits:
    train: Table
    heldout: dict[str, Table]
    notes: Sequence[str] = ()


def find_file(data: Path, *names: str) -> Path | None:
    """The shallowest file with one of `names`, in `data` or a few folders below it."""
    for depth in range(DEPTH + 1):
        for name in names:
            found = sorted(path for path in data.glob("*/" * depth + name) if path.is_file())
            for other in found[1:]:
                if not filecmp.cmp(found[0], other, shallow=False):
                    raise UserError(f"{found[0]} and {other} differ. Point --data at the folder to use.")
            if found:
                return found[0]
    return None


def require_files(data: Path, names: Sequence[str], corpus: str, source: str) -> list[Path]:
    found = {name: find_file(data, name) for name in names}
    if missing := [name for name, path in found.items() if path is None]:
        raise UserError(missing_files(data, missing, corpus, source))
    return [path for path in found.values() if path]


def missing_files(data: Path, names: Sequence[str], corpus: str, source: str) -> str:
    return (
        f"Cannot find these files of {corpus}: {', '.join(names)}. {source} "
        f"Put them in {data.absolute()} or a folder inside it, or give their folder with --data."
    )


def split_column(spec: TaskSpec, table: Table) -> str | None:
    return None if spec.split == NO_SPLIT and not table.find([NO_SPLIT]) else spec.split


def refuse_unused_split(task: Task, table: Table) -> None:
    """Rows that a column marks as test rows must not be trained on by oversight."""
    used = set(map(column_key, (*task.spec.text, *task.spec.label_columns)))
    some = table.rows[:: len(table.rows) // ROWS_TO_JUDGE + 1]
    for place, name in enumerate(table.header):
        if column_key(name) in used or not any(row[place].strip().casefold() in SPLIT_NAMES for row in some):
            continue
        cells = Counter(cell for row in table.rows if (cell := row[place].strip().casefold()))
        marked = {cell: rows for cell, rows in cells.items() if cell in SPLIT_NAMES}
        splits = {SPLIT_NAMES[cell] for cell in marked}
        if "train" in splits and len(splits) > 1 and sum(marked.values()) >= NEARLY_ALL * cells.total():
            listed = first_few(f"{quoted(cell)} ({counted(n, 'row')})" for cell, n in cells.most_common())
            raise UserError(
                f"The column {name!r} of {table.path} marks rows as {listed}. To train on the train rows "
                f"and score on the others, set {task.setting('split', name.strip())}. To use all rows "
                f"alike, set {task.setting('split', NO_SPLIT)}."
            )


def split_by_column(table: Table, column: str) -> Splits:
    cells = [cell.strip() for cell in table.column(column)]
    if unknown := Counter(cell for cell in cells if cell.casefold() not in SPLIT_NAMES):
        listed = (f"{quoted(cell) if cell else 'empty'} ({counted(n, 'row')})" for cell, n in unknown.items())
        raise UserError(
            f"{table.places[cells.index(next(iter(unknown)))]}: {column} must be train, test, dev or "
            f"validation, but is {first_few(listed)}. Mend those cells, or name another column."
        )
    members: dict[str, list[int]] = defaultdict(list)
    for row, cell in enumerate(cells):
        members[SPLIT_NAMES[cell.casefold()]].append(row)
    if "train" not in members:
        raise UserError(f"No row of {table.path} has train in {column}. Mark the rows to train on.")
    parts = {
        split: replace(
            table,
            rows=[table.rows[row] for row in rows],
            places=[table.places[row] for row in rows],
            notes=(),
            numbers=[row + 1 for row in rows],
        )
        for split, rows in sorted(members.items())
    }
    return Splits(parts.pop("train"), parts, table.notes)
