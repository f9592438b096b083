"""The texts of a file to be labelled, a batch at a time, so that its length does not matter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from orchestrator.corpus.cleaning import is_paired, row_text
from orchestrator.corpus.io.formats import JSON, PARQUET, format_suffix, open_grid
from orchestrator.corpus.io.grid import PLAIN, Grid, Layout, Occurrences
from orchestrator.corpus.io.headers import HEADER_WITHIN, ID_NAMES, TEXT_NAMES, column_key
from orchestrator.corpus.io.reading import read_table
from orchestrator.corpus.io.tables import Place, Table
from orchestrator.corpus.io.values import prose
from orchestrator.errors import UserError, counted, first_few, quoted
from orchestrator.rows import TrainingTable

ROWS_PER_BATCH = 4096
# Long texts make a batch shorter.
CHARACTERS_PER_BATCH = 8_000_000
ROWS_TO_JUDGE = 200
# Three words, or a run of Thai, Chinese or Japanese, which have no spaces. Dates and codes are neither.
_PROSE = re.compile(r"[^\W\d]\S*\s+\S+\s+\S*[^\W\d]|[\u0e00-\u0e7f\u3040-\u9fff]{6}")


class _Trained(Protocol):
    @property
    def text_columns(self) -> tuple[str, ...]: ...

    @property
    def table(self) -> TrainingTable: ...

    @property
    def cleaning(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named."""

    texts: Sequence[str] = ()
    id: str | None = None
    keep: Sequence[str] = ()
    keep_all: bool = False
    # The columns that the model was trained on: the default for `texts`, before the usual names.
    trained_on: Sequence[str] = ()
    table: TrainingTable = TrainingTable()
    # The model's steps, which say how it takes several columns.
    cleaning: Sequence[str] = ()
    # Columns that the header may hold too.
    labels: Sequence[str] = ()

    @classmethod
    def of(cls, model: _Trained, texts: Sequence[str], id: str | None = None, **others: Any) -> "Wanted":
        return cls(
            texts, id, trained_on=model.text_columns, table=model.table, cleaning=model.cleaning, **others
        )

    @property
    def id_names(self) -> list[str]:
        """What the id column may be called, the likeliest first."""
        return [*filter(None, [self.table.id_column]), *ID_NAMES] if self.id is None else [self.id]

    def texts_in_model_order(self) -> Sequence[str]:
        """A trained name keeps its position, and other names fill the rest in their order."""
        trained, given = (
            list(map(column_key, self.trained_on)),
            {column_key(name): name for name in self.texts},
        )
        if not len(given) == len(self.texts) == len(trained) == len(set(trained)):
            return self.texts
        others = (name for key, name in given.items() if key not in trained)
        return [given[key] if key in given else next(others) for key in trained]


class TextRow(NamedTuple):
    id: str
    # None for a malformed line, which still has its row in the output.
    text: str | None
    kept: list[str]


