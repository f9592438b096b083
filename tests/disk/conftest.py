import pytest

from orchestrator.storage.workspace import Workspace
from tests.sweeping import LEARNS, plan


@pytest.fixture
def planned(tmp_path, tiny, made_up_data):
    """Plans a listed system of one recipe on two folds, under these limits."""

    def call(weights=None, trunks=None, task="pcl_sub1", **recipe):
        Workspace(tmp_path / "runs").set_limits(task, weights, trunks)
        parameters = LEARNS | {"encoder": tiny["bert"], "epochs": 1}
        return plan(tmp_path, task, made_up_data, parameters, folds=2, recipes=[{"dropout": 0.1} | recipe])

    return call
