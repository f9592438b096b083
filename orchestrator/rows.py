"""A corpus as the readers hand it over."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from orchestrator.targets import Indices, Mask, Matrix, Targets

# Between a row's text columns. It is Unicode's paragraph separator, which counts as white space.
COLUMN_BREAK = "\u2029"


def pair_texts(cells: Sequence[str]) -> str:
    """A row's text columns as one string that keeps them apart, for an encoder to read as a pair."""
    return (
        cells[0] if len(cells) == 1 else COLUMN_BREAK.join(cell.replace(COLUMN_BREAK, "\n") for cell in cells)
    )


def join_texts(cells: Sequence[str]) -> str:
    """A row's text columns as lines of one text, which is what a model of release 1 reads."""
    return cells[0] if len(cells) == 1 else "\n".join(cell for cell in cells if cell.strip())


@dataclass(frozen=True)
class Rows:
    ids: tuple[str, ...]
    # As the file has them: cleaning is applied on the way into a tokenizer.
    texts: tuple[str, ...]
    labels: Matrix
    # `labels` with a graded target's column replaced by its value from 0 to 1; None if there is no grade.
    soft_labels: Matrix | None = None
    # The group column's cells, of which an empty one is in no group; None if there is no such column.
    groups: tuple[str, ...] | None = None
    # Rows with one number share a fold. Found once, on the whole table, so that every part of it agrees.
    bundles: Indices | None = None
    # The fold column's cells; None where the folds are cut here.
    folds: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def labelled(self) -> Mask:
        """The rows that have a label for any target."""
        return np.asarray(~np.isnan(self.labels).all(axis=1))

    @property
    def fold_names(self) -> list[str]:
        """Numbers by their value, and then the others."""
        return sorted(set(self.folds or ()), key=lambda name: name.zfill(20) if name.isdecimal() else name)

    def take(self, indices: Indices | Mask | Sequence[int]) -> "Rows":
        """The rows at these positions, or where a mask is true."""
        given = np.asarray(indices)
        chosen = (np.flatnonzero(given) if given.dtype == bool else given).tolist()
        return Rows(
            tuple(self.ids[row] for row in chosen),
            tuple(self.texts[row] for row in chosen),
            self.labels[chosen],
            None if self.soft_labels is None else self.soft_labels[chosen],
            None if self.groups is None else tuple(self.groups[row] for row in chosen),
            None if self.bundles is None else self.bundles[chosen],
            None if self.folds is None else tuple(self.folds[row] for row in chosen),
        )


def joined(*parts: Rows) -> Rows:
    """Without their bundles and folds. Rows that have no grade take their hard labels for one."""
    groups = (rows.groups or ("",) * len(rows) for rows in parts)
    soft = [rows.labels if rows.soft_labels is None else rows.soft_labels for rows in parts]
    return Rows(
        tuple(chain.from_iterable(rows.ids for rows in parts)),
        tuple(chain.from_iterable(rows.texts for rows in parts)),
        np.concatenate([rows.labels for rows in parts]),
        np.concatenate(soft) if any(rows.soft_labels is not None for rows in parts) else None,
        tuple(chain.from_iterable(groups)) if any(rows.groups for rows in parts) else None,
    )


@dataclass(frozen=True)
class LabelCells:
    """How a table held one target's labels. The fields are a task file's, with every default decided."""

    target: str
    column: str | None = None
    columns: tuple[str, ...] = ()
    separator: str | None = None
    missing: tuple[str, ...] = ()
    blank: str | None = None
    # Where cells held numbers: the names that they stand for, and the first one's number.
    numbered: tuple[str, ...] = ()
    first_number: int = 0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "LabelCells":
        tuples: dict[str, Any] = {key: tuple(stored[key]) for key in ("columns", "missing", "numbered")}
        return cls(**stored | tuples)


@dataclass(frozen=True)
class TrainingTable:
    """What a saved model remembers of the table that it learnt from, to read and check new ones by."""

    id_column: str | None = None
    # For each column of the label matrix, the share of its labelled rows that are positive, and their count.
    label_shares: tuple[float, ...] = ()
    labelled_rows: tuple[int, ...] = ()
    label_cells: tuple[LabelCells, ...] = ()

    def with_labels(self, labels: Matrix) -> "TrainingTable":
        counts = np.count_nonzero(~np.isnan(labels), axis=0)
        shares = np.count_nonzero(labels == 1, axis=0) / np.maximum(counts, 1)
        return replace(self, label_shares=tuple(shares.tolist()), labelled_rows=tuple(counts.tolist()))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TrainingTable":
        shares, counts = (tuple(stored.get(key, ())) for key in ("label_shares", "labelled_rows"))
        cells = tuple(map(LabelCells.from_json, stored.get("label_cells", ())))
        return cls(stored.get("id_column"), shares, counts, cells)


@dataclass(frozen=True)
class CopyCounts:
    # Rows whose text an earlier row has.
    duplicates: int = 0
    # Different texts that are near-copies of an earlier one.
    near_copies: int = 0
    # Texts whose copies have different labels.
    conflicts: int = 0


@dataclass(frozen=True)
class Corpus:
    name: str
    targets: Targets
    train: Rows
    # A split may label each row for some targets only.
    heldout: dict[str, Rows] = field(default_factory=dict)
    # Names of steps in `corpus.cleaning`, in order.
    cleaning: tuple[str, ...] = ()
    # Copies, weak labels and the like: trained on, and never validated or scored.
    extra: Rows | None = None
    # What the user should know about what was read, a sentence each.
    notes: tuple[str, ...] = ()
    # In the order in which a row's text holds them.
    text_columns: tuple[str, ...] = ("text",)
    table: TrainingTable = TrainingTable()
    # The counts are of the training rows as they were read, before any were held out.
    copies: CopyCounts = CopyCounts()
    # Read as for a sweep that was begun in a workspace of format 1.
    as_format_1: bool = False
    # For each extra row, the id of the row that it stems from, or "". Emptied once `originals` are found.
    sources: tuple[str, ...] = ()
    # Pairs, as [2, count]: an extra row, and a training row that it would give away.
    originals: Indices | None = field(default=None, compare=False)

    @property
    def groups(self) -> tuple[str, ...] | None:
        return self.train.groups
