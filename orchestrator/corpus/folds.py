"""Stratified folds, samples and hold-outs that keep the rows of a bundle together."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from orchestrator.corpus.bundles import DEFAULT_FOLDS, MANY_GROUPS, bundles, label_members, target_members
from orchestrator.corpus.copies import plain_texts
from orchestrator.corpus.profile import label_counts, without_negatives
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError, counted, first_few, quoted
from orchestrator.rows import Corpus
from orchestrator.targets import Indices, Mask

# A bundle is large when this many like it would fill the smallest part.
LARGE = 20

# Up to this many, bundles are assigned one by one, which is the more even and takes a fraction of a second.
FEW_BUNDLES = 20_000

MOST_GIVEN_FOLDS = 100

HOLDOUT_SPLIT = "test"
HOLDOUT_SHARE = 0.2
# More would hardly narrow the interval, and every member has to label them all.
MOST_HOLDOUT_ROWS = 5_000
LEAST_HOLDOUT_ROWS = 4
# Not the sweep's, so that sweeps with other seeds are scored on the same rows.
HOLDOUT_SEED = 0


@dataclass(frozen=True)
class CorpusWithHoldout(Corpus):
    """Its held-out rows were taken from the training rows, and can be given back."""

    # How this task's user would ask for that.
    no_holdout: str = "--holdout 0"


def assign_folds(corpus: Corpus, folds: int, seed: int) -> Indices:
    """A fold number for each training row."""
    check_folds(corpus, folds)
    if corpus.train.folds is not None:
        places = {name: fold for fold, name in enumerate(corpus.train.fold_names)}
        return np.array([places[cell] for cell in corpus.train.folds])
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    if counts.shape[0] > FEW_BUNDLES:
        return _stratify_in_bulk(counts, np.ones(folds), _generator(seed))[numbers]
    return _stratify_one_by_one(counts.toarray(), np.ones(folds), _generator(seed))[numbers]


def fold_count(corpus: Corpus, asked: int | None) -> int:
    if corpus.train.folds is None:
        return asked or DEFAULT_FOLDS
    names = corpus.train.fold_names
    found = f"The fold column has {counted(len(names), 'fold')} ({first_few(map(quoted, names))})"
    if not 2 <= len(names) <= MOST_GIVEN_FOLDS:
        raise UserError(f"{found}, and must have from 2 to {MOST_GIVEN_FOLDS}. For groups, give --group.")
    if asked not in (None, len(names)):
        raise UserError(f"{found}, not {asked}. Leave out --folds.")
    return len(names)


def check_folds(corpus: Corpus, folds: int) -> None:
    """Refuses rows that cannot be cut into so many folds."""
    _check_classes(corpus, folds)
    _check_negatives(corpus)
    if (found := int(bundles(corpus).max()) + 1) < folds:
        if corpus.groups is None:
            raise UserError(f"{counted(found, 'different text')} cannot fill {folds} folds. Add rows.")
        raise UserError(_too_few_groups(corpus, corpus.groups, found, folds))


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
    if corpus.train.folds is not None:
        numbers = bundles(corpus)
        spread = np.bincount(np.unique(np.stack([numbers, assignment]), axis=1)[0])
        if ids := [corpus.train.ids[row] for row in np.flatnonzero(spread[numbers] > 1)]:
            warnings.append(
                f"The fold column parts {counted(len(ids), 'row')} from a copy, a near-copy or a row of "
                f"their id or group (id {first_few(ids)}), which flatters the scores."
            )
    elif sizes.max() > 2 * sizes.min():
        warnings.append(
            f"The folds have from {sizes.min():,} to {sizes.max():,} rows, because many rows share a text, "
            "an id or a group."
        )
    return warnings


def hold_out(corpus: Corpus, task: Task) -> Corpus:
    asked = task.spec.holdout
    if corpus.heldout:
        unused = ("The task has held-out rows of its own, so no training row was held out.",) * bool(asked)
        return replace(corpus, notes=(*corpus.notes, *unused))
    if asked == 0 or task.spec.train_on or (asked is None and task.spec.fold_column):
        return corpus
    labelled = corpus.train.labelled
    held = _holdout_rows(
        corpus, labelled, asked or min(HOLDOUT_SHARE, MOST_HOLDOUT_ROWS / int(labelled.sum()))
    )
    test = corpus.train.take(held)
    scored = [test.labels[:, corpus.targets.columns(target)] for target in corpus.targets.scored]
    # A score on such rows says nothing. A sweep of format 1 has held them out already.
    one_class = not corpus.as_format_1 and all(
        target.kind == "binary" and not {0, 1} <= set(labels[:, 0].tolist())
        for target, labels in zip(corpus.targets.scored, scored, strict=True)
    )
    if len(test) < LEAST_HOLDOUT_ROWS or one_class or any(np.isnan(labels).all() for labels in scored):
        linked = bundles(corpus).max() + 1 < len(labelled) / 2
        what = "groups" if corpus.groups is not None else "unlike texts or ids" if linked else "rows"
        what += " of a class" * (one_class and len(test) >= LEAST_HOLDOUT_ROWS)
        note = (
            f"No test rows were given, and there are too few {what} to hold any out: scores are out of fold."
        )
        return replace(corpus, notes=(*corpus.notes, note))
    # Unlabelled rows are held out only with a labelled row of their bundle.
    pool, which = (held[labelled], " labelled") if labelled[held].all() and not labelled.all() else (held, "")
    no_holdout = task.setting("holdout", "0")
    notes = [
        f"No test rows were given, so {counted(len(test), 'row')} of {len(pool):,}{which} "
        f"({100 * pool.mean():.2g}%) are held out as `{HOLDOUT_SPLIT}`, stratified by label. "
        f"To train on all: {no_holdout}."
    ]
    for name, counts in label_counts(corpus.targets, test).items():
        if absent := [quoted(label) for label, count in counts.items() if not count]:
            binary = corpus.targets[name].kind == "binary"
            effect = "its test F1 is 0" if binary else "left out of the test means unless predicted"
            notes.append(f"{name}: too few rows to hold out any of {first_few(absent)} ({effect}).")
    parted = replace(
        corpus, train=corpus.train.take(~held), heldout={HOLDOUT_SPLIT: test}, notes=(*corpus.notes, *notes)
    )
    return CorpusWithHoldout(**vars(parted), no_holdout=no_holdout)


def stratified_bundles(counts: csr_array, share: float, seed: int) -> Mask:
    """The bundles that hold about `share` of the rows, and of each label's. `share` is between 0 and 1."""
    return np.asarray(_stratify_in_bulk(counts, np.array([1 - share, share]), _generator(seed)) == 1)


