"""The order in which several text columns are joined."""

from collections.abc import Sequence

import numpy as np

from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.io.values import prose

# About the 256 tokens that an encoder reads, in a language that its tokenizer knows less well than English.
WINDOW_CHARACTERS = 700
# Of the rows.
OFTEN = 0.05


def reading_order(columns: Sequence[str], table: Table) -> tuple[str, ...]:
    """As given, or the shortest first where the encoder would often not reach the end of a shorter one."""
    if len(columns) == 1:
        return tuple(columns)
    lengths = {name: np.array([len(prose(cell)) for cell in table.column(name)]) for name in columns}
    if np.mean(sum(lengths.values()) > WINDOW_CHARACTERS) < OFTEN:
        return tuple(columns)
    return tuple(sorted(columns, key=lambda name: (lengths[name].sum(), name)))
