"""The file that `predict` writes: its rows, its formats, and how an earlier one is recognised.

CSV and xlsx are written so that a spreadsheet finds no formula in them.
"""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from orchestrator.cli.outside_files import OutsideFile
from orchestrator.corpus.io.formats import PARQUET, UNSUPPORTED, open_grid
from orchestrator.corpus.io.grid import PLAIN, Layout
from orchestrator.corpus.io.texts import TextFile, TextRow
from orchestrator.errors import UserError
from orchestrator.models.tokenization import Window
from orchestrator.serving.columns import Columns
from orchestrator.serving.label_shift import LabelCounter
from orchestrator.serving.labeller import Labeller
from orchestrator.targets import unused

JSON_LINES, XLSX = (".jsonl", ".ndjson"), ".xlsx"
ROWS_TO_JUDGE = 100
SHARE = re.compile(r"(0(\.\d+)?|1(\.0)?)?")

# A signed number, such as the label -1, is no formula and stays as it is.
# Some programs trim a cell first, and some take the full-width signs for the plain ones.
FORMULA = r"(?![-+](?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\Z)(?:[\t\r]|\s*[=+\-@＝＋－＠])"
# Without brackets, `|` or `!`, an id calls no function and no program, and a join needs it unchanged.
FORMULA_IN_ID = r"(?![\w@.+-]+\Z)" + FORMULA
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# xlsx spells what XML cannot hold as _xHHHH_, and so too the start of a text that looks like that.
NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class LabelledRows:
    def __init__(
        self,
        file: TextFile,
        ensemble: Labeller,
        columns: Columns,
        outside: Sequence[OutsideFile] = (),
    ) -> None:
        self._file, self._ensemble, self._columns, self._outside = file, ensemble, columns, outside
        self.counter = LabelCounter(ensemble.manifest.targets, ensemble.manifest.table)
        self.cut = Counter[Window]()
        voted = self._vote([], lambda _: None).columns
        self._names = _input_names(file, voted)
        self.header = [*self._names, *voted]
        # The input columns that go by another name in the output.
        self.renamed = [
            (old, new)
            for old, new in zip([file.id_name, *file.kept_names], self._names, strict=True)
            if old != new
        ]

    def frames(self, advance: Callable[[int], None]) -> Iterator[pd.DataFrame]:
        for batch in self._file.batches():
            given = pd.DataFrame([[row.id, *row.kept] for row in batch], columns=self._names, dtype="str")
            whole = {index: row for index, row in enumerate(batch) if row.text is not None}
            voted = self._vote(list(whole.values()), advance).set_axis(list(whole))
            advance(len(batch) - len(whole))
            yield given.join(voted)

    def _vote(self, rows: list[TextRow], advance: Callable[[int], None]) -> pd.DataFrame:
        texts, keys = [row.text or "" for row in rows], [(row.id, row.text or "") for row in rows]
        outside = {each.name: each.answers(keys) for each in self._outside}
        frame, vote = self._ensemble.frame(texts, self._columns, advance, outside)
        self.counter.add(vote.decisions)
        self.cut += self._ensemble.count_cut(texts)
        return frame


def check_suffix(path: Path) -> None:
    if path.suffix.lower() in (".tsv", ".json", ".xlsm", *UNSUPPORTED):
        raise UserError(
            f"Tables are written as .csv, .xlsx, .jsonl or .parquet. Give -o {path.with_suffix('.csv')}."
        )


def check_sheet(path: Path, header: Sequence[str], count: int, copied: Iterable[Sequence[str]]) -> None:
    """Before the long work. `copied` has each row's first cells, which are those from the input."""
    remedy = f"Give -o {path.with_suffix('.csv')}, or a .parquet or .jsonl file"
    for found, most, what in ((count, SHEET_ROWS - 1, "rows"), (len(header), SHEET_COLUMNS, "columns")):
        if found > most:
            raise UserError(f"The output has {found:,} {what}, and a worksheet holds {most:,}. {remedy}.")
    for number, cells in enumerate(copied, 1):
        for name, cell in zip(header, cells, strict=False):
            # Excel counts an emoji as two, and openpyxl cuts a longer cell in silence.
            if len(_escaped(cell).encode("utf-16-le")) > 2 * CELL_CHARACTERS:
                raise UserError(
                    f"In row {number:,}, {name!r} is longer than the {CELL_CHARACTERS:,} characters that a "
                    f"worksheet's cell holds. {remedy}, or do not keep that column."
                )


def write_predictions(frames: Iterable[pd.DataFrame], path: Path, id_name: str | None = None) -> int:
    """Writes parts of one table as they come. Returns how many cells got an apostrophe to keep them text."""
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        _write_parquet(frames, path)
    elif suffix in JSON_LINES:
        _write_json_lines(frames, path)
    elif suffix == XLSX:
        write_xlsx(frames, path)
    else:
        return write_csv(frames, path, id_name)
    return 0


def apostrophe_note(cells: int) -> list[str]:
    note = (
        f"Cells that a spreadsheet would run as a formula got an apostrophe in front: {cells:,}. "
        "In .xlsx, .jsonl and .parquet none needs one."
    )
    return [note] * bool(cells)


