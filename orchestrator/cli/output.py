"""Printing. Users' text is never read as markup."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, TextColumn
from rich.table import Table

from orchestrator.storage.files import PRIVATE

# Wide enough that a pipe or a file gets each row on one line.
PIPED_WIDTH = 400
SECONDS_BETWEEN_LINES = 30


class Output(Console):
    def __init__(self, file: IO[str] | None = None) -> None:
        file = file or sys.stdout
        width = None if file.isatty() else PIPED_WIDTH
        super().__init__(file=file, width=width, markup=False, emoji=False, highlight=False)

    @classmethod
    def beside_json(cls, as_json: bool) -> "Output":
        """With --json, standard output is kept for the one object."""
        return cls(sys.stderr if as_json else None)

    def say(self, *lines: str) -> None:
        for line in lines:
            self.print(line, soft_wrap=True)

    def table(
        self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], left: Iterable[int] = (0,)
    ) -> None:
        """Columns are set to the right, except those in `left`."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, name in enumerate(header):
            table.add_column(name, justify="left" if index in left else "right", overflow="fold")
        for row in rows:
            table.add_row(*row)
        self.print()
        self.print(title, style="bold", soft_wrap=True)
        if self.is_terminal:
            self.print(table)
        else:
            self.say(*("".join(part.text for part in line).rstrip() for line in self.render_lines(table)))

    def on_broken_pipe(self) -> None:
        """A reader that has seen enough, such as `head`, must not end a sweep."""
        self.quiet = True
        _discard(self.file)

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Progress in rows. Yields a function to call with how many more are done."""
        if not self.is_terminal:
            self.say(f"{title}: {total:,} rows.")
        done = 0

        def formatted(rows: float) -> str:
            return f"{rows:,} of {total:,} rows ({rows * 100 // total}%)"

        def advance(more: int) -> None:
            nonlocal done
            done += more
            show(done)

        with self._progress(title, total, formatted, MofNCompleteColumn()) as show:
            yield advance

    def meter(self, title: str) -> AbstractContextManager[Callable[[float], None]]:
        """Progress in percent. Yields a function to call with the fraction complete."""
        return self._progress(title, 1, "{:.0%}".format)

    @contextmanager
    def _progress(
        self, title: str, total: int, formatted: Callable[[float], str], *more_columns: ProgressColumn
    ) -> Iterator[Callable[[float], None]]:
        """Away from a terminal it is an occasional line."""
        said = time.monotonic()

        def line(done: float) -> None:
            nonlocal said
            if done < total and (now := time.monotonic()) - said >= SECONDS_BETWEEN_LINES:
                said = now
                self.say(f"{title}: {formatted(done)}.")

        if not self.is_terminal:
            yield line
            return
        columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
        with Progress(*columns, *more_columns, console=self, transient=True) as progress:
            task = progress.add_task(title, total=total)
            yield lambda done: progress.update(task, completed=done)


def visible(message: str) -> str:
    """A quoted text may hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)


def print_json(content: dict[str, Any]) -> None:
    try:
        print(json.dumps(content, indent=1), flush=True)
    except BrokenPipeError:
        _discard(sys.stdout)


def _discard(stream: IO[str]) -> None:
    """For a pipe whose reader has gone. Python would flush into it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def noise_in(log: Path) -> Iterator[Output]:
    """Sends all that libraries and child processes print to `log`. The `Output` still reaches the user."""
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.flush()
    kept = [os.dup(number) for number in (1, 2)]
    # A library's error may quote a text.
    log.touch(PRIVATE)
    with log.open("ab") as file:
        for number in (1, 2):
            os.dup2(file.fileno(), number)
    try:
        with open(kept[0], "w", encoding=sys.stdout.encoding, errors="replace", closefd=False) as user:
            yield Output(user)
    finally:
        for stream, number, descriptor in zip(streams, (1, 2), kept, strict=True):
            _drain(stream, number)
            os.dup2(descriptor, number)
            os.close(descriptor)


def _drain(stream: TextIO, number: int) -> None:
    """What a log on a full disk cannot take is dropped, or it would fail every later message too."""
    try:
        stream.flush()
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), number)
        stream.flush()
