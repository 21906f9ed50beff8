"""The routes."""

import time
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest

from sut_runtime.jobs.replies import Reply
from sut_runtime.jobs.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest
from sut_server.catalogue import ModelList, describe
from sut_server.exchange import Exchange, Service
from sut_server.failures import ErrorReply, Failure

_ERRORS = {
    400: "An invalid request; `param` names the field",
    404: "No such model",
    413: "Over a size limit",
    503: "The engine is not ready",
}
_UNAVAILABLE: dict[int | str, dict[str, Any]] = {503: {"model": ErrorReply}}


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="sut-serve",
        version=version("sut-serve"),
        summary="Translation and generation, with a compute budget per request.",
        redoc_url=None,
        exception_handlers={HTTPException: _http_error},
    )
    supervisor, created = service.supervisor, int(time.time())

    @app.post("/v1/translate", **_documented(TranslateRequest, text="Where is the station?"))
    async def translate() -> Response:
        """Translate one text or a list of them."""
        return Exchange(service, TranslateRequest, "/v1/translate")

    @app.post("/v1/generate", **_documented(GenerateRequest, prompt="Once upon a time"))
    async def generate() -> Response:
        """Continue one prompt or a list of them."""
        return Exchange(service, GenerateRequest, "/v1/generate")

    @app.post("/v1/score", **_documented(ScoreRequest, text="Thank you.", output="Danke."))
    async def score() -> Response:
        """The log-probabilities and steps of a given output."""
        return Exchange(service, ScoreRequest, "/v1/score")

    @app.get("/v1/models")
    async def models() -> ModelList:
        """The models that are being served."""
        placements = supervisor.placements
        return ModelList(
            data=[describe(m, placements.get(m.name), created) for m in service.models]
        )

    @app.head("/health", include_in_schema=False)
    @app.get("/health", responses=_UNAVAILABLE)
    async def health() -> Response:
        """Whether the engine is alive and making progress."""
        return _probe(supervisor.healthy, "the engine is being restarted")

    @app.head("/ready", include_in_schema=False)
    @app.get("/ready", responses=_UNAVAILABLE)
    async def ready() -> Response:
        """Whether the engine is warmed up and accepts work."""
        return _probe(supervisor.ready, "the engine is not ready")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _documented(kind: type[Request], **example: str) -> dict[str, Any]:
    """OpenAPI for a route whose body the runtime checks, from the runtime's own definition."""
    schema: dict[str, Any] = TypeAdapter(kind).json_schema() | {"additionalProperties": False}
    content = {"schema": schema, "example": example | {"halting_threshold": 0.7}}
    responses: dict[int, Any] = {
        c: {"model": ErrorReply, "description": d} for c, d in _ERRORS.items()
    }
    if "stream" in schema["properties"]:
        responses[200] = {"content": {"text/event-stream": {}}}
    return {
        "response_model": Reply,
        "responses": responses,
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": content}}
        },
    }


def _probe(good: bool, complaint: str) -> Response:
    if good:
        return JSONResponse({"status": "ok"})
    return Failure(503, "engine_unavailable", "unavailable", complaint).response()


async def _http_error(_: HttpRequest, error: HTTPException) -> Response:
    response = Failure.of(error).response()
    response.headers.update(error.headers or {})
    return response
