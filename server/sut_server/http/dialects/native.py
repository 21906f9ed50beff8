"""Our own routes: the body is a request, and the answer is its reply."""

from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import build
from sut_runtime.schema.replies import Reply
from sut_runtime.schema.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest
from sut_server.http.context import RequestContext
from sut_server.http.responder import Answer, Closing, Events
from sut_server.http.routes import Routes
from sut_server.service.execution import Execution, Progress, execute, prepare


def add_routes(routes: Routes) -> None:
    example = {"text": "Where is the station?"}
    routes.post("/v1/translate", translate, TranslateRequest, Reply, example)
    routes.post("/v1/generate", generate, GenerateRequest, Reply, {"prompt": "Once upon a"})
    routes.post("/v1/score", score, ScoreRequest, Reply, {"text": "No.", "output": "Nein."})


async def translate(context: RequestContext) -> Answer:
    """Translate one text or a list of them."""
    return await _answer(TranslateRequest, context)


async def generate(context: RequestContext) -> Answer:
    """Continue one prompt or a list of them."""
    return await _answer(GenerateRequest, context)


async def score(context: RequestContext) -> Answer:
    """The log-probabilities and steps of a given output."""
    return await _answer(ScoreRequest, context)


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
