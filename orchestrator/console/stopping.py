"""Ctrl-C and SIGTERM end a command within seconds, whatever it is doing."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_CODE = 130
# For tidying up. All that is stored is whole at every moment, so nothing is lost where this runs out.
GRACE_SECONDS = 7.0
# The watcher hears of a signal a moment after the main thread may have raised.
HEARING_SECONDS = 0.1


@contextmanager
def stoppable(message: str) -> Iterator[None]:
    """After a signal the block ends with `message`, even if a library swallows the interrupt."""
    # A sweep sends standard error to its log.
    terminal = os.dup(2)
    asked, unsaid = threading.Event(), threading.Lock()

    def say() -> None:
        if unsaid.acquire(blocking=False):
            os.write(terminal, f"{message}\n".encode())

    # Python writes here as a signal arrives, also while the main thread is held up in compiled code.
    heard, hearer = socket.socketpair()
    hearer.setblocking(False)

    def watch() -> None:
        with heard:
            while numbers := heard.recv(64):
                if {signal.SIGINT, signal.SIGTERM} & set(numbers):
                    asked.set()
                    time.sleep(GRACE_SECONDS)
                    try:
                        say()
                    finally:
                        os._exit(EXIT_CODE)

    threading.Thread(target=watch, daemon=True).start()
    earlier = signal.set_wakeup_fd(hearer.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt) and not asked.wait(HEARING_SECONDS):
            raise
        # A second signal would only put a traceback after the message.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: os._exit(EXIT_CODE))
        say()
        sys.exit(EXIT_CODE)
    finally:
        signal.set_wakeup_fd(earlier)
        hearer.close()
        if not asked.is_set():
            os.close(terminal)
