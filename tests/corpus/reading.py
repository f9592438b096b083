"""All that `predict` would read from a file, at once."""

from typing import NamedTuple

from orchestrator.corpus.io.grid import PLAIN
from orchestrator.corpus.io.texts import TextFile, Wanted


class Texts(NamedTuple):
    id_name: str
    ids: tuple
    texts: tuple
    notes: tuple


def read_texts(path, text, id_column, hints=(), layout=PLAIN):
    file = TextFile(path, Wanted([text] if text else [], id_column, trained_on=hints), layout)
    ids, texts, _ = zip(*(row for batch in file.batches() for row in batch), strict=True)
    return Texts(file.id_name, ids, texts, tuple(file.notes))
