"""Probabilities that mean what they say: fitting them out of fold, and measuring how far they hold.

They have a column for each label of each scored target, both of a binary target's included. A child's is the
chance that it applies and has that label, so it is never likelier than its parent.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from orchestrator.metrics import Floats, ratio
from orchestrator.targets import Indices, Mask, Matrix, Target, Targets
from orchestrator.voting.hierarchy import branches, excluded_rows, is_gated
from orchestrator.voting.selection import Member

# As they are written, and compared with an operating point's cut.
DIGITS = 6
# Keeps a probability of 0 or 1 from infinite log odds.
EDGE = 1e-6
BINS = 15
# A target has few parameters, and a sample of this many rows times labels fixes them.
MOST_CELLS, LEAST_ROWS = 1_000_000, 2000
MOST_STEPS = 80
# The priors' standard deviations. A member's and a label's own slope are factors on the shared one.
LOG_SLOPE, LOG_MEMBER_SLOPE, LOG_LABEL_SLOPE = 1.5, 0.7, 0.2
SHIFT, SHIFT_BY_SHARE, LABEL_SHIFT = 5.0, 1.0, 0.4


@dataclass(frozen=True)
class Calibration:
    """A logistic regression on the members' log odds, in the layout of the label matrix."""

    # By the member's number. Zero where it does not vote.
    weights: dict[int, Floats]
    bias: Floats

    def probabilities(self, targets: Targets, answers: Iterable[tuple[int, Matrix]]) -> Floats:
        """`answers` are each model's, with its member's number.

        A member's models are averaged in log odds. That keeps the scale of the one model that scored each
        training row, where a mean of probabilities would draw every row towards the middle.
        """
        sums: dict[int, Floats] = {}
        counts = dict.fromkeys(self.weights, 0)
        for member, matrix in answers:
            sums[member] = sums.get(member, 0) + log_odds(targets, matrix)
            counts[member] += 1
        terms = (self.weights[member] / counts[member] * sums[member] for member in sorted(sums))
        return _down_the_hierarchy(targets, sum(terms, self.bias))

    def to_json(self) -> dict[str, Any]:
        weights = {str(member): each.tolist() for member, each in self.weights.items()}
        return {"weights": weights, "bias": self.bias.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Calibration":
        weights = {int(member): np.array(each, float) for member, each in stored["weights"].items()}
        return cls(weights, np.array(stored["bias"], float))


@dataclass(frozen=True)
class Reliability:
    """The bins that have rows."""

    stated: Floats
    observed: Floats
    rows: Indices

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(ratio(np.abs(self.stated - self.observed) @ self.rows, self.rows.sum()))


def log_odds(targets: Targets, probabilities: Matrix) -> Floats:
    """For exclusive classes, the logs. Zero where a model abstains."""
    clipped = np.clip(probabilities.astype(np.float64), EDGE, 1 - EDGE)
    return np.nan_to_num(np.log(clipped) - np.log1p(-clipped) * ~exclusive_columns(targets))


def exclusive_columns(targets: Targets) -> Mask:
    return np.repeat([each.kind == "multiclass" for each in targets], [each.width for each in targets])


def open_classes(targets: Targets, target: Target) -> Floats:
    """For a gated child: 1 where a parent's label (row) allows its label (column)."""
    parent, table = targets[str(target.parent)], branches(targets, target)
    allows = np.isin(parent.labels, target.when)[:, None]
    return np.asarray(allows * (np.ones(len(target.labels)) if table is None else table), np.float64)


def by_label(targets: Targets, labels: Matrix) -> Matrix:
    """Labels or decisions in the layout of the probabilities. What an ancestor rules out is 0."""
    blocks = []
    for target in targets.scored:
        block = target.per_label(labels[:, targets.columns(target)])
        blocks.append(np.where(excluded_rows(targets, target, labels)[:, None], np.float32(0), block))
    return np.hstack(blocks)


def given_by_label(targets: Targets, labels: Matrix) -> Matrix:
    """As `by_label`, with each child known on a fair sample of the rows.

    Where only some of the rows that it applies to are labelled, only that share of the others is kept.
    """
    truth = by_label(targets, labels)
    for target in (each for each in targets.scored if is_gated(targets, each)):
        span, ruled_out = targets.label_span(target), excluded_rows(targets, target, labels)
        labelled = np.asarray(~np.isnan(truth[:, span]).all(axis=1))
        # A row with no label for any ancestor is on neither side.
        applies = ~ruled_out & (labelled | ~np.isnan(labels).all(axis=1))
        if applies.any() and (share := labelled[applies].mean()) < 1:
            rows = np.random.default_rng(0).permutation(np.flatnonzero(ruled_out))
            truth[rows[round(share * len(rows)) :], span] = np.nan
    return truth


def where_they_apply(targets: Targets, probabilities: Floats) -> Floats:
    """Each child's, given that its parent allows it."""
    found = probabilities.copy()
    for target in (each for each in targets.scored if is_gated(targets, each)):
        above = probabilities[:, targets.label_span(targets[str(target.parent)])]
        found[:, targets.label_span(target)] /= np.maximum(above @ open_classes(targets, target), 1e-300)
    return found


def fit_calibration(
    targets: Targets, truth: Matrix, members: Sequence[Member], answers: Mapping[int, Matrix]
) -> Calibration:
    """`answers` are the members' for these rows, by models that never saw them."""
    votes = np.zeros((len(members), targets.width))
    for own, member in zip(votes, members, strict=True):
        own[list(member.columns)] = member.votes or 1
    weights, bias = np.zeros_like(votes), np.zeros(targets.width)
    for target in targets.scored:
        columns, gated = targets.columns(target), is_gated(targets, target)
        known = ~np.isnan(truth[:, columns]).all(axis=1) & ~excluded_rows(targets, target, truth)
        most = max(LEAST_ROWS, MOST_CELLS // target.width)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(known))[:most]
        gold, closed = truth[rows, columns], np.zeros((1, target.width), dtype=bool)
        if gated and target.under:
            parent = targets[str(target.parent)]
            above = parent.per_label(truth[rows, targets.columns(parent)])
            closed = (above @ open_classes(targets, target) == 0) & (gold == 0)
        alone = Targets((target,))
        logits = np.stack([log_odds(alone, answers[each.trial][rows, columns]) for each in members])
        weights[:, columns], bias[columns] = _fit_target(target, logits, votes[:, columns], gold, closed)
    # Rounded, so that the same fit on another machine names the same folder.
    by_member = {each.trial: own.round(5) for each, own in zip(members, weights, strict=True)}
    return Calibration(by_member, bias.round(5))


def reliability(target: Target, truth: Matrix, probabilities: Floats) -> Reliability:
    """Of a binary target's second label, each row's likeliest class, or all of a multi-label target's cells.

    Both are the target's own columns, by label.
    """
    if target.kind == "multiclass":
        likeliest = np.arange(len(truth)), probabilities.argmax(axis=1)
        actual, stated = truth[likeliest], probabilities[likeliest]
    else:
        actual, stated = (each[:, -target.width :].ravel() for each in (truth, probabilities))
    actual, stated = actual[~np.isnan(actual)], stated[~np.isnan(actual)]
    bins = np.minimum((stated * BINS).astype(np.int64), BINS - 1)
    rows = np.bincount(bins, minlength=BINS)
    means = (ratio(np.bincount(bins, each, BINS), rows)[rows > 0] for each in (stated, actual))
    return Reliability(next(means), next(means), rows[rows > 0])


def _down_the_hierarchy(targets: Targets, logits: Floats) -> Floats:
    found: dict[str, Floats] = {}
    for target in targets.scored:
        block = logits[:, targets.columns(target)]
        above, allowed = np.ones((len(block), 1)), np.ones((1, len(target.labels)))
        if is_gated(targets, target):
            above, allowed = found[str(target.parent)], open_classes(targets, target)
        if target.kind == "multiclass":
            odds = np.exp(block - block.max(axis=1, keepdims=True))
            # Each of the parent's labels shares its probability among the classes under it.
            totals = np.maximum(odds @ allowed.T, np.finfo(np.float64).tiny)
            found[target.name] = odds * ((above / totals) @ allowed)
        else:
            own = np.hstack([-block, block]) if target.kind == "binary" else block
            found[target.name] = expit(own) * (above @ allowed)
    return np.hstack(list(found.values()))


def _fit_target(
    target: Target, logits: Floats, votes: Floats, truth: Matrix, closed: Mask
) -> tuple[Floats, Floats]:
    """`logits` are by member, row and column. `closed` classes are not under the row's parent."""
    (members, rows, width), exclusive = logits.shape, target.kind == "multiclass"
    shares, known, gold = ratio(votes, votes.sum(axis=0)), ~np.isnan(truth), np.nan_to_num(truth)
    if not rows:
        return shares, np.zeros(width)
    # Members' scales differ, as those of TF-IDF and a tuned layer do, so each is standardised first.
    voting = np.maximum((votes > 0).sum(axis=1), 1)[:, None]
    centres = (logits.mean(axis=1) * (votes > 0)).sum(axis=1, keepdims=True) / voting
    centred = logits - (logits.mean(axis=2, keepdims=True) if exclusive else centres[:, None])
    variances = (np.square(centred).mean(axis=1) * (votes > 0)).sum(axis=1, keepdims=True) / voting
    scales, centred = shares / np.sqrt(np.maximum(variances, 1e-4)), centred.astype(np.float32)
    # Class weights and sampling shift each label by some multiple of this.
    base = logit((gold.sum(axis=0) + 0.5) / (known.sum(axis=0) + 1))
    rarity = base - base.mean()
    spreads = np.concatenate(
        [
            [LOG_SLOPE, SHIFT, SHIFT_BY_SHARE],
            np.full(members, LOG_MEMBER_SLOPE),
            np.full(width, LOG_LABEL_SLOPE * (target.kind == "multilabel")),
            np.full(width, LABEL_SHIFT),
        ]
    )

    def unpacked(values: Floats) -> tuple[Floats, Floats]:
        shared, by_member, by_column, shifts = np.split(values * spreads, np.cumsum([3, members, width]))
        slopes = np.exp(np.clip(shared[0] + by_member[:, None] + by_column, -30, 6))
        return scales * slopes, base.mean() + shared[1] + shared[2] * rarity + shifts

    def objective(values: Floats) -> tuple[float, Floats]:
        weights, bias = unpacked(values)
        fitted = np.einsum("mrc,mc->rc", centred, weights.astype(np.float32)) + bias
        if exclusive:
            logs = log_softmax(np.where(closed, -1e9, fitted), axis=1)
            loss, errors = -(gold * logs).sum(), np.exp(logs) - gold
        else:
            loss = (known * (np.logaddexp(0, fitted) - gold * fitted)).sum()
            errors = known * (expit(fitted) - gold)
        slopes, shifts = np.einsum("mrc,rc->mc", centred, errors.astype(np.float32)) * weights, errors.sum(0)
        gradient = [
            [slopes.sum(), shifts.sum(), shifts @ rarity],
            slopes.sum(axis=1),
            slopes.sum(axis=0),
            shifts,
        ]
        return loss + values @ values / 2, np.concatenate(gradient) * spreads + values

    found = minimize(
        objective, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", options={"maxiter": MOST_STEPS}
    )
    weights, bias = unpacked(found.x)
    return weights, bias - (weights * centres).sum(axis=0)
