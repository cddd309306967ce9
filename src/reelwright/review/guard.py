"""Lets in only the person who started the command."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'self'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Secrets:
    def __init__(self) -> None:
        self.token = secrets.token_hex(24)
        self.launch_code: str | None = secrets.token_hex(24)
        """It works once. The browser is started with it, as other users can read a program's arguments."""


class Guard:
    """Wants the token in the query of the page, and as the first part of every other path.

    A cookie would not do: browsers send it to every port of this machine.
    """

    def __init__(self, app: ASGIApp, keys: Secrets) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "http":
            await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        # Any port will do, since a tunnel may have another. A name that is not local is DNS rebinding.
        host = request.headers.get("host", "")
        if not _is_local(host) or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This page answers only at 127.0.0.1 and localhost, and to no other site.", 403)
        keys = self._keys
        if _matches(request.query_params.get("launch", ""), keys.launch_code):
            keys.launch_code = None
            return RedirectResponse(f"/?token={keys.token}", 303)
        path = request.scope["path"]
        given = request.query_params.get("token", "") if path == "/" else path.partition("/")[2].partition("/")[0]
        if not _matches(given, keys.token):
            return PlainTextResponse("Open the address that `reelwright review` printed, with its token.", 403)
        return None


def _is_local(host: str) -> bool:
    try:
        parts = urlsplit(f"//{host}")
        return parts.hostname in _LOCAL_HOSTS and parts.netloc == host and "@" not in host and parts.port != 0
    except ValueError:
        return False


def _matches(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(given.encode(errors="replace"), secret.encode())
