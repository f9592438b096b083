"""Figures and notes about a corpus: label counts, lengths, copies, conflicting labels and overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.corpus.copies import EMPTY, has_copy_in, is_empty, text_keys
from orchestrator.corpus.labels.matrix import excluded
from orchestrator.errors import counted, first_few, quoted
from orchestrator.metrics import metric_title
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Indices, Matrix, Target, Targets

KIND_WORDS = {"binary": "binary", "multiclass": "multi-class", "multilabel": "multi-label"}

QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}


def label_counts(targets: Targets, rows: Rows) -> dict[str, dict[str, int]]:
    counts = {}
    for target in targets:
        totals = (target.per_label(rows.labels[:, targets.columns(target)]) == 1).sum(axis=0)
        counts[target.name] = dict(zip(target.labels, totals.tolist(), strict=True))
    return counts


def without_negatives(targets: Targets, target: Target, rows: Rows) -> dict[str, bool]:
    """A multi-label target's labels with no negative row, and whether blanks may be the cause."""
    if target.kind != "multilabel":
        return {}
    block = rows.labels[~excluded(targets, target, rows.labels), targets.columns(target)]
    lacking = (block == 1).any(axis=0) & ~(block == 0).any(axis=0)
    missing = np.isnan(block)
    # Where there are negatives at all, a row with no label is just unlabelled.
    blanks = missing[~missing.all(axis=1)] if (block == 0).any() else missing
    return {target.labels[index]: bool(blanks[:, index].any()) for index in np.flatnonzero(lacking)}


def target_lines(targets: Targets) -> list[str]:
    """A line for each target, with its kind, labels, metric and parent."""
    return [f"{target.name}: {_traits(target)}." for target in targets]


@dataclass(frozen=True)
class Overlap:
    """A held-out split's rows whose text, or whose group, is also a training row's."""

    texts: int
    groups: int | None


def copies(keys: Indices, labels: Matrix) -> tuple[int, Indices]:
    """How many rows have an earlier row's text, and the first row of each text whose copies' labels differ.

    A missing label conflicts with none.
    """
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows = np.flatnonzero((counts[inverse] > 1) & (keys != EMPTY))
    if not len(rows):
        return 0, rows
    rows = rows[np.argsort(keys[rows], kind="stable")]
    block, starts = labels[rows], np.unique(keys[rows], return_index=True)[1]
    differ = (np.fmax.reduceat(block, starts) > np.fmin.reduceat(block, starts)).any(axis=1)
    return len(rows) - len(starts), np.sort(rows[starts[differ]])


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
    keys = np.setdiff1d(text_keys(corpus.train.texts, corpus.cleaning), EMPTY)
    groups = set(corpus.groups or ()) - {""}
    return {
        split: Overlap(
            int(np.isin(text_keys(rows.texts, corpus.cleaning), keys).sum()),
            None if rows.groups is None else sum(group in groups for group in rows.groups),
        )
        for split, rows in corpus.heldout.items()
    }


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
        notes += _positives_only(corpus.targets, rows, name)
        if unlabelled := int((~rows.labelled).sum()):
            notes.append(f"No label on {counted(unlabelled, 'row')} of {name}: not scored.")
    return notes


def _traits(target: Target) -> str:
    noun = "labels" if target.kind == "multilabel" else "classes"
    size = "" if target.kind == "binary" else f", {len(target.labels):,} {noun}"
    metric = f"F1 of {quoted(target.labels[-1])}" if target.metric == "f1" else metric_title(target)
    traits = [
        f"{KIND_WORDS[target.kind]}{size} ({first_few(target.labels, 8)})",
        "auxiliary" if target.auxiliary else f"scored by {metric}",
    ]
    if target.parent:
        traits.append(f"where {target.parent} is {' or '.join(target.when)}")
    return ", ".join(traits)


def _positives_only(targets: Targets, rows: Rows, name: str) -> list[str]:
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
