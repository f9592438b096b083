"""The same commands on several targets, with the report and MLflow."""

import json
from pathlib import Path

import pandas as pd
import pytest

from orchestrator.storage.workspace import Workspace
from tests.reporting.made_up import Page
from tests.sweeping import LEARNS, write_space


@pytest.fixture
def run(here, without_ray, without_pictures, with_database, made_up_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_DATA", str(made_up_data))
    with_database(tmp_path / "runs")
    return here


def test_each_level_is_compared_voted_on_from_outside_and_trained_again(run, tiny, tmp_path):
    recipes = [{"only": "subtask_b"}, {"head": "mtl"}, {"head": "hmtl"}]
    space = write_space(tmp_path, LEARNS | {"encoder": tiny["bert"], "epochs": 2}, recipes=recipes)
    run("sweep", "olid", "--folds", 2, "--space", space)
    assert "predict different things" in run("compare", expect=2).stderr
    for level, trials in (("subtask_a", [[1], [2]]), ("subtask_b", [[0], [1], [2]])):
        rows = json.loads(run("compare", "--target", level, "--json").stdout)["rows"]
        assert [row["trials"] for row in rows] == trials

    run("oof", "-o", "oof.csv")
    table = pd.read_csv(tmp_path / "oof.csv")
    assert table["trial_0_subtask_a_probability_OFF"].isna().all() and table["vote_subtask_c"].notna().all()
    sweep = Workspace(tmp_path / "runs").current_sweep("olid")
    parts = {"train": sweep.train, **sweep.heldout()}
    given = [
        pd.DataFrame({"id": rows.ids, "split": split, "text": rows.texts, "subtask_a": "NOT"})
        for split, rows in parts.items()
    ]
    given[0]["subtask_a"] = table["subtask_a"]
    pd.concat(given).to_csv(tmp_path / "llm.csv", index=False)
    printed = json.loads(run("ensemble", "--outside", "llm=llm.csv", "--per", "target", "--json").stdout)
    assert printed["estimate"]["subtask_a"] == 1 and printed["mlflow_model"] is None
    page = Page(Path(printed["report"]).read_text(encoding="utf-8"))
    assert "predictions made elsewhere" in page.words("members") and "gold labels" in page.words("top")

    first = json.loads(run("ensemble", "--top", 1, "--per", "target", "--json").stdout)
    run("sweep", "olid", "--folds", 2, "--from", "olid")
    assert json.loads(run("ensemble", "--json").stdout)["heldout"] == first["heldout"]
