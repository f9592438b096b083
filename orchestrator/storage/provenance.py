"""How a sweep came about: each call's command, search space and library versions."""

import platform
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

from orchestrator.storage.files import DamagedError, read_json, reading, write_json

FILE = "provenance.json"
LIBRARIES = ("orchestrator", "torch", "transformers", "ray", "optuna", "mlflow", "scikit-learn", "numpy")


def versions() -> dict[str, str]:
    return {**{name: version(name) for name in LIBRARIES}, "python": platform.python_version()}


@dataclass(frozen=True)
class Call:
    command: str
    space: str
    # The space's file as it was.
    space_text: str
    # The number of the first trial that it could begin.
    first_trial: int
    # How many trials its space lists, repeats included.
    listed: int = 0
    started: float = field(default_factory=time.time)
    versions: dict[str, str] = field(default_factory=versions)


def calls_of(sweep: Path) -> list[Call]:
    """The earliest first. Release 1 kept none, and nothing depends on them."""
    with suppress(DamagedError), reading(sweep / FILE, ""):
        return [Call(**each) for each in read_json(sweep / FILE)["calls"]]
    return []


def add_call(sweep: Path, call: Call) -> None:
    write_json(sweep / FILE, {"calls": [asdict(each) for each in (*calls_of(sweep), call)]})


def space_name(sweep: Path) -> str | None:
    """That of its latest call."""
    return next((call.space for call in reversed(calls_of(sweep))), None)
