import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from orchestrator.storage.workspace import Workspace
from tests.commands.conftest import here, without_ray  # noqa: F401
from tests.storage.workspaces import write_table
from tests.sweeping import LEARNS, write_space


@pytest.fixture
def lab(here, without_ray, without_pictures, tiny, tmp_path, monkeypatch):  # noqa: F811
    """The commands as typed in a folder with a table and its test file. Nothing is recorded in MLflow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("orchestrator.sweep.recording", lambda *_: nullcontext(lambda trial: None))
    monkeypatch.setattr("orchestrator.tracking.ensembles.record_result", lambda *_, **__: None)
    monkeypatch.setattr("orchestrator.reporting.page.write_report", lambda *_: None)
    write_table(tmp_path / "tickets.csv", 90)
    write_table(tmp_path / "test.csv", 30, seed=1, first_id=1000)

    def space(parameters=None, **others):
        return write_space(
            tmp_path, LEARNS | {"encoder": tiny["bert"], "epochs": 3} | (parameters or {}), **others
        )

    def sweep(*flags, table="tickets.csv", expect=0):
        return here("sweep", table, "--label", "label", "--test", "test.csv", *flags, expect=expect)

    return SimpleNamespace(
        run=here,
        json=lambda *line: json.loads(here(*line, "--json").stdout),
        refusal=lambda *line: here(*line, expect=2).stderr,
        space=space,
        sweep=sweep,
        current=lambda: Workspace(tmp_path / "runs").current_sweep(None),
    )
