"""Splitting lines of CSV and TSV into fields, without losing or merging any line."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from orchestrator.corpus.grid import Fault, Record

# A quote that is never closed would otherwise draw the rest of the file into memory.
LONGEST_FIELD = 20_000_000
UNCLOSED_QUOTE = Fault(
    "a field starts with a quote that does not end with the field",
    'Put the whole field in quotes, and double each quote inside it ("")',
)
_TOO_LONG = Fault(f"a field of more than {LONGEST_FIELD:,} characters", "Shorten it")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_TSV_FIELD = re.compile(r'(?:^|(?<=\t))(?:"(?:[^"]|"")*+"(?=\t|$)|[^\t]*)')


def unquote(field: str) -> str:
    """A field that is wholly and properly quoted is unquoted; any other quote is text."""
    return field[1:-1].replace('""', '"') if field[:1] == '"' and _QUOTED.fullmatch(field) else field


def split_tsv_line(line: str, width: int | None = None) -> list[str]:
    fields = line.split("\t")
    if '"' not in line:
        return fields
    # Quotes hide a tab only where the line would not fit otherwise: a raw file may open a quote
    # in one field and close it in another.
    if len(fields) != width:
        fields = _TSV_FIELD.findall(line)
    return [unquote(field) for field in fields]


def loose_split(line: str, delimiter: str) -> list[str]:
    """For a line that may be a title, and so need not be valid."""
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [line]


def csv_records(lines: Iterable[str], first: int, delimiter: str, padded: bool = False) -> Iterator[Record]:
    """`first` is the first line's number. A bad quote costs its own line: those it swallowed are reread."""
    csv.field_size_limit(LONGEST_FIELD)
    unread = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(unread, None)) is not None:
            taken.append(line)
            yield line + "\n"

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=padded):
                yield Record(first, cells)
                first += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield Record(first, [], _TOO_LONG if len(taken[0]) > LONGEST_FIELD else UNCLOSED_QUOTE)
            first += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()
