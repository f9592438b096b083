"""A task's name, or its table, never stands for another's labels."""

import shutil
from functools import partial

import pytest

from orchestrator.cli.lookup import ensemble_folder, task_named
from orchestrator.errors import UserError
from orchestrator.storage.files import digest, write_json
from orchestrator.storage.workspace import Workspace
from tests.storage.workspaces import sweep_here, write_table


@pytest.fixture
def root(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def begin(root, tiny):
    return partial(sweep_here, root, tiny["bert"], trials=None)


@pytest.fixture
def a(tmp_path):
    return write_table(tmp_path / "a" / "train.csv")


@pytest.fixture
def b(tmp_path):
    """The same texts under other labels."""
    return write_table(tmp_path / "b" / "train.csv", labels=("high", "low"))


def ensembled(root, task, content="0", format_1=False):
    """Stands for a saved ensemble of the task's current sweep."""
    workspace = Workspace(root)
    sweep, manifest = workspace.current_sweep(task), {"content": content}
    folder = workspace.ensemble_folder_of(sweep, content)
    if format_1:
        folder = workspace.ensemble_folder(task, digest(sweep.folder.name, manifest))
    write_json(folder / "ensemble.json", manifest)
    write_json(folder / "scores.json", {})
    if format_1:
        write_json(root / "tasks" / task / "last-ensemble.json", {"ensemble": folder.name})
    else:
        workspace.remember_ensemble(task, folder)
    return folder


def test_another_table_or_label_is_refused_and_each_table_keeps_its_task(root, begin, a, b):
    begin(a)
    first = ensembled(root, "train")
    for other in ([b], [a, "--label", "other"], [a, "--label", "label=other"]):
        with pytest.raises(UserError, match=r"taken .* label in .*a/train\.csv.*--name NAME"):
            begin(*other)
    with pytest.raises(UserError, match=r"not of .*b/train\.csv"):
        ensemble_folder(str(b), root)

    assert begin(b, "--name", "second") == []
    second = ensembled(root, "second")
    assert [ensemble_folder(str(each), root) for each in (a, b)] == [first, second]
    begin(b, "--name", "third", "--label", "other")
    with pytest.raises(UserError, match=r"several tasks.*second, third"):
        ensemble_folder(str(b), root)


def test_a_name_that_is_given_changes_hands_aloud(root, begin, a, b, monkeypatch):
    begin(a)
    ensembled(root, "train")
    [note] = begin(b, "--name", "train")
    assert str(a) in note and str(b) in note
    with pytest.raises(UserError, match=r"has learnt label in .*a/train\.csv"):
        ensemble_folder(str(b), root)
    second = ensembled(root, "train")
    assert ensemble_folder(str(b), root) == second
    monkeypatch.chdir(a.parent)
    for _ in range(2):
        with pytest.raises(UserError, match=r"not of train\.csv"):
            ensemble_folder("train.csv", root)
        b.unlink(missing_ok=True)


def test_a_table_may_grow_move_and_be_deleted(root, begin, a, tmp_path):
    begin(a)
    assert begin(write_table(a, rows=70)) == []
    copy = shutil.copytree(a.parent, tmp_path / "copy") / a.name
    assert begin(copy, "--holdout", "0.3") == []
    assert task_named(str(a), Workspace(root)) == "train"
    copy.unlink()
    moved = write_table(tmp_path / "moved" / a.name, rows=80)
    assert begin(moved) == []
    moved.unlink()
    assert task_named(str(moved), Workspace(root)) == task_named("train.csv", Workspace(root)) == "train"
    with pytest.raises(UserError, match="--name"):
        begin(write_table(tmp_path / "new" / a.name, seed=1))


@pytest.mark.parametrize("format_1", [False, True])
def test_a_task_stands_for_its_current_sweeps_ensemble(root, begin, a, format_1):
    def chosen():
        said = []
        return ensemble_folder("train", root, said.append), " ".join(said)

    begin(a)
    first = ensembled(root, "train", "1", format_1)
    begin(a, "--seed", 1)
    folder, said = chosen()
    assert folder == first and "an earlier sweep" in said and "newer sweep has no ensemble" in said
    second = ensembled(root, "train", "2", format_1)
    assert chosen() == (second, f"Using the ensemble of the current sweep of 'train': {second}")
    begin(a)
    assert chosen() == (first, f"Using the ensemble of the current sweep of 'train': {first}")


def test_a_gzipped_table_stands_for_the_name_that_sweep_gives_it(root):
    assert task_named("tickets.csv.gz", Workspace(root)) == "tickets"
