import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.corpus.io.grid import Layout
from orchestrator.corpus.io.reading import read_table
from orchestrator.errors import UserError
from tests.corpus.reading import read_texts


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", text=None, id_column=None, hints=()):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_texts(path, text, id_column, hints)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", 'id,text\n1,"a, b"\n2,café\n'),
        ("bom.csv", '\ufeffid,text\n1,"a, b"\n2,café'),
        ("crlf.csv", 'id,text\r\n1,"a, b"\r\n2,café\r\n'),
        ("semicolons.csv", "id;text\n1;a, b\n2;café\n"),
        ("tabs.csv", "id\ttext\n1\ta, b\n2\tcafé\n"),
        ("padded.csv", 'id, text\n1, "a, b"\n2, café\n'),
        ("empty rows.csv", '\nid,text\n1,"a, b"\n,\n\n2,café\n\n'),
        ("title.csv", 'Export of March,\nid,text\n1,"a, b"\n2,café\n'),
        ("capitals.CSV", 'ID,Text ,,\n1,"a, b",,\n2,café\n'),
        ("quoted.tsv", 'id\ttext\n1\t"a, b"\n2\tcafé\n'),
        ("unfamiliar.csv", 'id,words\n1,"a, b"\n2,café\n'),
        ("one column.csv", "text\na, b\ncafé\n"),
        ("no header.txt", "a, b\ncafé\n"),
        ("array.json", '[\n {"id": 1, "text": "a, b"},\n {"id": 2, "text": "café"}\n]'),
        ("rows.jsonl", '{"id": 1, "text": "a, b"}\n\n{"text": "caf\\u00e9", "id": "2"}\n'),
    ],
)
def test_forms_of_one_table_read_alike(read, name, content):
    texts = read(content, name)
    assert (texts.ids, texts.texts) == (("1", "2"), ("a, b", "café"))


def test_texts_and_ids_stay_as_written(read):
    rows = {"007": "NULL", "1234567890123456789": "NA", "1e3": "None", "NA": "123", "5": "a\u2028b\0 "}
    texts = read("id,text\n" + "".join(f"{row},{text}\n" for row, text in rows.items()))
    assert dict(zip(texts.ids, texts.texts, strict=True)) == rows


def test_json_numbers_stay_as_written_and_half_an_emoji_is_replaced(read):
    texts = read('{"id": 1234567890123456789, "text": 1.50}\n{"id": 2, "text": "cut \\ud83d"}', "rows.jsonl")
    assert (texts.ids, texts.texts) == (("1234567890123456789", "2"), ("1.50", "cut ?"))


def test_parquet_keeps_long_ids_and_spells_lists_as_json(tmp_path):
    columns = {"id": pd.array([2**62 + 1, None], "Int64"), "text": ["a", None], "tags": [["x", "y"], []]}
    pd.DataFrame(columns).to_parquet(tmp_path / "rows.parquet")
    assert read_table(tmp_path / "rows.parquet").rows == [[str(2**62 + 1), "a", '["x", "y"]'], ["", "", "[]"]]


def test_stray_quotes_in_a_tsv_are_text(read):
    written = ('"opens', "plain", 'closes"', '"a" and "b"', '5" wide')
    texts = read("id\ttext\n" + "".join(f"{row}\t{text}\n" for row, text in enumerate(written)), "rows.tsv")
    assert texts.texts == written


@pytest.mark.parametrize("content", ['id,text\n1,"opens\nand, closes"\n', 'text\n"opens\ncloses"\n'])
def test_lines_that_quotes_join_are_reported(read, content):
    assert read(content).notes == ("rows.csv: line breaks inside quotes in 1 row, first on line 2.",)


def test_a_task_may_allow_line_breaks_in_a_tsv(table_task):
    rows = ["text\tlabel", '"two', 'lines"\ta', "one\tb"]
    assert table_task(rows, "{label: {}}", "multiline: true").train.texts == ("two\nlines", "one")


@pytest.mark.parametrize("content", ["id,text\n1,a\n2,\n3,c\n", "text\na\n\nc\n"])
def test_an_empty_text_keeps_its_row(read, content):
    texts = read(content)
    assert texts.texts == ("a", "", "c")
    assert texts.notes == ("rows.csv: 1 empty text, kept (id 2).",)


def test_a_text_of_100_000_words(read):
    assert read(f'id,text\n1,"{"word " * 100_000}"\n').texts == ("word " * 100_000,)


def test_a_familiar_word_in_a_text_file_is_no_header(read):
    assert read("first one\n\nReview\nlast", "rows.txt").texts == ("first one", "", "Review", "last")


def test_the_users_columns_come_before_hints_and_hints_before_usual_names(read):
    content = "id,key,text,post,title\n1,k,a,b,c\n"
    assert read(content).texts == ("a",)
    assert read(content, hints=["post"]).texts == ("b",)
    texts = read(content, text="title", id_column="key", hints=["post"])
    assert (texts.id_name, texts.ids, texts.texts) == ("key", ("k",), ("c",))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", 'id,text\n1,a\n2,"opens\n3,c\n', "line 3: a field starts with a quote"),
        ("rows.csv", "id,text\n1,a, b\n", "line 2: 3 fields, but the header has 2"),
        ("rows.tsv", "id\ttext\n1\ta\n2 b\n", "line 3: 1 field, but the header has 2"),
        ("rows.csv", "id,text\n1,café\n".encode("cp1252"), "line 2: not UTF-8"),
        ("rows.csv", "id,text\n1,a\n".encode("utf-16"), "line 1: not UTF-8"),
        ("rows.csv", "id,text,text\n1,a,b\n", "2 columns called 'text'"),
        ("rows.csv", "left,right\na,b\n", "Name one with --text"),
        ("rows.csv", "Export of March\ntext\na\n", "line 2: 'text' may be the header or a text"),
        ("rows.csv", "id,text\n", "has a header but no rows"),
        ("rows.csv", "\n", "is empty"),
        ("rows.json", '[{"text": "a"}, 3]', "item 2: not a JSON object"),
        ("rows.json", '[{"text": "a"},\n{"text"]', "line 2: not valid JSON"),
        ("rows.json", '{"text": {"0": "a", "1": "b"}}', 'orient="records"'),
        ("rows.jsonl", '{"text": "a"}\n{"text": ', "line 2: not a JSON object"),
        ("rows.parquet", "text", "as Parquet"),
        ("rows.xlsx", "text", "as xlsx"),
        ("rows.xls", "", "Save it as CSV"),
    ],
)
def test_an_unreadable_table_gets_its_cause(read, name, content, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent\.csv: No such file"):
        read_texts(tmp_path / "absent.csv", None, None)


@settings(deadline=None, database=None)
@given(st.lists(st.text('ab ,;|\t"\n'), min_size=1), st.sampled_from(",;|\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    rows = [[str(number), text] for number, text in enumerate(texts)]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "text"], *rows])
    assert read_table(path, ["id", "text"], Layout(multiline=True)).rows == rows


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 9, 2, name="id"), pd.Index(["5", "7"], name="id")])
def test_a_named_pandas_index_in_parquet_is_a_column(tmp_path, index):
    pd.DataFrame({"text": ["a", "b"]}, index=index).to_parquet(tmp_path / "rows.parquet")
    assert read_table(tmp_path / "rows.parquet").column("id") == ["5", "7"]
