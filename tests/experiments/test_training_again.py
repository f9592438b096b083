"""An ensemble's members, trained again: to reproduce it, for a final run, and on a larger table."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from orchestrator.search.members import _votes, votes_by_column
from orchestrator.serving.manifest import Manifest
from orchestrator.targets import Target, Targets
from orchestrator.voting.selection import Member
from tests.storage.workspaces import write_table

STORED = Path(__file__).parents[1] / "fixtures" / "release-1"


@pytest.fixture
def chosen(lab, tiny):
    """What `ensemble` printed of a linear head, TF-IDF and a tuned trial from a search."""
    space = lab.space({"dropout": [0.0, 0.1]}, linear=[{"encoder": tiny["bert"]}])
    lab.sweep("--space", space, "--trials", 4, "--folds", 3, "--seed", 7)
    return lab.json("ensemble", "--members", "0,1,3")


def recipes(printed):
    return sorted(str(each["recipe"]) for each in printed["members"])


def test_the_two_files_and_the_data_give_the_same_model_elsewhere(lab, chosen, tmp_path, monkeypatch):
    elsewhere = tmp_path / "elsewhere"
    (elsewhere / "data").mkdir(parents=True)
    for name in ("tickets.csv", "test.csv"):
        shutil.move(tmp_path / name, elsewhere / "data")
    for name in ("members.yaml", "task.yaml"):
        shutil.copy(Path(chosen["path"], name), elsewhere)
    assert str(tmp_path) not in (elsewhere / "task.yaml").read_text()
    monkeypatch.chdir(elsewhere)
    lab.run("sweep", "task.yaml", "--space", "members.yaml")
    again = lab.json("ensemble")
    assert (recipes(again), again["heldout"], again["estimate"]) == (
        recipes(chosen),
        chosen["heldout"],
        chosen["estimate"],
    )
    thresholds = (
        [saved.member.thresholds for saved in Manifest.read(Path(each["path"])).voters]
        for each in (chosen, again)
    )
    np.testing.assert_allclose(*thresholds, atol=1e-3)


def test_the_final_run_trains_the_members_on_the_heldout_rows_too_and_scores_none_of_them(lab, chosen):
    flags = "--folds", 3, "--from", "tickets", "--train-on", "test"
    assert "120 training rows" in lab.sweep(*flags).stdout
    final = lab.json("ensemble")
    assert recipes(final) == recipes(chosen) and final["heldout"] == {}
    assert final["estimate_details"]["label"]["rows"] == 120 and len(lab.current().trials()) == 3
    assert "Carrying on" in lab.sweep(*flags).stdout
    assert "no held-out split 'dev'" in lab.sweep("--train-on", "dev", expect=2).stderr
    assert "Leave out --space" in lab.sweep("--from", "tickets", "--space", "quick", expect=2).stderr


def test_a_model_is_brought_up_to_date_with_its_votes(lab, chosen, tmp_path):
    path = Path(chosen["path"], "members.yaml")
    keys = yaml.safe_load(path.read_text())
    keys["recipes"][0]["votes"] = 3
    path.write_text(yaml.safe_dump(keys))
    write_table(tmp_path / "tickets.csv", 130)
    lab.sweep("--folds", 2, "--from", chosen["path"])
    newer = lab.json("ensemble")
    assert recipes(newer) == recipes(chosen) and newer["estimate_details"]["label"]["rows"] == 130
    assert {each["trial"]: each["votes"] for each in newer["members"]} == {0: 3, 1: 1, 2: 1}
    other = "sweep", "tickets.csv", "--label", "other", "--name", "other", "--from", chosen["path"]
    assert "predicts label, and this task other" in lab.refusal(*other)

    keys["recipes"][2]["loss"] = "theirs:loss"
    path.write_text(yaml.safe_dump(keys))
    (tmp_path / "theirs.py").write_text("raise SystemExit('imported')")
    assert "--trust-code" in lab.sweep("--from", chosen["path"], expect=2).stderr


def test_an_ensemble_of_release_1_is_trained_again(lab, tmp_path):
    workspace = shutil.copytree(STORED / "workspace", tmp_path / "runs")
    [folder] = workspace.glob("tasks/tickets/ensembles/*")
    lab.run(
        "sweep",
        STORED / "tickets.csv",
        "--text",
        "body",
        "--label",
        "queue",
        "--name",
        "anew",
        "--from",
        folder,
    )
    assert [trial.recipe for trial in lab.current().trials()] == [
        each.recipe for each in Manifest.read(folder).voters
    ]


@pytest.mark.parametrize(
    ("columns", "votes", "written"),
    [
        ((0, 1, 2), (), 1),
        ((0, 1, 2), (2, 2, 2), 2),
        ((1, 2), (), {"tags": 1}),
        ((0, 2), (3, 1), {"x": 3, "tags.y": 1}),
    ],
)
def test_votes_are_written_and_read_back(columns, votes, written):
    targets = Targets((Target("x", "binary", ("n", "y")), Target("tags", "multilabel", ("x", "y"))))
    assert _votes(Member(0, None, columns, votes), targets) == written
    wanted = dict(zip(columns, votes or (1, 1, 1), strict=False))
    assert votes_by_column(written, targets) == tuple(wanted.get(column, 0) for column in range(3))
