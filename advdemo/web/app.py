"""The routes, middleware and error handlers that are added to Gradio's FastAPI app."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anyio.to_thread
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from advdemo.content.lessons import Lesson
from advdemo.errors import InputError
from advdemo.server.errors import ResourceNotFoundError, ServerBusyError
from advdemo.server.service import AttackService
from advdemo.web.gradio_adapter import private_api
from advdemo.web.gradio_adapter.uploads import upload_files
from advdemo.web.lesson_renderer import build_lesson_response
from advdemo.web.routers import decision_map, inputs, live, results

STATIC_DIRECTORY = Path(__file__).parent / "static"
STATIC_PREFIX = "advdemo"
API_PREFIX = f"/{STATIC_PREFIX}/api"
GRADIO_UPLOAD_PATH = "/gradio_api/upload"
# Twice the size of the largest brush.
MAX_BODY_BYTES = 256_000
# Each long poll and each request that waits for an executor blocks one thread.
REQUEST_THREAD_COUNT = 300

# Only for matching, which then handles the method and the root path as the router does.
_STREAMING_ROUTES = [
    Route(path, Response, methods=["POST"])
    for path in (f"{API_PREFIX}/uploads", GRADIO_UPLOAD_PATH)
]
_static_files = StaticFiles(directory=STATIC_DIRECTORY)


def _build_error_response(status_code: int, message: str, **details: str) -> Response:
    return JSONResponse({"error": message, **details}, status_code)


def _is_nonstandard_json(body: bytes) -> bool:
    """Return True if Python parses `body` as JSON but could not encode the value in a response."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return False
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return True
    return False


class BodyValidationMiddleware:
    """Rejects bodies over MAX_BODY_BYTES and JSON with NaN, Infinity or lone surrogates.

    The two upload routes are exempt: they stream to disk and enforce their own limits.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or any(
            route.matches(scope)[0] == Match.FULL for route in _STREAMING_ROUTES
        ):
            return await self._app(scope, receive, send)
        body = bytearray()
        try:
            async for chunk in Request(scope, receive).stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    response = _build_error_response(413, "The request is too large; paint less.")
                    return await response(scope, receive, send)
        except ClientDisconnect:
            return None
        if _is_nonstandard_json(bytes(body)):
            message = "The JSON body contains NaN, Infinity or invalid Unicode."
            return await _build_error_response(400, message)(scope, receive, send)
        buffered: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay_body() -> Message:
            return buffered.pop() if buffered else await receive()

        await self._app(scope, replay_body, send)


class AuthMiddleware:
    """Requires Gradio's login on the routes that this package adds, except static files.

    It also provides `request.state`, since Gradio creates the app and starts it in a single call.
    """

    def __init__(self, app: ASGIApp, state: dict[str, Any]) -> None:
        self._app, self._state = app, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.setdefault("state", {}).update(self._state)
        handler = self._app
        if scope["type"] == "lifespan":
            anyio.to_thread.current_default_thread_limiter().total_tokens = REQUEST_THREAD_COUNT
        # A substring test, because the path may or may not start with a proxy's root path.
        elif scope["type"] == "http" and (
            API_PREFIX in scope["path"] or GRADIO_UPLOAD_PATH in scope["path"]
        ):
            request = Request(scope)
            if await request.app.is_authenticated(request):
                private_api.set_request_context(request)
            else:
                handler = _build_error_response(401, "You are not logged in; log in again.")
        await handler(scope, receive, send)


async def _handle_input_error(_: Request, error: InputError) -> Response:
    if isinstance(error, ResourceNotFoundError):
        return _build_error_response(409, str(error), missing=error.kind, id=error.resource_id)
    return _build_error_response(503 if isinstance(error, ServerBusyError) else 400, str(error))


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Report the first invalid field. FastAPI's handler echoes the input, which can fail."""
    detail = error.errors()[0]
    location = ".".join(map(str, detail["loc"]))
    return _build_error_response(422, f"Invalid request: {location}: {detail['msg']}.")


async def _serve_static_file(request: Request) -> Response:
    """Serve from a plain route: a mounted app returns 404 under a stripped root path."""
    response = await _static_files.get_response(request.path_params["name"], request.scope)
    # Revalidate, so that a browser never mixes modules of two versions.
    response.headers["Cache-Control"] = "no-cache"
    return response


def build_app_kwargs(
    service: AttackService, lessons: list[Lesson], get_join_urls: Callable[[], list[str]]
) -> dict[str, Any]:
    """Return the `app_kwargs` of `Blocks.launch`. These routes take precedence over Gradio's."""
    state = {
        "service": service,
        "lessons": lessons,
        "render_lessons": cache(lambda: list(map(build_lesson_response, lessons))),
        "get_join_urls": get_join_urls,
    }
    api_router = APIRouter()
    for module in (inputs, results, live, decision_map):
        api_router.include_router(module.router, prefix=API_PREFIX)
    return {
        "routes": [
            *api_router.routes,
            Route(GRADIO_UPLOAD_PATH, upload_files, methods=["POST"]),
            Route(f"/{STATIC_PREFIX}/{{name:path}}", _serve_static_file),
        ],
        "middleware": [Middleware(AuthMiddleware, state), Middleware(BodyValidationMiddleware)],
        "exception_handlers": {
            InputError: _handle_input_error,
            RequestValidationError: _handle_validation_error,
        },
    }
