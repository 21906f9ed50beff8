"""The application: every dialect's routes, and those for operators."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.types import ASGIApp, Receive, Scope, Send

from sut_server.engine_process.supervisor import CANNOT_RELOAD
from sut_server.http import playground
from sut_server.http.dialects import (
    chat,
    files,
    libretranslate,
    libretranslate_files,
    native,
    openai,
    tokenizing,
)
from sut_server.http.error_replies import OUTCOMES, ErrorReply, Failure
from sut_server.http.model_list import ModelEntry, ModelList, describe
from sut_server.http.routes import Routes
from sut_server.service.service import Service

_UNAVAILABLE: dict[int | str, dict[str, Any]] = {503: {"model": ErrorReply}}
_NOT_FOUND: dict[int | str, dict[str, Any]] = {404: {"model": ErrorReply}}

Scrape = Callable[[], Awaitable[bytes]]


def create_app(service: Service, scrape: Scrape | None = None) -> FastAPI:
    """`scrape` replaces the metrics page. Ray Serve uses it to show all its replicas."""
    app = FastAPI(
        title="sut-serve",
        version=version("sut-serve"),
        summary="Translation and generation, with a compute budget per request.",
        docs_url=None,  # the playground has an API page that needs no CDN
        redoc_url=None,
        exception_handlers={HTTPException: _http_error},
    )
    routes = Routes(app.router, service)
    for dialect in (native, files, openai, chat, tokenizing, libretranslate, libretranslate_files):
        dialect.add_routes(routes)
    service.metrics.expect_outcomes(routes.posts, OUTCOMES)
    _add_status_routes(app.router, service, scrape)
    playground.add_routes(app.router)
    document = app.openapi()
    # It is completed at each call, since a reload may turn API keys on.
    app.openapi = lambda: routes.completed(document)  # type: ignore[method-assign]
    if service.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[
                "Content-Disposition",
                "Retry-After",
                "X-Degraded-To",
                "X-Priority",
                "X-Request-Id",
                "X-Sut-Reply",
            ],
        )
    app.add_middleware(_OneLeadingSlash)
    return app


class _OneLeadingSlash:
    """A client whose endpoint ends in a slash asks for //translate."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("//"):
            scope = {**scope, "path": "/" + scope["path"].lstrip("/")}
        await self._app(scope, receive, send)


def _add_status_routes(router: APIRouter, service: Service, scrape: Scrape | None) -> None:
    supervisor, created = service.supervisor, int(time.time())

    @router.get("/v1/models")
    async def models() -> ModelList:
        """The models that are being served."""
        while not service.residency.current.hashed.is_set():  # each entry has its weights' digest
            await asyncio.sleep(0.02)
        placed, batch = supervisor.placements, supervisor.max_batch
        return ModelList(
            data=[describe(m, placed, batch, service.limits, created) for m in service.models]
        )

    @router.get("/v1/models/{name:path}", response_model=ModelEntry, responses=_NOT_FOUND)
    async def model(name: str) -> ModelEntry | Response:
        """One of them."""
        ids = [m.name for m in service.models if m.hub_id == name]
        entries = {entry.id: entry for entry in (await models()).data}
        found = [entries[key] for key in (name, *ids) if key in entries]
        missing = Failure(404, "model_not_found", "invalid", f"no model {name[:80]!r}", "model")
        return found[0] if found else missing.response()

    @router.head("/health", include_in_schema=False)
    @router.get("/health", responses=_UNAVAILABLE)
    async def health() -> Response:
        """Whether the engine is alive and making progress."""
        return _probe(
            supervisor.healthy,
            CANNOT_RELOAD if supervisor.obstacle else "the engine is being restarted",
        )

    @router.head("/ready", include_in_schema=False)
    @router.get("/ready", responses=_UNAVAILABLE)
    async def ready() -> Response:
        """Whether the engine is warmed up and accepts work."""
        cause = "is shutting down" if service.admission.draining else "is not ready"
        return _probe(service.ready, f"the server {cause}")

    @router.get(
        "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    async def metrics() -> Response:
        """Prometheus metrics."""
        page = await scrape() if scrape else generate_latest(service.metrics.registry)
        return Response(page, media_type=CONTENT_TYPE_LATEST)


def _probe(good: bool, complaint: str) -> Response:
    if good:
        return JSONResponse({"status": "ok"})
    return Failure(503, "engine_unavailable", "unavailable", complaint).response()


async def _http_error(http: HttpRequest, error: HTTPException) -> Response:
    code, path = error.detail.lower().replace(" ", "_"), http.scope["path"]
    message = f"{error.detail}: {http.method} {path[:200]}; /docs lists the routes"
    refuse = libretranslate.refuse if path in libretranslate.PATHS else Failure.response
    response = refuse(Failure(error.status_code, code, "invalid", message))
    response.headers.update(error.headers or {})
    return response
