"""Distillation targets: the teacher's probabilities for its training rows and for unlabelled texts."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from orchestrator.corpus.copies import has_copy_in
from orchestrator.corpus.io.texts import TextFile
from orchestrator.ensembling.candidates import fitted_tfidf
from orchestrator.ensembling.previous import Bar
from orchestrator.errors import UserError, counted
from orchestrator.rows import Rows, joined
from orchestrator.serving.ensemble import Ensemble, ballots
from orchestrator.serving.manifest import Manifest
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Mask, Matrix, Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.thresholds import UNTUNED, decide
from orchestrator.voting.votes import Ballot

MOST_UNLABELLED = 2_000_000
# Rows times labels: several copies of the probabilities are held at once.
MOST_ANSWERS = 100_000_000

# Of a time budget, for the ensemble to label other texts.
LABELLING_SHARE, TEXTS_AT_ONCE = 0.4, 64

# The ensemble's part in a labelled row's soft label. The rest is the row's own.
TEACHER_SHARE = 0.5
# Keeps a probability of 0 or 1 from an infinite logit.
EDGE = 1e-6


def labelled_targets(sweep: Sweep, manifest: Manifest, withheld: Mask | None = None) -> Rows:
    """The ensemble answers out of fold: that is stored, and its other models only repeat a row's label."""
    folds, members = sweep.design.validated_folds, [saved.member for saved in manifest.voters]
    numbers = [member.trial for member in members]
    stored = {each.number: each.probabilities for each in (fitted_tfidf(sweep) if min(numbers) < 0 else [])}
    stored |= {number: sweep.out_of_fold(number, folds) for number in numbers if number >= 0}
    rows = joined(sweep.learnable, *filter(None, [sweep.spare]))
    from_teacher = np.full_like(rows.labels, np.nan)
    from_teacher[np.flatnonzero(sweep.validated)] = consensus(
        sweep.targets, (member.ballot(stored[member.trial]) for member in members)
    )
    own = rows.labels if rows.soft_labels is None else rows.soft_labels
    blend = np.where(np.isnan(from_teacher), own, TEACHER_SHARE * from_teacher + (1 - TEACHER_SHARE) * own)
    # Where a label is missing, the ensemble's answer stands alone.
    filled = np.where(np.isnan(own), from_teacher, blend)
    soft = np.where(np.isnan(own), _where_applicable(sweep.targets, filled), blend)
    if withheld is not None:
        soft[np.flatnonzero(withheld)] = np.nan
    return _as_rows(sweep.targets, rows.texts, soft, rows.labels)


def unlabelled_targets(teacher: Ensemble, texts: Sequence[str], advance: Callable[[int], None]) -> Rows:
    targets, members = teacher.manifest.targets, [saved.member for saved in teacher.manifest.voters]
    from_teacher = np.empty((len(texts), targets.width), dtype=np.float32)
    for rows, answers in teacher.answers(texts):
        from_teacher[rows] = consensus(targets, ballots(members, answers))
        advance(len(rows))
    return _as_rows(targets, texts, _where_applicable(targets, from_teacher))


def labelled_in_time(
    teacher: Ensemble, texts: Sequence[str], seconds: float, bar: Bar
) -> tuple[list[Rows], list[str]]:
    """The texts, in a random order and in parts, until their share of `seconds` is spent. With notes."""
    order, parts, done = np.random.default_rng(0).permutation(len(texts)), list[Rows](), 0
    deadline = time.monotonic() + LABELLING_SHARE * seconds
    size = TEXTS_AT_ONCE if np.isfinite(seconds) else len(texts)
    with bar("Labelling the other texts", len(texts)) if texts else nullcontext(lambda _: None) as advance:
        while done < len(texts) and (not done or time.monotonic() < deadline):
            some = [texts[row] for row in order[done : done + size]]
            parts.append(unlabelled_targets(teacher, some, advance))
            done += len(some)
    note = f"The budget left time to label {done:,} of the {len(texts):,} other texts, drawn at random."
    return parts, [note] * (done < len(texts))


def teachers_sweep(workspace: Workspace, folder: Path) -> Sweep | None:
    """The one that a saved ensemble was chosen from, which need not be its task's latest."""
    # A copy of the folder has the name of the workspace's own.
    own = workspace.ensemble_folder(Manifest.read(folder).task, folder.resolve().name)
    if not own.is_dir():
        return None
    if behind := workspace.sweep_behind(own):
        return Sweep(behind)
    raise UserError(f"The sweep behind {own} cannot be found. Run `orchestrator ensemble` again.")


def unlabelled_texts(
    files: Sequence[TextFile], teacher: Manifest, scored: Sequence[str]
) -> tuple[list[str], list[str]]:
    """With notes on what is left out. The student will be scored or calibrated on the `scored` texts."""
    most = min(MOST_UNLABELLED, MOST_ANSWERS // teacher.targets.width)
    if (count := sum(file.count for file in files)) > most:
        raise UserError(
            f"--unlabelled has {count:,} rows, and this task's limit is {most:,}. Give a sample of them."
        )
    texts = [row.text for file in files for batch in file.batches() for row in batch if row.text is not None]
    kept = list(compress(texts, ~has_copy_in(texts, scored, teacher.cleaning))) if texts else []
    note = (
        f"Left out {counted(len(texts) - len(kept), 'unlabelled text')} with a copy in a held-out split, or "
        "among the rows for calibration: learning the ensemble's answers there would flatter the student."
    )
    return kept, [note] * (len(kept) < len(texts))


def consensus(targets: Targets, cast: Iterable[Ballot]) -> Matrix:
    """The mean probability, once each voter's thresholds have been moved to one half."""
    total = voters = np.zeros((1, targets.width), dtype=np.float64)
    for ballot in cast:
        centred = _centred(targets, ballot)
        total, voters = (
            total + ballot.votes * np.nan_to_num(centred),
            voters + ballot.votes * ~np.isnan(centred),
        )
    return np.asarray(total / np.where(voters > 0, voters, np.nan), dtype=np.float32)


def _centred(targets: Targets, ballot: Ballot) -> Matrix:
    probabilities, thresholds = (
        np.clip(x, EDGE, 1 - EDGE) for x in (ballot.probabilities, ballot.thresholds)
    )
    centred: Matrix = expit(logit(probabilities) - logit(thresholds))
    for target in targets.scored:
        if target.kind == "multiclass":
            # A class's threshold is a divisor, and may be above 1.
            columns = targets.columns(target)
            strength = probabilities[:, columns] / ballot.thresholds[columns]
            centred[:, columns] = strength / strength.sum(axis=1, keepdims=True)
    return centred


def _decided(targets: Targets, soft: Matrix) -> Matrix:
    return decide(targets, soft, np.full(targets.width, UNTUNED, dtype=np.float32))


def _where_applicable(targets: Targets, from_teacher: Matrix) -> Matrix:
    """A child that its parent excludes gets no target."""
    decided = _decided(targets, from_teacher)
    applicable = np.where(np.isnan(decided), np.float32(np.nan), from_teacher)
    for target in targets.scored:
        applicable[excluded_rows(targets, target, decided), targets.columns(target)] = np.nan
    return applicable


def _as_rows(targets: Targets, texts: Sequence[str], soft: Matrix, known: Matrix | None = None) -> Rows:
    """Without the rows that have no target. The hard labels are for the sampler and the thresholds."""
    hard = _decided(targets, soft)
    if known is not None:
        # A grade need not turn positive at one half.
        hard = np.where(np.isnan(hard + known), hard, known)
    rows = Rows(("",) * len(texts), tuple(texts), hard, soft)
    return rows.take(rows.labelled)
