"""A small process that ends what its parent starts, once the parent is done or dead.

Ray's agents outlive `ray.shutdown()` by some seconds, and a killed driver for good.
"""

import contextlib
import select
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

POLL_SECONDS = 1.0


@contextlib.contextmanager
def reaping(scratch: Path) -> Iterator[None]:
    """Processes started in this block, and `scratch`, are gone when it ends in any way."""
    # In a session of its own, so that Ctrl-C does not reach it.
    command = [sys.executable, "-P", __file__, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _watch(scratch: Path) -> None:
    me = psutil.Process()
    parent = psutil.Process(me.ppid())
    started: set[psutil.Process] = set()
    ended = False
    while not ended:
        # The pipe closes when the parent leaves the block or dies.
        ended = bool(select.select([sys.stdin], [], [], POLL_SECONDS)[0])
        started = {process for process in started if process.is_running()}
        if ended:
            started.update(_at_home_in(scratch))
        # An orphan is no longer the parent's descendant, but may have started others since the last poll.
        for root in [parent, *started] if ended else [parent]:
            with contextlib.suppress(psutil.Error):
                started.update(
                    p for p in root.children(recursive=True) if p.create_time() >= me.create_time()
                )
    for process in started - {me}:
        with contextlib.suppress(psutil.Error):
            process.kill()
    # They are not this process's children, so they linger as zombies until their parent collects them.
    psutil.wait_procs(started - {me}, timeout=0.3)
    shutil.rmtree(scratch, ignore_errors=True)


def _at_home_in(scratch: Path) -> Iterator[psutil.Process]:
    """Finds those that were started, and orphaned, since the last poll. Only they have this HOME."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if Path(process.environ().get("HOME", "")).parent == scratch:
                yield process


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
