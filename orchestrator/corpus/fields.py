"""Splitting lines of CSV and TSV into fields, without losing or merging any line."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from orchestrator.corpus.grid import Fault, Record

# A quote that is never closed would otherwise draw the rest of the file into memory.
LONGEST_FIELD = 20_000_000
UNCLOSED_QUOTE = Fault(
    "a field starts with a quote that does not end with the field",
    'Put the whole field in quotes and double each quote inside it (""), '
    "or give --quotechar none if all quotes are text",
)
ESCAPED_QUOTE = Fault("a quote inside a field has a backslash before it", "Give --escapechar '\\'")
_TOO_LONG = Fault(f"a field of more than {LONGEST_FIELD:,} characters", "Shorten it")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_TSV_FIELD = re.compile(r'(?:^|(?<=\t))(?:"(?:[^"]|"")*+"(?=\t|$)|[^\t]*)')
# Stands in for a carriage return, at which `csv` would end the row. No decoded text holds it.
_RETURN = "\ud800"


class Dialect(NamedTuple):
    delimiter: str
    # With the empty text, nothing quotes.
    quotechar: str = '"'
    escapechar: str | None = None
    # A space after the delimiter is no part of the field.
    padded: bool = False

    @property
    def usual_quoting(self) -> bool:
        return self.quotechar == '"' and not self.escapechar

    def reader(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quotechar or None,
            quoting=csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE,
            escapechar=self.escapechar,
            skipinitialspace=self.padded,
            strict=strict,
        )


def unquote(field: str) -> str:
    """A field that is wholly and properly quoted is unquoted; any other quote is text."""
    return field[1:-1].replace('""', '"') if field[:1] == '"' and _QUOTED.fullmatch(field) else field


def all_quoted(line: str, delimiter: str) -> bool:
    return bool(re.fullmatch(f"{_QUOTED.pattern}(?:{re.escape(delimiter)}{_QUOTED.pattern})*", line))


def split_tsv_line(line: str, width: int | None = None) -> list[str]:
    fields = line.split("\t")
    if '"' not in line:
        return fields
    # Quotes hide a tab only where the line would not fit otherwise: a raw file may open a quote
    # in one field and close it in another.
    if len(fields) != width:
        fields = _TSV_FIELD.findall(line)
    return [unquote(field) for field in fields]


def escapes_quotes(line: str) -> bool:
    """Whether a tab-separated line has a quoted field that is valid only with the backslash as an escape."""
    return '\\"' in line and any(
        not _QUOTED.fullmatch(field) and _QUOTED.fullmatch(field.replace('\\"', ""))
        for field in line.split("\t")
    )


def loose_split(line: str, dialect: Dialect) -> list[str]:
    """For a line that may be a title, and so need not be valid."""
    with suppress(csv.Error):
        return next(dialect._replace(padded=True).reader([line.replace("\r", " ")], strict=False), [])
    return [line]


def csv_records(
    lines: Iterable[str],
    first: int,
    dialect: Dialect,
    fault_of_joined: Callable[[list[str]], Fault | None] | None = None,
) -> Iterator[Record]:
    """`first` is the first line's number. A bad quote costs its own line: those it swallowed are reread.

    `fault_of_joined` judges the cells of a row that takes several lines.
    """
    csv.field_size_limit(LONGEST_FIELD)
    unread = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(unread, None)) is not None:
            taken.append(line)
            yield line.replace("\r", _RETURN) + "\n"

    while True:
        try:
            for cells in dialect.reader(feed()):
                if len(taken) > 1 and fault_of_joined and (fault := fault_of_joined(cells)):
                    break
                if "\r" in "".join(taken):
                    cells = [cell.replace(_RETURN, "\r") for cell in cells]
                yield Record(first, cells)
                first += len(taken)
                taken.clear()
            else:
                return
        except csv.Error:
            fault = _invalid(taken, dialect)
        yield Record(first, [], fault)
        first += 1
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def _invalid(lines: list[str], dialect: Dialect) -> Fault:
    if len(lines[0]) > LONGEST_FIELD:
        return _TOO_LONG
    if not dialect.escapechar and f"\\{dialect.quotechar}" in lines[0] + lines[-1]:
        return ESCAPED_QUOTE
    return UNCLOSED_QUOTE
