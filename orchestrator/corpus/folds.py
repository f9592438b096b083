"""Stratified folds and samples that keep identical texts, and the rows of a group, together."""

from collections.abc import Hashable, Iterable

import numpy as np
from scipy.sparse import csr_array

from orchestrator.corpus.cleaning import identities
from orchestrator.corpus.stratification import deal_in_bulk, deal_one_by_one
from orchestrator.corpus.summary import label_counts
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError
from orchestrator.rows import Corpus
from orchestrator.targets import Indices, Mask, Target

DEFAULT_FOLDS = 5
# Up to here bundles are dealt one by one, which is the more even and takes a fraction of a second.
FEW_BUNDLES = 20_000


def bundles(corpus: Corpus) -> Indices:
    """A number from 0 for each training row. Rows share it if a chain of equal texts or groups links them."""
    by_text = _numbered(identities(corpus.train.texts, corpus.cleaning))
    if corpus.groups is None:
        return by_text
    # Imported here because it is slow, and most tasks have no groups.
    from scipy.sparse.csgraph import connected_components

    by_group = _numbered(group or row for row, group in enumerate(corpus.groups)) + by_text.max() + 1
    links = csr_array((np.ones(len(by_text), bool), (by_text, by_group)), shape=(by_group.max() + 1,) * 2)
    return _numbered(connected_components(links, directed=False)[1][by_text].tolist())


def assign_folds(corpus: Corpus, folds: int, seed: int) -> Indices:
    """A fold number for each training row."""
    _check_classes(corpus, folds)
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    if (found := counts.shape[0]) < folds:
        if corpus.groups is None:
            raise UserError(f"{counted(found, 'different text')} cannot fill {folds} folds. Add rows.")
        raise UserError(
            f"{counted(found, 'group')} cannot fill {folds} folds (groups that share a text count as one). "
            f"Group by a finer column{f', or use --folds {found}' if found > 1 else ''}."
        )
    if found > FEW_BUNDLES:
        return deal_in_bulk(counts, np.ones(folds), _generator(seed))[numbers]
    return deal_one_by_one(counts.toarray(), np.ones(folds), _generator(seed))[numbers]


def stratified_part(corpus: Corpus, share: float, seed: int) -> Mask:
    """About `share` of the training rows, and of each label's, in whole bundles."""
    if not 0 < share < 1:
        return np.full(len(corpus.train), share >= 1)
    numbers = bundles(corpus)
    return stratified_bundles(bundle_counts(corpus, numbers), share, seed)[numbers]


def stratified_bundles(counts: csr_array, share: float, seed: int) -> Mask:
    return np.asarray(deal_in_bulk(counts, np.array([1 - share, share]), _generator(seed)) == 1)


def bundle_counts(corpus: Corpus, numbers: Indices) -> csr_array:
    """Rows, by bundle and by label of every target. The last column counts all of a bundle's rows."""
    members = np.column_stack(
        [*(_members(corpus, target) for target in corpus.targets), np.ones(len(numbers), bool)]
    )
    rows, columns = np.nonzero(members)
    shape = (numbers.max() + 1, members.shape[1])
    return csr_array((np.ones(len(rows), np.int32), (numbers[rows], columns)), shape=shape)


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
    sizes = np.bincount(assignment)
    if sizes.max() > 2 * sizes.min():
        warnings.append(
            f"The folds have from {sizes.min():,} to {sizes.max():,} rows, because many rows share a text "
            "or a group."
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
            f"{quoted(label)} ({counted(count, 'row')})" for label, count in counts.items() if count < folds
        ]:
            fewer = f", or use --folds {min(counts.values())}" if min(counts.values()) > 1 else ""
            raise UserError(
                f"Each class of {name} needs a training row for each of the {folds} folds. Too few: "
                f"{first_few(rare)}. Add rows, merge the class with another, leave its rows unlabelled "
                f"with --missing (`missing` in a task file){fewer}."
            )


def _numbered(keys: Iterable[Hashable]) -> Indices:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _generator(seed: int) -> np.random.Generator:
    # numpy refuses a negative seed.
    return np.random.default_rng(seed % 2**64)
