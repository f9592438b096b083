import pytest

from orchestrator.corpus.load import load_corpus
from tests.corpus.layouts import write_lines, write_olid, write_pcl


@pytest.fixture
def pcl(tmp_path):
    return write_pcl(tmp_path / "pcl")


@pytest.fixture
def olid(tmp_path):
    return write_olid(tmp_path / "olid")


@pytest.fixture
def table_task(tmp_path):
    """Loads a task made of CSV lines, the YAML of its targets, and further lines of the task file."""

    def load(train, targets="{label: {}}", *more, test=None):
        write_lines(tmp_path / "train.csv", train)
        keys = ["train: train.csv", "holdout: 0", f"targets: {targets}", *more]
        if test:
            write_lines(tmp_path / "test.csv", test)
            keys.append("heldout: {test: test.csv}")
        return load_corpus(str(write_lines(tmp_path / "task.yaml", keys)), tmp_path)

    return load
