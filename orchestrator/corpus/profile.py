"""Figures about a corpus's texts: copies, conflicting labels, lengths and overlap."""

from dataclasses import dataclass

import numpy as np

from orchestrator.corpus.copies import EMPTY, text_keys
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Indices, Matrix

QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}


@dataclass(frozen=True)
class Overlap:
    """A held-out split's rows whose text, or whose group, is also a training row's."""

    texts: int
    groups: int | None


def copies(keys: Indices, labels: Matrix) -> tuple[int, Indices]:
    """How many rows have an earlier row's text, and the first row of each text whose copies' labels differ.

    A missing label conflicts with none.
    """
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows = np.flatnonzero((counts[inverse] > 1) & (keys != EMPTY))
    if not len(rows):
        return 0, rows
    rows = rows[np.argsort(keys[rows], kind="stable")]
    block, starts = labels[rows], np.unique(keys[rows], return_index=True)[1]
    differ = (np.fmax.reduceat(block, starts) > np.fmin.reduceat(block, starts)).any(axis=1)
    return len(rows) - len(starts), np.sort(rows[starts[differ]])


def lengths(rows: Rows) -> dict[str, dict[str, int]]:
    measured = {"words": [len(text.split()) for text in rows.texts], "characters": list(map(len, rows.texts))}
    return {
        unit: dict(
            zip(
                QUANTILES,
                np.quantile(sizes, list(QUANTILES.values()), method="nearest").tolist(),
                strict=True,
            )
        )
        for unit, sizes in measured.items()
    }


def overlaps(corpus: Corpus) -> dict[str, Overlap]:
    keys = np.setdiff1d(text_keys(corpus.train.texts, corpus.cleaning), EMPTY)
    groups = set(corpus.groups or ()) - {""}
    return {
        split: Overlap(
            int(np.isin(text_keys(rows.texts, corpus.cleaning), keys).sum()),
            None if rows.groups is None else sum(group in groups for group in rows.groups),
        )
        for split, rows in corpus.heldout.items()
    }
