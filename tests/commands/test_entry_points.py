"""`orchestrator NAME`, `python -m orchestrator NAME` and `python -m orchestrator.NAME` are one command."""

import pkgutil
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import orchestrator

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
MODULE, _, FUNCTION = PROJECT["scripts"]["orchestrator"].partition(":")
# What an installer writes into the script.
SCRIPT = ["-c", f"import sys; from {MODULE} import {FUNCTION}; sys.exit({FUNCTION}())"]


def ran(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def test_each_way_runs_the_same_command(tmp_path):
    ways = ([*SCRIPT, "status"], ["-m", "orchestrator", "status"], ["-m", "orchestrator.status"])
    [(code, printed, message)] = {ran(*way, "demo", "--workspace", tmp_path) for way in ways}
    assert (code, printed) == (2, "") and "Nothing has been swept for 'demo'" in message


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_every_command_module_is_listed(arguments):
    names = (each.name for each in pkgutil.iter_modules(orchestrator.__path__) if not each.ispkg)
    commands = {name for name in names if hasattr(import_module(f"orchestrator.{name}"), "parser")}
    code, printed, _ = ran(*SCRIPT, *arguments)
    assert code == 0 and "sweep" in commands
    assert set(re.findall(r"^  (\w+)  ", printed, re.MULTILINE)) == commands


def test_an_unknown_command_gets_a_suggestion():
    message = "error: 'swep' is not a command. Did you mean 'sweep'?\n"
    assert ran("-m", "orchestrator", "swep", "demo") == (2, "", message)
