"""Fitting a linear head on frozen vectors and TF-IDF. Its strength, and the weights of TF-IDF and the labels'
names, are those with the least leave-one-out error, which ridge regression gives in closed form.

Only a weight for each feature is kept, and no training row's vector.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import nnls
from torch import Tensor
from torch.nn import functional

from orchestrator.models.linear import CERTAIN, Linear, Sparse
from orchestrator.recipe import MOST_RIDGE_ROWS, PROBED_ROWS, TFIDF_WEIGHTS, WEIGHING_ROWS, LinearRecipe
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Indices, Matrix, Target, Targets
from orchestrator.training.lbfgs import minimised

PROBED_COLUMNS = 100
PENALTIES = np.geomspace(0.03, 100, 8, dtype=np.float32)
# Logistic regression's C is this times the root of its columns, over the best ridge penalty.
LOGISTIC_C = 4
# It stops correcting the names once the training rows are right, so it takes less of them than ridge does.
LOGISTIC_NAMES = 0.3
MOST_STEPS = 40
# The features' main directions are damped, since they alone would set the size of a step.
DAMPED_DIRECTIONS = 96


@dataclass(frozen=True)
class Block:
    """One encoder's unit vectors at one depth."""

    rows: Matrix
    # Of the labels' names, with a row for each label of each scored target.
    names: Matrix
    weight: float


@dataclass(frozen=True)
class _Features:
    dense: Matrix
    # It may have no column.
    ngrams: Sparse

    def take(self, rows: Indices) -> "_Features":
        return self if len(rows) == len(self.dense) else _Features(self.dense[rows], self.ngrams[rows])

    def kernels(self) -> tuple[Matrix, Matrix]:
        return _product(self.dense, self.dense.T), (self.ngrams @ self.ngrams.T).toarray()

    def times(self, weights: Matrix) -> Matrix:
        width = self.dense.shape[1]
        return np.asarray(_product(self.dense, weights[:width]) + self.ngrams @ weights[width:])

    def transposed_times(self, values: Matrix) -> Matrix:
        return np.concatenate([_product(values.T, self.dense).T, self.ngrams.T @ values])


def _product(left: Matrix, right: Matrix) -> Matrix:
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def fit_head(
    targets: Targets,
    blocks: Sequence[Block],
    ngrams: Sparse | None,
    labels: Matrix,
    on_progress: Callable[[float], None],
) -> Linear:
    """`labels` may be soft. The head reads the blocks' vectors side by side, and then any n-grams."""
    total = sum(block.weight for block in blocks)
    dense = np.concatenate([block.rows for block in blocks], axis=1)
    centre = dense.mean(axis=0)
    dense -= centre
    ends = np.cumsum([block.rows.shape[1] for block in blocks])
    spans = [slice(end - block.rows.shape[1], end) for block, end in zip(blocks, ends, strict=True)]
    ngrams = sparse.csr_matrix((len(labels), 0), dtype=np.float32) if ngrams is None else ngrams
    scales = np.ones(len(centre) + ngrams.shape[1], dtype=np.float32)
    for block, span in zip(blocks, spans, strict=True):
        # A masked language model's vectors all point much the same way, so each block's spread is evened out.
        spread = max(float(np.square(dense[:, span]).sum(axis=1).mean()), 1e-4)
        scales[span] = (block.weight / total / spread) ** 0.5
    dense *= scales[: len(centre)]
    features = _Features(dense, ngrams)
    if ngrams.shape[1]:
        scored = np.hstack([labels[:, targets.columns(target)] for target in targets.scored])
        share = _tfidf_share(features, scored)
        for part, kept in (
            (dense, 1 - share),
            (scales[: len(centre)], 1 - share),
            (scales[len(centre) :], share),
        ):
            part *= np.float32(kept**0.5)
        features = _Features(dense, ngrams * np.float32(share**0.5))

    weights = np.zeros((len(scales), targets.width), dtype=np.float32)
    bias, named = np.full(targets.width, np.nan, dtype=np.float32), 0
    for done, target in enumerate(targets.scored):
        columns, own = targets.columns(target), slice(named, named := named + len(target.labels))
        names = [
            (span, (block.names[own] - block.names[own].mean(axis=0))[-target.width :].T * scales[span, None])
            for block, span in zip(blocks, spans, strict=True)
        ]
        rows = np.flatnonzero(~np.isnan(labels[:, columns]).all(axis=1))

        def show(fraction: float, done: int = done) -> None:
            on_progress((done + fraction) / len(targets.scored))

        if len(rows) < 2:
            bias[columns] = CERTAIN * (2 * np.nan_to_num(labels[rows, columns]).sum(axis=0) - 1)
        else:
            fitted = _fit_target(target, features.take(rows), labels[rows, columns], names, show)
            weights[:, columns], bias[columns] = fitted
    # Centred after the rounding, so that its error is not multiplied by what all vectors have in common.
    weights = Linear.rounded(weights * scales[:, None])
    return Linear(weights, bias - centre @ weights[: len(centre)])


