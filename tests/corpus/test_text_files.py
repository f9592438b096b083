"""Text files as other programs write them: encodings, gzip, quoting, line ends and fastText's format."""

import csv
import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from orchestrator import describe
from orchestrator.corpus.io import limits
from orchestrator.corpus.io.grid import PLAIN, Layout
from orchestrator.corpus.io.reading import read_table
from orchestrator.corpus.io.values import ListCell
from orchestrator.errors import UserError
from tests.corpus.reading import read_texts

NAMES = ["id", "text", "label"]
ROWS = [[f'café {number} said "no", it\'s', "ab"[number % 2]] for number in range(20)]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def described(tmp_path, capsys):
    def described(*flags):
        flags = [*map(str, flags), "--json", "--workspace", str(tmp_path / "workspace")]
        describe.main(describe.parser().parse_args(flags))
        return json.loads(capsys.readouterr().out)

    return described


def pairs(path, layout=PLAIN):
    table = read_table(path, NAMES, layout)
    return [list(pair) for pair in zip(table.column("text"), table.column("label"), strict=True)]


ESCAPED = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}


@pytest.mark.parametrize(
    ("written", "flags"),
    [
        ({"encoding": "cp1252"}, ["--encoding", "cp1252"]),
        ({"encoding": "utf-16", "sep": "\t"}, ["--encoding", "utf-16"]),
        ({"encoding": "utf-16-be"}, ["--encoding", "UTF-16BE"]),
        ({"sep": "@"}, ["--delimiter", "@"]),
        ({"sep": " "}, ["--delimiter", "space"]),
        (ESCAPED, ["--escapechar", "\\"]),
        ({**ESCAPED, "sep": "\t"}, ["--escapechar", "\\", "--delimiter", "\\t"]),
        ({"escapechar": "\\", "quoting": csv.QUOTE_NONE}, ["--escapechar", "\\", "--quotechar", "none"]),
        ({"quotechar": "'", "quoting": csv.QUOTE_ALL}, ["--quotechar", "'"]),
    ],
)
def test_a_refusal_names_the_flag_that_reads_the_file(tmp_path, described, written, flags):
    path, task = tmp_path / "rows.csv", tmp_path / "task.yaml"
    FRAME.to_csv(path, index=False, **written)
    FRAME.to_csv(tmp_path / "plain.csv", index=False)
    with pytest.raises(UserError, match=flags[0]):
        described(path, "--label", "label")
    plain = described(tmp_path / "plain.csv", "--label", "label", "--test", tmp_path / "plain.csv")
    facts = described(path, "--label", "label", "--test", path, *flags, "--write-task", task)
    assert [facts[key] for key in ("targets", "lengths")] == [plain[key] for key in ("targets", "lengths")]
    assert described(task) == facts


@pytest.mark.parametrize(
    "flags", [("--encoding", "ansi-ish"), ("--encoding", "hex"), ("--delimiter", "::"), ("--escapechar", "")]
)
def test_a_bad_value_is_refused_as_a_flag_and_as_a_key(write, described, capsys, flags):
    with pytest.raises(SystemExit):
        describe.parser().parse_args(["rows.csv", *flags])
    assert f"{flags[0]}: {flags[1]!r}" in capsys.readouterr().err
    task = write(f"train: rows.csv\n{flags[0][2:]}: '{flags[1]}'\ntargets: {{label: }}", "task.yaml")
    with pytest.raises(UserError, match=f"{flags[0][2:]}: {flags[1]!r}"):
        described(task)


def test_a_wrong_encoding_and_a_character_with_two_roles_are_refused(write):
    with pytest.raises(UserError, match="not utf-16 text"):
        pairs(write("text,label\na,b\n"), Layout(encoding="utf-16"))
    with pytest.raises(UserError, match="three different characters"):
        pairs(write("text,label\na,b\n"), Layout(escapechar='"'))


def test_a_headerless_file_asks_for_its_delimiter(write):
    path = write("one, two@a\nthree@b\nfour@a\n", "rows.txt")
    with pytest.raises(UserError, match="--delimiter"):
        pairs(path, Layout(columns=("text", "label")))
    assert pairs(path, Layout(columns=("text", "label"), delimiter="@"))[0] == ["one, two", "a"]


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.tsv.GZ", "rows.jsonl.gz"])
def test_a_gzipped_table_is_read_and_named_without_its_suffixes(write, described, name):
    lines = FRAME.to_json(orient="records", lines=True)
    content = lines if "json" in name else FRAME.to_csv(sep="," if "csv" in name else "\t")
    path = write(gzip.compress(content.encode()), name)
    assert pairs(path) == ROWS
    assert described(path, "--label", "label")["task"] == "rows"


