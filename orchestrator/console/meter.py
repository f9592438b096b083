"""Progress that is known as a share of the whole."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import Progress, TextColumn

from orchestrator.console.output import SECONDS_BETWEEN_LINES, Output


@contextmanager
def meter(output: Output, title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that hears the share done. Away from a terminal it is an occasional line."""
    said = time.monotonic()

    def line(share: float) -> None:
        nonlocal said
        if (now := time.monotonic()) - said >= SECONDS_BETWEEN_LINES:
            said = now
            output.say(f"{title}: {share:.0%}.")

    if not output.is_terminal:
        yield line
        return
    columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
    with Progress(*columns, console=output, transient=True) as progress:
        task = progress.add_task(title, total=1)
        yield lambda share: progress.update(task, completed=share)
