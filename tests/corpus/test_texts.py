"""Which columns of a file to be labelled are its texts and its ids."""

import pytest

from orchestrator.corpus.io.texts import TextFile, Wanted
from orchestrator.errors import UserError
from orchestrator.rows import TrainingTable, pair_texts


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
        (["before", "after"], "B\nA"),
        (["thread", "after"], "A\nT"),
        (["before", "after", "reply"], "B\nA\nR"),
    ],
)
def test_text_columns_are_read_in_the_models_order(tmp_path, flags, expected):
    wanted = Wanted(flags, trained_on=("reply", "thread"))
    assert first_row(tmp_path, "thread,reply,before,after\nT,R,B,A\n", wanted).text == expected


def test_a_model_of_pairs_takes_as_many_columns_as_it_learnt_from(tmp_path):
    def read(content, *flags):
        return first_row(tmp_path, content, Wanted(flags, trained_on=("a", "b"), cleaning=["by_column"])).text

    assert read("b,a\n,first\n") == pair_texts(["first", ""]) != pair_texts(["", "first"])
    for content, flags in (("text\nx\n", []), ("a,b\nx,y\n", ["a"])):
        with pytest.raises(UserError, match="'a', 'b' as a pair"):
            read(content, *flags)


@pytest.mark.parametrize("other", ["Message body\n1,by Ann,where is my parcel", "body\n1,by Ann,hi"])
def test_a_usual_name_does_not_win_over_another_column_of_texts(tmp_path, other):
    with pytest.raises(UserError, match=r"it has no 'text', and it may be any of .*'comment'.*--text"):
        first_row(tmp_path, f"id,comment,{other}\n", Wanted(trained_on=["text"]))


def test_dates_and_names_are_no_columns_of_texts(tmp_path):
    content = "id,author,comment,sent\n1,Ann Lee,where is my parcel,2 May 2024 10:15\n"
    assert first_row(tmp_path, content, Wanted(trained_on=["text"])).text == "where is my parcel"
