"""What an empty label cell means: beside check marks, lists and joined names, and to the hold-out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from orchestrator.corpus import folds
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.io.texts import TextFile, Wanted
from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.task import task_file_text
from orchestrator.errors import UserError
from tests.corpus.test_table_flags import counts, lines, load, noted, task, write

NAN = np.nan


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(line):
    write("runs/task.yaml", [task_file_text(task(line), Path("runs"))])
    return load_corpus("runs/task.yaml", Path("data"))


def typed(cells, flags="", name="t.jsonl"):
    frame = pd.DataFrame({"text": [f"text {row}" for row in range(len(cells))], "label": cells})
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    else:
        frame.to_json(name, orient="records", lines=True)
    return load_corpus(task(f"{name} --label label {flags}"), Path())


@pytest.mark.parametrize("mark", ["1", "x", "TRUE", "✓"])
@pytest.mark.parametrize("labels", ["--label a --label b --label c", "--label a,b,c"])
def test_a_blank_beside_check_marks_is_a_negative(mark, labels):
    write("test.csv", ["text,a,b,c", f"s,,,{mark}", "t,,,"])
    flags = f"{labels} --test test.csv"
    direct = load(["text,a,b,c", f"p,{mark},,{mark}", f"q,,{mark},", "r,,,"], flags)
    for corpus in (direct, stored(f"t.csv {flags}")):
        assert_array_equal(corpus.train.labels, [[1, 0, 1], [0, 1, 0], [0, 0, 0]])
        assert_array_equal(corpus.heldout["test"].labels, [[0, 0, 1], [0, 0, 0]])
        assert "test.csv: read 5 empty cells of labels as '0'" in noted(corpus)


@pytest.mark.parametrize(("mark", "other"), [("1", "0"), ("X", "0"), ("yes", "no")])
def test_one_column_of_check_marks(mark, other):
    corpus = load(lines([mark, mark, "", "?"]), "--label label --metric f1 --missing ?")
    assert corpus.targets["label"].labels == (other, mark)
    assert_array_equal(corpus.train.labels[:, 0], [1, 1, 0, NAN])


def test_a_blank_child_is_a_negative_only_where_it_applies():
    rows = ["text,rude,threat", "p,x,x", "q,x,", "r,,", "s,?,"]
    corpus = load(rows, "--label rude --label threat --parent threat=rude --missing ?")
    assert_array_equal(corpus.train.labels, [[1, 1], [1, 0], [0, NAN], [NAN, NAN]])


def test_a_test_file_with_no_check_mark_is_unlabelled():
    write("test.csv", lines(["", ""]))
    with pytest.raises(UserError, match=r"test\.csv has no labels"):
        load(lines(["x", ""]), "--label label --test test.csv")


def test_a_task_file_may_say_what_a_blank_is(table_task):
    corpus = table_task(lines(["spam", "hate", ""]), "{label: {blank: fine}}")
    assert counts(corpus) == {"label": {"fine": 1, "hate": 1, "spam": 1}}


def test_a_label_with_no_negative_is_named():
    write("test.csv", ["text,a,b", "s,1,", "t,0,1"])
    corpus = load(["text,a,b", "p,1,1", "q,0,", "r,0,1"], "--label a,b --test test.csv")
    assert "only positives and blanks for 'b' in the held-out split test" in noted(corpus)
    with pytest.raises(UserError, match="labels has no negative row for 'b'"):
        assign_folds(corpus, 2, 0)


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
@pytest.mark.parametrize("flags", ["", "--kind multilabel", "--separator '|'"])
def test_null_is_missing_and_an_empty_list_is_none_of_the_labels(name, flags):
    corpus = typed([['a|"b", c'], ["é"], [], None], flags, name)
    assert corpus.targets["label"].labels == ('a|"b", c', "é")
    assert_array_equal(corpus.train.labels, [[1, 0], [0, 1], [0, 0], [NAN, NAN]])


@pytest.mark.parametrize(
    ("cells", "flags", "kind", "labels"),
    [
        ([["a"], ["b"], None], "", "binary", ("a", "b")),
        ([["a"], ["b"], []], "--kind binary", "binary", ("a", "b")),
        (["a", ["b", "c"], None], "", "multilabel", ("a", "b", "c")),
        ([[10, 2], [2, None], []], "", "multilabel", ("2", "10")),
        (["a|b", "c", "d"] * 3, "", "multiclass", ("a|b", "c", "d")),
    ],
)
def test_the_kind_of_a_typed_column(cells, flags, kind, labels):
    target = typed(cells, flags).targets["label"]
    assert (target.kind, target.labels) == (kind, labels)


def test_lists_and_joined_names_go_together():
    write("test.csv", lines(["a|b", ""]))
    corpus = typed([["a", "b"], [], None], "--test test.csv")
    assert_array_equal(corpus.heldout["test"].labels, [[1, 1], [0, 0]])
    corpus = load(lines(["a|b", "a"]), "--label label --kind multilabel --test t.jsonl")
    assert_array_equal(corpus.heldout["test"].labels, [[1, 1], [0, 0], [NAN, NAN]])


def test_a_list_of_texts_is_read_as_lines_and_kept_as_json():
    rows = [
        {"text": ["Hi", 'a "b"'], "label": "a", "more": [1.5, None, {"k": "é"}]},
        {"text": [], "label": "b"},
    ]
    write("t.jsonl", list(map(json.dumps, rows)))
    texts = ('Hi\na "b"', "")
    assert load_corpus(task("t.jsonl --label label"), Path()).train.texts == texts
    (batch,) = TextFile(Path("t.jsonl"), Wanted(keep=["more"])).batches()
    assert tuple(row.text for row in batch) == texts
    assert batch[0].kept == ['[1.5, null, {"k": "é"}]']


@pytest.mark.parametrize("missing", ["''", "label="])
def test_a_blank_among_joined_names_may_be_unlabelled(missing):
    flags = f"--label label --separator '|' --missing {missing}"
    for corpus in (load(lines(["a|b", "a", ""]), flags), stored(f"t.csv {flags}")):
        assert_array_equal(corpus.train.labels, [[1, 1], [1, 0], [NAN, NAN]])


def test_a_few_joined_cells_do_not_decide_the_kind():
    rows = lines(["a;b"] * 3 + ["a", "b", ""] * 200)
    with pytest.raises(UserError, match=r"line 2: .* 3 of 403 .*--missing 'a;b'.*--separator ';'.*200 rows"):
        load(rows)
    assert load(rows, "--label label --missing 'a;b'").targets["label"].kind == "binary"
    assert load(rows, "--label label --separator ';'").targets["label"].kind == "multilabel"


def test_the_cap_on_the_hold_out_counts_labelled_rows(monkeypatch):
    monkeypatch.setattr(folds, "MOST_HOLDOUT_ROWS", 50)
    corpus = load(lines([*"ab" * 50, *[""] * 900]))
    assert len(corpus.heldout["test"]) == 20
    assert "20 rows of 100 labelled (20%)" in noted(corpus)
