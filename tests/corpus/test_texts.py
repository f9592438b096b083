"""Which columns of a file to be labelled are its texts and its ids."""

import pytest

from orchestrator.corpus.texts import TextFile, Wanted
from orchestrator.rows import TrainingTable


def first_row(tmp_path, content, wanted):
    (tmp_path / "new.csv").write_text(content)
    return next(TextFile(tmp_path / "new.csv", wanted).batches())[0]


@pytest.mark.parametrize(
    ("content", "flag", "expected"),
    [
        ("id,Post_ID,text\n7,p1,hi\n", None, "p1"),
        ("id,Post_ID,text\n7,p1,hi\n", "id", "7"),
        ("id,text\n7,hi\n", None, "7"),
        ("post_id,words\np1,hi\n", None, "p1"),
    ],
)
def test_the_trained_id_column_comes_before_the_usual_names(tmp_path, content, flag, expected):
    row = first_row(tmp_path, content, Wanted(id=flag, table=TrainingTable("post_id")))
    assert (row.id, row.text) == (expected, "hi")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "R\nT"),
        (["thread", "reply"], "R\nT"),
        (["Reply", "thread"], "R\nT"),
        (["before", "after"], "A\nB"),
        (["before", "after", "reply"], "B\nA\nR"),
    ],
)
def test_text_columns_are_read_in_the_models_order(tmp_path, flags, expected):
    table = TrainingTable(given_columns=("thread", "reply"))
    wanted = Wanted(flags, trained_on=("reply", "thread"), table=table)
    assert first_row(tmp_path, "thread,reply,before,after\nT,R,B,A\n", wanted).text == expected
