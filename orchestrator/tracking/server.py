"""MLflow's UI for a workspace: on loopback, and only for the holder of a token."""

import os
import secrets
import socket
import sqlite3
import warnings
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from orchestrator.errors import UserError
from orchestrator.storage.files import is_disk_full
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.database import repair_database
from orchestrator.tracking.store import cause_of, hide_in_logs, named_server, tracking_uri

HOST = "127.0.0.1"
SECONDS_TO_STOP = 3

REFUSAL = (
    "This needs the token that `orchestrator ui` printed when it last started. Open its link, "
    "or in a script send the header `Authorization: Bearer TOKEN`.\n"
)


def serve(workspace: Workspace, sweep: Sweep | None, port: int, say: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. The link opens the trials of `sweep`.

    `mlflow server` would run the same ASGI app in a child, which binds the port seconds after the link is
    printed. Here the port is held first, and neither the token nor the store's address leaves the process.
    """
    with _listen(port) as listener:
        from orchestrator.tracking.view import first_view, leaderboard_view

        if not named_server():
            _bring_up_to_date(workspace, say)
        # Opening the store sets MLFLOW_TRACKING_URI, after which the sweep's runs would seem a server's.
        view = leaderboard_view(sweep) if sweep else {}
        _open_store(workspace)

        # About MLflow's own imports, which no user can act on.
        warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")
        import uvicorn
        from mlflow.server.fastapi_app import app

        token = secrets.token_hex(24)
        config = uvicorn.Config(
            TokenGuard(app, token),
            # Another loop would take over the signals that end a command.
            loop="asyncio",
            # It only tidies up after MLflow's assistant.
            lifespan="off",
            # The access log would show the token.
            log_level="warning",
            timeout_graceful_shutdown=SECONDS_TO_STOP,
        )
        say(f"MLflow's UI is at http://{HOST}:{port}/?token={token}{first_view(workspace, sweep, view)}")
        say("Whoever has that link can read texts and delete models. Ctrl-C stops it.")
        uvicorn.Server(config).run([listener])


class TokenGuard:
    """The token comes in a link, and then in a cookie; or in the header that MLflow's client sends."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        if self._is_token(request.query_params.get("token", "")):
            # A browser is sent on, so that the token leaves its address bar. It keeps the part after `#`.
            is_page = scope["path"] == "/" and "text/html" in request.headers.get("accept", "")
            app = RedirectResponse("/", 303) if is_page else self._app
            await app(scope, receive, self._setting_cookie(request, send))
        elif self._has_header(request) or self._has_cookie(request):
            await self._app(scope, receive, send)
        else:
            refusal = PlainTextResponse(REFUSAL, 403) if scope["type"] == "http" else WebSocketClose()
            await refusal(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())

    def _has_header(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() in ("bearer", "token") and self._is_token(given)

    def _has_cookie(self, request: HTTPConnection) -> bool:
        # A browser adds it to the requests of pages on other local ports too, and MLflow trusts those.
        origin = request.headers.get("origin")
        is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
        return is_own and self._is_token(request.cookies.get(_cookie_name(request), ""))

    def _setting_cookie(self, request: HTTPConnection, send: Send) -> Send:
        async def with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = f"{_cookie_name(request)}={self._token}; Path=/; HttpOnly; SameSite=Lax"
                MutableHeaders(scope=message).append("set-cookie", cookie)
            await send(message)

        return with_cookie


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise UserError(f"Port {port} cannot be used ({error}). Give another with --port.") from None


def _bring_up_to_date(workspace: Workspace, say: Callable[[str], None]) -> None:
    # Imported here so that a port in use is refused at once.
    from orchestrator.tracking.ensembles import fill_in_all

    try:
        repair_database(workspace, say)
    except sqlite3.OperationalError as error:
        if is_disk_full(error):
            raise
        raise UserError(
            f"Cannot open {workspace.mlflow_database} ({error}). "
            "Check that you can write to it, and that no other program holds it."
        ) from error
    fill_in_all(workspace, say)


def _open_store(workspace: Workspace) -> None:
    """As `mlflow server` does for its workers."""
    # Its job runner is several more processes, for features that this UI has no use for.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server import constants
    from mlflow.server.handlers import initialize_backend_stores

    hide_in_logs()
    uri, root = tracking_uri(workspace), "mlflow-artifacts:/"
    os.environ.update(
        {
            constants.BACKEND_STORE_URI_ENV_VAR: uri,
            constants.REGISTRY_STORE_URI_ENV_VAR: uri,
            constants.ARTIFACT_ROOT_ENV_VAR: root,
            constants.SERVE_ARTIFACTS_ENV_VAR: "true",
            constants.ARTIFACTS_DESTINATION_ENV_VAR: str(workspace.mlflow_artifacts),
        }
    )
    try:
        initialize_backend_stores(uri, uri, root)
    except Exception as error:  # MLflow and its databases' drivers share no base class.
        store = "the store in MLFLOW_TRACKING_URI" if named_server() else workspace.mlflow_database
        raise UserError(f"MLflow cannot open {store}: {cause_of(error)}") from None


def _cookie_name(request: HTTPConnection) -> str:
    """All the ports of a host share its cookies, and two workspaces may be open at once."""
    return f"orchestrator-ui-{request.headers.get('host', '').rpartition(':')[2]}"
