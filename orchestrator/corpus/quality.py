"""Notes on rows that may mislead a model or flatter a score."""

from collections.abc import Sequence

import numpy as np

from orchestrator.corpus.copies import has_copy_in, is_empty
from orchestrator.corpus.labels import excluded
from orchestrator.corpus.summary import without_negatives
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Indices, Targets


def quality_notes(corpus: Corpus, conflicts: Indices, about_bundles: Sequence[str]) -> list[str]:
    """Empty texts, missing labels, duplicates and overlap. All such rows are kept."""
    notes = [
        *_empty_texts("the training rows", corpus.train),
        *_missing_labels(corpus),
        *_duplicates(corpus, conflicts),
        *about_bundles,
    ]
    texts = [text for rows in corpus.heldout.values() for text in rows.texts]
    copied = has_copy_in(texts, corpus.train.texts, corpus.cleaning) if texts else np.empty(0, bool)
    for split, rows in corpus.heldout.items():
        name = f"the held-out split {split}"
        notes += _empty_texts(name, rows)
        overlap, copied = int(copied[: len(rows)].sum()), copied[len(rows) :]
        if overlap:
            notes.append(
                f"A training text, or a near-copy of one, recurs in {counted(overlap, 'row')} of {name}."
            )
        notes += _shared_groups(corpus.train, rows, name)
        notes += _ticks_only(corpus.targets, rows, name)
        if unlabelled := int((~rows.labelled).sum()):
            notes.append(f"No label on {counted(unlabelled, 'row')} of {name}: not scored.")
    return notes


def _ticks_only(targets: Targets, rows: Rows, name: str) -> list[str]:
    return [
        f"{target.name}: only positives and blanks for {first_few(labels)} in {name}. Blanks are not scored, "
        "so the score will flatter: write 0 where a label does not apply."
        for target in targets
        if (
            labels := [
                quoted(each) for each, blank in without_negatives(targets, target, rows).items() if blank
            ]
        )
    ]


def _shared_groups(train: Rows, rows: Rows, name: str) -> list[str]:
    trained = set(train.groups or ()) - {""}
    shared = [group for group in rows.groups or () if group in trained]
    if not shared:
        return []
    groups = dict.fromkeys(shared)
    return [
        f"{counted(len(groups), 'group')} of the training rows ({first_few(map(quoted, groups))}) also in "
        f"{counted(len(shared), 'row')} of {name}, whose score may flatter."
    ]


def _empty_texts(name: str, rows: Rows) -> list[str]:
    empty = [row_id for row_id, text in zip(rows.ids, rows.texts, strict=True) if is_empty(text)]
    return [f"{counted(len(empty), 'empty text')} in {name}, kept (id {first_few(empty)})."] if empty else []


def _missing_labels(corpus: Corpus) -> list[str]:
    targets, labels = corpus.targets, corpus.train.labels
    notes = []
    for target in targets:
        gaps = np.isnan(labels[:, targets.columns(target)]).any(axis=1) & ~excluded(targets, target, labels)
        if gaps.any():
            ids = first_few(corpus.train.ids[row] for row in np.flatnonzero(gaps))
            rows = counted(int(gaps.sum()), "training row")
            notes.append(f"{target.name} is missing on {rows}, where it adds no loss (id {ids}).")
    return notes


def _duplicates(corpus: Corpus, conflicts: Indices) -> list[str]:
    if not (duplicates := corpus.copies.duplicates):
        return []
    note = f"An earlier text recurs in {counted(duplicates, 'training row')}. Copies share a fold."
    if not len(conflicts):
        return [note]
    ids = first_few(corpus.train.ids[row] for row in conflicts)
    return [f"{note} Conflicting labels on the copies of {counted(len(conflicts), 'text')} (id {ids})."]
