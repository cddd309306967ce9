"""Implements `review`: it opens the data, and serves the page until it is interrupted."""

import os
import socket
import threading
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn

from reelwright.api.reviewing import open_review
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import format_command, info
from reelwright.review.guard import Secrets
from reelwright.review.routes import build_app
from reelwright.review.session import Session

_HOST = "127.0.0.1"
_SHUTDOWN_SECONDS = 2


def serve(
    data: Path,
    out: Path,
    model: str | None,
    port: int,
    browser: bool,
    options: Mapping[str, Any],
    on_ready: Callable[[str], None],
) -> None:
    """`on_ready` gets the page's address, once that takes connections."""
    with _listen(port) as listener, Session(open_review(data, out, model, options)) as session:
        keys = Secrets()
        address = f"http://{_HOST}:{listener.getsockname()[1]}/"
        config = uvicorn.Config(
            build_app(session, keys),
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        with suppress(KeyboardInterrupt):
            on_ready(f"{address}?token={keys.token}")
            info(f"Each edit is saved to {out} at once. Ctrl-C ends the page.")
            if browser:  # a browser for the terminal would not return
                launch = f"{address}?launch={keys.launch_code}"
                threading.Thread(target=webbrowser.open, args=[launch], daemon=True).start()
            else:
                keys.launch_code = None
            uvicorn.Server(config).run([listener])
    info(f"The labels are in {out}. To train on them:\n  {format_command(['train', str(out), '--out', 'RUN'])}")


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError(f"--port is {port}. Give a whole number from 1 to 65535, or 0 for any that is free.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ReelwrightError(f"Port {port} cannot be used ({cause}). Give another --port, or none.") from error
