"""The application: every dialect's routes, and those for operators."""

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

from sut_server import playground
from sut_server.catalogue import ModelList, describe
from sut_server.dialects import libretranslate, native, openai
from sut_server.failures import ErrorReply, Failure
from sut_server.service import Service

_UNAVAILABLE: dict[int | str, dict[str, Any]] = {503: {"model": ErrorReply}}

Scrape = Callable[[], Awaitable[bytes]]


def create_app(service: Service, scrape: Scrape | None = None) -> FastAPI:
    """`scrape` gives the metrics page, where there is more to it than this process."""
    app = FastAPI(
        title="sut-serve",
        version=version("sut-serve"),
        summary="Translation and generation, with a compute budget per request.",
        redoc_url=None,
        exception_handlers={HTTPException: _http_error},
    )
    for dialect in (native, openai, libretranslate):
        dialect.add_routes(app.router, service)
    _add_status_routes(app.router, service, scrape)
    playground.add_routes(app.router)
    if service.keys.required:
        _declare_keys(app.openapi())
    if service.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Request-Id"],
        )
    return app


def _add_status_routes(router: APIRouter, service: Service, scrape: Scrape | None) -> None:
    supervisor, created = service.supervisor, int(time.time())

    @router.get("/v1/models")
    async def models() -> ModelList:
        """The models that are being served."""
        placed = supervisor.placements
        return ModelList(
            data=[describe(m, placed.get(m.name), service.limits, created) for m in service.models]
        )

    @router.head("/health", include_in_schema=False)
    @router.get("/health", responses=_UNAVAILABLE)
    async def health() -> Response:
        """Whether the engine is alive and making progress."""
        return _probe(supervisor.healthy, "the engine is being restarted")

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


def _declare_keys(document: dict[str, Any]) -> None:
    """So that /docs can send one."""
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for methods in document["paths"].values():
        if "post" in methods:
            methods["post"]["security"] = [{"key": []}]


def _probe(good: bool, complaint: str) -> Response:
    if good:
        return JSONResponse({"status": "ok"})
    return Failure(503, "engine_unavailable", "unavailable", complaint).response()


async def _http_error(_: HttpRequest, error: HTTPException) -> Response:
    code = error.detail.lower().replace(" ", "_")
    response = Failure(error.status_code, code, "invalid", error.detail).response()
    response.headers.update(error.headers or {})
    return response
