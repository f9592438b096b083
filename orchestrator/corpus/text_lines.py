"""The lines of a UTF-8 file, whatever its line ends."""

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import UserError

_UNDECODED = re.compile("[\udc80-\udcff]")


def stream_lines(path: Path) -> Iterator[str]:
    """Unlike `splitlines`, this does not break at characters such as U+2028, which tweets contain."""
    try:
        # Bad bytes are let through so that the message can name their line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
                yield line.removesuffix("\n")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: Path) -> list[str]:
    return list(stream_lines(path)) or [""]
