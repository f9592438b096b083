"""Counts and notes that describe what was read."""

import numpy as np

from orchestrator.corpus.cleaning import identities
from orchestrator.corpus.labels import excluded
from orchestrator.corpus.profile import copies
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Target, Targets

KIND_WORDS = {"binary": "binary", "multiclass": "multi-class", "multilabel": "multi-label"}


def label_counts(targets: Targets, rows: Rows) -> dict[str, dict[str, int]]:
    counts = {}
    for target in targets:
        totals = (target.per_label(rows.labels[:, targets.columns(target)]) == 1).sum(axis=0)
        counts[target.name] = dict(zip(target.labels, totals.tolist(), strict=True))
    return counts


def target_lines(targets: Targets) -> list[str]:
    """A line for each target, with its kind, labels, metric and parent."""
    return [f"{target.name}: {_traits(target)}." for target in targets]


def _traits(target: Target) -> str:
    noun = "labels" if target.kind == "multilabel" else "classes"
    size = "" if target.kind == "binary" else f", {len(target.labels):,} {noun}"
    metric = f"F1 of {quoted(target.labels[-1])}" if target.metric == "f1" else "macro-F1"
    traits = [
        f"{KIND_WORDS[target.kind]}{size} ({first_few(target.labels, 8)})",
        "auxiliary" if target.auxiliary else f"scored by {metric}",
    ]
    if target.parent:
        traits.append(f"where {target.parent} is {' or '.join(target.when)}")
    return ", ".join(traits)


def quality_notes(corpus: Corpus) -> list[str]:
    """Empty texts, missing labels, duplicates and overlap. All such rows are kept."""
    texts = identities(corpus.train.texts, corpus.cleaning)
    notes = [
        *_empty_texts("the training rows", corpus.train),
        *_missing_labels(corpus),
        *_duplicates(corpus, texts),
    ]
    seen = set(texts) - {""}
    for split, rows in corpus.heldout.items():
        name = f"the held-out split {split}"
        notes += _empty_texts(name, rows)
        if overlap := sum(text in seen for text in identities(rows.texts, corpus.cleaning)):
            notes.append(f"A training text recurs in {counted(overlap, 'row')} of {name}.")
        notes += _shared_groups(corpus.train, rows, name)
        if unlabelled := int(np.isnan(rows.labels).all(axis=1).sum()):
            notes.append(f"No label on {counted(unlabelled, 'row')} of {name}: not scored.")
    return notes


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
    empty = [row_id for row_id, text in zip(rows.ids, rows.texts, strict=True) if not text.strip()]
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


def _duplicates(corpus: Corpus, texts: list[str]) -> list[str]:
    found = copies(texts, corpus.train.labels)
    if not found.duplicates:
        return []
    note = (
        f"An earlier text recurs in {counted(found.duplicates, 'training row')}"
        f"{' after cleaning' if corpus.cleaning else ''}. Copies share a fold."
    )
    if not found.conflicts:
        return [note]
    ids = first_few(corpus.train.ids[rows[0]] for rows in found.conflicts)
    return [f"{note} Conflicting labels on the copies of {counted(len(found.conflicts), 'text')} (id {ids})."]