def test_a_gzipped_table_is_measured_unpacked_and_must_be_whole(write, monkeypatch):
    packed = gzip.compress(b"text,label\n" + b"one,a\n" * 1000)
    for content in (packed[:-12], b"text,label\n"):
        with pytest.raises(UserError, match="Cannot unpack"):
            read_texts(write(content, "rows.csv.gz"), None, None)
    monkeypatch.setattr(limits, "MOST_BYTES", 5000)
    with pytest.raises(UserError, match="more than 5,000 bytes"):
        read_table(write(packed, "rows.csv.gz"))


def test_an_archive_and_a_folder_say_what_to_do(tmp_path, write, described):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.write(write("text,label\none,a\n"))
    for path in (tmp_path / "rows.zip", write(b"", "rows.tar.gz")):
        with pytest.raises(UserError, match=r"is an archive\. Unpack it"):
            described(path, "--label", "label")
    for flags in ([tmp_path], [tmp_path / "rows.csv", "--label", "label", "--test", tmp_path]):
        with pytest.raises(UserError, match=r"is a folder. Give one table file in it \(rows.csv\)"):
            described(*flags)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.txt", "one\rtwo\nthree\nfour\n"),
        ("rows.csv", "id,text\r\n1,one\rtwo\r\n2,three\r\n3,four\r\n"),
        ("rows.csv", 'id,text\n1,"one\rtwo"\n2,three\n3,four\n'),
        ("rows.tsv", "id\ttext\n1\tone\rtwo\n2\tthree\n3\tfour\n"),
    ],
)
def test_a_lone_carriage_return_starts_no_row(write, name, content):
    texts = read_texts(write(content, name), None, None)
    assert texts.texts == ("one\ntwo", "three", "four")
    assert "a carriage return within the text in 1 row" in texts.notes[0]


@pytest.mark.parametrize("end", ["\r", "\r\r\n"])
def test_carriage_returns_may_end_all_lines(write, end):
    path = write(end.join(["text,label", '"1\n2\n3\n4\n5",a', "six,b", ""]))
    assert pairs(path) == [["1\n2\n3\n4\n5", "a"], ["six", "b"]]


@pytest.mark.parametrize("header", ["label,text,,", "label,text,Unnamed: 2,Unnamed: 3"])
def test_texts_that_spill_into_nameless_columns_are_named(write, header):
    [note] = read_table(write(f"{header}\na,Hi, you,\nb,one,,\na,x, y, z\n"), NAMES).notes
    assert "a column with no name is filled in 2 rows (line 2, 4)" in note
    assert not read_table(write(FRAME.to_csv()), NAMES).notes


@pytest.mark.parametrize(("last", "kept"), [("Total,57", False), ("SUM:,", False), ("total,1", True)])
def test_a_last_row_of_totals_is_skipped_with_a_note(write, last, kept):
    table = read_table(write(f"text,label\nTotal,2\none,0\n{last}\n\n"), NAMES)
    assert (len(table.rows), len(table.notes)) == ((3, 0) if kept else (2, 1))


@pytest.mark.parametrize(
    "content",
    [
        'text,label\none,a\n"two,b\nthree,a\n27",b\nfive,a\n',
        'text,label\none,a\n"two,a\n27",b\nfour,b\nfive,a\n',
        'label;text\na;one\nb;"two\nb;27"\na;four\na;five\n',
        'id,text,label\n8,one,a\n9,"two,c\n10,27",b\n11,four,a\n12,five,a\n',
        'text,label\none,a\n"two,c\n' + "x,d\n" * 4 + '27",b\n',
    ],
)
def test_rows_between_two_stray_quotes_are_a_stop_with_three_ways_on(write, content):
    path, rows = write(content), content.count("\n") - 1
    with pytest.raises(UserError, match=r"line 3: a quote opens.*--multiline.*--quotechar none.*--skip-bad"):
        pairs(path)
    assert len(pairs(path, Layout(quotechar=""))) == rows
    assert len(pairs(path, Layout(skip_bad_lines=True))) == rows - 1
    assert "\n" in pairs(path, Layout(multiline=True))[1][0]