class TextFile:
    """Reads the file through once when made, so that a mistake in it is found before any long work."""

    def __init__(self, path: Path, wanted: Wanted, layout: Layout = PLAIN) -> None:
        self.path, self.layout, self._cleaning = path, layout, wanted.cleaning
        self._expected = [
            *(wanted.texts or [*wanted.trained_on, *TEXT_NAMES]),
            *wanted.id_names,
            *wanted.keep,
            *wanted.labels,
        ]
        self.id_names, self._labels = wanted.id_names, set(map(column_key, wanted.labels))
        self.notes: list[str] = []
        grid = self._open()
        table = Table(path, grid.header, [], [])
        texts = self._familiar_texts(table, wanted)
        if not texts:
            texts = [self._only_text(table, grid, wanted)]
            grid = self._open()
            table = Table(path, grid.header, [], [])
        if is_paired(wanted.cleaning) and len(texts) != len(wanted.trained_on):
            raise UserError(
                f"The ensemble reads the columns {', '.join(map(quoted, wanted.trained_on))} as a pair, and "
                f"{path} offers {', '.join(map(quoted, texts))}. Name one for each with --text, "
                "in that order. A column may be empty."
            )
        self._texts = [table.header.index(table.require(name)) for name in texts]
        id_name = _id_column(table, wanted)
        self.id_name = "id" if id_name is None else id_name.strip()
        self._id = None if id_name is None else table.header.index(id_name)
        named = [table.header.index(table.require(name)) for name in wanted.keep]
        indices = range(len(table.header) - grid.dotted) if wanted.keep_all else dict.fromkeys(named)
        self._kept = [index for index in indices if index != self._id]
        self.kept_names = [table.header[index].strip() or f"column_{index + 1}" for index in self._kept]
        self.count = self._check(grid)

    def batches(self) -> Iterator[list[TextRow]]:
        batch: list[TextRow] = []
        count = characters = 0
        for row in self._rows(self._open()):
            batch.append(row)
            count += 1
            characters += len(row.text or "") + sum(map(len, row.kept))
            if len(batch) == ROWS_PER_BATCH or characters > CHARACTERS_PER_BATCH:
                yield batch
                batch, characters = [], 0
        if count != self.count:
            raise UserError(f"{self.path} changed while it was being read. Run the command again.")
        if batch:
            yield batch

    def table(self) -> Table:
        """In memory, without its malformed lines."""
        return read_table(self.path, self._expected, self.layout)

    def ids_and_texts(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Of the rows of `table`."""
        rows = [row for batch in self.batches() for row in batch if row.text is not None]
        return tuple(row.id for row in rows), tuple(row.text or "" for row in rows)

    def in_place(self, row_id: str, kept: Sequence[str]) -> list[str]:
        """The kept cells, with the id where the file has it."""
        if self._id is None:
            return list(kept)
        at = sum(index < self._id for index in self._kept)
        return [*kept[:at], row_id, *kept[at:]]

    def _open(self) -> Grid:
        return open_grid(self.path, self._expected, self.layout)

    def _rows(self, grid: Grid) -> Iterator[TextRow]:
        for number, (_, cells, fault) in enumerate(grid.rows, 1):
            if fault:
                # No field of it can be trusted, the id included.
                cells = [""] * len(grid.header)
            yield TextRow(
                str(number) if self._id is None else cells[self._id],
                None if fault else row_text([prose(cells[index]) for index in self._texts], self._cleaning),
                [cells[index] for index in self._kept],
            )

    def _check(self, grid: Grid) -> int:
        count, malformed, empty = 0, 0, Occurrences()
        for row in self._rows(grid):
            count += 1
            if row.text is None:
                malformed += 1
            elif not row.text.strip():
                empty.add(row.id)
        if not count:
            raise UserError(f"{self.path} has a header but no rows.")
        self.notes[:0] = grid.notes
        if malformed:
            self.notes.append(f"In the output of `predict`, a skipped {grid.unit} is a row with no label.")
        if empty.count:
            self._note(f"{counted(empty.count, 'empty text')}, kept ({self.id_name} {empty}).")
        return count

    def _note(self, note: str) -> None:
        self.notes.append(f"{self.path.name}: {note}")

    def _familiar_texts(self, table: Table, wanted: Wanted) -> list[str]:
        if wanted.texts:
            return [table.require(name) for name in wanted.texts_in_model_order()]
        found = [column for name in wanted.trained_on if (column := table.find([name]))]
        trained_on = ", ".join(map(quoted, wanted.trained_on))
        if 0 < len(found) < len(wanted.trained_on):
            raise UserError(
                f"The ensemble was trained on the columns {trained_on}, and {self.path} has only "
                f"{', '.join(map(quoted, found))}. Add the rest, or name each column to use with --text."
            )
        if not found and (usual := table.find(TEXT_NAMES)):
            if rivals := self._rivals(table, usual, wanted):
                raise UserError(
                    f"Cannot tell which column of {self.path} holds the text: "
                    + (f"it has no {trained_on}, and " if trained_on else "")
                    + f"it may be any of {first_few(map(quoted, [*rivals, usual]), 20)}. "
                    + "Name one with --text."
                )
            if len(wanted.trained_on) > 1:
                self._note(f"read {quoted(usual)} in place of the columns {trained_on}.")
            return [usual]
        return found

    def _rivals(self, table: Table, usual: str, wanted: Wanted) -> list[str]:
        """The columns that are as likely to hold the text as the one with a `usual` name."""
        top = [row.cells for row in islice(self._open().rows, ROWS_TO_JUDGE) if not row.fault]
        return [
            name
            for index, name in enumerate(table.header)
            if name not in (usual, _id_column(table, wanted))
            and column_key(name) not in {"", *self._labels}
            and (column_key(name) in TEXT_NAMES or _holds_prose([prose(cells[index]) for cells in top]))
        ]

    def _only_text(self, table: Table, grid: Grid, wanted: Wanted) -> str:
        """The only column that can hold the text. The choice is noted, since the header may be a row."""
        id_name = _id_column(table, wanted)
        others = [name for name in table.header if name != id_name and name.strip()]
        labels = self._labels | {column_key(each.column) for each in wanted.table.label_cells if each.column}
        if len(others) != 1 or column_key(others[0]) in labels or (id_name is None and len(table.header) > 1):
            raise UserError(
                f"Cannot tell which column of {self.path} holds the text: it has "
                f"{first_few(map(quoted, table.header), 20)}. Name one with --text"
                + (". If the file has no header, add --columns." if self.layout.has_header else ".")
            )
        (name,), suffix = others, format_suffix(self.path)
        if id_name is not None or suffix in PARQUET + JSON or not self.layout.has_header:
            return name
        if suffix != ".txt":
            top, keys = list(islice(grid.rows, HEADER_WITHIN)), set(map(column_key, self._expected))
            for number, (cell,), _ in top:
                if column_key(cell) in keys:
                    raise UserError(
                        f"{Place(self.path, number, grid.unit)}: {quoted(cell)} may be the header or a text. "
                        "Remove the lines above it, or give --no-header."
                    )
            if name.strip().isidentifier() and top:
                self._note(f"took {quoted(name)} as the header. If it is a text, give --no-header.")
                return name
        self._note(f"took {quoted(name)} as the first text. If it is the header, name it with --text.")
        self.layout = replace(self.layout, columns=("text",))
        return "text"


def _id_column(table: Table, wanted: Wanted) -> str | None:
    return table.find(wanted.id_names) if wanted.id is None else table.require(wanted.id)


def _holds_prose(cells: Sequence[str]) -> bool:
    # The start tells, and the search is slow on a long run without spaces.
    filled = [cell[:200] for cell in cells if cell.strip()]
    return 4 * sum(bool(_PROSE.search(cell)) for cell in filled) > len(filled)
