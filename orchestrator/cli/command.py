"""Parsing a command line, and turning an error or a signal into a message and an exit code."""

import argparse
import atexit
import errno
import gc
import os
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from orchestrator.bundled_files import bundled_folder
from orchestrator.cli.device import keep_to_device
from orchestrator.errors import SweepError, UserError
from orchestrator.storage.files import is_disk_full
from orchestrator.units import parse_duration

INTERRUPTED_EXIT_CODE = 130
# For cleaning up. Every write is atomic, so nothing is lost if this runs out.
GRACE_SECONDS = 7.0
# The watcher thread sees a signal a moment after the main thread may have raised.
SIGNAL_DELAY_SECONDS = 0.1

BUILT_IN_TASKS = ", ".join(sorted(file.stem for file in bundled_folder("tasks").glob("*.yaml")))
TASK_HELP = f"a table, with --text and --label; a task file; or a built-in task ({BUILT_IN_TASKS})"
# Faults of the machine that the user can fix.
FIXABLE_ERRNOS = (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, if_stopped: str = "Stopped.") -> None:
        self.if_stopped = if_stopped
        # An abbreviated flag would stop working when a later release adds a similar one.
        super().__init__(f"orchestrator {command}", description=description, allow_abbrev=False)
        self.add_argument(
            "--workspace",
            type=path,
            default=_default_workspace(),
            metavar="DIR",
            help="where everything is stored (default: $ORCHESTRATOR_WORKSPACE, or runs)",
        )

    def parse_args(self, args: Iterable[str] | None = None) -> argparse.Namespace:  # type: ignore[override]
        given = sys.argv[1:] if args is None else list(args)
        return super().parse_args(given, argparse.Namespace(typed=shlex.join([*self.prog.split(), *given])))

    def add_sweep(self) -> None:
        self.add_argument(
            "--sweep", metavar="NAME", help="a sweep that `status` lists, or its space (default: the latest)"
        )

    def add_data(self) -> None:
        self.add_argument(
            "--data",
            type=path,
            metavar="DIR",
            help="the corpus's folder, or a parent of it (default: $ORCHESTRATOR_DATA, or the folder "
            "that the task's last sweep used, or data)",
        )

    def add_weak(self) -> None:
        self.add_argument(
            "--weak",
            choices=("balanced", "paper", "std"),
            help="also train on weakly labelled rows (SOLID, for olid), selected in this way",
        )

    def add_trust(self) -> None:
        self.add_argument(
            "--trust-code", action="store_true", help="let the ensemble import its own head or pooling"
        )

    def add_device(self) -> None:
        self.add_argument("--device", metavar="cpu|cuda:N", help="default: the first GPU, if there is one")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def run(
    parser: Parser, main: Callable[[argparse.Namespace], None], given: list[str] | None = None
) -> NoReturn:
    arguments = parser.parse_args(given)
    # The collector would walk the libraries' objects again and again while they load, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A label that the terminal's encoding lacks is no reason to stop.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with stoppable(parser.if_stopped):
            if device := getattr(arguments, "device", None):
                keep_to_device(device)
            main(arguments)
    except UserError as error:
        _exit_with(2, f"error: {error}")
    except SweepError as error:
        _exit_with(1, f"error: {error}")
    except Exception as error:
        if is_disk_full(error):
            free = command_line("disk", arguments.workspace, "--free")
            cause = str(error).strip().partition("\n")[0]
            _exit_with(
                2,
                f"error: The disk is full ({cause}). What was finished is kept. "
                f"Make room, as with `{free}`, and run the same command again.",
            )
        if not isinstance(error, OSError) or error.errno not in FIXABLE_ERRNOS:
            raise
        if error.errno == errno.EACCES and _is_unreadable_file(error.filename):
            _exit_with(
                2, f"error: {error}. Run the command as the file's owner, or have them let you read it."
            )
        _exit_with(2, f"error: {error}. Use a folder that you can write to.")
    sys.exit(0)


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
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)

    def watch() -> None:
        with wakeup_reader:
            while numbers := wakeup_reader.recv(64):
                if {signal.SIGINT, signal.SIGTERM} & set(numbers):
                    asked.set()
                    time.sleep(GRACE_SECONDS)
                    try:
                        say()
                    finally:
                        os._exit(INTERRUPTED_EXIT_CODE)

    threading.Thread(target=watch, daemon=True).start()
    earlier = signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt) and not asked.wait(SIGNAL_DELAY_SECONDS):
            raise
        # A second signal would only put a traceback after the message.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: os._exit(INTERRUPTED_EXIT_CODE))
        say()
        sys.exit(INTERRUPTED_EXIT_CODE)
    finally:
        signal.set_wakeup_fd(earlier)
        wakeup_writer.close()
        if not asked.is_set():
            os.close(terminal)


def command_line(command: str, workspace: Path, *arguments: str) -> str:
    """A command that can be pasted as it is."""
    where = [] if workspace == _default_workspace() else ["--workspace", str(workspace)]
    return shlex.join(["orchestrator", command, *arguments, *where])


def path(text: str) -> Path:
    return Path(text).expanduser()


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more.")
        return int(text)

    return whole_number


def _default_workspace() -> Path:
    return path(os.environ.get("ORCHESTRATOR_WORKSPACE") or "runs")


def _is_unreadable_file(name: str | None) -> bool:
    return name is not None and os.access(name, os.F_OK) and not os.access(name, os.R_OK)


def _exit_with(code: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(code)
