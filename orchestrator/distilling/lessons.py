"""What the student learns from: texts, with the ensemble's probabilities and any true labels."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.special import expit, logit

from orchestrator.ensembling.tfidf import Tfidf
from orchestrator.rows import Rows, joined
from orchestrator.serving.ensemble import Ensemble, ballots
from orchestrator.serving.manifest import Manifest
from orchestrator.targets import Matrix, Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.thresholds import UNTUNED, decide
from orchestrator.voting.votes import Ballot
from orchestrator.workspace.sweeps import Sweep

# The ensemble's part in a labelled row's soft label. The rest is the row's own.
TEACHER_SHARE = 0.5
# Keeps a probability of 0 or 1 from an infinite logit.
EDGE = 1e-6


def labelled_lessons(sweep: Sweep, manifest: Manifest) -> Rows:
    """The ensemble answers out of fold: that is stored, and its other models only repeat a row's label."""
    folds, members = sweep.design.validated_folds, [saved.member for saved in manifest.voters]
    ngrams = Tfidf(sweep).candidates() if manifest.ngram_members else []
    stored = {candidate.number: candidate.probabilities for candidate in ngrams}
    stored |= {saved.member.trial: sweep.out_of_fold(saved.member.trial, folds) for saved in manifest.members}
    rows = joined(sweep.learnable, *filter(None, [sweep.spare]))
    taught = np.full_like(rows.labels, np.nan)
    taught[np.flatnonzero(sweep.validated)] = consensus(
        sweep.targets, (member.ballot(stored[member.trial]) for member in members)
    )
    own = rows.labels if rows.soft_labels is None else rows.soft_labels
    blend = np.where(np.isnan(taught), own, TEACHER_SHARE * taught + (1 - TEACHER_SHARE) * own)
    # Where a label is missing, the ensemble's answer stands alone.
    filled = np.where(np.isnan(own), taught, blend)
    soft = np.where(np.isnan(own), _where_applicable(sweep.targets, filled), blend)
    return _lessons(sweep.targets, rows.texts, soft, rows.labels)


def unlabelled_lessons(teacher: Ensemble, texts: Sequence[str], advance: Callable[[int], None]) -> Rows:
    targets, members = teacher.manifest.targets, [saved.member for saved in teacher.manifest.voters]
    taught = np.empty((len(texts), targets.width), dtype=np.float32)
    for rows, answers in teacher.answers(texts):
        taught[rows] = consensus(targets, ballots(members, answers))
        advance(len(rows))
    return _lessons(targets, texts, _where_applicable(targets, taught))


def consensus(targets: Targets, cast: Iterable[Ballot]) -> Matrix:
    """The mean probability, once each voter's thresholds have been moved to one half."""
    total = voters = np.zeros((1, targets.width), dtype=np.float32)
    for ballot in cast:
        centred = _centred(targets, ballot)
        total, voters = total + np.nan_to_num(centred), voters + ~np.isnan(centred)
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


def _where_applicable(targets: Targets, taught: Matrix) -> Matrix:
    """A child that its parent excludes teaches nothing."""
    decided = _decided(targets, taught)
    applicable = np.where(np.isnan(decided), np.float32(np.nan), taught)
    for target in targets.scored:
        applicable[excluded_rows(targets, target, decided), targets.columns(target)] = np.nan
    return applicable


def _lessons(targets: Targets, texts: Sequence[str], soft: Matrix, known: Matrix | None = None) -> Rows:
    """Without the rows that teach nothing. The hard labels are for the sampler and the thresholds."""
    hard = _decided(targets, soft)
    if known is not None:
        # A grade need not turn positive at one half.
        hard = np.where(np.isnan(hard + known), hard, known)
    rows = Rows(("",) * len(texts), tuple(texts), hard, soft)
    return rows.take(rows.labelled)
