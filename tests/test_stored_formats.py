"""What an earlier release stored opens whole, and gives what it gave."""

import json
import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from orchestrator import ensemble, predict, status
from orchestrator.search.space_files import load_space
from orchestrator.workspace.layout import Workspace, sqlite_url
from tests.sweeping import plan_space, run_trials

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["release-1"])
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


@pytest.fixture
def call(stored, capsys):
    """Runs a command in this process, and gives what it printed."""

    def run(command, *arguments):
        capsys.readouterr()
        line = [*map(str, arguments), "--workspace", str(stored / "workspace")]
        command.main(command.parser().parse_args(line))
        return capsys.readouterr().out

    return run


def assert_holds(found, expected):
    """A later release may add keys, and another processor may round otherwise."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def assert_labels_as_before(stored, call, source):
    call(predict, source, stored / "test.csv", "-o", stored / "now.csv")
    expected = pd.read_csv(stored / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(stored / "now.csv")[expected.columns], expected)


def test_status_lists_the_same_trials(stored, call):
    expected = json.loads((stored / "status.json").read_text())
    assert {trial["state"] for trial in expected["trials"]} == {"complete", "pruned", "waiting"}
    assert_holds(json.loads(call(status, "--json")), expected)


def test_the_saved_ensemble_gives_the_same_labels(stored, call):
    shutil.rmtree(stored / "workspace")
    assert_labels_as_before(stored, call, stored / "ensemble")
    reported = json.loads((stored / "ensemble" / "scores.json").read_text())["heldout"]["test"]["label"]
    given, voted = (pd.read_csv(stored / name)["label"] for name in ("test.csv", "now.csv"))
    assert f1_score(given, voted, average="macro") == pytest.approx(reported["score"])


def test_the_workspace_gives_the_same_ensemble(stored, call):
    expected = json.loads((stored / "ensemble" / "scores.json").read_text())
    assert {member["trial"] < 0 for member in expected["members"]} == {True, False}
    result = json.loads(call(ensemble, "--json"))
    assert_holds(result, expected)
    assert result["mlflow_model"] and any((stored / "workspace" / "mlflow-artifacts").iterdir())
    assert_labels_as_before(stored, call, "synthetic")


def test_the_sweep_carries_on_and_keeps_its_folds(stored):
    sweep, _ = Workspace(stored / "workspace").latest_sweep("synthetic")
    *finished, interrupted = sweep.trials()
    reports = {path: path.read_bytes() for path in sweep.folder.glob("trials/*/fold-*/fold.json")}
    space, wanted = load_space(str(stored / "space.yaml"), []), len(finished) + 2
    task = str(stored / "synthetic.yaml")

    planner = run_trials(plan_space(stored / "workspace", task, stored, space, wanted, sweep.design.folds))
    assert planner.sweep.folder == sweep.folder
    *kept, resumed, new = sweep.trials()
    assert kept == finished and {path: path.read_bytes() for path in reports} == reports
    assert resumed.recipe == interrupted.recipe and resumed.history[:1] == interrupted.history
    assert resumed.folds_done > 1 and new.recipe not in {trial.recipe for trial in (*kept, resumed)}
    heard = optuna.load_study(study_name=None, storage=sqlite_url(sweep.study_file)).trials
    assert [trial.user_attrs["number"] for trial in heard] == list(range(wanted))
