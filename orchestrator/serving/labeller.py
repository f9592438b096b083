"""What a saved ensemble and its export have in common: from texts to a table of predictions."""

import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from orchestrator.corpus.cleaning import clean, is_paired, row_text
from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.values import field
from orchestrator.errors import UserError, counted
from orchestrator.metrics import Floats
from orchestrator.models.tokenization import Window, WindowTokenizer
from orchestrator.rows import COLUMN_BREAK
from orchestrator.serving.batching import Batcher
from orchestrator.serving.columns import Columns, Described, as_frame
from orchestrator.serving.explaining import supporting_words
from orchestrator.serving.outside import Outside, in_order
from orchestrator.voting.calibration import by_label, where_they_apply
from orchestrator.voting.votes import Vote

Texts: TypeAlias = Iterable[str | Sequence[str]] | pd.DataFrame

# The trunk's output for this many texts is held at once.
TEXTS_PER_PASS = 512
EXPLAINED_AT_ONCE = 16


class Labeller(ABC):
    manifest: Described
    # Those of the members with an encoder.
    tokenizers: Sequence[WindowTokenizer]

    def __init__(self) -> None:
        # Weakly, so that the weights are freed with the last reference to the model.
        own = weakref.proxy(self)
        self.batched = Batcher[Columns](lambda texts, columns: own.frame(texts, columns)[0])

    @abstractmethod
    def vote(
        self,
        texts: Sequence[str],
        advance: Callable[[int], None] = lambda _: None,
        outside: Outside | None = None,
        each_member: bool = False,
    ) -> Vote:
        """`advance` is called with how many more texts are done."""

    def probabilities(self, texts: Sequence[str]) -> Floats:
        found = self.vote(texts).probabilities
        assert found is not None
        return found

    def frame(
        self,
        texts: Sequence[str],
        columns: Columns = Columns(),
        advance: Callable[[int], None] = lambda _: None,
        outside: Outside | None = None,
    ) -> tuple[pd.DataFrame, Vote]:
        """The columns of `predict`, less the input's."""
        columns.check(self.manifest)
        vote = self.vote(
            texts, (lambda _: None) if columns.explain else advance, outside, columns.each_member
        )
        words = self._words(texts, vote, columns.ungated, advance) if columns.explain else None
        return as_frame(self.manifest, vote, columns, words), vote

    def predict(
        self,
        texts: Texts,
        ungated: bool = False,
        outside: Mapping[str, pd.DataFrame | Iterable[object]] | None = None,
        each_member: bool = False,
        probabilities: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        listed, index = self.texts_of(texts)
        targets = self.manifest.targets
        given = {name: in_order(name, each, targets, len(listed)) for name, each in (outside or {}).items()}
        columns = Columns(ungated, each_member, probabilities, explain)
        frame = self.frame(listed, columns, outside=given)[0] if given else self.batched(listed, columns)
        return frame.set_axis(index)

    def texts_of(self, texts: Texts) -> tuple[list[str], pd.Index]:
        """A string for each row, and the rows' index."""
        if isinstance(texts, pd.DataFrame):
            texts = self._cells_of(texts)
        listed = [self._text_of(*each) for each in enumerate([texts] if isinstance(texts, str) else texts)]
        return listed, texts.index if isinstance(texts, pd.Series) else pd.RangeIndex(len(listed))

    def count_cut(self, texts: Sequence[str]) -> Counter[Window]:
        """The texts that some member reads only a part of, by the narrowest window that cuts each."""
        left, counts = clean(texts, self.manifest.cleaning), Counter[Window]()
        for tokenizer in sorted(self.tokenizers, key=lambda each: each.window.max_tokens):
            whole = [text for text, row in zip(left, tokenizer(left), strict=True) if not row.cut]
            counts[tokenizer.window] += len(left) - len(whole)
            left = whole
        return +counts

    def _words(
        self, texts: Sequence[str], vote: Vote, ungated: bool, advance: Callable[[int], None]
    ) -> list[dict[int, list[str]]]:
        """For each text, by the column of each label that it is given."""
        assert vote.probabilities is not None
        targets, found = self.manifest.targets, []
        blocks = [each.per_label(vote.decisions[:, targets.columns(each)]) for each in targets.scored]
        given = np.hstack(blocks) if ungated else by_label(targets, vote.decisions)

        def score(shorter: list[str], _: list[int]) -> Floats:
            return where_they_apply(targets, self.probabilities(shorter))

        for start in range(0, len(texts), EXPLAINED_AT_ONCE):
            some = slice(start, start + EXPLAINED_AT_ONCE)
            labels = [np.flatnonzero(row == 1).tolist() for row in given[some]]
            claims = [[(column, True) for column in own] for own in labels]
            whole = where_they_apply(targets, vote.probabilities[some])
            words = supporting_words(texts[some], whole, claims, score)
            found += [dict(zip(*own, strict=True)) for own in zip(labels, words, strict=True)]
            advance(len(labels))
        return found

    def _text_of(self, place: int, item: object) -> str:
        columns, steps = self.manifest.text_columns, self.manifest.cleaning
        if isinstance(item, str) and not is_paired(steps):
            return item
        split = item.split(COLUMN_BREAK) if isinstance(item, str) else item
        cells: Sequence[Any] = split if isinstance(split, list | tuple) else [split]
        for cell in cells:
            if not isinstance(cell, str):
                verb = "is" if cell is item else "has"
                raise UserError(
                    f"Item {place} {verb} {cell!r}, not a text. Give an empty string for a missing one."
                )
        if len(cells) != len(columns):
            raise UserError(
                f"Item {place} has {counted(len(cells), 'text')}, and the model reads {', '.join(columns)}. "
                "Give a DataFrame with those columns, or a tuple for each row with a text for each."
            )
        return row_text(cells, steps)

    def _passes(self, texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
        """Some of the rows at a time, with their cleaned texts."""
        # By length, so that batches need little padding; then by text, so that the rows' order has no effect.
        order = sorted(range(len(texts)), key=lambda row: (len(texts[row]), texts[row]))
        for start in range(0, len(order), TEXTS_PER_PASS):
            rows = order[start : start + TEXTS_PER_PASS]
            yield rows, clean([texts[row] for row in rows], self.manifest.cleaning)

    def _cells_of(self, frame: pd.DataFrame) -> pd.Series:
        frame = with_fields(frame, self.manifest.text_columns)
        columns = {column_key(str(name)): column for name, column in frame.items()}
        if missing := [name for name in self.manifest.text_columns if column_key(name) not in columns]:
            instead = "a tuple for each row" if is_paired(self.manifest.cleaning) else "the texts alone"
            raise UserError(f"The DataFrame has no column {missing[0]!r}. Add it, or give {instead}.")
        cells = (columns[column_key(name)].astype("str").fillna("") for name in self.manifest.text_columns)
        return pd.Series(list(zip(*cells, strict=True)), index=frame.index, dtype=object)


def with_fields(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """With a column for each name, such as `data.text`, that is a field of the frame's dicts."""
    for name in names:
        if "." in name and name not in frame.columns:
            values = [field(row, name) for row in frame.to_dict("records")]
            if any(value is not None for value in values):
                frame = frame.assign(**{name: values})
    return frame
