"""Finding a target's metric, and trying a user's own before any long work depends on it."""

import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from orchestrator import plugins
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError, suggest
from orchestrator.metrics import METRICS, MetricError, Predictions, evaluate
from orchestrator.targets import Target


def with_metric(task: Task, target: Target) -> Target:
    """`target` with the task's metric pinned to its code, and its parameters as values."""
    spec = task.spec.targets[target.name]
    name, shown = spec.scored_by, plugins.unpinned(spec.scored_by)
    # One that is pinned already is a stored sweep's.
    if name == shown:
        name = plugins.pin(name, METRICS, task.metric_folder)
    metric = plugins.find(name, METRICS)
    where = f"{task.path}: targets.{target.name}.metric_parameters"
    values = {key: _value(metric, shown, key, text, where) for key, text in spec.metric_parameters.items()}
    target = replace(target, metric=name, metric_parameters=json.dumps(values, sort_keys=True))
    if plugins.is_plugin(name):
        try:
            inspect.signature(metric).bind(None, **values)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The metric {shown} cannot be called with one argument ({error}). Write it as "
                "`def metric(p, *, option=1.0)`, where `p` has `y_true`, `y_pred`, `confusion` and counts."
            ) from None
        _try(target, shown)
    return target


def _value(metric: Any, shown: str, key: str, written: Any, where: str) -> Any:
    """A task file's scalars are text until a parameter's annotation or default says what they are."""
    try:
        declared = plugins.parameters_of(metric)
        if key not in declared:
            hint = suggest(key, declared) if declared else "It has none."
            raise UserError(f"{where}: {shown} has no keyword-only parameter {key!r}. {hint}")
        parameter = declared[key]
        if parameter.annotation is parameter.empty:
            return written if isinstance(parameter.default, str) else _guessed(written)
        adapter: TypeAdapter[Any] = TypeAdapter(parameter.annotation)
        return adapter.dump_python(adapter.validate_python(written), mode="json")
    except ValidationError as error:
        raise UserError(f"{where}.{key}: {error.errors()[0]['msg']}, but it is {written!r}.") from None
    except PydanticUserError:
        raise UserError(
            f"{where}.{key}: {shown} gives it a type that a task file cannot hold. Annotate it with a plain "
            "one, such as float or list[list[float]]."
        ) from None


def _guessed(written: Any) -> Any:
    if isinstance(written, list):
        return list(map(_guessed, written))
    if isinstance(written, dict):
        return {key: _guessed(value) for key, value in written.items()}
    for number in (int, float):
        with suppress(ValueError, TypeError):
            return number(written)
    return {"true": True, "false": False, "null": None}.get(str(written).lower(), written)


def _try(target: Target, shown: str) -> None:
    scores = []
    for case, predictions in _cases(target):
        try:
            scores.append(evaluate(target, predictions))
        except MetricError as error:
            raise UserError(
                f"{error} It was tried on a few made-up {target.kind} rows, where {case}. Mend it, or choose "
                "another metric."
            ) from error
    right, wrong, *_ = scores
    if right < wrong or len(set(scores)) == 1:
        raise UserError(
            f"The metric {shown} gives {right:g} for right predictions and {wrong:g} for wrong ones, but "
            "higher must be better. For a cost or an error, return its negative."
        )


def _cases(target: Target) -> Iterator[tuple[str, Predictions]]:
    """The last two occur in any threshold search and bootstrap."""
    width = len(target.labels)
    truth: Any = np.tile(np.arange(width), 2)
    wrong = (truth + 1) % width
    if target.kind == "multilabel":
        truth = np.eye(width + 1, width, dtype=bool)[[*truth, width]]
        wrong = ~truth
    blank = np.zeros_like(truth)
    yield "every prediction is right", Predictions.of(target, truth, truth)
    yield "every prediction is wrong", Predictions.of(target, truth, wrong)
    yield "a label is never predicted", Predictions.of(target, truth, blank)
    yield "a label is never given", Predictions.of(target, blank, truth)
