"""Files with no header, malformed lines, and the size limits."""

import tracemalloc
import zipfile

import pandas as pd
import pytest

from orchestrator.corpus.io import limits, texts
from orchestrator.corpus.io.grid import Layout
from orchestrator.corpus.io.reading import read_table
from orchestrator.corpus.io.texts import TextFile, Wanted
from orchestrator.errors import UserError
from tests.corpus.reading import read_texts

SKIPPING = Layout(skip_bad_lines=True)


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows.tsv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("layout", [Layout(headerless=True), Layout(columns=("1", "2"))])
@pytest.mark.parametrize(
    "content",
    [
        '"a, b, c",x\r\n"d, ""e"", f",y\r\n',
        'a, b, c\tx\n"d, ""e"", f"\ty\n',
        '\ufeffa, b, c;x\n\n"d, ""e"", f";y',
    ],
)
def test_the_delimiter_of_a_headerless_file_is_found_whatever_its_name(write, content, layout):
    table = read_table(write(content), layout=layout)
    assert (table.header, table.rows) == (["1", "2"], [["a, b, c", "x"], ['d, "e", f', "y"]])


def test_quoted_line_breaks_do_not_hide_the_delimiter(write):
    table = read_table(write('"a\nb\nc\nd",x\n"e\nf\ng",y\n'), layout=Layout(headerless=True))
    assert table.rows == [["a\nb\nc\nd", "x"], ["e\nf\ng", "y"]]


@pytest.mark.parametrize("header", ["", "id,label\n", "ID, Label\n"])
def test_a_first_row_that_repeats_the_given_names_is_a_header(write, header):
    table = read_table(write(f"{header}1,label\n"), layout=Layout(columns=("id", "label")))
    assert (table.column("id"), table.column("label")) == (["1"], ["label"])


def test_one_name_makes_each_line_a_text(write):
    assert read_table(write("a,b\nc,d\n"), layout=Layout(columns=("text",))).rows == [["a,b"], ["c,d"]]


def test_too_few_names_are_refused(write):
    with pytest.raises(UserError, match="has 3 columns, but --columns names 2"):
        read_table(write("1\ta\tx\n"), layout=Layout(columns=("text", "label")))


def test_a_missing_header_is_pointed_out(write):
    with pytest.raises(UserError, match=r"no column 'text'.*--columns"):
        read_table(write("1\ta\n2\tb\n"), ["text"]).column("text")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rows.tsv", "id\ttext\n1\ta\n2   b\n3\tc\n", "spaces where tabs belong"),
        ("rows.csv", "id,text\n1,a\nid,text\n3,c\n", "a repeat of the header"),
        ("rows.csv", "id,text\n1,a\n2,b,b\n3,c\n", "3 fields"),
        ("rows.csv", 'id,text\n1,a\n2,"opens\n3,c\n', "starts with a quote"),
        ("rows.csv", 'id,text\n1,a\n2,"opens\n3,"c"\n', "starts with a quote"),
        ("rows.jsonl", '{"id":1,"text":"a"}\n\n{"id":2,\n{"id":3,"text":"c"}', "not a JSON object"),
    ],
)
def test_a_malformed_line_is_refused_or_skipped_by_name(write, name, content, cause):
    path = write(content, name)
    with pytest.raises(UserError, match=f"{name}, line 3: .*{cause}.*--skip-bad-lines"):
        read_table(path, ["text"])
    table = read_table(path, ["text"], SKIPPING)
    assert (table.rows, table.places[1].number) == ([["1", "a"], ["3", "c"]], 4)
    [note] = table.notes
    assert "skipped 1 malformed line (line 3: " in note and cause in note
    assert read_texts(path, None, None, layout=SKIPPING).texts == ("a", None, "c")


def test_each_skipped_line_is_named(write):
    [note] = read_table(write("id\ttext\n1\ta\nx\n2\tb\ny\n"), ["text"], SKIPPING).notes
    assert "skipped 2 malformed lines (3, 5; " in note


def test_most_of_a_file_is_never_skipped(write):
    with pytest.raises(UserError, match="most lines are malformed"):
        read_table(write("id\ttext\n1\ta\n2,b\n3,c\n"), ["text"], SKIPPING)


