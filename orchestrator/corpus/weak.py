"""Adding weakly labelled rows to a corpus without letting them reach a score."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from orchestrator.corpus import format_1
from orchestrator.corpus.copies import text_keys
from orchestrator.corpus.labels.matrix import excluded
from orchestrator.corpus.profile import label_counts
from orchestrator.errors import UserError, counted
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Mask


def add_weak_rows(corpus: Corpus, selected: Rows, notes: Sequence[str]) -> Corpus:
    """Leaves out rows whose text is held out, or is a training row's and so in some validation fold."""
    in_heldout, in_training = _overlap(corpus, selected)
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


def _overlap(corpus: Corpus, selected: Rows) -> tuple[Mask, Mask]:
    heldout = [text for rows in corpus.heldout.values() for text in rows.texts]
    keys_of = format_1.text_keys if corpus.as_format_1 else text_keys
    keys = keys_of(selected.texts, corpus.cleaning)
    in_heldout, in_training = (
        np.isin(keys, keys_of(texts, corpus.cleaning)) for texts in (heldout, corpus.train.texts)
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
