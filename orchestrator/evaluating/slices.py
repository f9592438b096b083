"""Parts of a labelled file: by a column's values, or by the texts' length."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from orchestrator.evaluating.labelled_file import LabelledFile
from orchestrator.metrics import Floats
from orchestrator.serving.explaining import WORD
from orchestrator.targets import Mask, label_key, unused

LENGTH = "length"
MOST_VALUES = 30
# A column of more different numbers than this is cut at its quartiles.
MOST_NUMBERS = 12


def slices_of(file: LabelledFile, by: Sequence[str]) -> dict[str, dict[str, Mask]]:
    """By column, then by value. A column that is called `length` goes before the texts' length."""
    found = {}
    for name in by:
        if name.casefold() == LENGTH and not file.table.find([name]):
            found[LENGTH] = _by_quartile(np.array([len(WORD.findall(t)) for t in file.rows.texts]), " words")
        else:
            found[name] = _by_value([cell.strip() for cell in compress(file.table.column(name), file.kept)])
    return found


def _by_value(cells: list[str]) -> dict[str, Mask]:
    keys = {cell: label_key(cell) for cell, _ in Counter(cells).most_common()}
    spelled = {key: cell for cell, key in reversed(keys.items())}
    column = pd.Series([spelled[keys[cell]] for cell in cells], dtype=object)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float)
    if len(spelled) > MOST_NUMBERS and (np.isfinite(numbers) | (column == "")).all():
        found = _by_quartile(numbers, "")
    else:
        commonest = column[column != ""].value_counts().index[:MOST_VALUES]
        found = {value: (column == value).to_numpy() for value in commonest}
        found[unused("(other)", found)] = (~column.isin([*commonest, ""])).to_numpy()
    found[unused("(empty)", found)] = (column == "").to_numpy()
    return {value: rows for value, rows in found.items() if rows.any()}


def _by_quartile(values: Floats, unit: str) -> dict[str, Mask]:
    edges = np.unique(np.nanquantile(values, [0.25, 0.5, 0.75, 1], method="lower"))
    found = {}
    for below, top in pairwise([-np.inf, *edges]):
        rows = (values > below) & (values <= top)
        ends = dict.fromkeys(f"{each:.15g}" for each in (values[rows].min(), top))
        found[" to ".join(ends) + unit] = rows
    return found