def holds_predictions(path: Path, points: Collection[str] = ()) -> bool:
    """Whether a file ends in label columns and then their vote shares, as any model's output does.

    Their probabilities and words may follow, and the operating points that are named.
    """
    is_csv = path.suffix.lower() not in (*PARQUET, *JSON_LINES, XLSX)
    try:
        grid = open_grid(path, ["id"], Layout(multiline=True, delimiter=",") if is_csv else PLAIN)
        header = [name.removeprefix("'") for name in grid.header]
        while header and (header[-1] in points or _is_further_column(header)):
            header.pop()
        if not (shares := _share_columns(header)):
            return False
        rows = [row.cells[: len(header)] for row in islice(grid.rows, ROWS_TO_JUDGE)]
    except UserError:
        return False
    flags = [header.index(label) for name, label in shares.items() if name == f"{label}_share"]
    # A workbook that has been given more sheets is noted, and is no longer ours alone.
    return not any("--sheet" in note for note in grid.notes) and all(
        all(map(SHARE.fullmatch, cells[-len(shares) :])) and all(cells[at] in ("0", "1", "") for at in flags)
        for cells in rows
    )


def write_csv(frames: Iterable[pd.DataFrame], path: Path, id_name: str | None = None) -> int:
    """By default the first column holds ids. Returns how many cells got an apostrophe to keep them text."""
    changed = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            if number == 0:
                header, changed = _as_text(pd.Series(frame.columns, dtype="str"), FORMULA)
                _append(header.to_frame().T, file)
            safe = frame.copy()
            for name in frame.select_dtypes("str"):
                safe[name], more = _as_text(
                    frame[name], FORMULA_IN_ID if name == (id_name or frame.columns[0]) else FORMULA
                )
                changed += more
            _append(safe, file)
    return changed


def write_xlsx(frames: Iterable[pd.DataFrame], path: Path) -> None:
    # Imported here because it is slow to import, and most outputs are CSV.
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, _escaped(value))
        # Left alone, `=1` would be a formula and `#N/A` an error.
        text.data_type = "s"
        return text if value else None

    try:
        for number, frame in enumerate(frames):
            if number == 0:
                # openpyxl keeps the rows in a temporary file, which a kill must not leave out of our reach.
                with _temporary_files_in(path.parent):
                    sheet.append(list(map(cell, frame.columns)))
            for row in plain_rows(frame):
                sheet.append(list(map(cell, row)))
    finally:
        sheet.close()
    book.save(path)


def plain_rows(frame: pd.DataFrame) -> list[list[Any]]:
    """Of Python's own values, with None for what is missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())


def _input_names(file: TextFile, voted: Collection[str]) -> list[str]:
    """The vote's columns keep their names, since scripts rely on them."""
    names = [unused(file.id_name, voted)]
    taken = {*voted, *names}
    for name in file.kept_names:
        names.append(unused(f"input_{name}", {*taken, *file.kept_names}) if name in taken else name)
        taken.add(names[-1])
    return names


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with ExitStack() as opened:
        writer = None
        for frame in frames:
            table = pa.Table.from_pandas(frame, writer and writer.schema, preserve_index=False)
            writer = writer or opened.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _write_json_lines(frames: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for frame in frames:
            names = frame.columns.tolist()
            for row in plain_rows(frame):
                file.write(json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) + "\n")


def _is_further_column(header: Sequence[str]) -> bool:
    """Whether the last one holds the probability or the words of an earlier one."""
    *earlier, name = header
    if name.endswith("_words"):
        # A multi-label target has no column of its own.
        return name.removesuffix("_words") in earlier or any(each.endswith("_share") for each in earlier)
    return any(
        f"{name[: at.start()]}_share{name[at.end() :]}" in earlier for at in re.finditer("_probability", name)
    )


def _share_columns(header: Sequence[str]) -> dict[str, str]:
    """From each to its label column. Empty unless they end the header, after an id and just those columns."""
    names, shares = set(header), {}
    for name in reversed(header):
        starts = (name[: found.start()] for found in re.finditer(r"_share(?=_|\Z)", name))
        if (label := next((start for start in starts if start in names), None)) is None:
            break
        shares[name] = label
    labels = list(dict.fromkeys(reversed(shares.values())))
    first = len(header) - len(shares) - len(labels)
    return shares if first > 0 and list(header[first : first + len(labels)]) == labels else {}


def _append(frame: pd.DataFrame, file: TextIO) -> None:
    # With any other line end, a lone carriage return in a cell is left unquoted and splits its row.
    frame.to_csv(file, index=False, header=False, lineterminator="\r\n")


def _as_text(cells: pd.Series, formula: str) -> tuple[pd.Series, int]:
    # Python's own expressions: Arrow's have no look-ahead.
    formulas = cells.astype(object).str.match(formula, na=False).astype(bool)
    return cells.mask(formulas, "'" + cells), int(formulas.sum())


def _escaped(text: str) -> str:
    return NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual
