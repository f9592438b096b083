"""What a saved ensemble and its export have in common: from texts to a table of labels and vote shares."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from orchestrator.corpus.cleaning import clean, is_paired, row_text
from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.values import field
from orchestrator.errors import UserError, counted
from orchestrator.models.tokenization import Window, WindowTokenizer
from orchestrator.rows import COLUMN_BREAK
from orchestrator.targets import Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.votes import Vote, gate

SHARE_DIGITS = 4

# The trunk's output for this many texts is held at once.
TEXTS_PER_PASS = 512


def as_frame(targets: Targets, vote: Vote, ungated: bool) -> pd.DataFrame:
    """The labels, then the shares. Where a parent's vote excludes a target, its shares are missing."""
    decisions = vote.decisions if ungated else gate(targets, vote.decisions)
    bare_names = Counter(target.name for target in targets.scored if target.kind != "multilabel")
    bare_names.update(label for each in targets.scored if each.kind == "multilabel" for label in each.labels)
    labels: dict[str, pd.Series] = {}
    shares: list[tuple[str, np.ndarray]] = []
    for target in targets.scored:
        chosen = target.per_label(decisions[:, targets.columns(target)])
        ayes = target.per_label(vote.shares[:, targets.columns(target)]).astype(float).round(SHARE_DIGITS)
        if not ungated:
            ayes[excluded_rows(targets, target, vote.decisions)] = np.nan
        if target.kind == "multilabel":
            for label, flags, share in zip(target.labels, chosen.T, ayes.T, strict=True):
                name = label if bare_names[label] == 1 else unused(f"{target.name}.{label}", bare_names)
                labels[name] = pd.Series(flags).astype("Int64")
                shares.append((f"{name}_share", share))
        else:
            named = pd.Series(np.array(target.labels)[chosen.argmax(axis=1)], dtype="str")
            labels[target.name] = named.mask(np.isnan(chosen[:, 0]))
            shares += zip((f"{target.name}_share_{label}" for label in target.labels), ayes.T, strict=True)
    for name, share in shares:
        labels[unused(name, labels)] = pd.Series(share)
    return pd.DataFrame(labels)


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


class Described(Protocol):
    @property
    def targets(self) -> Targets: ...

    @property
    def cleaning(self) -> tuple[str, ...]: ...

    @property
    def text_columns(self) -> tuple[str, ...]: ...


class Labeller(ABC):
    """`predict` is the public part."""

    manifest: Described
    # Those of the members with an encoder.
    tokenizers: Sequence[WindowTokenizer]

    @abstractmethod
    def vote(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Vote:
        """`advance` is called with how many more texts are done."""

    def predict(
        self, texts: Iterable[str | Sequence[str]] | pd.DataFrame, ungated: bool = False
    ) -> pd.DataFrame:
        """A row for each text, in order, with the columns of `orchestrator predict`."""
        if isinstance(texts, pd.DataFrame):
            texts = self._cells_of(texts)
        listed = [self._text_of(*each) for each in enumerate([texts] if isinstance(texts, str) else texts)]
        frame = as_frame(self.manifest.targets, self.vote(listed), ungated)
        return frame.set_axis(texts.index) if isinstance(texts, pd.Series) else frame

    def count_cut(self, texts: Sequence[str]) -> Counter[Window]:
        """The texts that some member reads only a part of, by the narrowest window that cuts each."""
        left, counts = clean(texts, self.manifest.cleaning), Counter[Window]()
        for tokenizer in sorted(self.tokenizers, key=lambda each: each.window.max_tokens):
            whole = [text for text, row in zip(left, tokenizer(left), strict=True) if not row.cut]
            counts[tokenizer.window] += len(left) - len(whole)
            left = whole
        return +counts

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
