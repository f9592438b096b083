"""Every published system from its space to its predictions, with a tiny encoder."""

import json
from types import SimpleNamespace
from zipfile import ZipFile

import pandas as pd
import pytest

from orchestrator.bundled_files import bundled_folder
from orchestrator.search.space_files import load_space
from orchestrator.serving.manifest import Manifest
from orchestrator.storage.workspace import Workspace
from tests.corpus.layouts import PCL_TEST_ROWS

# Space to task, encoder, members, and models for each member.
SYSTEMS = {
    "lastresort_focal": ("pcl_sub1", "roberta", 1, 1),
    "lastresort_wrs": ("pcl_sub1", "deberta", 1, 1),
    "lastresort_ens_wrs": ("pcl_sub1", "roberta", 1, 5),
    "lastresort_sep": ("pcl_sub2", "roberta", 7, 1),
    "lastresort_wrs_sep": ("pcl_sub2", "roberta", 7, 1),
    "lastresort_focal_sep": ("pcl_sub2", "roberta", 7, 1),
    "lastresort_ens": ("pcl_sub2", "deberta", 1, 5),
    "ntu_single": ("olid", "bert", 3, 1),
    "ntu_mtl": ("olid", "bert", 1, 1),
    "ntu_hmtl": ("olid", "bert", 1, 1),
}
LEVELS = {"subtask_a", "subtask_b", "subtask_c"}
SCORED = {
    "pcl_sub1": {"dev": {"pcl"}},
    "pcl_sub2": {"dev": {"categories"}},
    "olid": {"2019": LEVELS, "2020": LEVELS},
}
WEAK = {"ntu_mtl": "paper", "ntu_hmtl": "balanced"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return SimpleNamespace(root=tmp_path_factory.mktemp("papers"), built={})


@pytest.fixture
def built(shared, tiny, made_up_data, with_database, here, without_ray, without_pictures):
    """Given a space, the workspace that it was swept in and what `ensemble` printed."""

    def build(space):
        if space not in shared.built:
            task, encoder, *_ = SYSTEMS[space]
            workspace = with_database(shared.root / ("both" if "_ens" in space else space))
            line = ["sweep", task, "--space", space, "--model", tiny[encoder], "--data", made_up_data]
            line += ["--workspace", workspace, *(["--weak", WEAK[space]] if space in WEAK else [])]
            swept = here(*line)
            assert ("Extra subtask_c: IND" in swept.stdout) == (space in WEAK)
            assert "Traceback" not in swept.stdout + swept.stderr
            printed = here("ensemble", task, "--json", "--workspace", workspace).stdout
            shared.built[space] = workspace, json.loads(printed)
        return shared.built[space]

    return build


def test_no_listed_space_is_left_out():
    names = [path.stem for path in bundled_folder("search_spaces").glob("*.yaml")]
    assert {name for name in names if load_space(name, []).recipes} == set(SYSTEMS)


@pytest.mark.parametrize("space", SYSTEMS)
def test_it_runs_end_to_end(built, here, tmp_path, space):
    task, _, members, models = SYSTEMS[space]
    workspace, result = built(space)
    assert {split: set(scores) for split, scores in result["heldout"].items()} == SCORED[task]
    manifest = Manifest.read(Workspace(workspace).latest_ensemble(task))
    assert len(manifest.members) == members
    assert all(
        len(saved.folds) == models and set(saved.member.thresholds) == {0.5} for saved in manifest.members
    )
    assert [trial.folds_done for trial in Workspace(workspace).latest_sweep(task)[0].trials()] == [
        models
    ] * members

    (tmp_path / "in.csv").write_text("id,text\n1,pity storm\n2,lovely kind\n")
    here(
        "predict",
        task,
        tmp_path / "in.csv",
        "-o",
        tmp_path / "out.csv",
        "--ungated",
        "--workspace",
        workspace,
    )
    labels = pd.read_csv(tmp_path / "out.csv")
    assert labels["id"].tolist() == [1, 2] and labels.notna().all(axis=None)


def test_the_pcl_submission(built, here, tmp_path):
    workspace, _ = built("lastresort_ens")
    assert built("lastresort_ens_wrs")[0] == workspace
    here("submit", "pcl_sub1", "-o", tmp_path, "--workspace", workspace)
    with ZipFile(tmp_path / "pcl_submission.zip") as archive:
        shapes = [pd.read_csv(archive.open(name), header=None).shape for name in ("task1.txt", "task2.txt")]
    assert shapes == [(PCL_TEST_ROWS, 1), (PCL_TEST_ROWS, 7)]


def test_the_offenseval_submissions(built, here, tmp_path):
    workspace, _ = built("ntu_single")
    here("ensemble", "--per", "target", "--workspace", workspace)
    here("submit", "olid", "-o", tmp_path, "--workspace", workspace)
    assert len(list(tmp_path.iterdir())) == 6
    level_c = pd.read_csv(tmp_path / "offenseval2020_c.zip", header=None)
    assert level_c[0][0] == "BC0" and set(level_c[1]) <= {"IND", "GRP", "OTH"}