def _tfidf_share(features: _Features, labels: Matrix) -> float:
    rng = np.random.default_rng(0)
    rows = np.sort(evened_order(labels, rng)[:WEIGHING_ROWS])
    centred, _ = _centred(labels[rows][:, rng.permutation(labels.shape[1])[:PROBED_COLUMNS]])
    dense, ngrams = features.take(rows).kernels()

    def error(share: float) -> float:
        ridge = _Ridge((1 - share) * dense + share * ngrams)
        return min(float(np.square(ridge.solve(centred, each)[1]).sum()) for each in PENALTIES.tolist())

    return min((weight / (1 + weight) for weight in TFIDF_WEIGHTS), key=error)


def _centred(labels: Matrix) -> tuple[Matrix, Matrix]:
    """With 0 where a label is missing, and with the means."""
    known = ~np.isnan(labels)
    mean = np.nansum(labels, axis=0) / np.maximum(known.sum(axis=0, dtype=np.float32), 1)
    return np.where(known, labels - mean, np.float32(0)), mean


def _fit_target(
    target: Target,
    features: _Features,
    labels: Matrix,
    names: Sequence[tuple[slice, Matrix]],
    on_progress: Callable[[float], None],
) -> tuple[Matrix, Matrix]:
    """`names` are, for each block, its features and the weights that score a text by the names alone."""
    exclusive, rng = target.kind == "multiclass", np.random.default_rng(0)
    few = len(labels) <= MOST_RIDGE_ROWS
    rows = np.arange(len(labels)) if few else np.sort(evened_order(labels, rng)[:PROBED_ROWS])
    probed, (centred, mean) = features.take(rows), _centred(labels[rows])
    ridge = _Ridge(np.add(*probed.kernels()))
    on_progress(0.0)

    some = rng.permutation(target.width)[:PROBED_COLUMNS]
    by_names = [probed.dense[:, span] @ weights[:, some] for span, weights in names]
    penalty, shares = ridge.best(centred[:, some], by_names)
    prior = np.zeros((features.dense.shape[1] + features.ngrams.shape[1], target.width), dtype=np.float32)
    for (span, weights), share in zip(names, shares, strict=True):
        prior[span] = share * weights
    duals, errors = ridge.solve(centred - probed.times(prior), penalty)
    slope, shift = _calibration(centred - errors + mean, labels[rows], exclusive)
    # Among exclusive classes, squared error lets neighbours mask each other.
    if few and not exclusive:
        return slope * (prior + probed.transposed_times(duals)), slope * (mean + duals.sum(axis=0)) + shift
    prior *= LOGISTIC_NAMES * slope
    offsets, c = features.times(prior), LOGISTIC_C * target.width**0.5 / penalty
    if not few:
        weights, bias = _logistic(features, labels, exclusive, offsets, c, on_progress)
        return prior + weights, bias
    # The weights lie in the span of the rows, which is far smaller than that of the features.
    basis, to_duals = ridge.basis()
    weights, bias = _logistic(
        _Features(basis, features.ngrams[:, :0]), labels, exclusive, offsets, c, on_progress
    )
    duals = _product(to_duals, weights)
    return prior + features.transposed_times(duals), bias + duals.sum(axis=0)


def rows_read(sweep: Sweep, recipe: LinearRecipe) -> Indices:
    """In rising order, of the learnable rows and the labels' names after them."""
    rows = np.arange(count := sweep.count_with(recipe.more_rows))
    if recipe.audition:
        # One order for all sizes, so that a larger audition has a smaller one's rows.
        order = evened_order(sweep.train.labels, np.random.default_rng(0))
        rows = np.sort(order[sweep.train.labelled[order]][: recipe.audition])
    return np.concatenate([rows, count + np.arange(sum(len(each.labels) for each in sweep.targets.scored))])


def evened_order(labels: Matrix, rng: np.random.Generator) -> Indices:
    """A random order in which rows of rare classes come early."""
    members = np.column_stack([labels >= 0.5, (labels < 0.5).all(axis=1)])
    sizes = np.where(members, members.sum(axis=0), len(labels)).min(axis=1)
    return np.argsort(rng.exponential(size=len(labels)) * np.sqrt(sizes), kind="stable")


