"""Splitting a text file into lines, and CSV and TSV lines into fields, without losing or merging any."""

import csv
import gzip
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from orchestrator.corpus.io.grid import Fault, Record
from orchestrator.errors import UserError

UTF_8 = "UTF-8"
# How much of a file tells what ends its lines.
SAMPLE_CHARACTERS = 2**16
_UNDECODED = re.compile("[\udc80-\udcff]")
_IN_QUOTES = re.compile('"[^"]*"')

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


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def unpacked_name(path: Path) -> Path:
    """The name whose suffix tells the format."""
    return path.with_suffix("") if is_gzipped(path) else path


def unpacked_size(path: Path, enough: int) -> int:
    """Counted only until it passes `enough`. The size that gzip records wraps round at 4 GiB."""
    if not is_gzipped(path):
        return path.stat().st_size
    size = 0
    with _failure_named(path), gzip.open(path) as file:
        while size <= enough and (block := file.read(2**20)):
            size += len(block)
    return size


def first_characters(path: Path, encoding: str | None = None) -> str:
    with _opened(path, encoding, "") as file:
        return file.read(SAMPLE_CHARACTERS).removeprefix("\ufeff")


def stream_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Unlike `splitlines`, this does not break at characters such as U+2028, which tweets contain.

    `encoding` is None for a file that --encoding does not apply to.
    """
    # A carriage return on its own ends a line only in a file whose lines mostly end so.
    sample = _IN_QUOTES.sub("", first_characters(path, encoding))
    newline = None if len(re.findall("\r(?![\r\n])", sample)) > sample.count("\n") else "\n"
    with _opened(path, encoding, newline) as file:
        for number, line in enumerate(file, 1):
            if number == 1:
                line = line.removeprefix("\ufeff")
            # UTF-16 with no byte order mark decodes as UTF-8, with a NUL beside each letter.
            if (not line.isascii() and _UNDECODED.search(line)) or (number == 1 and line.count("\0") > 1):
                raise _undecodable(f"{path}, line {number}", encoding)
            yield line.rstrip("\r\n")


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    return list(stream_lines(path, encoding)) or [""]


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


@contextmanager
def _opened(path: Path, encoding: str | None, newline: str | None) -> Iterator[TextIO]:
    opener = gzip.open if is_gzipped(path) else open
    try:
        # Bad bytes are let through so that the message can name their line.
        with (
            _failure_named(path),
            opener(path, "rt", encoding=encoding or UTF_8, errors="surrogateescape", newline=newline) as file,
        ):
            yield file
    except UnicodeError:
        raise _undecodable(str(path), encoding) from None


@contextmanager
def _failure_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"Cannot unpack {path} ({error}). "
            "Get a whole copy or, if it is plain text, take .gz off its name."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def _undecodable(where: str, encoding: str | None) -> UserError:
    if encoding is None:
        return UserError(f"{where}: not UTF-8 text. Save the file as UTF-8.")
    return UserError(
        f"{where}: not {encoding} text. Name its encoding with --encoding (`encoding` in a task file), "
        "such as cp1252 for Excel's western CSV or utf-16 for its Unicode text. Or save it as UTF-8."
    )


def _invalid(lines: list[str], dialect: Dialect) -> Fault:
    if len(lines[0]) > LONGEST_FIELD:
        return _TOO_LONG
    if not dialect.escapechar and f"\\{dialect.quotechar}" in lines[0] + lines[-1]:
        return ESCAPED_QUOTE
    return UNCLOSED_QUOTE
