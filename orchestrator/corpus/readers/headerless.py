"""Corpus files that have no header but are known by their shape, so that any command can read them."""

import re
from collections.abc import Sequence

PCL_COLUMNS = ("par_id", "art_id", "keyword", "country", "text", "grade")
_PCL_ROW = re.compile(r"(?:t_)?\d+\t@@\d+\t")


def pcl_disclaimer_length(lines: Sequence[str]) -> int:
    """Copies circulate with and without the lines that the distributed files start with."""
    if not (lines[0].startswith("--") and "DISCLAIMER" in lines[0]):
        return 0
    return next((index for index, line in enumerate(lines[:4]) if "\t" in line), 4)


def known_layout(lines: Sequence[str]) -> tuple[Sequence[str], int] | None:
    """The names of the columns, and the number of lines above the first row."""
    skip = pcl_disclaimer_length(lines)
    if skip < len(lines) and _PCL_ROW.match(lines[skip]) and lines[skip].count("\t") in (4, 5):
        return PCL_COLUMNS[: lines[skip].count("\t") + 1], skip
    return None
