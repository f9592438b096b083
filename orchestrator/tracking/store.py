"""Where the MLflow store is, how long it is waited for, and keeping its password out of all output."""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from urllib.parse import quote, unquote

from orchestrator.storage.workspace import Workspace, sqlite_url

MASK = "***"

TIMEOUT, RETRIES = "MLFLOW_HTTP_REQUEST_TIMEOUT", "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
LONGEST_CAUSE = 300

# The variables that are set here at present, and so are not the user's.
_ours: dict[str, str] = {}


def named_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(workspace: Workspace) -> str:
    return named_server() or sqlite_url(workspace.mlflow_database)


def experiment_name(task: str) -> str:
    """The workspace's own database keeps each task's files apart, by an experiment of its name."""
    return (named_server() and os.environ.get("MLFLOW_EXPERIMENT_NAME")) or task


def artifact_location(workspace: Workspace, task: str) -> str | None:
    """None leaves it to the user's own store."""
    return None if named_server() else (workspace.mlflow_artifacts / task).as_uri()


def without_credentials(uri: str) -> str:
    """Fit to be shown, and still a link."""
    if user := _user_part(uri):
        uri = uri.replace(f"{user}@", "", 1)
    address = uri.partition("?")[0]
    # Where `@` may lie in the query, what follows it may be part of a secret too.
    return hide_credentials(address) if "?" in user else address


def hide_credentials(text: str) -> str:
    uri = named_server() or ""
    # A user name may be a token, and a driver may take its password from the query.
    secrets = {_user_part(uri), *re.findall(r"[?&;][^=&;]*=([^&;]*)", uri)}
    secrets |= {unquote(secret) for secret in secrets}
    # A parser that trips over one of these characters quotes the part before or after it.
    secrets |= {fragment for secret in secrets for fragment in re.split(r"[:/?#@\[\]\\\s]", secret)}
    secrets |= {quote(secret) for secret in secrets} | {repr(secret)[1:-1] for secret in secrets}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # Not inside a word, or a short one would garble the message.
        whole = rf"(?:(?<![a-z\d])|(?<=%[\da-f]{{2}})){re.escape(secret)}(?![a-z\d])"
        text = re.sub(whole, MASK, text, flags=re.IGNORECASE)
    return text


def hide_in_logs() -> None:
    """Once MLflow is imported, which is when it makes its handler."""
    for handler in logging.getLogger("mlflow").handlers:
        handler.addFilter(_hide_in_record)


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


def _hide_in_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = hide_credentials(logging.Formatter().format(record)), None
    record.exc_info = record.exc_text = record.stack_info = None
    return True


def _user_part(uri: str) -> str:
    """Up to the last `@`: a URL parser would stop at a `/` or `#` that was typed unescaped in a password."""
    rest = uri.split("://", 1)[-1]
    return "" if rest.startswith("/") else rest.rpartition("@")[0]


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
