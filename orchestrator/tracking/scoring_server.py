"""What is changed in the process of `mlflow models serve`, which serves this model and no other.

The server has no hooks, and builds its app from these names after it has loaded the model.
"""

import asyncio
import csv
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import IO, Any

import pandas as pd
from mlflow.exceptions import MlflowException
from starlette.exceptions import HTTPException
from starlette.requests import Request

from orchestrator.corpus.io.lines import LONGEST_FIELD
from orchestrator.serving.batching import MOST_TEXTS
from orchestrator.tracking.model_loader import MOST_ROWS

MOST_BODY_BYTES = 32 * 2**20
LONGEST_MESSAGE = 1000


def adapt(server: Any) -> None:
    server.parse_csv_input = read_csv_body
    server.invocations = partial(_blaming_the_request, server.invocations)
    Request.body = _limited_body  # type: ignore[method-assign, assignment]


def read_csv_body(csv_input: IO[str], schema: Any = None) -> pd.DataFrame:
    """The server's own reader turns `NULL` into nothing, and takes a spare first field for an index."""
    csv.field_size_limit(LONGEST_FIELD)
    lines = csv.reader(io.StringIO(csv_input.read().removeprefix("\ufeff"), newline=""), strict=True)
    rows: list[list[str]] = []
    try:
        for row in filter(None, lines):
            if rows and len(row) != len(rows[0]):
                raise csv.Error(f"the header's fields number {len(rows[0])}, and this row's {len(row)}")
            rows.append(row)
            # The model refuses so many, and the rest need not be read.
            if len(rows) > MOST_ROWS + 1:
                break
        if not rows:
            raise csv.Error("there is no header")
    except csv.Error as error:
        raise MlflowException.invalid_parameter_value(
            f"Line {lines.line_num} of the CSV body: {error}. Put quotes around a text that has a comma, "
            "a quote or a line break, and double the quotes inside it."
        ) from None
    frame = pd.DataFrame(rows[1:], columns=rows[0], dtype="str")
    return frame.loc[:, ~frame.columns.duplicated()]


async def _limited_body(self: Request) -> bytes:
    """The server's own reads a body of any size."""
    _widen(asyncio.get_running_loop())
    if "content-type" not in self.headers:
        raise HTTPException(415, "Send the header Content-Type: application/json, or text/csv.")
    too_large = HTTPException(413, f"The body is over {MOST_BODY_BYTES // 2**20} MiB. Send it in parts.")
    if int(self.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in self.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    return bytes(body)


@cache
def _widen(loop: asyncio.AbstractEventLoop) -> None:
    """A request waits for its batch in a thread, and by default there are few more threads than cores."""
    loop.set_default_executor(ThreadPoolExecutor(MOST_TEXTS))


def _blaming_the_request(invocations: Callable[..., Any], *arguments: Any) -> Any:
    """The server gives 500 for some bodies that it cannot parse, and quotes all of one that it refuses."""
    try:
        return invocations(*arguments)
    except MlflowException as error:
        # It wraps whatever the model raises, which is no fault of the request's.
        if "stack_trace" in error.json_kwargs and "while evaluating the model" in error.message:
            raise MlflowException(f"The model failed: {error.__context__!r}"[:LONGEST_MESSAGE]) from error
        message = error.message.rpartition("\nError: ")[2]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        message = f"The body cannot be read: {error}"
    if len(message) > LONGEST_MESSAGE:
        message = f"{message[: LONGEST_MESSAGE // 2]} … {message[-LONGEST_MESSAGE // 2 :]}"
    raise MlflowException.invalid_parameter_value(message)
