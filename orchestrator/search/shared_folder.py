"""Reading what another node has just written to a network file system."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

# NFS may go on for a minute saying that a file it once failed to find is absent.
PATIENCE_SECONDS = 75
SECONDS_PER_LOOK = 0.2


def await_files(paths: Iterable[Path]) -> None:
    """Returns once they can be seen. If they never are, their reader gives the error."""
    give_up = time.monotonic() + PATIENCE_SECONDS
    for path in paths:
        while not path.exists() and time.monotonic() < give_up:
            time.sleep(SECONDS_PER_LOOK)
            # Opening a folder makes NFS ask its server again.
            with contextlib.suppress(OSError):
                os.scandir(path.parent).close()
