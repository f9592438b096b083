"""The rows that `suggest` picks from. Only the most uncertain are held, however many there are."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from orchestrator.corpus.cleaning import clean
from orchestrator.corpus.copies import EMPTY, text_keys
from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.labels.cells import BLANKS
from orchestrator.errors import UserError
from orchestrator.serving.columns import Described
from orchestrator.serving.suggesting import RIVALS, uncertainty, worth_labelling
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import label_key
from orchestrator.voting.votes import Vote

Row = TypeVar("Row")

# Picking takes time in proportion to its square.
MOST_SUGGESTIONS = 20_000
REASONS = {
    "labelled": "with a label already",
    "empty": "with no text",
    "known": "with the text of a training or held-out row",
    "repeated": "with the text of an earlier row",
}


class Pool(Generic[Row]):
    def __init__(
        self,
        model: Described,
        count: int,
        sweep: Sweep | None,
        header: Sequence[str] = (),
        table: Iterable[Sequence[str]] = (),
    ) -> None:
        """`table` is read only as far as a row with no label."""
        if not 0 < count <= MOST_SUGGESTIONS:
            raise UserError(f"Ask for 1 to {MOST_SUGGESTIONS:,} rows, not {count:,}.")
        self._model, self._count, self.left_out = model, count, Counter[str]()
        targets = model.targets
        names = [name for each in model.table.label_cells for name in (each.column, *each.columns) if name]
        names += (target.name for target in targets.scored)
        self._labels = [at for at, name in enumerate(header) if column_key(name) in map(column_key, names)]
        missing = (label_key(cell) for each in model.table.label_cells for cell in each.missing)
        self._blanks = {"", "[]", *BLANKS, *missing} - {
            label_key(label) for each in targets for label in each.labels
        }
        # Labels on every row are another model's, or are held back for a simulation.
        self._ignores_labels = bool(self._labels) and all(map(self._is_labelled, table))
        known = filter(None, (sweep.learnable, sweep.spare, *sweep.heldout().values())) if sweep else ()
        self._known = {key for rows in known for key in self._keys(rows.texts)}
        self._met: set[int] = set()
        self._rows: list[tuple[Row, str]] = []
        self._probabilities = np.empty((0, targets.label_count))

    def unlabelled(self, rows: Sequence[tuple[Row, str, Sequence[str]]]) -> list[tuple[Row, str]]:
        """Those that are worth running the model on. Each comes with its text and its cells."""
        kept, keys = [], self._keys(text for _, text, _ in rows)
        for (row, text, cells), key in zip(rows, keys, strict=True):
            labelled = not self._ignores_labels and self._is_labelled(cells)
            reasons = labelled, key == EMPTY, key in self._known, key in self._met
            if reason := next((name for name, holds in zip(REASONS, reasons, strict=True) if holds), None):
                self.left_out[reason] += 1
            else:
                kept.append((row, text))
            self._met.add(key)
        return kept

    def add(self, rows: Sequence[tuple[Row, str]], vote: Vote) -> None:
        assert vote.probabilities is not None
        every, probabilities = [*self._rows, *rows], np.vstack([self._probabilities, vote.probabilities])
        order = np.argsort(-uncertainty(self._model.targets, probabilities), kind="stable")
        kept = order[: RIVALS * self._count]
        self._rows, self._probabilities = [every[at] for at in kept], probabilities[kept]

    def best(self) -> list[Row]:
        texts = clean([text for _, text in self._rows], self._model.cleaning)
        picked = worth_labelling(self._model.targets, texts, self._probabilities, self._count)
        return [self._rows[at][0] for at in picked]

    def notes(self) -> list[str]:
        counts = ", ".join(
            f"{self.left_out[key]:,} {why}" for key, why in REASONS.items() if self.left_out[key]
        )
        every = "Every row has a label already, so the labels were ignored."
        return [every] * self._ignores_labels + [f"Rows left out: {counts}."] * bool(counts)

    def _keys(self, texts: Iterable[str]) -> list[int]:
        # A suggested text may come back with the apostrophe that kept it from being a formula.
        return list(text_keys([text.removeprefix("'") for text in texts], self._model.cleaning).tolist())

    def _is_labelled(self, cells: Sequence[str]) -> bool:
        return any(label_key(cells[at]) not in self._blanks for at in self._labels)
