import os

import pytest

# No test needs the hub, or the user's own tracking server and workspace.
os.environ["HF_HUB_OFFLINE"] = "1"
for name in ("MLFLOW_TRACKING_URI", "ORCHESTRATOR_WORKSPACE"):
    os.environ.pop(name, None)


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
