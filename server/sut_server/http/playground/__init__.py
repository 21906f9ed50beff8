"""The playground and the API page: static files that call the server's own routes, and no other."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import Response

_PAGES = {"index.html": "/", "api.html": "/docs"}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_routes(router: APIRouter) -> None:
    for file in sorted(Path(__file__).parent.iterdir()):
        if file.suffix in _TYPES:
            path = _PAGES.get(file.name, f"/playground/{file.name}")
            router.add_api_route(
                path, _sender(file), methods=["GET", "HEAD"], include_in_schema=False
            )


def _sender(file: Path) -> Callable[[], Awaitable[Response]]:
    content = file.read_bytes()

    async def send() -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[file.suffix])

    return send
