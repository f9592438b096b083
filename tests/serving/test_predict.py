"""The `predict` command around a stand-in for the models."""

import csv
import io
import json
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from orchestrator import predict, shipped
from orchestrator.cli import output
from orchestrator.corpus.io import texts
from orchestrator.errors import UserError
from orchestrator.models.tokenization import Window
from orchestrator.rows import TrainingTable
from orchestrator.serving.labeller import Labeller
from orchestrator.targets import Target, Targets
from orchestrator.voting.votes import Vote

TARGETS = Targets((Target("rude", "binary", ("no", "yes")), Target("how", "multilabel", ("loud",))))


class Shouting(Labeller):
    """Says yes to a text with an exclamation mark."""

    def __init__(self):
        self.manifest = SimpleNamespace(
            targets=TARGETS,
            text_columns=("post",),
            table=TrainingTable(),
            cleaning=(),
            operating_points=(),
            outside=[],
        )
        self.batches = []

    def count_cut(self, texts):
        return Counter(Window(8, "head_and_tail") for text in texts if len(text) > 40)

    def vote(self, texts, advance, *_):
        if texts:
            self.batches.append(list(texts))
        if "stop" in texts:
            raise KeyboardInterrupt
        ayes = np.array([["!" in text] * 2 for text in texts], dtype=np.float32).reshape(-1, 2)
        return Vote(ayes, ayes)


@pytest.fixture
def ensemble(tmp_path, monkeypatch):
    ensemble = Shouting()
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "ensemble.json").write_text(json.dumps({}))
    monkeypatch.setattr(shipped, "read_manifest", lambda folder: ensemble.manifest)
    monkeypatch.setattr(shipped, "open_folder", lambda folder, trust_code: ensemble)
    monkeypatch.setattr(texts, "ROWS_PER_BATCH", 2)
    return ensemble


@pytest.fixture
def write(tmp_path, ensemble):
    def write(content, name, *flags):
        (tmp_path / "in.csv").write_text(content, encoding="utf-8")
        line = [tmp_path / "model", tmp_path / "in.csv", "-o", tmp_path / name, *flags]
        predict.main(predict.parser().parse_args(map(str, line)))
        return tmp_path / name

    return write


@pytest.fixture
def label(write):
    def label(content, *flags):
        with write(content, "out.csv", *flags).open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        assert len(set(header)) == len(header)
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    return label


def test_the_rows_that_were_cut_are_counted_over_all_batches(label, capsys):
    label("post\n" + f"{'long ' * 9}\nshort\n" * 3)
    assert (
        "3 of the texts are over 8 tokens: the model reads only the start and the end"
        in capsys.readouterr().err
    )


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
    label("one,two\nb,a\n", "--text", "one", "--text", "two")
    assert ensemble.batches == [["a\nb"], ["a\nb"], ["b\na"]]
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
        label("post\na\nb\nstop\n", "--force")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"model", "in.csv", "out.csv"}


def test_ids_come_back_unchanged_unless_they_could_call_something(label):
    ids = ["-Nx3a", "@bob", "+1.5e", "-é_1@a.b", "=1", "@SUM(A1)", "-a|b!c"]
    columns = label("id,post\n" + "".join(f"{each},@bob\n" for each in ids), "--keep", "post")
    assert columns["id"] == [*ids[:4], *(f"'{each}" for each in ids[4:])]
    assert set(columns["post"]) == {"'@bob"}


def test_the_id_column_of_training_is_remembered(label, ensemble):
    ensemble.manifest.table = TrainingTable("post_id")
    assert label("id,post_id,post\n1,p7,a\n")["post_id"] == ["p7"]
    assert label("post\na\n")["id"] == ["1"]


def test_a_warning_ends_the_output_when_the_labels_shares_are_far_from_trainings(label, ensemble, capsys):
    ensemble.manifest.table = TrainingTable(label_shares=(0.1, 0.1), labelled_rows=(500, 500))
    label("post\n" + "a!\n" * 4 + "b\n" * 36)
    assert "Warning" not in capsys.readouterr().err
    label("post\n" + "a!\n" * 36 + "b\n" * 4)
    *_, wrote, rude, loud = capsys.readouterr().err.splitlines()
    assert wrote.startswith("Wrote") and rude.startswith("Warning: ") and "90.0% against 10.0%" in loud


READERS = {
    "out.parquet": pd.read_parquet,
    "out.jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
    "out.XLSX": lambda path: pd.read_excel(path, dtype=object, keep_default_na=False, na_values=[""]),
}


@pytest.mark.parametrize("name", READERS)
def test_other_formats_keep_text_as_text_and_numbers_as_numbers(write, name):
    content = 'id,post,=n\nx\ny\n007,=1+1!,#N/A\n-Nx3a," a\nb/é🔥",1234567890123456789\n@(,NULL,1.50\n'
    frame = READERS[name](write(content, name, "--keep-all", "--skip-bad-lines"))
    assert frame.columns.tolist()[:5] == ["id", "post", "=n", "rude", "loud"]
    assert frame.iloc[:2, 3:].isna().all(axis=None)
    assert frame[2:].to_numpy().tolist() == [
        ["007", "=1+1!", "#N/A", "yes", 1, 0, 1, 1],
        ["-Nx3a", " a\nb/é🔥", "1234567890123456789", "no", 0, 1, 0, 0],
        ["@(", "NULL", "1.50", "no", 0, 1, 0, 0],
    ]


