"""Metrics as a researcher writes them. Tests name them as `own_metrics:NAME`."""

import numpy as np
from sklearn.metrics import cohen_kappa_score


def f_beta(p, *, beta: float = 2):
    return (1 + beta**2) * p.tp[-1] / max(beta**2 * p.support[-1] + p.tp[-1] + p.fp[-1], 1)


def balanced_accuracy(p):
    return p.recall[p.support > 0].mean()


def cost(p, *, costs: list[list[float]] | None = None):
    """By default, missing the last class costs 500, and any other mistake 100."""
    if costs is None:
        costs = 100 * (1 - np.eye(len(p.labels)))
        costs[-1] *= 5
    return -(p.confusion * costs).sum() / p.confusion.sum()


def kappa(p, *, weights="quadratic"):
    return cohen_kappa_score(p.y_true, p.y_pred, weights=weights)


def jaccard(p):
    return ((p.y_true & p.y_pred).sum(axis=1) / np.maximum((p.y_true | p.y_pred).sum(axis=1), 1)).mean()
