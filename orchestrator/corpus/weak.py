"""Adding weakly labelled rows to a corpus without letting them reach a score."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from orchestrator.corpus.labels import excluded
from orchestrator.corpus.summary import label_counts
from orchestrator.corpus.wording import counted
from orchestrator.errors import UserError
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Indices, Mask

# Cleaned copies of millions of texts are never held at once.
CHUNK = 50_000
# From texts and cleaning steps to numbers that copies share.
TextKeys = Callable[[Sequence[str], Sequence[str]], Indices]


def add_weak_rows(corpus: Corpus, selected: Rows, notes: Sequence[str], text_keys: TextKeys) -> Corpus:
    """Leaves out rows whose text is held out, or is a training row's and so in some validation fold."""
    in_heldout, in_training = _overlap(corpus, selected, text_keys)
    keep = ~(in_heldout | in_training)
    left_out = (
        f"Left out {counted(int(in_heldout.sum()), 'weak row')} whose text is in a held-out split, "
        f"and {int((in_training & ~in_heldout).sum()):,} whose text is a training row's."
    )
    if not keep.any():
        raise UserError(" ".join([*notes, left_out, "No weak row remains: try another selection, or none."]))
    weak = Rows(
        tuple(compress(selected.ids, keep)), tuple(compress(selected.texts, keep)), selected.labels[keep]
    )
    return replace(corpus, weak=weak, notes=(*corpus.notes, *notes, left_out, *_table(corpus, weak)))


def _overlap(corpus: Corpus, selected: Rows, text_keys: TextKeys) -> tuple[Mask, Mask]:
    heldout = [text for rows in corpus.heldout.values() for text in rows.texts]
    starts = range(0, len(selected), CHUNK)
    chunks = (text_keys(selected.texts[start : start + CHUNK], corpus.cleaning) for start in starts)
    keys = np.concatenate([np.empty(0, np.int64), *chunks])
    in_heldout, in_training = (
        np.isin(keys, text_keys(texts, corpus.cleaning)) for texts in (heldout, corpus.train.texts)
    )
    return in_heldout, in_training


def _table(corpus: Corpus, weak: Rows) -> list[str]:
    lines = [f"Added {counted(len(weak), 'weak row')}, for training only."]
    targets = corpus.targets
    for name, counts in label_counts(targets, weak).items():
        labelled = ~np.isnan(weak.labels[:, targets.columns(targets[name]).start])
        if not labelled.any():
            continue
        line = f"Weak {name}: " + ", ".join(f"{label} {count:,}" for label, count in counts.items())
        if breaking := int((labelled & excluded(targets, targets[name], weak.labels)).sum()):
            line += f" ({breaking:,} kept under a parent label that excludes them)"
        lines.append(line + ".")
    return lines
