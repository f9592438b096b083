"""Keeping a password or token in MLFLOW_TRACKING_URI out of all that is printed or logged."""

import logging
import re
from urllib.parse import quote, unquote

from orchestrator.tracking.address import named_server

MASK = "***"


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
    # A parser that trips over one of these characters quotes the piece before or after it.
    secrets |= {piece for secret in secrets for piece in re.split(r"[:/?#@\[\]\\\s]", secret)}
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


def _hide_in_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = hide_credentials(logging.Formatter().format(record)), None
    record.exc_info = record.exc_text = record.stack_info = None
    return True


def _user_part(uri: str) -> str:
    """Up to the last `@`: a URL parser would stop at a `/` or `#` that was typed unescaped in a password."""
    rest = uri.split("://", 1)[-1]
    return "" if rest.startswith("/") else rest.rpartition("@")[0]
