"""What a saved ensemble and its export have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import pandas as pd

from orchestrator.corpus.cleaning import clean
from orchestrator.corpus.dotted_names import field
from orchestrator.corpus.headers import column_key
from orchestrator.errors import UserError
from orchestrator.rows import join_texts
from orchestrator.serving.columns import as_frame
from orchestrator.targets import Targets
from orchestrator.voting.votes import Vote

# The trunk's output for this many texts is held at once.
TEXTS_PER_PASS = 512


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

    @abstractmethod
    def vote(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Vote:
        """`advance` hears how many more texts are done."""

    def predict(self, texts: Iterable[str] | pd.DataFrame, ungated: bool = False) -> pd.DataFrame:
        """A row for each text, in order, with the columns of `python -m orchestrator.predict`."""
        if isinstance(texts, pd.DataFrame):
            texts = self._texts_of(texts)
        listed = [texts] if isinstance(texts, str) else list(texts)
        for place, text in enumerate(listed):
            if not isinstance(text, str):
                raise UserError(
                    f"Item {place} is {text!r}, not a text. Give an empty string for a missing one."
                )
        frame = as_frame(self.manifest.targets, self.vote(listed), ungated)
        return frame.set_axis(texts.index) if isinstance(texts, pd.Series) else frame

    def _passes(self, texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
        """Some of the rows at a time, with their cleaned texts."""
        # By length, so that batches need little padding; then by text, so that the rows' order has no effect.
        order = sorted(range(len(texts)), key=lambda row: (len(texts[row]), texts[row]))
        for start in range(0, len(order), TEXTS_PER_PASS):
            rows = order[start : start + TEXTS_PER_PASS]
            yield rows, clean([texts[row] for row in rows], self.manifest.cleaning)

    def _texts_of(self, frame: pd.DataFrame) -> pd.Series:
        frame = with_fields(frame, self.manifest.text_columns)
        columns = {column_key(str(name)): column for name, column in frame.items()}
        if missing := [name for name in self.manifest.text_columns if column_key(name) not in columns]:
            raise UserError(f"The DataFrame has no column {missing[0]!r}. Add it, or give the texts alone.")
        cells = (columns[column_key(name)].astype("str").fillna("") for name in self.manifest.text_columns)
        return pd.Series(map(join_texts, zip(*cells, strict=True)), index=frame.index, dtype=object)


def with_fields(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """With a column for each name, such as `data.text`, that is a field of the frame's dicts."""
    for name in names:
        if "." in name and name not in frame.columns:
            values = [field(row, name) for row in frame.to_dict("records")]
            if any(value is not None for value in values):
                frame = frame.assign(**{name: values})
    return frame
