"""Setting training rows aside as a test, for a task that has no held-out rows."""

from dataclasses import replace

import numpy as np

from orchestrator.corpus.bundles import DEFAULT_FOLDS, bundles
from orchestrator.corpus.folds import CorpusWithHoldout, bundle_counts, stratified_bundles
from orchestrator.corpus.summary import label_counts
from orchestrator.corpus.task import Task
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.rows import Corpus
from orchestrator.targets import Mask

SPLIT = "test"
DEFAULT_SHARE = 0.2
# More would hardly narrow the interval, and every member has to label them all.
DEFAULT_MOST = 5_000
LEAST_ROWS = 4
# Not the sweep's, so that sweeps with other seeds are scored on the same rows.
SEED = 0


def hold_out(corpus: Corpus, task: Task) -> Corpus:
    asked = task.spec.holdout
    if corpus.heldout:
        unused = ("The task has held-out rows of its own, so no training row was held out.",) * bool(asked)
        return replace(corpus, notes=(*corpus.notes, *unused))
    if asked == 0:
        return corpus
    labelled = corpus.train.labelled
    held = _choose(corpus, labelled, asked or min(DEFAULT_SHARE, DEFAULT_MOST / int(labelled.sum())))
    test = corpus.train.take(held)
    scored = [test.labels[:, corpus.targets.columns(target)] for target in corpus.targets.scored]
    # A score on such rows says nothing. A sweep of format 1 has held them out already.
    one_class = not corpus.as_format_1 and all(
        target.kind == "binary" and not {0, 1} <= set(labels[:, 0].tolist())
        for target, labels in zip(corpus.targets.scored, scored, strict=True)
    )
    if len(test) < LEAST_ROWS or one_class or any(np.isnan(labels).all() for labels in scored):
        linked = bundles(corpus).max() + 1 < len(labelled) / 2
        what = "groups" if corpus.groups is not None else "unlike texts or ids" if linked else "rows"
        what += " of a class" * (one_class and len(test) >= LEAST_ROWS)
        note = (
            f"No test rows were given, and there are too few {what} to hold any out: scores are out of fold."
        )
        return replace(corpus, notes=(*corpus.notes, note))
    # Unlabelled rows are held out only with a labelled row of their bundle.
    pool, which = (held[labelled], " labelled") if labelled[held].all() and not labelled.all() else (held, "")
    no_holdout = task.setting("holdout", "0")
    notes = [
        f"No test rows were given, so {counted(len(test), 'row')} of {len(pool):,}{which} "
        f"({100 * pool.mean():.2g}%) are held out as `{SPLIT}`, stratified by label. "
        f"To train on all: {no_holdout}."
    ]
    for name, counts in label_counts(corpus.targets, test).items():
        if absent := [quoted(label) for label, count in counts.items() if not count]:
            binary = corpus.targets[name].kind == "binary"
            effect = "test F1 is 0" if binary else "left out of the test macro-F1 unless predicted"
            notes.append(f"{name}: too few rows to hold out any of {first_few(absent)} ({effect}).")
    parted = replace(
        corpus, train=corpus.train.take(~held), heldout={SPLIT: test}, notes=(*corpus.notes, *notes)
    )
    return CorpusWithHoldout(**vars(parted), no_holdout=no_holdout)


def _choose(corpus: Corpus, labelled: Mask, share: float) -> Mask:
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    held = stratified_bundles(counts, share, SEED)
    # A row with no label would only be lost.
    held &= np.bincount(numbers, labelled) > 0
    # Each label keeps a bundle for each fold, if it had as many.
    by_label = counts.tocsc()
    for having in np.split(by_label.indices, by_label.indptr[1:-1]):
        lacking = max(DEFAULT_FOLDS - int((~held[having]).sum()), 0)
        held[having[held[having]][:lacking]] = False
    return held[numbers]
