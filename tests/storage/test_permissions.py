"""Texts are their owner's alone, models follow the umask, and looking needs no right to write."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import pytest

from orchestrator import disk, distill, ensemble, export, status
from orchestrator.storage.files import atomic, link_or_copy
from orchestrator.storage.workspace import Workspace
from tests.storage.workspaces import sweep_here, write_table

NOBODY = 65534
TEXTS = (
    "tasks/**/*.npz",
    "tasks/*/reports/*",
    "cache/tokens/*",
    "cache/trunks/*/*/*",
    "mlflow-*/**/report.html",
)


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def modes(folder, *patterns):
    files = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return {path.stat().st_mode & 0o777 for path in files}


def run(command, root, *arguments):
    command.main(command.parser().parse_args([*map(str, arguments), "--workspace", str(root)]))


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny):
    home = tmp_path_factory.mktemp("modes")
    with umask(0o002):
        sweep_here(home / "runs", tiny["bert"], write_table(home / "tickets.csv"))
        run(ensemble, home / "runs")
        run(ensemble, home / "runs", "--top", 1)
        run(export, home / "runs", "tickets", "-o", home / "export")
        run(distill, home / "runs", "-o", home / "student", "--model", tiny["bert"], "--epochs", 1)
    return home / "runs"


def test_texts_are_private_and_models_follow_the_umask(root):
    assert [modes(root, pattern) for pattern in TEXTS] == [{0o600}] * len(TEXTS)
    for models in ("runs/tasks/*/ensembles/**/*", "export/**/*", "student/**/*"):
        assert modes(root.parent, models) == {0o664}
    assert modes(root, "mlflow-artifacts/**/*.safetensors") == {0o664}


def test_a_link_never_changes_another_folders_modes(tmp_path):
    with umask(0o022), atomic(tmp_path / "open") as temporary:
        temporary.mkdir()
        (temporary / "w.safetensors").touch(0o600)
    source = tmp_path / "open" / "w.safetensors"
    for mask, name in ((0o077, "closed"), (0o022, "linked")):
        with umask(mask), atomic(tmp_path / name) as temporary:
            link_or_copy(source, temporary / source.name)
    assert [modes(tmp_path / name, "*") for name in ("open", "closed", "linked")] == [
        {0o644},
        {0o600},
        {0o644},
    ]
    assert source.samefile(tmp_path / "linked" / source.name)


def test_a_workspace_of_format_1_is_made_private_by_the_first_command_that_writes(root, tmp_path):
    old = shutil.copytree(root, tmp_path / "runs")
    (old / "workspace.json").write_text('{"format": 1}')
    for path in (path for pattern in TEXTS for path in old.glob(pattern)):
        path.chmod(0o644)
    with Workspace(old).working("tickets"):
        assert modes(old, *TEXTS) == {0o600}
    assert '"format": 4' in (old / "workspace.json").read_text()


@contextmanager
def unable_to_write(root):
    """Root may write anywhere, so it becomes another user, who must be able to reach the folder."""
    folders = [root, *(each for each in root.parents if not each.stat().st_mode & 0o001)]
    changed = {path: path.stat().st_mode for path in (root.rglob("*") if os.getuid() else folders)}
    changed[root] = root.stat().st_mode
    is_root = not os.getuid()
    for path, mode in changed.items():
        path.chmod(mode | 0o001 if is_root else mode & ~0o222)
    try:
        if is_root:
            os.setresgid(NOBODY, NOBODY, 0)
            os.setresuid(NOBODY, NOBODY, 0)
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)
        for path, mode in changed.items():
            path.chmod(mode)


@pytest.mark.parametrize("running", [False, True])
def test_status_and_disk_say_the_same_with_no_right_to_write(root, capsys, running):
    def printed():
        capsys.readouterr()
        run(status, root, "--json")
        run(disk, root, "--json")
        return [line for line in capsys.readouterr().out.splitlines() if "available" not in line]

    with Workspace(root).sweeping("tickets") if running else nullcontext():
        expected = printed()
        assert f' "running": {str(running).lower()},' in expected
        with unable_to_write(root):
            assert printed() == expected


def test_json_into_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "orchestrator.describe", "demo", "--json"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
