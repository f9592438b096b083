"""Stratified folds that keep identical texts together."""

import numpy as np

from orchestrator.corpus.cleaning import identities
from orchestrator.corpus.summary import label_counts
from orchestrator.corpus.wording import counted, first_few
from orchestrator.errors import UserError
from orchestrator.rows import Corpus
from orchestrator.targets import Indices, Mask, Target


def assign_folds(corpus: Corpus, folds: int, seed: int) -> Indices:
    """A fold number for each training row."""
    _check_classes(corpus, folds)
    numbers: dict[str, int] = {}
    texts = identities(corpus.train.texts, corpus.cleaning)
    groups = np.array([numbers.setdefault(text, len(numbers)) for text in texts], dtype=np.int64)
    if len(numbers) < folds:
        raise UserError(f"{counted(len(numbers), 'different text')} cannot fill {folds} folds. Add rows.")
    # The last column is every row: it evens out the sizes, and places rows that have no label.
    members = np.column_stack(
        [*(_members(corpus, target) for target in corpus.targets), np.ones(len(texts), bool)]
    )
    counts = np.zeros((len(numbers), members.shape[1]), dtype=np.int32)
    rows, columns = np.nonzero(members)
    np.add.at(counts, (groups[rows], columns), 1)
    # numpy refuses a negative seed.
    return _stratify(counts, folds, np.random.default_rng(seed % 2**64))[groups]


def fold_warnings(corpus: Corpus, assignment: Indices) -> list[str]:
    """Names each label that some fold has no row of: a rare one, or one whose rows share a text."""
    warnings = []
    folds = set(assignment.tolist())
    for target in corpus.targets:
        for label, rows in zip(target.labels, _members(corpus, target).T, strict=True):
            if lacking := folds - set(assignment[rows].tolist()):
                warnings.append(
                    f"{target.name}: {label!r} has {counted(int(rows.sum()), 'positive row')}, and none in "
                    f"{len(lacking)} of the {len(folds)} folds. Its threshold and score will be unreliable."
                )
    return warnings


def _members(corpus: Corpus, target: Target) -> Mask:
    return np.asarray(target.per_label(corpus.train.labels[:, corpus.targets.columns(target)]) == 1)


def _check_classes(corpus: Corpus, folds: int) -> None:
    if folds < 2:
        raise UserError(f"At least 2 folds are needed, not {folds}.")
    for name, counts in label_counts(corpus.targets, corpus.train).items():
        if corpus.targets[name].kind == "multilabel":
            continue
        present = [label for label, count in counts.items() if count]
        if len(present) == 1:
            raise UserError(
                f"{name} has one class only: {present[0]!r} ({counted(counts[present[0]], 'row')}). "
                "Add training rows of another class."
            )
        if rare := [
            f"{label!r} ({counted(count, 'row')})" for label, count in counts.items() if count < folds
        ]:
            fewer = f", or use --folds {min(counts.values())}" if min(counts.values()) > 1 else ""
            raise UserError(
                f"Each class of {name} needs a training row for each of the {folds} folds. Too few: "
                f"{first_few(rare)}. Add rows, merge or remove the class{fewer}."
            )


def _stratify(counts: np.ndarray, folds: int, generator: np.random.Generator) -> Indices:
    """Iterative stratification (Sechidis et al., 2011) of groups; `counts` is groups by labels.

    The rarest label is dealt first, while every fold can still take it. Each group goes to the fold
    that has least of that label, and among those to the one that has least of its other labels.
    """
    totals = counts.sum(axis=0)
    weights = 1 / np.maximum(totals, 1)
    order = generator.permutation(len(counts))
    order = order[np.argsort(-counts[order, -1], kind="stable")]
    held = np.zeros((folds, counts.shape[1]))
    assignment = np.full(len(counts), -1, dtype=np.int64)
    for label in np.argsort(totals, kind="stable"):
        for group in order[(assignment[order] < 0) & (counts[order, label] > 0)]:
            # Rounded, so that the order of a sum on another processor cannot break a tie.
            crowding = (held @ (counts[group] * weights)).round(9)
            fold = np.lexsort((crowding, held[:, label]))[0]
            assignment[group] = fold
            held[fold] += counts[group]
    return assignment
