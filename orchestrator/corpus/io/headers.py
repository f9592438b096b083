"""Finding a table inside its file: the header, stray cells beside it, and a row of totals below."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from orchestrator.corpus.io.grid import Grid, Layout, Occurrences, Record
from orchestrator.errors import UserError, counted, quoted

HEADER_WITHIN = 50
TEXT_NAMES = ("text", "tweet", "paragraph", "body", "sentence", "comment", "message", "content", "review")
ID_NAMES = ("id", "par_id", "tweet_id", "row_id", "uid")

ROWS_NAMED = 20
# pandas calls a column with no name `Unnamed: 2`, and writes that back.
_NO_NAME = re.compile(r"\s*|Unnamed: \d+")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?\d[\d.,% ]*|=.*")


class HeaderCandidate(NamedTuple):
    # The higher, the likelier a header.
    rank: tuple[int, ...]
    record: Record


def column_key(name: str) -> str:
    """What is left of a column's name without case and padding."""
    return "_".join(name.split()).casefold()


def header_by_names(
    top: Sequence[Record], keys: set[str], plain_text: bool = False
) -> HeaderCandidate | None:
    """The row that holds most of the expected `keys`."""
    found = []
    for index, record in enumerate(top):
        matches = len(keys & set(map(column_key, record.cells)))
        if not matches:
            continue
        # One familiar word may be a row's text, so the lines above must look like titles.
        # A text file's empty lines part paragraphs, and set no header apart.
        set_apart = not index or not (top[index - 1].filled or plain_text)
        if matches > 1 or set_apart or all(above.filled < record.filled for above in top[:index]):
            found.append(HeaderCandidate((matches, record.filled > 1, -index, record.filled), record))
    return max(found, key=lambda candidate: candidate.rank, default=None)


def header_by_shape(top: Sequence[Record]) -> Record | None:
    """The first row that is as wide as most, if they have several columns."""
    width, _ = usual_width(top)
    wide = [record for record in top if record.filled and len(record.cells) == width > 1]
    # A spreadsheet pads a title to the table's width.
    return next((record for record in wide if record.filled > 1 or width == 2), wide[0] if wide else None)


def usual_width(top: Sequence[Record]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    widths = Counter(len(record.cells) for record in top if record.filled)
    if not widths:
        return 0, 0.0
    [(width, rows)] = widths.most_common(1)
    return width, rows / (widths.total() + sum(bool(record.fault) for record in top))


def repeats_names(cells: Sequence[str], names: Collection[str]) -> bool:
    """Whether a first row is a header after all, as a test file's may be where the training file has none."""
    found, given = {column_key(cell) for cell in cells if cell.strip()}, set(map(column_key, names))
    return bool(given) and found <= given and len(found) >= min(2, len(given))


def given_names(path: Path, width: int, layout: Layout) -> list[str]:
    """For a file with no header."""
    if layout.columns and len(layout.columns) != width:
        raise UserError(
            f"{path} has {counted(width, 'column')}, but --columns names {len(layout.columns)} "
            f"({', '.join(layout.columns)}). Name each column, in order, or give the character between "
            "them with --delimiter."
        )
    return list(layout.columns or map(str, range(1, width + 1)))


def title_notes(path: Path, titles: Sequence[str], header: int, unit: str) -> list[str]:
    if not titles:
        return []
    return [
        f"{path.name}: the header is on {unit} {header}; skipped {counted(len(titles), unit)} "
        f"above it, starting with {quoted(titles[0])}."
    ]


def noting_spills(path: Path, grid: Grid, rows: Iterable[Record]) -> Iterator[Record]:
    """A text with an unquoted delimiter runs on into the next column. A nameless first one is an index."""
    nameless = [bool(_NO_NAME.fullmatch(name)) for name in grid.header]
    indices = [index for index in dropwhile(nameless.__getitem__, range(len(nameless))) if nameless[index]]
    spilt = Occurrences(ROWS_NAMED)
    for row in rows:
        if indices and not row.fault and any(row.cells[index].strip() for index in indices):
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
