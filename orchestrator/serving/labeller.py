"""What a saved ensemble and its export have in common: from texts to a table of labels and vote shares."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from orchestrator.corpus.cleaning import clean, is_paired, row_text
from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.values import field
from orchestrator.errors import UserError, counted
from orchestrator.models.tokenization import Window, WindowTokenizer
from orchestrator.rows import COLUMN_BREAK
from orchestrator.serving.outside import Outside, in_order
from orchestrator.targets import Matrix, Targets, unused
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.votes import Vote, gate

SHARE_DIGITS = 4

# The trunk's output for this many texts is held at once.
TEXTS_PER_PASS = 512


def as_frame(targets: Targets, vote: Vote, ungated: bool) -> pd.DataFrame:
    """Any members' labels, the vote's, and its shares. What a parent excludes is missing."""

    def labels_of(decisions: Matrix) -> dict[str, pd.Series]:
        return label_columns(targets, decisions if ungated else gate(targets, decisions))

    shares = vote.shares.copy()
    for target in () if ungated else targets.scored:
        shares[excluded_rows(targets, target, vote.decisions), targets.columns(target)] = np.nan
    columns, own = labels_of(vote.decisions), dict[str, pd.Series]()
    for name, share in share_columns(targets, shares, "share", SHARE_DIGITS):
        columns[unused(name, columns)] = share
    for member, decisions in vote.members.items():
        for name, labels in labels_of(decisions).items():
            own[unused(f"{member}_{name}", own.keys() | columns.keys())] = labels
    return pd.DataFrame(own | columns)


def label_columns(targets: Targets, decisions: Matrix) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for target in targets.scored:
        chosen = target.per_label(decisions[:, targets.columns(target)])
        if target.kind == "multilabel":
            for name, flags in zip(targets.label_columns(target), chosen.T, strict=True):
                columns[name] = pd.Series(flags).astype("Int64")
        else:
            named = pd.Series(np.array(target.labels)[chosen.argmax(axis=1)], dtype="str")
            columns[target.name] = named.mask(np.isnan(chosen[:, 0]))
    return columns


def share_columns(
    targets: Targets, shares: Matrix, word: str, digits: int
) -> Iterator[tuple[str, pd.Series]]:
    """One for each label, with `word` in its name."""
    for target in targets.scored:
        values = target.per_label(shares[:, targets.columns(target)]).astype(float).round(digits)
        yield from zip(targets.share_columns(target, word), map(pd.Series, values.T), strict=True)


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
    def vote(
        self,
        texts: Sequence[str],
        advance: Callable[[int], None] = lambda _: None,
        outside: Outside | None = None,
        each_member: bool = False,
    ) -> Vote:
        """`advance` is called with how many more texts are done."""

    def predict(
        self,
        texts: Iterable[str | Sequence[str]] | pd.DataFrame,
        ungated: bool = False,
        outside: Mapping[str, pd.DataFrame | Iterable[object]] | None = None,
        each_member: bool = False,
    ) -> pd.DataFrame:
        """A row for each text, in order, with the columns of `orchestrator predict`.

        `outside` has each outside member's predictions, in the order of the texts.
        """
        if isinstance(texts, pd.DataFrame):
            texts = self._cells_of(texts)
        listed = [self._text_of(*each) for each in enumerate([texts] if isinstance(texts, str) else texts)]
        targets = self.manifest.targets
        given = {name: in_order(name, each, targets, len(listed)) for name, each in (outside or {}).items()}
        frame = as_frame(targets, self.vote(listed, outside=given, each_member=each_member), ungated)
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
