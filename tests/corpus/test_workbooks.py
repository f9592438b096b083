import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from orchestrator.corpus.io.grid import Layout
from orchestrator.corpus.io.reading import read_table
from orchestrator.errors import UserError
from tests.corpus.reading import read_texts

NAMES = ["id", "text", "label"]
ROWS = [["text", "label"], ["a", "x"], ["b", "y"]]


@pytest.fixture
def write(tmp_path):
    def write(rows=None, edit=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        for title, lines in ({"Tickets": rows} if rows else sheets).items():
            sheet = book.create_sheet(title)
            for line in lines:
                sheet.append(line)
        edit(book)
        book.save(tmp_path / "rows.xlsx")
        return tmp_path / "rows.xlsx"

    return write


def rewrite(path, *changes):
    """For what other programs store and openpyxl does not."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in changes:
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return path


def test_cells_are_read_as_they_were_typed(write):
    cells = [
        ("007", "007"),
        ("1234567890123456789", "1234567890123456789"),
        ("NULL", "NULL"),
        (1.0, "1"),
        (-1, "-1"),
        (0.1 + 0.2, "0.3"),
        (True, "TRUE"),
        (date(2024, 2, 1), "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "2024-02-01 09:30:00"),
        ("two_x000D_\nlines", "two\nlines"),
        (None, ""),
    ]
    table = read_table(write([["id", "text"], *([row, cell] for row, (cell, _) in enumerate(cells))]), NAMES)
    assert (table.column("text"), table.notes) == ([text for _, text in cells], [])


def test_a_number_keeps_its_zeros_and_its_digits(write):
    def pad(book):
        book["Tickets"]["A2"].number_format = "000"

    path = write([["id", "text"], [7, "a"], [88, "b"], [1.23456789012346e18, "c"]], pad)
    table = read_table(rewrite(path, ("<v>88</v>", "<v>1234567890123456789</v>")), NAMES)
    assert table.column("id") == ["007", "1234567890123456789", "1234567890123460000"]
    assert "1 number of over 15 digits" in table.notes[0] and "(A4)" in table.notes[0]


@pytest.mark.parametrize("expected", [NAMES, []])
def test_titles_empty_rows_and_a_margin(write, expected):
    rows = [["March"], [], [None, "Text ", "Label"], [None, "a", "x"], [], [None, "b"], [None, "c", "y"]]
    table = read_table(write(rows), expected)
    assert (table.column("text"), table.column("label")) == (["a", "b", "c"], ["x", "", "y"])
    assert str(table.places[1]).endswith("rows.xlsx, row 6")
    assert "the header is on row 3" in table.notes[0] and "skipped 1 row with no cell" in table.notes[1]


def test_a_wrong_stored_size_loses_no_row(write):
    assert read_table(rewrite(write(ROWS), ('ref="A1:B3"', 'ref="A1:A1"')), NAMES).rows == ROWS[1:]


def test_a_remark_beside_the_table_is_reported(write):
    table = read_table(write([*ROWS, ["c", "x", None, "check this"]]), NAMES)
    assert table.rows[-1] == ["c", "x"] and "not read, in 1 row (4)" in table.notes[0]


def test_no_header(write):
    assert read_table(write(ROWS[1:]), layout=Layout(headerless=True)).column("2") == ["x", "y"]
    assert read_table(write(ROWS), layout=Layout(columns=("text", "label"))).rows == ROWS[1:]
    assert read_texts(write([["first one"], [], ["last"]]), None, None).texts == ("first one", "", "last")


def test_the_only_sheet_with_the_columns_is_read_and_named(write):
    table = read_table(write(About=[["Made in March"]], Labels=[["label"], ["x"]], Data=ROWS), NAMES)
    assert table.rows == ROWS[1:] and "read the sheet 'Data', not 'About', 'Labels'" in table.notes[0]


def test_between_like_sheets_the_user_chooses(write):
    path = write(Old=[["id", *ROWS[0]], [1, "c", "z"]], New=ROWS)
    with pytest.raises(UserError, match=r"several sheets: 'Old', 'New'.*--sheet"):
        read_table(path, NAMES)
    assert read_table(path, NAMES, Layout(sheet="new")).rows == ROWS[1:]
    with pytest.raises(UserError, match=r"no sheet 'Nev'\. Did you mean 'New'"):
        read_table(path, NAMES, Layout(sheet="Nev"))


def test_a_formula_gives_its_saved_result(write):
    path = rewrite(
        write([*ROWS, ["c", "=B2"], ["d", "y"], ["e", "=B9"]]),
        ("><f>B2</f><v />", ' t="str"><f>B2</f><v>x</v>'),
        ("><f>B9</f><v />", ' t="str"><f>B9</f><v></v>'),
    )
    table = read_table(path, NAMES)
    assert (table.column("label"), table.notes) == (["x", "y", "x", "y", ""], [])


def test_a_text_that_was_stored_as_a_formula_is_kept_and_reported(write):
    table = read_table(write([*ROWS, ["=) thanks", "#N/A"]]), NAMES)
    assert table.rows[-1] == ["=) thanks", "#N/A"]
    assert "1 formula with no saved result" in table.notes[0] and "(B4)" in table.notes[1]


def test_a_column_that_was_never_computed_is_refused(write):
    with pytest.raises(UserError, match="'label' holds formulas whose results were never saved"):
        read_table(write([ROWS[0], ["a", "=LEN(A2)"], ["b", "=LEN(A3)"]]), NAMES)


def test_a_damaged_sheet_is_named(write):
    with pytest.raises(UserError, match=r"Cannot read .* as xlsx"):
        read_table(rewrite(write(ROWS), ("</sheetData>", "")), NAMES)


def test_a_merged_value_fills_its_range(write):
    rows = [
        ["Export"],
        ["thread", "text", "label"],
        ["t1", "a", "x"],
        [None, "b"],
        [],
        ["May"],
        [None, "c", "y"],
    ]

    def merge(book):
        for cells in ("A1:C1", "A3:A5", "C3:C4", "A6:C6"):
            book["Tickets"].merge_cells(cells)

    table = read_table(write(rows, merge), NAMES)
    assert table.rows == [["t1", "a", "x"], ["t1", "b", "x"], ["May", "", ""], ["", "c", "y"]]
    assert "value was also read in 1 row that it spans (4)" in table.notes[-2]
