"""Figures about a corpus's texts: copies, conflicting labels, lengths and overlap."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.corpus.cleaning import identities
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Matrix

QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
# A text in this many groups is a stock phrase, such as "thanks", and no sign that they belong together.
MANY_GROUPS = 5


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


def common_texts(corpus: Corpus, texts: Sequence[str]) -> dict[str, int]:
    """The training texts that link no groups, with the number of groups that have each, the most first.

    `texts` are the training rows' identities. Held-out rows count too, so that holding out changes nothing.
    """
    if corpus.groups is None:
        return {}
    pairs = dict.fromkeys(zip(texts, corpus.groups, strict=True))
    for rows in corpus.heldout.values():
        if rows.groups is not None:
            pairs |= dict.fromkeys(zip(identities(rows.texts, corpus.cleaning), rows.groups, strict=True))
    trained = set(texts)
    spread = Counter(text for text, group in pairs if group and text in trained)
    return {text: groups for text, groups in spread.most_common() if groups >= (MANY_GROUPS if text else 2)}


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
