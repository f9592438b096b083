"""Reading a table of any supported format, with every cell as the text that was written."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.corpus.delimited import HEADER_WITHIN, Grid, Record, column_key, read_grid, split_tsv_line
from orchestrator.corpus.layout import PLAIN, Layout
from orchestrator.corpus.readers.headerless import known_layout
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError, suggest

TEXT_NAMES = ("text", "tweet", "paragraph", "body", "sentence", "comment", "message", "content", "review")
ID_NAMES = ("id", "par_id", "tweet_id", "row_id", "uid")
# Joins the items of a JSON or Parquet list.
LIST_SEPARATOR = "|"
PARQUET = ".parquet"
JSON_LINES = (".jsonl", ".ndjson", ".json")


class Place(NamedTuple):
    path: Path
    number: int

    def __str__(self) -> str:
        return f"{self.path}, {'row' if self.path.suffix.lower() == PARQUET else 'line'} {self.number}"


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # Where each row starts, for messages.
    places: Sequence[Place]
    notes: Sequence[str] = ()

    def find(self, names: Iterable[str]) -> str | None:
        """The first of `names` that is a column, in the header's spelling; case and padding are ignored."""
        for name in names:
            matches = [column for column in self.header if column_key(column) == column_key(name)]
            if len(matches) > 1 and matches.count(name) != 1:
                raise UserError(
                    f"{self.path} has {len(matches)} columns called {name!r}. Rename all but one."
                )
            if matches:
                return name if name in matches else matches[0]
        return None

    def require(self, name: str) -> str:
        found = self.find([name])
        if found is None:
            raise UserError(
                f"{self.path} has no column {name!r}; its first row must name the columns. "
                + suggest(name, (column.strip()[:40] for column in self.header))
            )
        return found

    def column(self, name: str) -> list[str]:
        index = self.header.index(self.require(name))
        return [row[index] for row in self.rows]

    def ids(self, name: str | None) -> tuple[str, tuple[str, ...]]:
        """The id column's name and cells. With no `name`: a usual one, else row numbers from 1."""
        found = self.find(ID_NAMES) if name is None else self.require(name)
        if found is None:
            return "id", tuple(str(number) for number in range(1, len(self.rows) + 1))
        return found.strip(), tuple(self.column(found))


@dataclass(frozen=True)
class Texts:
    id_name: str
    ids: tuple[str, ...]
    texts: tuple[str, ...]
    notes: tuple[str, ...]


def read_table(path: Path, expected: Collection[str] = (), layout: Layout = PLAIN) -> Table:
    """`expected` are names that the header may hold."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".zip", ".gz"):
        raise UserError(f"Cannot read {path}. Save it as CSV (UTF-8), TSV, JSON Lines or Parquet.")
    if suffix == PARQUET:
        grid = _parquet(path)
    elif suffix in JSON_LINES:
        grid = _json_lines(path)
    else:
        lines = read_lines(path)
        if known := known_layout(lines):
            return fixed_table(path, lines, *known)
        grid = read_grid(path, lines, expected, layout.multiline)
    places = [Place(path, row.line) for row in grid.rows]
    return Table(path, grid.header, [row.cells for row in grid.rows], places, grid.notes)


def read_texts(
    path: Path, text_column: str | None, id_column: str | None, hints: Sequence[str] = ()
) -> Texts:
    """The texts to label, one for each row. The columns are the user's choice; `hints` are tried first."""
    names = [*hints, *TEXT_NAMES] if text_column is None else [text_column]
    table = read_table(path, [*names, *(ID_NAMES if id_column is None else [id_column])])
    found = table.find(names) if text_column is None else table.require(text_column)
    if found is None:
        table, found = _unfamiliar_text_column(table, id_column, names)
    if not table.rows:
        raise UserError(f"{path} has a header but no rows.")
    id_name, ids = table.ids(id_column)
    texts = tuple(table.column(found))
    notes = list(table.notes)
    if empty := [row_id for row_id, text in zip(ids, texts, strict=True) if not text.strip()]:
        notes.append(
            f"{path.name}: {counted(len(empty), 'empty text')}, kept ({id_name} {first_few(empty)})."
        )
    return Texts(id_name, ids, texts, tuple(notes))


