"""One HTTP request to a model: read, checked, run, answered and counted, exactly once."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sut_runtime.errors import InvalidValueError, TooLargeError, first_line
from sut_runtime.jobs.dispatch import Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.replies import Reply
from sut_runtime.jobs.requests import Request
from sut_runtime.jobs.served import ServedModel, choose_model
from sut_runtime.records import build
from sut_server.failures import Failure
from sut_server.metrics import NO_MODEL, Metrics
from sut_server.supervisor import Supervisor

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_PLANNED_INLINE_BYTES = 16_384  # a larger body is tokenised off the event loop


@dataclass(frozen=True)
class Service:
    models: list[ServedModel]
    supervisor: Supervisor
    metrics: Metrics
    max_body_bytes: int


class Exchange(Response):
    """A response that does the work as it is sent, so that it can hear the client leave."""

    def __init__(self, service: Service, kind: type[Request], route: str) -> None:
        super().__init__()
        self._service, self._kind, self._route = service, kind, route
        self._model = NO_MODEL
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            job, stream = await self._plan(HttpRequest(scope, receive))
            reply = await self._run(job, receive, send if stream else None)
        except Exception as error:
            failure = Failure.of(error)
            self._service.metrics.record_outcome(self._model, self._route, failure.outcome)
            if self._streaming:  # left unfinished, so that no client takes it for a success
                await send(_chunk(_event(failure.body())))
            else:
                await failure.response()(scope, receive, send)
            return
        self._service.metrics.record_reply(job, reply)
        self._service.metrics.record_outcome(self._model, self._route, "ok")
        if stream:
            await send(_chunk(_event(reply) + b"data: [DONE]\n\n", more=False))
        else:
            headers = {"x-request-id": job.id}
            await Response(to_json(reply), 200, headers, "application/json")(scope, receive, send)

    async def _plan(self, http: HttpRequest) -> tuple[Job, bool]:
        body = await _read_body(http.stream(), self._service.max_body_bytes)
        arrived_at = time.monotonic()

        def plan() -> tuple[Job, bool]:
            request = build(self._kind, _parse_json(body))
            model = choose_model(self._service.models, request)
            self._model = model.name
            return Job(model, request, arrived_at), getattr(request, "stream", False)

        return plan() if len(body) <= _PLANNED_INLINE_BYTES else await asyncio.to_thread(plan)

    async def _run(self, job: Job, receive: Receive, stream: Send | None) -> Reply:
        news = asyncio.Event()
        ticket = Ticket(job, news.set)
        self._service.supervisor.submit(ticket)
        departure = asyncio.ensure_future(receive())  # the body is read: all that is left to hear
        departure.add_done_callback(lambda _: news.set())
        try:
            if stream is not None:
                headers = [*_STREAM_HEADERS, (b"x-request-id", job.id.encode())]
                await stream({"type": "http.response.start", "status": 200, "headers": headers})
                self._streaming = True
            while True:
                news.clear()
                if departure.done():
                    raise ClientDisconnect
                finished = ticket.finished()
                # While a slow reader blocks this, text gathers in the job and goes as one delta.
                if stream is not None and (deltas := job.take_deltas()):
                    await stream(_chunk(b"".join(map(_event, deltas))))
                if finished:
                    return job.reply()
                await news.wait()
        finally:
            departure.cancel()
            self._service.supervisor.cancel(ticket)


async def _read_body(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise TooLargeError(f"the body is over this server's limit of {limit} bytes")
    return bytes(body)


def _parse_json(body: bytes) -> object:
    try:
        return json.loads(body)
    except RecursionError:
        raise InvalidValueError("the body's JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidValueError(f"the body is not valid JSON: {first_line(error)}") from None


def _event(content: object) -> bytes:
    # ASCII only: some clients' line readers also split at U+2028 and U+0085.
    return b"data: " + json.dumps(content, separators=(",", ":")).encode() + b"\n\n"


def _chunk(body: bytes, *, more: bool = True) -> dict[str, object]:
    return {"type": "http.response.body", "body": body, "more_body": more}
