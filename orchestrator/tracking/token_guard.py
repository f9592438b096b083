"""ASGI middleware that lets through only the requests that carry a token."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

REFUSAL = (
    "This needs the token that `orchestrator ui` printed when it last started. Open its link, "
    "or in a script send the header `Authorization: Bearer TOKEN`.\n"
)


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


def _cookie_name(request: HTTPConnection) -> str:
    """All the ports of a host share its cookies, and two workspaces may be open at once."""
    return f"orchestrator-ui-{request.headers.get('host', '').rpartition(':')[2]}"
