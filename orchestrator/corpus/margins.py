"""What a spreadsheet leaves beside and below a table: cells under no name, and a row of totals."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from pathlib import Path

from orchestrator.corpus.grid import Grid, Record, Tally
from orchestrator.corpus.wording import counted, quoted

ROWS_NAMED = 20
# pandas calls a column with no name `Unnamed: 2`, and writes that back.
_NO_NAME = re.compile(r"\s*|Unnamed: \d+")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?\d[\d.,% ]*|=.*")


def noting_spills(path: Path, grid: Grid, rows: Iterable[Record]) -> Iterator[Record]:
    """A text with an unquoted delimiter runs on into the next column. A nameless first one is an index."""
    nameless = [bool(_NO_NAME.fullmatch(name)) for name in grid.header]
    places = [place for place in dropwhile(nameless.__getitem__, range(len(nameless))) if nameless[place]]
    spilt = Tally(ROWS_NAMED)
    for row in rows:
        if places and not row.fault and any(row.cells[place].strip() for place in places):
            spilt.add(row.line)
        yield row
    if spilt.count:
        grid.notes.append(
            f"{path.name}: a column with no name is filled in {counted(spilt.count, 'row')} ({grid.unit} "
            f"{spilt}). If a text was cut there at a delimiter, join it again and put quotes around it."
        )


def without_total(path: Path, grid: Grid) -> Iterator[Record]:
    """A last row of the word Total and figures would be a text, and its sums would be classes."""
    last = None
    for row in grid.rows:
        if last is not None:
            yield last
        last = row
    if last is None:
        return
    word, *figures = [cell.strip() for cell in last.cells if cell.strip()] or [""]
    # A text may be this word, with the label 0 or 1.
    labelled = figures and set(figures) <= {"0", "1"}
    if _TOTAL.fullmatch(word) and all(map(_FIGURE.fullmatch, figures)) and not labelled:
        grid.notes.append(f"{path.name}: skipped {grid.unit} {last.line}, which is a {quoted(word)} row.")
    else:
        yield last
