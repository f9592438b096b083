import importlib
import signal
import sys
from types import SimpleNamespace

import pytest

from orchestrator.cli.command import run
from tests.sweeping import run_trials


@pytest.fixture
def here(capfd, monkeypatch):
    """Runs a command in this process, which saves importing torch again. Not for one that starts Ray."""

    def call(name, *arguments, expect=0):
        module = importlib.import_module(f"orchestrator.{name}")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capfd.readouterr()
        terminate = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ended:
            run(module.parser(), module.main)
        signal.signal(signal.SIGTERM, terminate)
        stdout, stderr = capfd.readouterr()
        assert ended.value.code == expect, stdout + stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return call


@pytest.fixture
def without_ray(monkeypatch):
    """`sweep` does its jobs in this process, for tests of what comes before and after them."""
    monkeypatch.setattr("orchestrator.sweep.search", lambda planner, *_, **__: run_trials(planner))