def bundle_counts(corpus: Corpus, numbers: Indices) -> csr_array:
    """Rows, by bundle and by label of every target. The last column counts all of a bundle's rows."""
    members = np.column_stack([label_members(corpus), np.ones(len(numbers), bool)])
    rows, columns = np.nonzero(members)
    shape = (numbers.max() + 1, members.shape[1])
    return csr_array((np.ones(len(rows), np.int32), (numbers[rows], columns)), shape=shape)


def _stratify_one_by_one(counts: np.ndarray, shares: np.ndarray, generator: np.random.Generator) -> Indices:
    """Iterative stratification (Sechidis et al., 2011).

    The rarest label is assigned first, while every part can still take it. Each bundle goes to the part
    that has least of that label, and among those to the one that has least of its other labels.

    `counts` is bundles by labels. Its last column counts every row: it evens out the sizes, and assigns
    rows that have no label. `shares` are the parts' relative sizes.
    """
    totals = counts.sum(axis=0)
    weights = 1 / np.maximum(totals, 1)
    order = generator.permutation(len(counts))
    order = order[np.argsort(-counts[order, -1], kind="stable")]
    held = np.zeros((len(shares), counts.shape[1]))
    parts = np.full(len(counts), -1, dtype=np.int64)
    for label in np.argsort(totals, kind="stable"):
        for bundle in order[(parts[order] < 0) & (counts[order, label] > 0)]:
            # Rounded, so that the order of a sum on another processor cannot break a tie.
            crowding = (held @ (counts[bundle] * weights) / shares).round(9)
            # Counting half of the bundle keeps a large one out of a small part.
            part = np.lexsort((crowding, (held[:, label] + counts[bundle, label] / 2) / shares))[0]
            parts[bundle] = part
            held[part] += counts[bundle]
    return parts


def _stratify_in_bulk(counts: csr_array, shares: np.ndarray, generator: np.random.Generator) -> Indices:
    """The same in one step a label: its bundles are shuffled, and cut into runs that fill the parts."""
    shares = shares / shares.sum()
    by_label, totals = counts.tocsc(), counts.sum(axis=0)
    parts = np.full(counts.shape[0], -1, dtype=np.int64)
    large = np.flatnonzero(by_label[:, [-1]].toarray() > totals[-1] * shares.min() / LARGE)
    parts[large] = _stratify_one_by_one(counts[large].toarray(), shares, generator)
    for label in np.argsort(totals, kind="stable"):
        span = slice(*by_label.indptr[label : label + 2])
        bundles, sizes = by_label.indices[span], by_label.data[span]
        assigned = parts[bundles] >= 0
        if assigned.all():
            continue
        held = np.bincount(parts[bundles[assigned]], sizes[assigned], len(shares))
        waiting = generator.permutation(np.flatnonzero(~assigned))
        # In a fresh order each time, so that rounding favours no part.
        turns = generator.permutation(len(shares))
        ends = np.maximum(shares * totals[label] - held, 0)[turns].cumsum()
        middles = (sizes[waiting].cumsum() - sizes[waiting] / 2) / sizes[waiting].sum()
        parts[bundles[waiting]] = turns[np.searchsorted(ends / ends[-1], middles)]
    return parts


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


def _holdout_rows(corpus: Corpus, labelled: Mask, share: float) -> Mask:
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    held = stratified_bundles(counts, share, HOLDOUT_SEED)
    # A row with no label would only be lost.
    held &= np.bincount(numbers, labelled) > 0
    # Each label keeps a bundle for each fold, if it had as many.
    by_label = counts.tocsc()
    for having in np.split(by_label.indices, by_label.indptr[1:-1]):
        lacking = max(DEFAULT_FOLDS - int((~held[having]).sum()), 0)
        held[having[held[having]][:lacking]] = False
    return held[numbers]
