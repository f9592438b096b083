"""Notes on rows that may mislead a model or flatter a score."""

import numpy as np

from orchestrator.corpus.cleaning import identities
from orchestrator.corpus.labels import excluded
from orchestrator.corpus.profile import common_texts, copies
from orchestrator.corpus.summary import without_negatives
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Targets


def quality_notes(corpus: Corpus) -> list[str]:
    """Empty texts, missing labels, duplicates and overlap. All such rows are kept."""
    texts = identities(corpus.train.texts, corpus.cleaning)
    common = common_texts(corpus, texts)
    notes = [
        *_empty_texts("the training rows", corpus.train),
        *_missing_labels(corpus),
        *_duplicates(corpus, texts, bool(common)),
        *_common_texts(common),
    ]
    seen = set(texts) - {""}
    caseless = {text.casefold() for text in seen}
    if variants := len(seen) - len(caseless):
        notes.append(
            f"Only letter case tells {counted(variants, 'training text')} from an earlier one. Such copies "
            "may be in different folds, or held out, and then flatter the score."
        )
    for split, rows in corpus.heldout.items():
        name = f"the held-out split {split}"
        notes += _empty_texts(name, rows)
        held = identities(rows.texts, corpus.cleaning)
        if overlap := sum(text in seen for text in held):
            notes.append(f"A training text recurs in {counted(overlap, 'row')} of {name}.")
        if overlap := sum(text not in seen and text.casefold() in caseless for text in held):
            notes.append(
                f"A training text recurs, in another letter case, in {counted(overlap, 'row')} of {name}."
            )
        notes += _shared_groups(corpus.train, rows, name)
        notes += _ticks_only(corpus.targets, rows, name)
        if unlabelled := int((~rows.labelled).sum()):
            notes.append(f"No label on {counted(unlabelled, 'row')} of {name}: not scored.")
    return notes


def _common_texts(common: dict[str, int]) -> list[str]:
    listed = first_few(
        f"{quoted(text, 40) if text else 'the empty text'} ({counted(groups, 'group')})"
        for text, groups in common.items()
    )
    note = f"Too common to link groups: {listed}. Such copies may be in different folds, and held out."
    return [note] if common else []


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


def _duplicates(corpus: Corpus, texts: list[str], some_common: bool) -> list[str]:
    found = copies(texts, corpus.train.labels)
    if not found.duplicates:
        return []
    note = (
        f"An earlier text recurs in {counted(found.duplicates, 'training row')}"
        f"{' after cleaning' if corpus.cleaning else ''}. Copies share a fold"
        f"{', unless the text is too common' if some_common else ''}."
    )
    if not found.conflicts:
        return [note]
    ids = first_few(corpus.train.ids[rows[0]] for rows in found.conflicts)
    return [f"{note} Conflicting labels on the copies of {counted(len(found.conflicts), 'text')} (id {ids})."]
