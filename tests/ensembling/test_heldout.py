"""`ensemble` and its held-out splits."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from orchestrator import ensemble
from orchestrator.errors import UserError
from orchestrator.rows import Rows
from orchestrator.storage.workspace import LastCall, Workspace
from tests.reporting.made_up import Page, rows_of, swept
from tests.voting.examples import BINARY

# In every held-out text and no training text, so a warning quotes it.
NAME = "zelda"


def test_a_shift_is_printed_first_and_its_quotes_reach_the_report_alone(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    rows = rows_of(BINARY, 150)
    cues = ["buy pills" if label else "see you" for label in rows.labels[:, 0]]
    sweep = swept(tmp_path, BINARY, replace(rows, texts=tuple(map("{} n{}".format, cues, range(150)))), (0,))
    texts = tuple(f"{cue} dear {NAME} m{row}" for row, cue in enumerate(cues))
    sweep.store_heldout({"test": Rows(rows.ids, texts, np.roll(rows.labels, 1))})
    Workspace(tmp_path).remember(sweep.task, LastCall(sweep.folder.name, "made-up", "", None, "text", 0))

    ensemble.main(ensemble.parser().parse_args(["--workspace", str(tmp_path)]))
    printed, progress = capsys.readouterr()
    first = printed.splitlines()[0].removeprefix("Warning: ")
    assert first.startswith("On test, spam scores 0.") and "far below the estimate of 1.000" in first
    assert NAME in first and "Next" not in printed and "Labelling the split test" in progress
    said = dict(line.split(": ", 1) for line in printed.splitlines() if ": " in line)
    assert said["MLflow model"] and first in Page(Path(said["Report"]).read_text("utf-8")).words("top")

    assert Path(said["Report"]).stat().st_mode & 0o077 == 0
    stored = list(tmp_path.rglob("scores.json"))
    assert len(stored) == 2, "the saved ensemble's, and MLflow's"
    for path in stored:
        assert json.loads(path.read_bytes())["warnings"][0] == {"kind": "shift"}
        assert NAME not in path.read_text("utf-8")


def test_a_sweep_of_release_1_takes_a_new_test_file_but_no_other_training_rows(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "fixtures/release-1", tmp_path / "stored")
    sweep, call = Workspace(stored / "workspace").latest_sweep("synthetic")
    task = stored / "workspace/tasks/synthetic/task.yaml"
    task.write_text(task.read_text().replace("/made-up", str(stored)))

    def read_again_with_20_rows_of(name):
        lines = (stored / name).read_bytes().splitlines(keepends=True)
        (stored / name).write_bytes(b"".join(lines[:21]))
        ensemble._read_heldout_again(sweep, replace(call, source=str(task)), stored)

    read_again_with_20_rows_of("test.csv")
    assert len(sweep.heldout()["test"]) == 20
    with pytest.raises(UserError, match="not those that 'synthetic' was swept on"):
        read_again_with_20_rows_of("train.csv")
