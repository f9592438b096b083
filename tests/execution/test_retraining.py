import shutil
from contextlib import nullcontext

import numpy as np
import pytest

from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.errors import UserError
from orchestrator.execution.retraining import Retrainer
from orchestrator.storage.usage import Survey
from orchestrator.training.devices import Hardware
from orchestrator.voting.selection import Rule
from tests.sweeping import FP32, run_trials


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_member_without_weights_is_trained_again_and_its_record_is_untouched(planned, monkeypatch):
    monkeypatch.setattr(Hardware, "detect", lambda: FP32)
    planner = run_trials(planned())
    workspace, sweep, notes, shares = planner.job_builder.workspace, planner.sweep, [], []
    choice = choose(sweep, Rule())
    retrain = Retrainer(workspace, sweep, notes.append, lambda title: nullcontext(shares.append))
    first = save(workspace, sweep, choice, "text", retrain=retrain)
    Survey(workspace).free(["weights", "trunks", "tokens", "encoders"])
    assert not sweep.kept_weights(0) and not workspace.cached("trunks") and not workspace.cached("tokens")
    assert save(workspace, sweep, choice, "text", retrain=retrain) == first and not notes

    before, record = contents(first / "members"), contents(sweep.folder / "trials")
    shutil.rmtree(first)
    save(workspace, sweep, choice, "text", retrain=retrain)
    assert contents(first / "members") == before and contents(sweep.folder / "trials") == record
    assert "2 folds again" in notes[0] and "the same" in notes[1] and max(shares) == pytest.approx(1)
    assert not sweep.retraining_folder.exists()

    np.save(sweep.fold_folder(0, 1) / "probabilities.npy", sweep.probabilities(0, 1) + 0.25)
    save(workspace, sweep, choice, "other", retrain=retrain)
    assert "moved by up to 0.25" in notes[-1]

    shutil.rmtree(*workspace.cached("encoders"))
    with pytest.raises(UserError, match=r"encoder\.json is missing"):
        save(workspace, sweep, choice, "third", retrain=retrain)
