"""Stratified folds and samples that keep the rows of a bundle together."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from orchestrator.corpus.bundles import MANY_GROUPS, bundles, label_members, target_members
from orchestrator.corpus.copies import plain_texts
from orchestrator.corpus.stratification import deal_in_bulk, deal_one_by_one
from orchestrator.corpus.summary import label_counts, without_negatives
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError
from orchestrator.rows import Corpus
from orchestrator.targets import Indices, Mask

# Up to here bundles are dealt one by one, which is the more even and takes a fraction of a second.
FEW_BUNDLES = 20_000


@dataclass(frozen=True)
class CorpusWithHoldout(Corpus):
    """Its held-out rows were taken from the training rows, and can be given back."""

    # How this task's user would ask for that.
    no_holdout: str = "--holdout 0"


def assign_folds(corpus: Corpus, folds: int, seed: int) -> Indices:
    """A fold number for each training row."""
    _check_classes(corpus, folds)
    _check_negatives(corpus)
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    if (found := counts.shape[0]) < folds:
        if corpus.groups is None:
            raise UserError(f"{counted(found, 'different text')} cannot fill {folds} folds. Add rows.")
        raise UserError(_too_few_groups(corpus, corpus.groups, found, folds))
    if found > FEW_BUNDLES:
        return deal_in_bulk(counts, np.ones(folds), _generator(seed))[numbers]
    return deal_one_by_one(counts.toarray(), np.ones(folds), _generator(seed))[numbers]


def stratified_bundles(counts: csr_array, share: float, seed: int) -> Mask:
    """The bundles that hold about `share` of the rows, and of each label's. `share` is between 0 and 1."""
    return np.asarray(deal_in_bulk(counts, np.array([1 - share, share]), _generator(seed)) == 1)


def bundle_counts(corpus: Corpus, numbers: Indices) -> csr_array:
    """Rows, by bundle and by label of every target. The last column counts all of a bundle's rows."""
    members = np.column_stack([label_members(corpus), np.ones(len(numbers), bool)])
    rows, columns = np.nonzero(members)
    shape = (numbers.max() + 1, members.shape[1])
    return csr_array((np.ones(len(rows), np.int32), (numbers[rows], columns)), shape=shape)


def fold_warnings(corpus: Corpus, assignment: Indices) -> list[str]:
    """Names each label that some fold has no row of: a rare one, or one whose rows share a text."""
    warnings = []
    folds = set(assignment.tolist())
    for target in corpus.targets:
        for label, rows in zip(target.labels, target_members(corpus, target).T, strict=True):
            if lacking := folds - set(assignment[rows].tolist()):
                warnings.append(
                    f"{target.name}: {label!r} has {counted(int(rows.sum()), 'positive row')}, and none in "
                    f"{len(lacking)} of the {len(folds)} folds. Its threshold and score will be unreliable."
                )
        if everywhere := without_negatives(corpus.targets, target, corpus.train):
            warnings.append(
                f"{target.name}: no negative row for {first_few(map(quoted, everywhere))}. "
                "Such a label is always predicted, and its score says nothing."
            )
    sizes = np.bincount(assignment)
    if sizes.max() > 2 * sizes.min():
        warnings.append(
            f"The folds have from {sizes.min():,} to {sizes.max():,} rows, because many rows share a text, "
            "an id or a group."
        )
    return warnings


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
        if rare := {label: count for label, count in counts.items() if count < folds}:
            raise UserError(_too_few_rows(corpus, name, rare, folds))


def _too_few_rows(corpus: Corpus, name: str, rare: dict[str, int], folds: int) -> str:
    held = dict.fromkeys(rare, 0)
    give_back = ""
    if isinstance(corpus, CorpusWithHoldout):
        (test,) = corpus.heldout.values()
        held = label_counts(corpus.targets, test)[name]
        if any(count + held[label] >= folds for label, count in rare.items()):
            give_back = f"train on the held-out rows too with {corpus.no_holdout}, "
    listed = first_few(
        f"{quoted(label)} ({counted(count, 'row')}{f', and {held[label]:,} held out' * bool(held[label])})"
        for label, count in rare.items()
    )
    fewer = f", or use --folds {min(rare.values())}" if min(rare.values()) > 1 else ""
    return (
        f"Each class of {name} needs a training row for each of the {folds} folds. Too few: {listed}. "
        f"Add rows, {give_back}merge the class with another, leave its rows unlabelled "
        f"with --missing (`missing` in a task file){fewer}."
    )


def _too_few_groups(corpus: Corpus, groups: tuple[str, ...], found: int, folds: int) -> str:
    fewer = f", or use --folds {found}" if found > 1 else ""
    written = len(set(groups) - {""}) + groups.count("")
    if written < folds:
        return f"{counted(written, 'group')} cannot fill {folds} folds. Group by a finer column{fewer}."
    texts = plain_texts(corpus.train.texts, corpus.cleaning)
    spread = Counter(text for text, _ in dict.fromkeys(zip(texts, groups, strict=True)) if text)
    shared = first_few(quoted(text, 40) for text, count in spread.most_common() if 1 < count < MANY_GROUPS)
    return (
        f"Groups that share a text or an id count as one, so {counted(written, 'group')} become "
        f"{found:,}, and cannot fill {folds} folds. Remove the copies of such "
        f"texts{f' ({shared})' * bool(shared)}{fewer}."
    )


def _check_negatives(corpus: Corpus) -> None:
    for target in corpus.targets:
        lacking = without_negatives(corpus.targets, target, corpus.train)
        if labels := [quoted(label) for label, has_blanks in lacking.items() if has_blanks]:
            raise UserError(
                f"{target.name} has no negative row for {first_few(labels)}: every training row has the "
                "label or is read as unlabelled. Write 0 where it does not apply, or leave the label out."
            )


def _generator(seed: int) -> np.random.Generator:
    # numpy refuses a negative seed.
    return np.random.default_rng(seed % 2**64)
