"""Telling rows that two stray quotes have joined from a text of several lines. Both are valid CSV."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice, starmap

from orchestrator.corpus.fields import Dialect
from orchestrator.corpus.grid import Fault, Record
from orchestrator.corpus.wording import counted

SAMPLE_ROWS = 10_000
# Labels and ids are no longer than this.
LONGEST_VALUE = 80
# So many lines that are all as wide as the table are rows, even with values that no other row has.
MANY_LINES = 5
# A number with a comma, among words.
_FIGURE = re.compile(r"\s\d+,\d")
_NUMBER = re.compile(r"\d+")


class StrayQuotes:
    """Prose holds delimiters too, so a line must also have a label or an id where the other rows do."""

    def __init__(self, dialect: Dialect, width: int, records: Callable[[], Iterable[Record]]) -> None:
        self._dialect, self._width, self._records = dialect, width, records

    def fault(self, cells: list[str]) -> Fault | None:
        for place, cell in enumerate(cells if len(cells) == self._width else ()):
            if "\n" in cell and self._holds_rows(cells, place):
                lines = counted(cell.count("\n"), "more line")
                return Fault(
                    f"a quote opens here and swallows what seem to be other rows ({lines})",
                    "If this is one text, give --multiline. If not, remove the stray quote, "
                    "or give --quotechar none where all quotes are text",
                )
        return None

    def _holds_rows(self, cells: list[str], place: int) -> bool:
        lines = [line.split(self._dialect.delimiter) for line in cells[place].split("\n")]
        if self._dialect.padded:
            lines = [[field.lstrip(" ") for field in line] for line in lines]
        before, after = list(range(place)), list(range(place + 1, self._width))
        # Each line as a row, with the other columns for which the quotes hold its cells.
        rows = [(line, before + after) for line in lines[1:-1] if any(map(str.strip, line))]
        rows += [(cells[:place] + lines[0], after), (lines[-1] + cells[place + 1 :], before)]
        rows = [(row, others) for row, others in rows if others]
        fitting = [(row, others) for row, others in rows if len(row) == self._width]
        if 2 * len(fitting) <= len(rows):
            return False
        # Prose has a space or the line's end after a comma.
        tight = all(row[0].strip() and row[1][:1].strip() for row, _ in fitting)
        if tight and len(fitting) == len(rows) >= MANY_LINES and any(starmap(self._terse, fitting)):
            return True
        # One line is little to go by.
        if len(fitting) == 1 and (not tight or _FIGURE.search(self._dialect.delimiter.join(fitting[0][0]))):
            return False
        familiar = sum(
            any(self._belongs(row[column], column, cells[column]) for column in others)
            for row, others in fitting
        )
        return 2 * familiar >= len(rows)

    def _terse(self, row: list[str], others: list[int]) -> bool:
        """Whether the row has about as few words as the others, in the columns whose values recur."""
        return all(
            distinct or any(len(row[column].split()) <= len(value.split()) + 1 for value in values)
            for column in others
            for values, distinct in [self._columns[column]]
        )

    def _belongs(self, cell: str, column: int, neighbour: str) -> bool:
        values, distinct = self._columns[column]
        if distinct and _NUMBER.search(neighbour):
            alike = _NUMBER.sub("0", cell) == _NUMBER.sub("0", neighbour)
            return alike and abs(len(cell) - len(neighbour)) <= 1 and cell not in values
        return bool(cell.strip()) and (cell in values or cell == neighbour)

    @cached_property
    def _columns(self) -> list[tuple[set[str], bool]]:
        """Each column's short values, and whether none recurs, as in a column of ids."""
        columns: list[list[str]] = [[] for _ in range(self._width)]
        for record in islice(self._records(), SAMPLE_ROWS):
            for values, cell in zip(columns, record.cells, strict=False):
                if len(cell) <= LONGEST_VALUE:
                    values.append(cell)
        return [(set(values), len(set(values)) == len(values)) for values in columns]
