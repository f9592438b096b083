"""A disk that fills up under a running sweep."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.sweeping import LEARNS, ONE_CORE, command_line, with_cache, write_space

# The filler takes all the room once the first fold is stored.
SCRIPT = """
mount -t tmpfs -o size=32m none disk || exit
cp -r runs disk
(until ls disk/runs/tasks/*/sweeps/*/trials/*/fold-* >/dev/null 2>&1; do sleep 0.1; done
 cat /dev/zero >disk/filler 2>/dev/null) &
timeout 300 {sweep}; echo "sweep: $?"
kill $! 2>/dev/null
{status}; echo "status: $?"
{disk}; echo "disk: $?"
"""
NOISY = """
import errno, resource, signal, sys
from pathlib import Path
from orchestrator.cli.command import Parser, run
from orchestrator.cli.output import noise_in

def main(arguments):
    with noise_in(Path("log")):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        print("a line that the log has no room for")
        raise OSError(errno.ENOSPC, "No space left on device")

run(Parser("noisy", ""), main)
"""


def test_the_sweep_stops_with_a_message_and_fails_no_trial(tmp_path, tiny, made_up_data, with_database):
    private = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a small file system")
    (tmp_path / "disk").mkdir()
    with_cache(with_database(tmp_path / "runs"), tiny["bert"], made_up_data)
    # Folds long enough that the worker is the first to find the disk full.
    space = write_space(tmp_path, LEARNS | {"encoder": tiny["bert"], "rows_per_epoch": 1600})
    commands = {
        "sweep": ("pcl_sub1", "--space", space, "--data", made_up_data, "--trials", 1),
        "status": ("--json",),
        "disk": ("--free",),
    }
    lines = {
        name: shlex.join(command_line(name, *arguments, "--workspace", "disk/runs"))
        for name, arguments in commands.items()
    }
    done = subprocess.run(
        [*private, "sh", "-c", SCRIPT.format(**lines)],
        cwd=tmp_path,
        env=ONE_CORE,
        capture_output=True,
        text=True,
    )
    assert "The disk is full" in done.stderr and "Traceback" not in done.stderr, done.stdout + done.stderr
    for words in ("sweep: 2", "status: 0", '"state": "waiting"', "Freed", "disk: 0"):
        assert words in done.stdout, done.stdout + done.stderr


def test_a_full_log_does_not_swallow_the_message(tmp_path):
    # An unbuffered line would fail in `print`, and not when the log is flushed.
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    line = [sys.executable, "-c", NOISY]
    done = subprocess.run(line, cwd=tmp_path, env=buffered, capture_output=True, text=True)
    assert done.returncode == 2 and "The disk is full" in done.stderr and not done.stdout
