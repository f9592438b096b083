"""The `predict` command around a stand-in for the models."""

import csv
import io
import json
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator import predict, shipped
from orchestrator.console import output
from orchestrator.corpus import texts
from orchestrator.errors import UserError
from orchestrator.targets import Target, Targets
from orchestrator.voting.votes import Vote

TARGETS = Targets((Target("rude", "binary", ("no", "yes")), Target("how", "multilabel", ("loud",))))


class Shouting:
    """Says yes to a text with an exclamation mark."""

    def __init__(self):
        self.manifest = SimpleNamespace(targets=TARGETS, text_columns=("post",))
        self.batches = []

    def vote(self, texts, advance):
        if texts:
            self.batches.append(list(texts))
        if "stop" in texts:
            raise KeyboardInterrupt
        ayes = np.array([["!" in text] * 2 for text in texts], dtype=np.float32).reshape(-1, 2)
        return Vote(ayes, ayes)


@pytest.fixture
def ensemble(tmp_path, monkeypatch):
    ensemble = Shouting()
    (tmp_path / "ensemble.json").write_text(json.dumps({}))
    monkeypatch.setattr(shipped, "read_manifest", lambda folder: ensemble.manifest)
    monkeypatch.setattr(shipped, "open_folder", lambda folder: ensemble)
    monkeypatch.setattr(texts, "ROWS_PER_BATCH", 2)
    return ensemble


@pytest.fixture
def label(tmp_path, ensemble):
    def label(content, *flags):
        (tmp_path / "in.csv").write_text(content, encoding="utf-8")
        line = [tmp_path, tmp_path / "in.csv", "-o", tmp_path / "out.csv", *flags]
        predict.main(predict.parser().parse_args(map(str, line)))
        with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        assert len(set(header)) == len(header)
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    return label


def test_batches_make_one_table_in_order(label, ensemble):
    columns = label("post\na\nb!\n\nd!\ne\n")
    assert ensemble.batches == [["a", "b!"], ["", "d!"], ["e"]]
    assert list(columns) == ["id", "rude", "loud", "rude_share_no", "rude_share_yes", "loud_share"]
    assert (columns["id"], columns["rude"]) == (list("12345"), ["no", "yes", "no", "yes", "no"])


def test_long_texts_make_shorter_batches(label, ensemble, monkeypatch):
    monkeypatch.setattr(texts, "CHARACTERS_PER_BATCH", 5)
    label("post\nlong one\nb\nc\n")
    assert ensemble.batches == [["long one"], ["b", "c"]]


def test_kept_columns_stay_as_written_and_are_no_formulas(label, capsys):
    content = 'id,post,=n,other\n007,"=1+1",NULL,x\n2,"a\nb",-1e3,x\n3, @all,1.50,x\n'
    columns = label(content, "--keep", "=n", "--keep", "POST", "--keep", "id")
    assert list(columns.items())[:3] == [
        ("id", ["007", "2", "3"]),
        ("'=n", ["NULL", "-1e3", "1.50"]),
        ("post", ["'=1+1", "a\nb", "' @all"]),
    ]
    assert "other" not in columns and "apostrophe in front: 3." in capsys.readouterr().err


def test_the_vote_keeps_its_names_and_kept_columns_give_way(label, capsys):
    columns = label(",post,rude,input_rude,x,x\n0,a!,no,b,c,d\n", "--keep-all")
    assert list(columns)[:7] == ["id", "column_1", "post", "input_rude_", "input_rude", "x", "input_x"]
    assert (columns["rude"], columns["input_rude_"], columns["input_x"]) == (["yes"], ["no"], ["d"])
    assert "'rude' is written as 'input_rude_'" in capsys.readouterr().err


def test_text_columns_are_joined_as_in_training(label, ensemble):
    ensemble.manifest.text_columns = ("title", "post")
    label("post,title\nb,a\n")
    label("post,title\nb,a\n", "--text", "post", "--text", "title")
    assert ensemble.batches == [["a\nb"], ["b\na"]]
    with pytest.raises(UserError, match=r"trained on the columns 'title', 'post'.*only 'post'.*--text"):
        label("id,post\n1,b\n")


def test_a_skipped_line_keeps_its_row_with_no_label(label, capsys):
    columns = label("post,n\na!,1\nb\nc\nd\ne,5\nf!,6\n", "--skip-bad-lines", "--keep", "n")
    assert columns["id"] == list("123456")
    assert columns["rude"] == ["yes", "", "", "", "no", "yes"]
    assert (columns["loud"], columns["n"]) == (["1", "", "", "", "0", "1"], ["1", "", "", "", "5", "6"])
    assert "skipped 3 malformed lines (3, 4, 5; " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"), [((), "line 5: 1 field"), (("--keep", "nn"), "no column 'nn'")]
)
def test_a_mistake_is_found_before_any_text_is_labelled(label, ensemble, flags, message):
    with pytest.raises(UserError, match=message):
        label("post,n\na,1\nb,2\nc,3\nd\n", *flags)
    assert ensemble.batches == []


def test_a_stopped_run_leaves_the_old_output(label, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        label("post\na\nb\nstop\n")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"ensemble.json", "in.csv", "out.csv"}


def test_a_file_that_changes_between_the_passes_is_refused(tmp_path):
    (tmp_path / "in.txt").write_text("text\na\nb\n")
    file = texts.TextFile(tmp_path / "in.txt", texts.Wanted())
    (tmp_path / "in.txt").write_text("text\na\n")
    with pytest.raises(UserError, match="changed while it was being read"):
        list(file.batches())


def test_away_from_a_terminal_progress_is_an_occasional_line(monkeypatch):
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=iter([0, 10, 31, 40]).__next__))
    log = io.StringIO()
    with output.Output(log).bar("Labelling", 4000) as advance:
        for _ in range(4):
            advance(1000)
    assert log.getvalue().splitlines() == ["Labelling: 4,000 rows.", "Labelling: 2,000 of 4,000 rows (50%)."]


def test_away_from_a_terminal_a_share_is_an_occasional_line(monkeypatch):
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=iter([0, 10, 31, 40]).__next__))
    log = io.StringIO()
    with output.Output(log).meter("Training") as show:
        for share in (0.25, 0.5, 0.75, 1):
            show(share)
    assert log.getvalue().splitlines() == ["Training: 50%."]
