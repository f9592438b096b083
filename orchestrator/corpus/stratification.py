"""Dealing bundles of rows into parts, so that each part gets its share of every label.

`counts` is bundles by labels. Its last column counts every row: it evens out the sizes, and places rows
that have no label. `shares` are the parts' relative sizes.
"""

import numpy as np
from scipy.sparse import csr_array

from orchestrator.targets import Indices

# A bundle is large when this many like it would fill the smallest part.
LARGE = 20


def deal_one_by_one(counts: np.ndarray, shares: np.ndarray, generator: np.random.Generator) -> Indices:
    """Iterative stratification (Sechidis et al., 2011).

    The rarest label is dealt first, while every part can still take it. Each bundle goes to the part
    that has least of that label, and among those to the one that has least of its other labels.
    """
    totals = counts.sum(axis=0)
    weights = 1 / np.maximum(totals, 1)
    order = generator.permutation(len(counts))
    order = order[np.argsort(-counts[order, -1], kind="stable")]
    held = np.zeros((len(shares), counts.shape[1]))
    parts = np.full(len(counts), -1, dtype=np.int64)
    for label in np.argsort(totals, kind="stable"):
        for bundle in order[(parts[order] < 0) & (counts[order, label] > 0)]:
            # Rounded, so that the order of a sum on another processor cannot break a tie.
            crowding = (held @ (counts[bundle] * weights) / shares).round(9)
            # Counting half of the bundle keeps a large one out of a small part.
            part = np.lexsort((crowding, (held[:, label] + counts[bundle, label] / 2) / shares))[0]
            parts[bundle] = part
            held[part] += counts[bundle]
    return parts


def deal_in_bulk(counts: csr_array, shares: np.ndarray, generator: np.random.Generator) -> Indices:
    """The same in one step a label: its bundles are shuffled, and cut into runs that fill the parts."""
    shares = shares / shares.sum()
    by_label, totals = counts.tocsc(), counts.sum(axis=0)
    parts = np.full(counts.shape[0], -1, dtype=np.int64)
    large = np.flatnonzero(by_label[:, [-1]].toarray() > totals[-1] * shares.min() / LARGE)
    parts[large] = deal_one_by_one(counts[large].toarray(), shares, generator)
    for label in np.argsort(totals, kind="stable"):
        span = slice(*by_label.indptr[label : label + 2])
        bundles, sizes = by_label.indices[span], by_label.data[span]
        dealt = parts[bundles] >= 0
        if dealt.all():
            continue
        held = np.bincount(parts[bundles[dealt]], sizes[dealt], len(shares))
        waiting = generator.permutation(np.flatnonzero(~dealt))
        # In a fresh order each time, so that rounding favours no part.
        turns = generator.permutation(len(shares))
        ends = np.maximum(shares * totals[label] - held, 0)[turns].cumsum()
        middles = (sizes[waiting].cumsum() - sizes[waiting] / 2) / sizes[waiting].sum()
        parts[bundles[waiting]] = turns[np.searchsorted(ends / ends[-1], middles)]
    return parts
