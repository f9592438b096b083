import os
import tempfile

import pytest

from orchestrator.execution.node_cache import NodeCache


@pytest.fixture(autouse=True)
def own_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_killed_sweeps_cache_goes_and_a_running_ones_stays():
    running = NodeCache(None, "running")
    for name in ("killed", "just begun"):
        (running.folder.with_name(name) / "rows").mkdir(parents=True)
    for name in ("killed", "running"):
        os.utime(running.folder.with_name(name), (0, 0))
    new = NodeCache(None, "new")
    assert {each.name for each in new.folder.parent.iterdir()} == {"running", "just begun", "new"}


def test_no_text_goes_into_a_folder_that_others_can_open():
    NodeCache(None, "first").folder.parent.chmod(0o755)
    with pytest.raises(PermissionError, match="not this user's alone"):
        NodeCache(None, "second")
