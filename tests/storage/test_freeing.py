import json
import os
import subprocess
import sys
import threading
import time

import pytest

from orchestrator import disk
from orchestrator.errors import UserError
from orchestrator.storage.files import atomic, write_json
from orchestrator.storage.workspace import Workspace
from orchestrator.units import as_size, parse_size
from tests.sweeping import run_trials

ON_A_FULL_DISK = """
import contextlib, sqlite3, sys
from pathlib import Path
import numpy as np
from safetensors.numpy import save_file
from orchestrator.storage.files import atomic
from orchestrator.storage.files import is_disk_full
from orchestrator.storage.workspace import Workspace
from orchestrator.storage.usage import Survey

workspace = Workspace(Path(sys.argv[1]))
with workspace.sweeping("task"):
    filler = workspace.ray_folder("task")
for name, write in {
    "large.npy": lambda path: np.save(path, np.zeros(9999)),
    "cut-in-silence.npy": lambda path: np.save(path, np.zeros(505)),
    "a.safetensors": lambda path: save_file({"a": np.zeros(9999)}, path),
    "a.db": lambda path: sqlite3.connect(path).execute("create table t as select zeroblob(99999)"),
}.items():
    with contextlib.suppress(OSError):
        filler.write_bytes(bytes(2**21))
    filler.open("r+b").truncate(filler.stat().st_size - 4096)
    try:
        with atomic(workspace.root / name) as temporary:
            write(temporary)
    except Exception as error:
        assert is_disk_full(error) and not (workspace.root / name).exists(), error
    else:
        sys.exit(f"{name} was written")
with contextlib.suppress(OSError):
    filler.write_bytes(bytes(2**21))
assert not workspace.is_sweeping("task")
Survey(workspace).free(["leftovers"])
with workspace.sweeping("task"):
    print("carried on")
"""


def test_sizes_are_read_as_people_type_them():
    assert [*map(parse_size, ["500MB", "2 GiB", "1.5g", "0"])] == [5 * 10**8, 2**31, 15 * 10**8, 0]
    assert [*map(as_size, [0, 999_600, 1_500_000_000])] == ["0 B", "1 MB", "1.5 GB"]
    for text in ("20", "-1GB", "GB", "1,5GB"):
        with pytest.raises(ValueError, match="not a size"):
            parse_size(text)


def test_freeing_keeps_what_cannot_be_computed_again_or_is_being_read(planned, capsys):
    planner = planned()
    workspace, sweep = planner.job_builder.workspace, planner.sweep

    def free(*kinds):
        disk.main(disk.parser().parse_args(["--workspace", str(workspace.root), "--json", "--free", *kinds]))
        return json.loads(capsys.readouterr().out)

    write_json(workspace.encoder_folder("unused") / "encoder.json", {})
    with workspace.sweeping(sweep.task):
        write_json(workspace.ray_folder(sweep.task) / "state.json", {})
        run_trials(planner)
        running = free()
    assert running["freed"] == 0 and running["running"] == [sweep.task]
    after = free()
    assert after["freed"] == running["bytes"] - after["bytes"] > 0
    assert {each["kind"] for each in after["usage"]} == {"weights", "predictions", "encoders", "other"}
    assert [each.name for each in workspace.cached("encoders")] == [planner.trials[0].encoder]
    assert free("weights")["freed"] > 0 and not sweep.kept_weights(0) and sweep.out_of_fold(0, 2).size


def test_a_sweep_deletes_dead_temporary_files_and_no_live_one(tmp_path):
    other = Workspace(tmp_path)
    with other.working("other"), atomic(other.tokens_file("key")) as live:
        live.touch()
        dead = tmp_path / "tasks/task/ensembles/.draft-0123abcd"
        dead.mkdir(parents=True)
        with Workspace(tmp_path).sweeping("task"):
            assert live.exists() and not dead.exists()


def test_a_second_sweep_names_a_first_that_has_yet_to_sign(tmp_path, monkeypatch):
    signing, refused = threading.Event(), threading.Event()

    def slowly(path, content):
        if path.name == "sweep.holder":
            signing.set()
            time.sleep(1.3)
        write_json(path, content)

    def first():
        with Workspace(tmp_path).sweeping("task"):
            refused.wait(30)

    monkeypatch.setattr("orchestrator.storage.workspace.write_json", slowly)
    thread = threading.Thread(target=first)
    thread.start()
    signing.wait(30)
    try:
        with pytest.raises(UserError, match=f"process {os.getpid()}"), Workspace(tmp_path).sweeping("task"):
            pass
    finally:
        refused.set()
        thread.join()


def test_a_temporary_file_is_flushed_before_its_rename_and_its_folder_after(tmp_path, monkeypatch):
    flushed, path = [], tmp_path / "fold"
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file).st_ino, path.exists())))
    with atomic(path) as temporary:
        temporary.mkdir()
        (temporary / "weights").touch()
    expected = [(path / "weights", False), (path, False), (tmp_path, True)]
    assert flushed == [(each.stat().st_ino, renamed) for each, renamed in expected]


def test_a_full_disk_is_recognised_and_leaves_the_workspace_usable(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', tmp_path]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a small file system")
    done = subprocess.run([*mounted, sys.executable, "-c", ON_A_FULL_DISK, tmp_path], capture_output=True)
    assert done.stdout == b"carried on\n", done.stderr.decode()
