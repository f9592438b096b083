"""Rows that are trained on and never validated, and which training rows each of them would give away."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orchestrator.corpus.copies import originals
from orchestrator.corpus.labels.matrix import excluded
from orchestrator.corpus.profile import label_counts
from orchestrator.errors import UserError, counted, first_few, quoted
from orchestrator.rows import Corpus, Rows, joined
from orchestrator.targets import Indices, Matrix

# So few rows agree by chance.
LEAST_MATCHES, MOST_DIFFERING = 10, 0.05


def with_originals(corpus: Corpus) -> Corpus:
    """Comes after the hold-out. An extra row that stems from a held-out one is left out altogether."""
    if (extra := corpus.extra) is None or corpus.as_format_1:
        return corpus
    train, known = len(corpus.train), joined(corpus.train, *corpus.heldout.values())
    sources = [source.strip() for source in corpus.sources]
    ids = [each.strip() for each in known.ids]
    if unknown := sorted(set(sources) - set(ids) - {""}):
        raise UserError(
            f"The extra rows name {counted(len(unknown), 'source')} that no training or held-out row has as "
            f"its id: {first_few(map(quoted, unknown))}. The ids begin {first_few(map(quoted, ids[:3]))}. "
            "Mend those cells, or leave them empty for a row that stems from none."
        )
    notes, by_id = [], _by_cell([] if any(sources) else [each.strip() for each in extra.ids], ids)
    if _agree(extra.labels[by_id[0]], known.labels[by_id[1]]):
        notes.append(f"Taken for copies, by their ids and labels: {counted(by_id.shape[1], 'extra row')}.")
    else:
        by_id = by_id[:, :0]
    pairs = np.concatenate(
        [
            by_id,
            originals(extra.texts, known.texts, corpus.cleaning),
            _by_cell(sources, ids),
            _by_cell(extra.groups or (), known.groups or ()),
        ],
        axis=1,
    )
    kept = ~np.isin(np.arange(len(extra)), pairs[0, pairs[1] >= train])
    if left_out := [extra.ids[row] for row in np.flatnonzero(~kept)]:
        notes.append(
            f"Left out {counted(len(left_out), 'extra row')} with a source, a near-copy or a group among the "
            f"held-out rows (id {first_few(left_out)})."
        )
    if not kept.any():
        raise UserError(f"{notes[-1]} No extra row remains: give others, or none.")
    copies, rows = np.unique(pairs[:, kept[pairs[0]]], axis=1)
    extra = extra.take(kept)
    notes += _counts(corpus, extra, len(set(copies.tolist())))
    pairs = np.stack([np.cumsum(kept)[copies] - 1, rows])
    return replace(corpus, extra=extra, sources=(), originals=pairs, notes=(*corpus.notes, *notes))


def _agree(ours: Matrix, theirs: Matrix) -> bool:
    """Two unrelated tables may number their rows alike, but then their labels differ."""
    differ = (np.abs(ours - theirs) > 0.5).any(axis=1)
    return len(differ) >= LEAST_MATCHES and bool(differ.mean() <= MOST_DIFFERING)


def _by_cell(cells: Sequence[str], known: Sequence[str]) -> Indices:
    """Each cell with the first known row that has it. So a training row's id wins over a test row's."""
    first = {cell: row for row, cell in reversed(list(enumerate(known))) if cell}
    pairs = [(row, first[cell]) for row, cell in enumerate(cells) if cell in first]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2).T


def _counts(corpus: Corpus, extra: Rows, copies: int) -> list[str]:
    lines = [
        f"Added {counted(len(extra), 'extra row')}, for training only."
        + f" Stemming from a training row, and so kept from the model that validates it: {copies:,}."
        * bool(copies)
    ]
    targets = corpus.targets
    for name, counts in label_counts(targets, extra).items():
        labelled = ~np.isnan(extra.labels[:, targets.columns(targets[name]).start])
        if not labelled.any():
            continue
        line = f"Extra {name}: " + first_few((f"{label} {count:,}" for label, count in counts.items()), 20)
        if breaking := int((labelled & excluded(targets, targets[name], extra.labels)).sum()):
            line += f" ({breaking:,} kept under a parent label that excludes them)"
        lines.append(line + ".")
    return lines
