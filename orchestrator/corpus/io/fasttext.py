"""Reading fastText's format: a row a line, in which each word that starts with `__label__` is a label."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from orchestrator.corpus.io.grid import Grid, Layout, Record, filled_rows
from orchestrator.corpus.io.headers import TEXT_NAMES, column_key
from orchestrator.corpus.io.values import cell_text

PREFIX = "__label__"
# fastText parts words at ASCII white space alone, and a label may stand anywhere in the line.
_LABEL = re.compile(rf"(?<!\S){PREFIX}(\S+)\s*", re.ASCII)
_JOINT = re.compile(f"[,;|]{PREFIX}")
_DELIMITER = re.compile('[,;|\t"]')


def is_fasttext(lines: Sequence[str], expected: Collection[str], layout: Layout) -> bool:
    """Not so a table whose label cells have the prefix: it has a header, or delimiters beside them."""
    if layout.delimiter not in (None, " ") or len(layout.columns) > 2:
        return False
    rows = [_split(line) for line in lines if line.strip()]
    fitting = [
        labels and "\t" not in text and not _DELIMITER.search("".join(labels)) for labels, text in rows
    ]
    labels, first = rows[0]
    named = set(map(column_key, _DELIMITER.split(first))) & set(map(column_key, expected))
    has_header = not labels and ("\t" in first or bool(named and _DELIMITER.search(first)))
    return 2 * sum(map(bool, fitting)) > len(rows) and not has_header


def read_fasttext(
    path: Path, lines: Iterable[str], first: str, expected: Collection[str], layout: Layout
) -> Grid:
    """`first` is the first line, which shows whether labels come before texts."""
    label, text = PREFIX if PREFIX in expected else "label", "text"
    if len(layout.columns) == 1:
        (text,) = layout.columns
    elif not layout.has_header:
        names = layout.columns or ("1", "2")
        in_order = names if first.lstrip().startswith(PREFIX) else names[::-1]
        label, text = sorted(in_order, key=lambda name: column_key(name) in TEXT_NAMES)
    notes = [f"{path.name}: read in fastText's format, as the columns {label} and {text}."]
    return Grid([label, text], filled_rows(path, _records(lines), notes), notes)


def _records(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        labels, text = _split(line)
        # fastText learns nothing from a line with no label, so it is no negative.
        yield Record(number, [cell_text(labels or None), text])


def _split(line: str) -> tuple[list[str], str]:
    labels = [label for word in _LABEL.findall(line) for label in _JOINT.split(word)]
    return labels, _LABEL.sub("", line).strip()
