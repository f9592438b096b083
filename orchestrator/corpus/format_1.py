"""How the rows of a sweep in a workspace of format 1 were bundled.

Its hold-out, sample and folds follow from this, so it is what finds that sweep again to carry it on.
"""

from collections import Counter
from collections.abc import Sequence

from orchestrator.corpus.bundles import MANY_GROUPS, linked, number_cells
from orchestrator.corpus.copies import cleaned, keys_of
from orchestrator.rows import Corpus
from orchestrator.targets import Indices


def text_keys(texts: Sequence[str], cleaning: Sequence[str]) -> Indices:
    """Copies differed in spacing alone."""
    return keys_of(" ".join(text.split()) for text in cleaned(texts, cleaning))


def bundles(corpus: Corpus) -> Indices:
    keys = text_keys(corpus.train.texts, corpus.cleaning)
    if corpus.groups is None:
        return keys
    pairs = {
        pair
        for rows in (corpus.train, *corpus.heldout.values())
        if rows.groups is not None
        for pair in zip(text_keys(rows.texts, corpus.cleaning).tolist(), rows.groups, strict=True)
    }
    spread = Counter(key for key, group in pairs if group)
    by_text = number_cells(
        (key, group) if not key or spread[key] >= MANY_GROUPS else key
        for key, group in zip(keys.tolist(), corpus.groups, strict=True)
    )
    return linked(by_text, number_cells(group or row for row, group in enumerate(corpus.groups)))