def _unfamiliar_text_column(
    table: Table, id_column: str | None, familiar: Sequence[str]
) -> tuple[Table, str]:
    """The only column that can hold the text. The choice is noted, since the header may be a row."""
    path, id_name = table.path, table.find(ID_NAMES) if id_column is None else table.require(id_column)
    others = [name for name in table.header if name != id_name and name.strip()]
    if len(others) != 1 or (id_name is None and len(table.header) > 1):
        raise UserError(
            f"Cannot tell which column of {path} holds the text: its first row has "
            f"{first_few(map(quoted, table.header), 20)}. Name one with --text, or add a header row."
        )
    (name,) = others
    suffix = path.suffix.lower()
    if id_name is not None or suffix == PARQUET or suffix in JSON_LINES:
        return table, name
    keys = set(map(column_key, familiar))
    for (cell,), place in zip(table.rows[:HEADER_WITHIN], table.places, strict=False):
        if suffix != ".txt" and column_key(cell) in keys:
            raise UserError(
                f"{place}: {quoted(cell)} may be the header or a text. Remove the lines above it, "
                "or put the line `text` at the top."
            )
    if name.strip().isidentifier() and suffix != ".txt" and table.rows:
        note = (
            f"{path.name}: took {quoted(name)} as the header. If it is a text, put the line `text` above it."
        )
        return replace(table, notes=[*table.notes, note]), name
    note = f"{path.name}: took {quoted(name)} as the first text. If it is the header, name it with --text."
    first = Place(path, table.places[0].number - 1 if table.places else 1)
    return Table(path, ["text"], [[name], *table.rows], [first, *table.places], [*table.notes, note]), "text"


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    # `splitlines` would also break at characters such as U+2028, which tweets contain.
    return text.removesuffix("\n").split("\n")


def fixed_table(
    path: Path, lines: Sequence[str], header: Sequence[str], skip: int = 0, raw: bool = False
) -> Table:
    """Tab-separated lines whose columns are known beforehand. In a `raw` file every quote is text."""
    rows, places = [], []
    for number, line in enumerate(lines[skip:], skip + 1):
        if not line.strip():
            continue
        cells = line.split("\t") if raw else split_tsv_line(line, len(header))
        if len(cells) != len(header):
            raise UserError(
                f"{path}, line {number}: {counted(len(cells), 'field')} where {len(header)} belong "
                f"({', '.join(header)}). Mend the line, or get a fresh copy of the file."
            )
        rows.append(cells)
        places.append(Place(path, number))
    return Table(path, header, rows, places)


def _json_lines(path: Path) -> Grid:
    objects = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            parsed = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        except json.JSONDecodeError:
            parsed = None
        if not isinstance(parsed, dict):
            raise UserError(f"{path}, line {number}: not a JSON object. JSON Lines has one object a line.")
        objects[number] = parsed
    if not objects:
        raise UserError(f"{path} is empty.")
    spellings = list(dict.fromkeys(name for fields in objects.values() for name in fields))
    rows = [Record(line, [_cell(fields.get(name)) for name in spellings]) for line, fields in objects.items()]
    return Grid(spellings, rows, [])


def _parquet(path: Path) -> Grid:
    # Imported here because it is slow, and most tables are text.
    import pandas as pd

    try:
        # Arrow's types keep a long id whole where a column also has gaps.
        frame = pd.read_parquet(path, dtype_backend="pyarrow")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from None
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [
        ["" if value is pd.NA else _cell(value) for value in column.tolist()] for _, column in frame.items()
    ]
    rows = [Record(number, list(cells)) for number, cells in enumerate(zip(*columns, strict=True), 1)]
    return Grid([str(name) for name in frame.columns], rows, [])


def _cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list):
        return LIST_SEPARATOR.join(map(_cell, value))
    # JSON can spell half of an emoji, as in a truncated tweet, and no tokenizer takes that.
    return str(value).encode(errors="replace").decode()
