"""The metrics. Each is a function from `Predictions` to a number, and higher is better.

A user's own is the same, and a task names it as `module:object`. Its keyword-only arguments are set in the
task's `metric_parameters`.
"""

import json
import math
import warnings
from collections.abc import Callable
from functools import cache, cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orchestrator import plugins
from orchestrator.errors import UserError
from orchestrator.targets import Target

Floats = NDArray[np.float64]
# `y_true` and `y_pred`.
LabelArrays = tuple[NDArray[Any], NDArray[Any]]


class Predictions:
    """One target's decisions beside its true labels. Counts are cheap, and rows are made when they are read.

    `tp`, `fp`, `fn`, `tn`, `support`, `precision`, `recall`, `f1` and `present` have an entry for each of
    `labels`. A binary target has two, the positive one last.
    """

    def __init__(
        self, target: Target, counts: ArrayLike, rows: Callable[[], LabelArrays], given_only: bool = False
    ) -> None:
        """`counts` are each label's rows: rightly predicted, predicted, given, and scored."""
        self.kind, self.labels = target.kind, target.labels
        # Floats, since a product of four counts overflows an integer.
        self.tp, predicted, self.support, scored = np.array(counts, dtype=np.float64)
        self.fp, self.fn = predicted - self.tp, self.support - self.tp
        self.tn = scored - predicted - self.fn
        # The labels to take a mean over: those given or predicted, but only those given when rivals are
        # compared, so that none gains by never predicting one.
        self.present = (self.support if given_only else self.support + predicted) > 0
        self._make_rows = rows
        self.rows_were_read = False

    @classmethod
    def of(cls, target: Target, y_true: ArrayLike, y_pred: ArrayLike) -> "Predictions":
        width, given, predicted = len(target.labels), np.asarray(y_true), np.asarray(y_pred)
        if target.kind == "multilabel":
            given, predicted = given.astype(bool), predicted.astype(bool)
            counts = [each.sum(axis=0) for each in (given & predicted, predicted, given)]
        else:
            counts = [np.bincount(e, minlength=width) for e in (given[given == predicted], predicted, given)]
        return cls(target, [*counts, np.full(width, len(given))], lambda: (given, predicted))

    @property
    def precision(self) -> Floats:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return ratio(self.tp, self.support)

    @property
    def f1(self) -> Floats:
        return 2 * ratio(self.tp, self.tp + self.fp + self.support)

    @cached_property
    def confusion(self) -> Floats:
        """A row for each true class and a column for each predicted one."""
        if self.kind == "multilabel":
            raise ValueError("a multi-label target has no confusion matrix")
        if self.kind == "binary":
            return np.array([[self.tn[1], self.fp[1]], [self.fn[1], self.tp[1]]])
        (given, predicted), width = self._rows, len(self.labels)
        return np.bincount(given * width + predicted, minlength=width**2).reshape(width, width).astype(float)

    @property
    def y_true(self) -> NDArray[Any]:
        """As scikit-learn takes them: indices into `labels`, or for a multi-label target a boolean matrix.

        There a missing label is false, in `y_pred` too.
        """
        self.rows_were_read = True
        return self._rows[0]

    @property
    def y_pred(self) -> NDArray[Any]:
        self.rows_were_read = True
        return self._rows[1]

    @cached_property
    def _rows(self) -> LabelArrays:
        return self._make_rows()


def ratio(part: ArrayLike, whole: ArrayLike) -> Floats:
    """A ratio of counts, with 0/0 as 0 like scikit-learn's `zero_division=0`."""
    return np.asarray(np.divide(part, np.maximum(whole, 1)), dtype=np.float64)


def f1(p: Predictions) -> float:
    """Of a binary target's positive label."""
    return float(p.f1[1])


def macro_f1(p: Predictions) -> float:
    # Added up in order, as stored scores were: another rounding could break a tie another way.
    return float(ratio(p.f1.cumsum()[-1], np.count_nonzero(p.present)))


def micro_f1(p: Predictions) -> float:
    """Of all labels' counts together. With one label a row, it equals accuracy."""
    return float(2 * ratio(p.tp.sum(), (2 * p.tp + p.fp + p.fn).sum()))


def weighted_f1(p: Predictions) -> float:
    return float(ratio(p.f1 @ p.support, p.support.sum()))


def accuracy(p: Predictions) -> float:
    """A multi-label row is right if all its labels are."""
    if p.kind == "multilabel":
        return float((p.y_true == p.y_pred).all(axis=1).mean())
    return float(ratio(p.tp.sum(), p.support.sum()))


def mcc(p: Predictions) -> float:
    """Matthews' correlation, or 0 where a side never varies. Multi-label cells are pooled as yes or no."""
    right, given, predicted = p.tp.sum(), p.support, p.tp + p.fp
    if p.kind == "multilabel":
        cells, right = (given + p.fp + p.tn).sum(), right + p.tn.sum()
        given, predicted = (np.array([cells - each.sum(), each.sum()]) for each in (given, predicted))
    total = given.sum()
    spread = (total**2 - given @ given) * (total**2 - predicted @ predicted)
    return float((right * total - given @ predicted) / math.sqrt(spread)) if spread > 0 else 0.0


METRICS: dict[str, Callable[..., float]] = {
    "f1": f1,
    "macro_f1": macro_f1,
    "micro_f1": micro_f1,
    "weighted_f1": weighted_f1,
    "accuracy": accuracy,
    "mcc": mcc,
}
_TITLES = {
    "f1": "F1",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "weighted_f1": "weighted F1",
    "mcc": "MCC",
}


class MetricError(UserError):
    """A user's metric has no value for these predictions."""


def evaluate(target: Target, predictions: Predictions) -> float:
    """The target's metric. This is where a user's code is imported and run."""
    metric = _bound(target.metric, target.metric_parameters)
    if not plugins.is_plugin(target.metric):
        return metric(predictions)
    try:
        # The search tries thresholds that predict nothing, and scikit-learn would warn of each.
        with warnings.catch_warnings(action="ignore"):
            value: object = metric(predictions)
    except Exception as error:  # The user's code may raise anything.
        raise MetricError(f"{_named(target)} fails with {plugins.describe_failure(error)}.") from error
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if not isinstance(value, Real) or not math.isfinite(value):
        found = value if isinstance(value, Real) else f"a value of type {type(value).__name__}"
        raise MetricError(f"{_named(target)} returns {found}, where it must return one finite number.")
    return float(value)


@cache
def _bound(name: str, parameters: str) -> Callable[[Predictions], float]:
    return partial(plugins.find(name, METRICS), **json.loads(parameters))


def _named(target: Target) -> str:
    return f"The metric {plugins.unpinned(target.metric)} of {target.name}"


def metric_title(target: Target) -> str:
    """For captions. It imports nothing."""
    if target.metric == "accuracy" and target.kind == "multilabel":
        return "subset accuracy"
    return _TITLES.get(target.metric, plugins.unpinned(target.metric))


def metric_setting(target: Target) -> str:
    """For records: the name as the task has it, with the parameters that it sets."""
    given = ", ".join(f"{key}={value!r}" for key, value in json.loads(target.metric_parameters).items())
    return plugins.unpinned(target.metric) + f"({given})" * bool(given)