@pytest.mark.parametrize(
    "text",
    ["Dear Ann,\nthanks", "Well, a\nb, a\nc, b\nd, a\ne, b\nf, a", "@ann,@bo\nhi", "I paid\n1,000 euros"],
)
@pytest.mark.parametrize("columns", [["text", "label"], ["id", "text"], NAMES])
def test_a_text_of_several_lines_with_commas_is_one_text(write, text, columns):
    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["one", text, "three"], "label": ["a", "b", ""]})
    assert read_table(write(frame[columns].to_csv(index=False)), NAMES).column("text")[1] == text


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        (["label", "text"], "How many?\n1, I think"),
        (["text", "label"], "Preis 4,2\nzu hoch"),
        (["text", "label"], "\n".join(f"10:00:0{second},120 INFO disk is full" for second in range(6))),
    ],
)
def test_a_decimal_comma_or_a_label_in_prose_is_no_row(write, columns, text):
    frame = pd.DataFrame({"text": ["one", text, "three", "four"], "label": [1, 2, 1, 2]})
    assert read_table(write(frame[columns].to_csv(index=False)), NAMES).column("text")[1] == text


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"","text","label"', '"{0}","one, {0}","a"'),
        ('"";"text";"label";"x"', '"{0}";"one, {0}";"a";0,5'),
        ('"text" "label"', '"{0}" "one, {0}" "a"'),
        ('"text" "label"', '"one, {0}" "a"'),
        ('"id","text","label"', '"r{0}",{0},"one, {0}","a"'),
        ('"text"\t"label"', '"{0}"\t"one, {0}"\t"a"'),
        ("text\tlabel", "{0}\tone, {0}\ta"),
    ],
)
@pytest.mark.parametrize("name", ["rows.csv", "rows.txt"])
def test_tables_as_r_writes_them(write, header, row, name):
    path = write("\n".join([header, *map(row.format, "123")]), name)
    assert pairs(path) == [[f"one, {number}", "a"] for number in "123"]


@pytest.mark.parametrize("content", ["n,text\n1,a, b\n2,c, d\n3,e, f", "id\ttext\n1\ta\tx\n2\tb\tx\n3\tc\ty"])
def test_a_field_too_many_in_every_row_is_no_row_name(write, content):
    with pytest.raises(UserError, match="3 fields, but the header has 2"):
        read_table(write(content), NAMES)


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_numpys_commented_header(tmp_path, delimiter):
    rows, header = [["one", "a"], ["two", "b"]], f"text{delimiter}label"
    np.savetxt(tmp_path / "rows.txt", rows, fmt="%s", delimiter=delimiter, header=header)
    assert pairs(tmp_path / "rows.txt", Layout(delimiter=" " if delimiter == " " else None)) == rows


def test_numpys_spelling_of_a_number_is_that_label(tmp_path, write, described):
    rows = np.array([[text, number % 2 * 10] for number, (text, _) in enumerate(ROWS)], dtype=object)
    np.savetxt(tmp_path / "test.tsv", rows, ["%s", "%.18e"], "\t", header="text\tlabel", encoding="utf-8")
    train = write("text,label\n" + "".join(f"row {number},{number % 2 * 10}\n" for number in range(20)))
    facts = described(train, "--label", "label", "--test", tmp_path / "test.tsv")
    assert facts["heldout"]["test"]["targets"] == {"label": {"0": 10, "10": 10}}


FASTTEXT = '__label__a __label__b one, "two"\n__label__b\tx__label__y\nthree __label__a four\n\nfive\n'


@pytest.mark.parametrize("columns", [(), ("label", "text"), ("text", "label"), ("text",)])
def test_fasttexts_labels_stand_anywhere_in_a_line(write, columns):
    found = pairs(write(FASTTEXT, "rows.train"), Layout(columns=columns))
    assert found == [
        ['one, "two"', '["a", "b"]'],
        ["x__label__y", '["b"]'],
        ["three four", '["a"]'],
        ["five", ""],
    ]
    assert isinstance(found[0][1], ListCell)


@pytest.mark.parametrize("header", ["", "label{0}text\n"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_with_prefixed_labels_is_not_taken_for_fasttext(write, header, delimiter):
    path = write((header + "__label__a{0}one two\n" * 3).format(delimiter))
    assert read_table(path, NAMES, Layout(columns=("label", "text"))).column("text") == ["one two"] * 3


@pytest.mark.parametrize("lines", [True, False])
def test_json_takes_an_encoding_and_gzip(write, lines):
    path = write(gzip.compress(FRAME.to_json(orient="records", lines=lines).encode("utf-16")), "rows.json.gz")
    with pytest.raises(UserError, match="--encoding"):
        pairs(path)
    assert pairs(path, Layout(encoding="utf-16")) == ROWS


@pytest.mark.parametrize("delimiter", "@,")
def test_a_label_file_takes_the_encoding_and_a_delimiter_that_it_has(write, described, delimiter):
    train = write(FRAME.replace("a", "é").to_csv(sep="@").encode("cp1252"))
    test = write("id@text\n7@one\n8@two\n", "test.csv")
    gold = write(f"7{delimiter}é\n8{delimiter}b\n".encode("cp1252"), "gold.csv")
    flags = ["--test", test, "--test-labels", gold, "--encoding", "cp1252", "--delimiter", "@"]
    facts = described(train, "--label", "label", *flags)
    assert facts["heldout"]["test"]["targets"] == {"label": {"é": 1, "b": 1}}
