"""What a reader returns, and cutting one table into that by a column."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.corpus.tables import Table
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("dev", "development"), "dev"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
}


@dataclass(frozen=True)
class Splits:
    train: Table
    heldout: dict[str, Table]
    notes: Sequence[str] = ()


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
        )
        for split, rows in sorted(members.items())
    }
    return Splits(parts.pop("train"), parts, table.notes)
