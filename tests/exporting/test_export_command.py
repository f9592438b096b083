import json
import shutil
import sys

import pandas as pd
import pytest

from orchestrator import UserError
from orchestrator.exporting.destination import staged
from tests.serving.ensembles import TEXTS, swept


@pytest.fixture
def rows(tmp_path):
    pd.DataFrame({"title": TEXTS[:30], "body": TEXTS[30:60]}).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(("heldout", "count", "source"), [(True, 20, "held-out"), (False, 128, "training")])
def test_a_task_is_compared_on_its_own_texts(here, tfidf_only, tmp_path, heldout, count, source):
    workspace, _ = swept(tmp_path / "runs", heldout)
    workspace.remember_ensemble(
        "tickets", shutil.copytree(tfidf_only, workspace.ensemble_folder("tickets", "a"))
    )
    done = here("export", "tickets", "-o", tmp_path / "out", "--workspace", workspace.root, "--json")
    report = json.loads(done.stdout)
    assert report["rows"] == count and f"from the {source} rows" in done.stderr
    assert report["agreement"] == {"rude": 1, "aim": 1, "ways": 1}
    assert report["bytes"]["export"] == sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
    assert set(report["rows_per_second"]) == {"original", "export"}


def test_a_folder_is_compared_on_the_rows_given(here, mixed, rows, tmp_path):
    done = here("export", mixed, "-o", tmp_path / "out", "--rows", rows, "--text", "body", "--int8")
    assert "on 30 texts" in done.stdout and "ONNX int8" in done.stdout
    assert json.loads((tmp_path / "out" / "export.json").read_text())["precision"] == "int8"
    assert (
        "is an export already" in here("export", tmp_path / "out", "-o", tmp_path / "again", expect=2).stderr
    )


def test_mistakes_write_nothing(here, tfidf_only, rows, tmp_path, monkeypatch):
    assert "--rows FILE" in here("export", tfidf_only, "-o", tmp_path / "out", expect=2).stderr
    for taken, cause in ((tmp_path, "which is the input file"), (rows, "not an empty folder")):
        assert cause in here("export", tfidf_only, "--rows", rows, "-o", taken, expect=2).stderr
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx`" in here("export", tfidf_only, "-o", tmp_path / "out", expect=2).stderr
    assert list(tmp_path.iterdir()) == [rows]


def test_a_failed_export_leaves_nothing(here, tfidf_only, rows, tmp_path):
    damaged = shutil.copytree(tfidf_only, tmp_path / "damaged")
    (damaged / "members" / "tfidf-1-fold-1.safetensors").write_bytes(b"short")
    assert "is damaged" in here("export", damaged, "--rows", rows, "-o", tmp_path / "out", expect=2).stderr
    assert sorted(tmp_path.iterdir()) == [damaged, rows]


def test_files_that_arrive_during_an_export_are_kept(tmp_path):
    (folder := tmp_path / "out").mkdir()
    with pytest.raises(UserError, match="not an empty folder"), staged(folder):
        (folder / "mine.txt").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "mine.txt"]
