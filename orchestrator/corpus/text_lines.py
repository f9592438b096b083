"""The lines of a text file, which may be gzipped, whatever its line ends."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from orchestrator.errors import UserError

UTF_8 = "UTF-8"
# How much of a file tells what ends its lines.
SAMPLE_CHARACTERS = 2**16
_UNDECODED = re.compile("[\udc80-\udcff]")
_IN_QUOTES = re.compile('"[^"]*"')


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
