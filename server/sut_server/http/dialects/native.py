"""Our own routes: the body is a request, and the answer is its reply."""

import functools

from fastapi import APIRouter
from fastapi.responses import Response

from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import build
from sut_runtime.schema.replies import Reply
from sut_runtime.schema.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest
from sut_server.http.context import RequestContext
from sut_server.http.openapi import documented
from sut_server.http.responder import Answer, Closing, Events, Responder
from sut_server.service.execution import Execution, Progress, execute, prepare
from sut_server.service.service import Service


def add_routes(router: APIRouter, service: Service) -> None:
    def respond(route: str, kind: type[Request]) -> Response:
        return Responder(service, route, functools.partial(_answer, kind))

    example = {"text": "Where is the station?", "halting_threshold": 0.7}

    @router.post("/v1/translate", **documented(TranslateRequest, Reply, example))
    async def translate() -> Response:
        """Translate one text or a list of them."""
        return respond("/v1/translate", TranslateRequest)

    @router.post("/v1/generate", **documented(GenerateRequest, Reply, {"prompt": "Once upon a"}))
    async def generate() -> Response:
        """Continue one prompt or a list of them."""
        return respond("/v1/generate", GenerateRequest)

    @router.post("/v1/score", **documented(ScoreRequest, Reply, {"text": "No.", "output": "Nein."}))
    async def score() -> Response:
        """The log-probabilities and steps of a given output."""
        return respond("/v1/score", ScoreRequest)


async def _answer(kind: type[Request], context: RequestContext) -> Answer:
    submission = Submission(request := build(kind, await context.read_json()))
    if not getattr(request, "stream", False):
        return await execute(context, submission)
    execution = await prepare(context, submission)
    return _events(execution, execution.start())


async def _events(execution: Execution, progress: Progress) -> Events:
    async for deltas in progress:
        yield deltas
    yield Closing([await execution.reply()])
