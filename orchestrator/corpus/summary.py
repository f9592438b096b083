"""Counts and notes that describe what was read."""

import numpy as np

from orchestrator.corpus.cleaning import identities
from orchestrator.corpus.labels import excluded
from orchestrator.corpus.tables import LIST_SEPARATOR
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Targets


def label_counts(targets: Targets, rows: Rows) -> dict[str, dict[str, int]]:
    counts = {}
    for target in targets:
        totals = (target.per_label(rows.labels[:, targets.columns(target)]) == 1).sum(axis=0)
        counts[target.name] = dict(zip(target.labels, totals.tolist(), strict=True))
    return counts


def quality_notes(corpus: Corpus) -> list[str]:
    """Empty texts, missing labels, duplicates and overlap. All such rows are kept."""
    texts = identities(corpus.train.texts, corpus.cleaning)
    notes = [
        *_joined_labels(corpus.targets),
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
        if unlabelled := int(np.isnan(rows.labels).all(axis=1).sum()):
            notes.append(f"No label on {counted(unlabelled, 'row')} of {name}: not scored.")
    return notes


def _joined_labels(targets: Targets) -> list[str]:
    """A forgotten `kind: multilabel` turns each combination of labels into a class."""
    notes = []
    for target in targets:
        joined = [label for label in target.labels if LIST_SEPARATOR in label]
        if joined and target.kind != "multilabel":
            notes.append(
                f"{target.name}: read {quoted(joined[0])} as one class. If it lists several labels, "
                "set `kind: multilabel`."
            )
    return notes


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
    firsts: dict[str, int] = {}
    first = [firsts.setdefault(text, row) for row, text in enumerate(texts)]
    if len(firsts) == len(texts):
        return []
    labels = corpus.train.labels
    conflicts = int((np.abs(labels - labels[first]) > 0).any(axis=1).sum())
    return [
        f"An earlier text recurs in {counted(len(texts) - len(firsts), 'training row')}"
        f"{' after cleaning' if corpus.cleaning else ''}, {conflicts:,} with other labels. "
        "Copies share a fold."
    ]
