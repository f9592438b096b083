"""Whether a held-out score is what the estimate predicts, and ahead of TF-IDF's. It chooses nothing."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from orchestrator.corpus.wording import counted
from orchestrator.ensembling.differences import differences
from orchestrator.errors import DataWarning
from orchestrator.rows import Rows
from orchestrator.targets import Indices, Matrix, Targets
from orchestrator.voting.intervals import Draws, interval, paired_draws
from orchestrator.voting.metrics import Outcomes, f1, outcomes, score_targets

# A score is far from the estimate beyond this many standard errors of their difference, and this gap.
STANDARD_ERRORS = 3
SMALLEST_GAP = 0.05
# What a vote of all the folds' models normally gains on the estimate, in which one fold's models vote.
VOTE_GAIN = 0.03

_RESAMPLES = 400
_MOST_ROWS = 50_000
_MOST_CELLS = 10_000_000


def shift_warnings(
    targets: Targets,
    split: str,
    train: Rows,
    heldout: Rows,
    cleaning: Sequence[str],
    out_of_fold: tuple[Matrix, Matrix],
    decisions: Matrix,
    tfidf_decisions: Matrix,
    seed: int,
) -> list[DataWarning]:
    """At most one of each kind, `shift` first. `out_of_fold` is the truth and the cross-fitted decisions."""
    generator = np.random.default_rng(seed)
    far = list(_far_scores(targets, out_of_fold, (heldout.labels, decisions), generator))
    behind = list(_behind_tfidf(targets, heldout.labels, decisions, tfidf_decisions, seed))
    if not far and not behind:
        return []
    unlike = differences(targets, train, heldout, cleaning, generator)
    warnings = []
    if far:
        advice = (
            f"Check that {split} was labelled as the training rows were. If new texts will be like it, go by "
            "its score, not by the estimate, and train on rows like them."
            if any(below for _, below in far)
            else f"Trust the score only if {split} is like new texts, and repeats no training rows."
        )
        message = f"On {split}, {_listed([clause for clause, _ in far])}. {unlike} {advice}"
        warnings.append(DataWarning("shift", message))
    if behind:
        message = f"On {split}, the ensemble is below TF-IDF: {_listed(behind)}."
        warnings.append(DataWarning("below_tfidf", message if far else f"{message} {unlike}"))
    return warnings


def _listed(clauses: list[str], limit: int = 3) -> str:
    more = [f"and {counted(len(clauses) - limit, 'more target')}"] if len(clauses) > limit else []
    return "; ".join([*clauses[:limit], *more])


def _some(labels: Matrix, generator: np.random.Generator) -> Indices:
    return np.sort(generator.permutation(len(labels))[: min(_MOST_ROWS, _MOST_CELLS // labels.shape[1])])


def _far_scores(
    targets: Targets,
    trained: tuple[Matrix, Matrix],
    held: tuple[Matrix, Matrix],
    generator: np.random.Generator,
) -> Iterator[tuple[str, bool]]:
    """A clause for each, and whether it is below."""

    def sampled(truth: Matrix, decisions: Matrix) -> dict[str, Outcomes]:
        rows = _some(truth, generator)
        return {each.target.name: each for each in outcomes(targets, truth[rows], decisions[rows])}

    scores = score_targets(targets, *held)
    narrowed = [each for each in targets if each.kind == "multilabel" and each.name in scores]
    narrowed = [each for each in narrowed if scores[each.name].left_out]
    if narrowed:
        # The labels that a split lacks are rare and score low, so its mean is compared without them.
        trained = trained[0].copy(), trained[1]
        for target in narrowed:
            absent = np.isin(target.labels, scores[target.name].left_out)
            trained[0][:, targets.columns(target)][:, absent] = np.nan
    estimates = score_targets(targets, *trained)
    before, after = sampled(*trained), sampled(*held)
    for name in (name for name in after if name in before):
        estimate, score = estimates[name].score, scores[name].score
        if -SMALLEST_GAP <= score - estimate <= SMALLEST_GAP + VOTE_GAIN:
            continue
        validated, rows = (int(each[name].scored_rows.sum()) for each in (before, after))
        # What splits of this size score when they are like the training rows. Small ones score lower on
        # average where classes are many, and a perfect estimate has no spread of its own.
        alike = _draws(before[name], rows, generator)
        variance = max(alike.var(), _draws(after[name], rows, generator).var())
        margin = max(SMALLEST_GAP, STANDARD_ERRORS * np.sqrt(variance + alike.var() * rows / validated))
        low, high = min(estimate, alike.mean()) - margin, max(estimate, alike.mean()) + margin + VOTE_GAIN
        if not low <= score <= high:
            clause = (
                f"{name} scores {score:.3f}, far {'below' if score < low else 'above'} the estimate of "
                f"{estimate:.3f}{' on the same labels' * (targets[name] in narrowed)} "
                f"(expected: {max(low, 0):.3f} to {min(high, 1):.3f})"
            )
            yield clause, bool(score < low)


def _draws(outcome: Outcomes, size: int, generator: np.random.Generator) -> Draws:
    """Scores of resamples of another size than the rows' own."""
    actual, chosen = (
        mask[outcome.headline][:, outcome.scored_rows] for mask in (outcome.actual, outcome.chosen)
    )
    units = sparse.csr_array(np.concatenate([actual & chosen, chosen, actual])).astype(np.float64)
    rows = actual.shape[1]
    totals = [
        units @ np.bincount(generator.integers(rows, size=size), minlength=rows) for _ in range(_RESAMPLES)
    ]
    hits, predicted, support = np.split(np.stack(totals, axis=1), 3)
    return outcome.mean(f1(hits, predicted, support), predicted + support)


def _behind_tfidf(targets: Targets, truth: Matrix, ours: Matrix, theirs: Matrix, seed: int) -> Iterator[str]:
    scores, baseline = score_targets(targets, truth, ours), score_targets(targets, truth, theirs)
    behind = [
        name
        for name in scores
        if name in baseline and round(scores[name].score, 3) < round(baseline[name].score, 3)
    ]
    if not behind:
        return
    rows = _some(truth, np.random.default_rng(seed))
    draws = paired_draws(targets, truth[rows], {"ours": ours[rows], "theirs": theirs[rows]}, seed)
    for name in behind:
        score, rival = scores[name].score, baseline[name].score
        clause = f"{name} scores {score:.3f} against {rival:.3f}"
        if name in draws["ours"] and name in draws["theirs"]:
            gaps = draws["ours"][name] - draws["theirs"][name]
            if len(rows) < len(truth):
                gaps = score - rival + (gaps - gaps.mean()) * np.sqrt(len(rows) / len(truth))
            clause += f", a gap {'beyond' if interval(gaps)[1] < 0 else 'within'} sampling error"
        yield clause