def test_a_workbook_spells_what_xml_cannot_hold(write):
    from openpyxl.utils.escape import unescape

    frame = pd.read_excel(write("post\na\x1bb _x0041_\n", "out.xlsx", "--keep-all"))
    assert unescape(frame["post"][0]) == "a\x1bb _x0041_"


def test_a_worksheets_limits_are_checked_before_any_text_is_labelled(write, ensemble, monkeypatch):
    with pytest.raises(UserError, match=r"In row 2, 'post' is longer than the 32,767 .* -o .*out\.csv"):
        write(f"post\n{'a' * 32767}\n{'🔥' * 16384}\n", "out.xlsx", "--keep-all")
    monkeypatch.setattr("orchestrator.cli.predictions.SHEET_ROWS", 3)
    with pytest.raises(UserError, match="has 3 rows, and a worksheet holds 2"):
        write("post\na\nb\nc\n", "out.xlsx")
    monkeypatch.setattr("orchestrator.cli.predictions.SHEET_COLUMNS", 5)
    with pytest.raises(UserError, match="has 6 columns"):
        write("post\na\n", "out.xlsx")
    assert ensemble.batches == []


@pytest.mark.parametrize("name", ["out.csv", "out", "model/out.csv", *READERS])
def test_an_earlier_output_is_replaced_even_by_another_models(write, ensemble, name):
    before = write('post,n\n"a\n1,b\n2,c",=1\n', name, "--keep-all", "--multiline").read_bytes()
    ensemble.manifest.targets = Targets((Target("=how", "multilabel", ("-a", "b_share_c")),))
    between = write("post\nb!\n", name).read_bytes()
    assert len({before, between, write("post\nb\n", name).read_bytes()}) == 3


@pytest.mark.parametrize(
    "content",
    [
        b"id,rude\n1,yes\n",
        b"id,post,rude,loud\n1,a,yes,1\n",
        b"id,post,market,market_share\n1,a,Spain,0.5\n",
        b"id,post,loud,loud_share\n1,a,1,35\n",
        b"id,rude,rude_share_no,rude_share_yes,corrected\n1,yes,0.0,1.0,no\n",
        b"id,rude,corrected,rude_share_no,rude_share_yes\n1,yes,no,0.0,1.0\n",
        b"\xff\xfe\x00\x01",
    ],
)
@pytest.mark.parametrize("name", ["mine.csv", "mine.parquet"])
def test_any_other_file_is_replaced_only_by_force(write, ensemble, tmp_path, content, name):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=r"not an earlier output .* --force"):
        write("post\na\n", name)
    assert (tmp_path / name).read_bytes() == content and ensemble.batches == []
    assert b"rude_share_no" in write("post\na\n", name, "--force").read_bytes()


def test_a_workbook_that_has_gained_a_sheet_is_no_earlier_output(write):
    with pd.ExcelWriter(write("post\na\n", "out.xlsx"), mode="a") as book:
        pd.DataFrame({"notes": ["mine"]}).to_excel(book, sheet_name="notes", index=False)
    with pytest.raises(UserError, match="--force"):
        write("post\na\n", "out.xlsx")


def test_a_file_that_arrives_meanwhile_is_kept(write, ensemble, tmp_path, monkeypatch):
    vote = ensemble.vote
    monkeypatch.setattr(
        ensemble, "vote", lambda *given: (tmp_path / "out.csv").write_text("mine") and vote(*given)
    )
    with pytest.raises(UserError, match="--force"):
        write("post\na\n", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "mine"


def test_kept_cells_are_no_more_readable_than_their_file(write, tmp_path):
    (tmp_path / "in.csv").touch(0o600)
    (tmp_path / "usual").touch()
    assert write("post\na\n", "kept.csv", "--keep-all").stat().st_mode & 0o777 == 0o600
    assert write("post\na\n", "bare.csv").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_killed_runs_hidden_files_go_on_the_next_run_and_a_live_ones_stay(label, tmp_path):
    writing = (
        "import pathlib, sys; from orchestrator.exporting.destination import staged_file\n"
        "with staged_file(pathlib.Path(sys.argv[1]), print) as temporary:\n"
        "    temporary.write_text('half'); print(flush=True); input()"
    )
    line = [sys.executable, "-c", writing, tmp_path / "other.csv"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        label("post\na\n")
        assert [path.read_text() for path in tmp_path.glob(".*/other.csv")] == ["half"]
        other.kill()
    label("post\na\n")
    assert {path.name for path in tmp_path.iterdir()} == {"model", "in.csv", "out.csv"}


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


def test_away_from_a_terminal_a_percentage_is_an_occasional_line(monkeypatch):
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=iter([0, 10, 31, 40]).__next__))
    log = io.StringIO()
    with output.Output(log).meter("Training") as show:
        for share in (0.25, 0.5, 0.75, 1):
            show(share)
    assert log.getvalue().splitlines() == ["Training: 50%."]