class _Ridge:
    """Ridge regression on these rows, for any labels and penalty, from one decomposition."""

    def __init__(self, kernel: Matrix) -> None:
        # The constant is the bias's feature.
        values, vectors = torch.linalg.eigh(torch.from_numpy(kernel + 1))
        self._values, self._vectors = values.numpy().clip(min=0), vectors.numpy()
        self._squares = np.square(self._vectors)

    def solve(self, labels: Matrix, penalty: float) -> tuple[Matrix, Matrix]:
        """Each row's coefficients, and its errors under the fit to all other rows."""
        inverse = 1 / (self._values + np.float32(penalty))
        duals = _product(self._vectors, inverse[:, None] * _product(self._vectors.T, labels))
        return duals, duals / (self._squares @ inverse)[:, None]

    def basis(self) -> tuple[Matrix, Matrix]:
        """Features with the same kernel, and the map from weights on them to the rows' coefficients."""
        kept = self._values > 1e-3
        roots = np.sqrt(self._values[kept])
        return self._vectors[:, kept] * roots, self._vectors[:, kept] / roots

    def best(self, labels: Matrix, offsets: Sequence[Matrix]) -> tuple[float, Matrix]:
        """The penalty, and how much of each offset to add to the fit. The errors are linear in the latter."""
        options, stacked = [], np.concatenate([labels, *offsets], axis=1)
        for penalty in PENALTIES.tolist():
            errors = np.split(self.solve(stacked, penalty)[1], 1 + len(offsets), axis=1)
            shares, left = nnls(np.column_stack([each.ravel() for each in errors[1:]]), errors[0].ravel())
            options.append((left, penalty, shares.astype(np.float32)))
        return min(options, key=lambda option: option[0])[1:]


def _calibration(outputs: Matrix, labels: Matrix, exclusive: bool) -> tuple[float, float]:
    """The slope and shift that make leave-one-out outputs into logits."""
    given, loss = torch.from_numpy(outputs), _loss(labels, exclusive, balance=0)

    def objective(values: Tensor) -> Tensor:
        # The weak prior keeps the slope finite where the classes lie apart.
        return loss(given * values[0].exp() + values[1]) + (values[0] - 2).square() / 2

    found = minimised(objective, torch.tensor([2.0, 0.0]), MOST_STEPS)
    return float(found[0].exp()), float(found[1])


def _logistic(
    features: _Features,
    labels: Matrix,
    exclusive: bool,
    offsets: Matrix,
    c: float,
    on_progress: Callable[[float], None],
) -> tuple[Matrix, Matrix]:
    """`offsets` are added to the logits."""
    rows, width = features.dense.shape
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        _, sizes, directions = torch.svd_lowrank(
            torch.from_numpy(features.dense), min(DAMPED_DIRECTIONS, rows, width), niter=1
        )
    # Roughly the loss's curvature at the optimum, along each direction and along the bias.
    typical = 0.1 / (labels.shape[1] ** 0.5)
    curvature = typical * sizes.square() + 1 / c
    damping, step = (curvature[-1] / curvature).sqrt()[:, None] - 1, float(curvature[-1] ** -0.5)
    added, loss, calls = torch.from_numpy(offsets), _loss(labels, exclusive, 0.5), [0]

    def weights_of(values: Tensor) -> tuple[Tensor, Tensor]:
        dense = values[:width] + directions @ (damping * (directions.T @ values[:width]))
        return step * torch.cat([dense, values[width:-1]]), values[-1] / (typical * rows) ** 0.5

    def objective(values: Tensor) -> Tensor:
        calls[0] += 1
        on_progress(min(1.0, calls[0] / MOST_STEPS))
        weights, bias = weights_of(values)
        logits = _Product.apply(weights, features)
        return loss(logits + bias + added) + weights.square().sum() / (2 * c)

    start = torch.zeros(width + features.ngrams.shape[1] + 1, labels.shape[1])
    shares = (np.nansum(labels, axis=0) + 0.5) / (rows + 1)
    start[-1] = torch.from_numpy(np.log(shares / (1 - shares)) / 2) * (typical * rows) ** 0.5
    weights, bias = weights_of(minimised(objective, start, MOST_STEPS))
    return weights.numpy(), bias.numpy()


class _Product(torch.autograd.Function):
    """By scipy, whose sparse products are quicker than torch's."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, weights: Tensor, features: _Features) -> Tensor:
        vars(context)["features"] = features
        return torch.from_numpy(features.times(weights.detach().numpy()))

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(vars(context)["features"].transposed_times(gradients[0].numpy())), None


def _loss(labels: Matrix, exclusive: bool, balance: float) -> Callable[[Tensor], Tensor]:
    """The sum over the rows. With a `balance` of 1 every class weighs the same."""
    known, truth = torch.from_numpy(~np.isnan(labels)).float(), torch.from_numpy(np.nan_to_num(labels))
    counts = truth.sum(dim=0).clamp(min=1)
    if exclusive:
        weights = (counts.mean() / counts) ** balance
        return lambda logits: functional.cross_entropy(logits, truth, weights, reduction="sum")
    weights = ((known.sum(dim=0) - counts).clamp(min=1) / counts) ** balance
    return lambda logits: functional.binary_cross_entropy_with_logits(
        logits, truth, known, pos_weight=weights, reduction="sum"
    )
