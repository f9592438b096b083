"""How long a store is waited for, and what the user is told when it fails."""

import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from orchestrator.tracking.credentials import hide_credentials, hide_in_logs

TIMEOUT, RETRIES = "MLFLOW_HTTP_REQUEST_TIMEOUT", "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
LONGEST_CAUSE = 300

# The variables that are set here at present, and so are not the user's.
_ours: dict[str, str] = {}


def short_waits() -> AbstractContextManager[None]:
    """MLflow's own take minutes to give up, and a retry after a lost reply makes a run twice."""
    # It logs a traceback for each locked call, and raises as well.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
    hide_in_logs()
    return _unless_the_user_set({TIMEOUT: "10", RETRIES: "0"})


def long_waits() -> AbstractContextManager[None]:
    """For uploads: a server may pass a large file on before it answers, and a repeat does no harm."""
    return _unless_the_user_set({TIMEOUT: "300", RETRIES: "2"})


def cause_of(error: Exception) -> str:
    trace = hide_credentials("".join(traceback.format_exception(error)))
    logging.getLogger(__name__).debug("MLflow failed\n%s", trace)
    return hide_credentials(str(error)).strip().partition("\n")[0][:LONGEST_CAUSE] or type(error).__name__


def left_behind(cause: str) -> str:
    return f"MLflow's record is behind, and the task's next `sweep` or `ensemble` fills it in: {cause}"


@contextmanager
def _unless_the_user_set(values: dict[str, str]) -> Iterator[None]:
    before = dict(_ours)
    _set({name: value for name, value in values.items() if name in _ours or name not in os.environ})
    try:
        yield
    finally:
        _set(before)


def _set(values: dict[str, str]) -> None:
    for name in _ours.keys() - values.keys():
        os.environ.pop(name, None)
    _ours.clear()
    _ours.update(values)
    os.environ.update(values)
