"""A signal ends a command in the same way, whatever a library makes of it."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, time
from orchestrator.cli import command

command.GRACE_SECONDS = 1
signal.signal(signal.SIGINT, signal.default_int_handler)
with command.stoppable("Stopped here."):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    {before}
    try:
        os.kill(os.getpid(), signal.{name})
        time.sleep(60)
    except KeyboardInterrupt:
        {then}
"""


@pytest.mark.parametrize(
    ("name", "before", "then"),
    [
        ("SIGINT", "", "raise"),
        ("SIGTERM", "", "raise"),
        ("SIGINT", "", "raise ImportError"),
        ("SIGINT", "", "time.sleep(60)"),
        ("SIGTERM", "signal.signal(signal.SIGTERM, lambda *_: sys.exit(15))", "raise"),
    ],
)
def test_it_says_so_once_and_exits_with_130(name, before, then):
    program = PROGRAM.format(name=name, before=before, then=then)
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=50)
    assert (ended.returncode, ended.stderr) == (130, "Stopped here.\n")