def test_a_quoted_line_break_in_a_tsv_names_its_flag(write):
    with pytest.raises(UserError, match=r"line 2: .*--multiline"):
        read_table(write('text\tlabel\n"two\nlines"\ta\n'), ["text"])


@pytest.mark.parametrize(("row", "header"), [("1\ta", ["id", "post"]), ("1\ta\tx", ["id", "post", "kind"])])
def test_spaces_for_a_tab_in_the_header_are_read_with_a_note(write, row, header):
    table = read_table(write(f"id\tpost   kind\n{row}\n"), ["id", "post", "kind"])
    assert (table.header, table.column("post")) == (header, ["a"])
    assert "the header has spaces where a tab belongs" in table.notes[0]


def test_a_name_with_spaces_stays_whole_when_asked_for(write):
    table = read_table(write("id\tpost   body\n1\ta\n"), ["id", "post body", "post"])
    assert (table.column("post body"), table.notes) == (["a"], [])


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.write(b"\xff")
        file.truncate(limits.MOST_BYTES + 1)
    with pytest.raises(UserError, match="more than 1,000,000,000 bytes"):
        read_table(tmp_path / "huge.csv")


def test_packed_files_are_measured_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES", 50_000)
    pd.DataFrame({"text": ["word " * 200] * 100}).to_parquet(tmp_path / "rows.parquet")
    with zipfile.ZipFile(tmp_path / "rows.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 100_000)
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 10_000
        with pytest.raises(UserError, match="more than 50,000 bytes"):
            read_table(path)


def test_the_limit_on_rows_does_not_hold_for_prediction(write, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ROWS", 2)
    path = write("text\na\nb\nc\n")
    with pytest.raises(UserError, match="more than 2 rows"):
        read_table(path, ["text"])
    assert read_texts(path, None, None).texts == ("a", "b", "c")


@pytest.mark.parametrize("suffix", ["csv", "txt", "jsonl", "parquet"])
def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(texts, "ROWS_PER_BATCH", 100)
    path = tmp_path / f"rows.{suffix}"

    def peak(rows):
        frame = pd.DataFrame({"text": [f"text number {row}" for row in range(rows)]})
        if suffix == "parquet":
            frame.to_parquet(path)
        elif suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_csv(path, index=suffix != "txt")
        tracemalloc.start()
        try:
            assert sum(map(len, TextFile(path, Wanted()).batches())) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2100) * 1.5 > peak(8400)


def test_a_table_of_short_rows_takes_little_more_than_its_ids_and_texts(write):
    path = write("id,text,label\n" + "".join(f"{row},{row:0100},billing\n" for row in range(10_000)))
    tracemalloc.start()
    try:
        table = read_table(path)
        assert tracemalloc.get_traced_memory()[0] < 2.5 * path.stat().st_size
    finally:
        tracemalloc.stop()
    assert (table.rows[-1], table.places[-1].number) == (["9999", f"{9999:0100}", "billing"], 10_001)


def test_turkish_and_danish_as_distributed(real_data):
    folder = real_data("offenseval2020_da_tr") / "offenseval2020_da_tr"
    names = ["id", "tweet", "subtask_a"]
    turkish = read_table(folder / "turkish/offenseval-tr-training-v1.tsv", names).column("subtask_a")
    assert (len(turkish), turkish.count("OFF")) == (31756, 6131)
    with pytest.raises(UserError, match=r"line 2962: .*spaces where tabs belong"):
        read_table(folder / "danish/offenseval-da-training-v1.tsv", names)
    assert len(read_table(folder / "danish/offenseval-da-training-v1.tsv", names, SKIPPING).rows) == 2960
    for language, gold in (("turkish", "turkish-goldlabels.tsv"), ("danish", "danish-goldlabels.csv")):
        test = read_table(folder / language / "test.tsv", names)
        labels = read_table(folder / language / gold, layout=Layout(headerless=True))
        assert test.header == ["id", "tweet"] and sorted(test.column("id")) == sorted(labels.column("1"))


def test_goemotions_as_distributed(real_data):
    table = read_table(real_data("goemotions") / "goemotions/train.tsv", layout=Layout(headerless=True))
    assert (table.header, len(table.rows), table.notes) == (["1", "2", "3"], 43410, [])
