"""The HTTP layer: access control, routes and error responses."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from datatools import report
from datatools.core.errors import DatatoolsError, UsageError
from datatools.editing.operations import EditConflictError
from datatools.io.locking import LockBusyError
from datatools.store.filenames import escape_surrogates
from datatools.webui.api import ApiHandlers
from datatools.webui.images import ImageRequest, render_photo
from datatools.webui.workspace import Workspace

if TYPE_CHECKING:
    from datatools.webui.prelabels import PrelabelDirectory

_MAX_REQUEST_BYTES = 64 << 20
# Explicit, since on Windows `mimetypes` reads the registry, which is often wrong.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_ERROR_STATUS_CODES = ((LockBusyError, 423), (EditConflictError, 409), (UsageError, 400), (msgspec.MsgspecError, 400))
_DEFAULT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_FORBIDDEN_MESSAGE = "Open the URL that `datatools review` printed. It changes on every start."


class AuthMiddleware:
    """Requires the token as path prefix. A cookie would also be sent to other local servers."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app if self._is_authorized(scope) else PlainTextResponse(_FORBIDDEN_MESSAGE, 403)
        await app(scope, receive, send_with_headers)

    def _is_authorized(self, scope: Scope) -> bool:
        """Any port is accepted, since an SSH tunnel may use a different one."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        token = scope["raw_path"].removeprefix(b"/").partition(b"/")[0]
        return (
            host.partition(":")[0] in ("127.0.0.1", "localhost")
            and headers.get("origin") in (None, f"http://{host}")
            and secrets.compare_digest(token, self._token)
        )


def build_app(workspace: Workspace, prelabels: PrelabelDirectory | None, token: str) -> ASGIApp:
    handlers = ApiHandlers(workspace, prelabels)
    files = [*Path(__file__).with_name("static").iterdir()]
    files.append(Path(report.__file__).parent / "templates/base.css")

    def serve_image(request: Request) -> Response:
        collection, photo_id, digest = (request.path_params[p] for p in ("shelf", "number", "digest"))
        if collection == "prelabels":
            prelabel = prelabels and prelabels.by_id.get(photo_id)
            photo = prelabel.photo if prelabel else None
        else:
            photo = workspace.get_cached_photo(photo_id, digest)
            if photo and not photo.image.resolve().is_relative_to(workspace.root):
                photo = None
        if photo is None:
            return PlainTextResponse(f"There is no image for photo id {photo_id}.", 404)
        data, media_type = render_photo(photo, _parse_query(request, ImageRequest))
        cache_headers = {"Cache-Control": "private, max-age=86400, immutable"}
        return Response(data, 200, cache_headers if digest == photo.digest else None, media_type)

    endpoints: list[tuple[str, str, Callable[..., Any]]] = [
        ("GET", "status", handlers.get_status),
        ("GET", "finding", handlers.get_finding),
        ("GET", "grid", handlers.get_grid_page),
        ("GET", "photo", handlers.get_photo),
        ("GET", "prelabels", handlers.list_prelabels),
        ("GET", "prelabel", handlers.get_prelabel),
        ("POST", "change", handlers.apply_change),
        ("POST", "accept", handlers.accept_prelabels),
        ("POST", "rename", handlers.rename_classes),
        ("POST", "undo", handlers.undo_commit),
        ("POST", "check", handlers.restart_checks),
    ]
    routes = [
        *(Route(f"/api/{name}", _build_endpoint(handler), methods=[method]) for method, name, handler in endpoints),
        Route("/pictures/{shelf}/{number:int}/{digest}", serve_image),
        *(
            Route("/" + file.name.removesuffix("index.html"), _build_static_endpoint(file))
            for file in files
            if file.suffix in _MEDIA_TYPES
        ),
    ]
    error_handlers = dict.fromkeys((DatatoolsError, OSError, msgspec.MsgspecError), _handle_error)
    return AuthMiddleware(
        Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=error_handlers), token
    )


def _build_endpoint(handler: Callable[[Any], object]) -> Callable[[Request], Any]:
    request_type = next(iter(get_type_hints(handler).values()))

    async def handle_request(request: Request) -> Response:
        if request.method == "POST":
            if int(request.headers.get("content-length", _MAX_REQUEST_BYTES + 1)) > _MAX_REQUEST_BYTES:
                raise UsageError(f"Content-Length is missing or exceeds {_MAX_REQUEST_BYTES >> 20} MB.")
            parameters = msgspec.json.decode(await request.body(), type=request_type)
        else:
            parameters = _parse_query(request, request_type)
        return _build_json_response(await run_in_threadpool(handler, parameters))

    return handle_request


def _parse_query(request: Request, request_type: type) -> Any:
    return msgspec.convert(dict(request.query_params), request_type, strict=False)


def _build_static_endpoint(file: Path) -> Callable[[Request], Response]:
    return lambda request: Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])


def _handle_error(request: Request, error: Exception) -> Response:
    status = next((status for error_type, status in _ERROR_STATUS_CODES if isinstance(error, error_type)), 500)
    return _build_json_response({"problem": escape_surrogates(str(error))}, status)


def _build_json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
