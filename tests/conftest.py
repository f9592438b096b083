import gc
import os
import shutil
from pathlib import Path

import pytest

# Under another name, so that pytest's workers still find it once it is removed below.
REAL_DATA = os.environ.setdefault("TESTED_CORPORA", os.environ.get("ORCHESTRATOR_DATA", ""))
# No command under test may find the hub, or the user's own cluster, tracking server, workspace or corpora.
os.environ["HF_HUB_OFFLINE"] = "1"
# Two tests run at a time, and tiny models gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
for name in (
    "RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "ORCHESTRATOR_WORKSPACE",
    "ORCHESTRATOR_DATA",
):
    os.environ.pop(name, None)
# At the default of 700, the collector keeps walking the millions of objects that the libraries import.
gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def real_data():
    """Given a corpus's folder name, the data folder that holds it."""

    def require(name):
        if not REAL_DATA or not (Path(REAL_DATA) / name).is_dir():
            pytest.skip(f"ORCHESTRATOR_DATA does not name a folder that holds {name}/")
        return Path(REAL_DATA)

    return require


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny encoder of each kind."""
    from tests.tiny_encoders import CONFIGS, write_encoder

    return {kind: write_encoder(tmp_path_factory.mktemp("encoders") / kind, kind) for kind in CONFIGS}


@pytest.fixture(scope="session")
def made_up_data(tmp_path_factory):
    from tests.corpus.layouts import write_olid, write_pcl

    folder = tmp_path_factory.mktemp("data")
    write_pcl(folder / "pcl")
    write_olid(folder / "olid")
    return folder


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow's, to be copied, since making one takes seconds."""
    from orchestrator.storage.workspace import Workspace
    from orchestrator.tracking.database import prepare_database

    workspace = Workspace(tmp_path_factory.mktemp("empty"))
    prepare_database(workspace)
    return workspace.mlflow_database


@pytest.fixture(scope="session")
def with_database(empty_database):
    """Given a workspace's folder, puts an empty MLflow database in it unless it has one, and returns it."""

    def provide(root):
        root.mkdir(parents=True, exist_ok=True)
        if not (root / empty_database.name).exists():
            shutil.copy(empty_database, root)
        return root

    return provide


@pytest.fixture
def without_pictures(monkeypatch):
    """Rendering them is much of an `ensemble`'s time, and the reporting tests look at them."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("orchestrator.reporting.plots.plots", lambda _: [])


@pytest.fixture
def planned(tmp_path, tiny, made_up_data):
    """Plans a listed system of one recipe on two folds, under these limits."""
    from orchestrator.storage.workspace import Workspace
    from tests.sweeping import LEARNS, plan

    def call(weights=None, trunks=None, task="pcl_sub1", **recipe):
        Workspace(tmp_path / "runs").set_limits(task, weights, trunks)
        parameters = LEARNS | {"encoder": tiny["bert"], "epochs": 1}
        return plan(tmp_path, task, made_up_data, parameters, folds=2, recipes=[{"dropout": 0.1} | recipe])

    return call


@pytest.fixture(scope="session")
def tfidf_only(tmp_path_factory):
    """A saved ensemble of one TF-IDF member, on two text columns."""
    from orchestrator.recipe import NgramRecipe
    from tests.serving.ensembles import write_ensemble

    return write_ensemble(
        tmp_path_factory.mktemp("tfidf") / "aaaa", [NgramRecipe(1, False)], ("title", "body")
    )


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, tiny):
    """A saved ensemble of an encoder and TF-IDF."""
    from orchestrator.recipe import NgramRecipe, Recipe
    from tests.serving.ensembles import write_ensemble

    recipes = [Recipe(tiny["bert"], 1, pooling="mean"), NgramRecipe(1, False)]
    return write_ensemble(tmp_path_factory.mktemp("mixed") / "bbbb", recipes)
