"""Holding rows by column, since a list for each row would take more memory than a short row's text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

ROWS_PER_BLOCK = 1024


class Columns(Sequence[list[str]]):
    """A sequence of rows."""

    def __init__(self, rows: Iterable[Sequence[str]], width: int) -> None:
        self.columns: list[list[str]] = [[] for _ in range(width)]
        self._count, unread = 0, iter(rows)
        while block := list(islice(unread, ROWS_PER_BLOCK)):
            self._count += len(block)
            for column, cells in zip(self.columns, zip(*block, strict=True), strict=True):
                # Equal cells, such as labels, become one object. A typed cell may equal a plain one.
                shared: dict[str, str] = {}
                column += [shared.setdefault(cell, cell) if type(cell) is str else cell for cell in cells]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(self._count)[row]]
        return [column[row] for column in self.columns]

    def __iter__(self) -> Iterator[list[str]]:
        return map(list, zip(*self.columns, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
