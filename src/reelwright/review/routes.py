"""Maps the page's requests to a session. A video is named by its number alone, and never by a path."""

import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.review.guard import Guard, Secrets
from reelwright.review.session import Json, Session
from reelwright.review.store import ConflictError, Edit

STATIC = Path(__file__).with_name("static")
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_THUMBNAILS_AT_ONCE = 2

_Index = Annotated[int, Field(ge=0, le=10**12)]


class Arguments(BaseModel):
    """Holds all that any request may give, in its path, its query or its body."""

    model_config = ConfigDict(allow_inf_nan=False)

    item: _Index = 0
    items: list[_Index] = []
    revision: int = -1
    edits: list[Edit] = []
    old: str | None = None
    new: str | None = None
    first: _Index = 0
    stop: _Index = 0
    count: Annotated[int, Field(ge=1, le=64)] = 1
    step: Annotated[int, Field(ge=1, le=4096)] = 1
    side: Annotated[int, Field(ge=16, le=4320)] = 720
    masks: bool = False
    start: Annotated[float, Field(ge=0, le=10**9)] = 0
    seconds: Annotated[float, Field(gt=0, le=30)] = 4


Handler = Callable[[Session, Arguments], Json | Response | None]


def _sync(session: Session, given: Arguments) -> Json:
    if given.edits:
        session.store.apply(given.edits)
    return session.state(given.revision)


def _frames(session: Session, given: Arguments) -> Response:
    numbers = range(given.first, given.first + given.count * given.step, given.step)
    paint = session.masks(given.item).paint if given.masks else None
    return _binary(session.previews.frames(given.item, numbers, given.side, paint))


def _segment(session: Session, given: Arguments) -> None:
    session.assistant.call("submit", "segment", {"item": given.item, "row": session.store.rows(given.item)[0]})


def _track(session: Session, given: Arguments) -> None:
    arguments = {"item": given.item, "row": session.store.rows(given.item)[0], "first": given.first, "stop": given.stop}
    session.assistant.call("submit", "track", arguments)


def _report(session: Session, given: Arguments) -> Response:
    if not (report := session.review.run / "report.html").is_file():
        raise HTTPException(404, "There is no report yet. Learn writes one.")
    return FileResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY})


def _binary(content: bytes) -> Response:
    return Response(content, media_type="application/octet-stream")


_HANDLERS: dict[str, Handler] = {
    "GET /report": _report,
    "GET /api/session": lambda session, _: session.describe(),
    "POST /api/sync": _sync,
    "POST /api/classes": lambda session, given: {"name": session.store.change_class(given.old, given.new)},
    "POST /api/learn": lambda session, _: session.learn(),
    "POST /api/stop": lambda session, _: session.assistant.call("stop"),
    "GET /api/advice": lambda session, _: session.assistant.call("advice", None),
    "POST /api/similar": lambda session, given: {"items": session.assistant.call("similar", given.items)},
    "GET /api/videos/{item}": lambda session, given: session.previews.describe(given.item),
    "GET /api/videos/{item}/timestamps": lambda session, given: _binary(session.previews.timestamps(given.item)),
    "GET /api/videos/{item}/frames": _frames,
    "GET /api/videos/{item}/sound": lambda session, given: _binary(
        session.previews.sound(given.item, given.start, given.seconds)
    ),
    "GET /api/videos/{item}/strip": lambda session, given: Response(
        session.previews.strip(given.item), media_type="image/jpeg"
    ),
    "GET /api/videos/{item}/advice": lambda session, given: session.assistant.call("advice", given.item),
    "POST /api/videos/{item}/focus": lambda session, given: session.assistant.call("focus", given.item),
    "GET /api/videos/{item}/masks": lambda session, given: session.masks(given.item).describe(),
    "POST /api/videos/{item}/segment": _segment,
    "POST /api/videos/{item}/track": _track,
    "POST /api/videos/{item}/save": lambda session, given: session.save_masks(given.item),
}


def build_app(session: Session, keys: Secrets) -> Starlette:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say otherwise, and browsers then refuse a module
    thumbnails = anyio.Semaphore(_THUMBNAILS_AT_ONCE)

    def endpoint(handler: Handler, is_thumbnail: bool) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            given = await _arguments(request)
            if given.item >= session.store.shown:
                raise HTTPException(404, "The data has no such video.")
            if not is_thumbnail:
                return _as_response(await anyio.to_thread.run_sync(handler, session, given))
            async with thumbnails:
                if await request.is_disconnected():  # it was scrolled past
                    return Response(status_code=204)
                return _as_response(await anyio.to_thread.run_sync(handler, session, given))

        return respond

    async def page(request: Request) -> Response:
        return HTMLResponse((STATIC / "index.html").read_text(encoding="utf-8").replace("{token}", keys.token))

    routes = [
        Route(name.split()[1], endpoint(handler, name.endswith("/strip")), methods=name.split()[:1])
        for name, handler in _HANDLERS.items()
    ]
    return Starlette(
        routes=[Route("/", page), Mount(f"/{keys.token}", routes=[*routes, Mount("/", StaticFiles(directory=STATIC))])],
        middleware=[Middleware(Guard, keys=keys)],
        exception_handlers={ReelwrightError: _refusal, HTTPException: _refusal},
    )


async def _arguments(request: Request) -> Arguments:
    try:
        body: Any = await request.json() if request.method == "POST" else {}
        return Arguments.model_validate({**request.query_params, **body, **request.path_params})
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"The request is wrong at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except (ValueError, TypeError) as error:
        raise UsageError("The request is no JSON object.") from error


def _as_response(result: Json | Response | None) -> Response:
    return result if isinstance(result, Response) else JSONResponse(result or {})


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    status = 409 if isinstance(error, ConflictError) else 400 if isinstance(error, UsageError) else 422
    return JSONResponse({"error": str(error).encode(errors="replace").decode()}, status)
