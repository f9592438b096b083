import shutil

import pytest

from tests.serving.ensembles import swept
from tests.tracking.servers import MlflowServer


@pytest.fixture
def local(tmp_path, empty_database):
    """A workspace with its own database, and a sweep with no trials."""
    workspace, sweep = swept(tmp_path / "runs")
    shutil.copy(empty_database, workspace.mlflow_database)
    return workspace, sweep


@pytest.fixture(scope="session")
def started(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(empty_database, folder)
    with MlflowServer(folder) as server:
        yield server


@pytest.fixture
def server(started, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", started.uri)
    return started
