"""Figures about a corpus's texts: copies, conflicting labels, lengths and overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.corpus.cleaning import identities
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Matrix

QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}


@dataclass(frozen=True)
class Copies:
    # Rows whose text an earlier row has.
    duplicates: int
    # The rows of each text that has different labels in different rows.
    conflicts: list[list[int]]


@dataclass(frozen=True)
class Overlap:
    """A held-out split's rows whose text, or whose group, is also a training row's."""

    texts: int
    groups: int | None


def copies(texts: Sequence[str], labels: Matrix) -> Copies:
    """`texts` are identities. A missing label conflicts with none."""
    firsts: dict[str, int] = {}
    repeated: dict[int, list[int]] = {}
    for row, text in enumerate(texts):
        if (first := firsts.setdefault(text, row)) != row:
            repeated.setdefault(first, [first]).append(row)
    if not repeated:
        return Copies(0, [])
    sets = list(repeated.values())
    block, starts = labels[np.concatenate(sets)], np.cumsum([0, *map(len, sets[:-1])])
    differ = (np.fmax.reduceat(block, starts) > np.fmin.reduceat(block, starts)).any(axis=1)
    return Copies(len(texts) - len(firsts), [sets[index] for index in np.flatnonzero(differ)])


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
    texts = set(identities(corpus.train.texts, corpus.cleaning)) - {""}
    groups = set(corpus.groups or ()) - {""}
    return {
        split: Overlap(
            sum(text in texts for text in identities(rows.texts, corpus.cleaning)),
            None if rows.groups is None else sum(group in groups for group in rows.groups),
        )
        for split, rows in corpus.heldout.items()
    }
