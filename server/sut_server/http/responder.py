"""Running a route's handler, sending its answer or error, and counting and logging it once."""

import asyncio
import contextlib
import functools
import json
import logging
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sut_server.clients import NO_CLIENT
from sut_server.http.context import RequestContext
from sut_server.http.error_replies import Failure
from sut_server.service.service import Service
from sut_server.service.workers import work

logger = logging.getLogger(__name__)

Events = AsyncGenerator[Sequence[Mapping[str, object]], None]
Answer = Mapping[str, object] | list[object] | Events | Response  # JSON, events or a file
Handler = Callable[[RequestContext], Awaitable[Answer]]
Refuse = Callable[[Failure], Response]

_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_BUFFERED_BYTES = 64 << 10  # what uvicorn buffers before it makes a sender wait
_ERROR_EVENT_TIMEOUT_S = 1.0  # for an error event to reach a reader that may have stopped


class Closing(list[Mapping[str, object]]):
    """A stream's last events. They hold the whole reply, so they may be encoded in a thread."""


class Responder(Response):
    """A response that does the work as it is sent, so that it notices if the client leaves."""

    def __init__(self, service: Service, route: str, handler: Handler, refuse: Refuse) -> None:
        super().__init__()
        self._service, self._route, self._handler, self._refuse = service, route, handler, refuse
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = RequestContext(self._service, HttpRequest(scope, receive))
        try:
            await self._respond(context, send)
        finally:
            context.holding.release()

    async def _respond(self, context: RequestContext, send: Send) -> None:
        try:
            async with context.running():
                response = await self._answer(context, send)
        except asyncio.CancelledError:
            self._record(context, Failure.of(ClientDisconnect(), context.id))
            raise
        except Exception as error:
            self._record(context, failure := Failure.of(error, context.id))
            if self._streaming:  # leave the stream unfinished, so that it does not seem a success
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(send(_chunk([failure.body()])), _ERROR_EVENT_TIMEOUT_S)
                return
            response = self._refuse(failure)
        else:
            self._record(context, None)
        if response is None:
            await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
        else:
            response.headers["x-request-id"] = context.id
            if context.priority == "batch":  # the client's settings may have lowered it
                response.headers["x-priority"] = "batch"
            if lowered := [r["halting_threshold"] for r in context.replies if "degraded_from" in r]:
                response.headers["x-degraded-to"] = str(lowered[-1])  # not all bodies say it
            context.holding.replace(context.owner, len(response.body))
            await _send_whole(response, send)

    async def _answer(self, context: RequestContext, send: Send) -> Response | None:
        """Return the response to send. For a stream, send its events here and return None."""
        answer = await self._handler(context)
        if isinstance(answer, Response):
            return answer
        if isinstance(answer, Mapping | list):
            return Response(
                await work(context.size, lambda: _json(answer)), media_type="application/json"
            )
        headers = [*_STREAM_HEADERS, (b"x-request-id", context.id.encode())]
        headers += [(b"x-priority", b"batch")] if context.priority == "batch" else []
        async with contextlib.aclosing(answer):
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            self._streaming = True
            async for events in answer:
                if isinstance(events, Closing):
                    await send(await work(context.size, functools.partial(_chunk, events)))
                else:
                    await send(_chunk(events))
        return None

    def _record(self, context: RequestContext, failure: Failure | None) -> None:
        outcome = failure.outcome if failure else "ok"
        metrics, client = self._service.metrics, context.client.name
        seconds = time.monotonic() - context.received_at
        metrics.record_outcome(context.model, self._route, client, outcome)
        fields = {
            "request_id": context.id,
            "route": self._route,
            "model": context.model,
            "outcome": outcome,
            "ms": round(1000 * seconds, 1),
        }
        fields |= {"client": client} if client != NO_CLIENT else {}
        fields |= {"priority": "batch"} if context.priority == "batch" else {}
        if failure:  # never its message, which may quote the request
            fields["code"] = failure.code
        elif context.replies:
            fields["threshold"] = context.replies[-1]["halting_threshold"]
            fields |= {"degraded": True} if "degraded_from" in context.replies[-1] else {}
            usages = [reply["usage"] for reply in context.replies]
            fields["macs"] = sum(usage["macs"] for usage in usages)
            fields["tokens"] = sum(u["input_tokens"] + u["output_tokens"] for u in usages)
            metrics.record_latency(context.priority, seconds)
        logger.info("request", extra={"fields": fields})


async def _send_whole(response: Response, send: Send) -> None:
    """Return only once a large body has left memory, however slowly the client reads it."""
    start = {"status": response.status_code, "headers": response.raw_headers}
    await send({"type": "http.response.start", **start})
    is_large = len(response.body) > _BUFFERED_BYTES
    await send({"type": "http.response.body", "body": response.body, "more_body": is_large})
    if is_large:  # the HTTP server waits for its buffer to drain before it takes another piece
        await send({"type": "http.response.body", "body": b""})


def _json(value: object) -> bytes:
    """Encode a list of results one by one, because `to_json` holds the GIL until it returns."""
    if isinstance(value, Mapping):
        for key in ("results", "choices"):
            if isinstance(items := value.get(key), list) and len(items) > 1:
                empty = b'"%b":[]' % key.encode()
                full = b"%b%b]" % (empty[:-1], b",".join(to_json(item) for item in items))
                return to_json({**value, key: []}).replace(empty, full, 1)
    return to_json(value)


def _chunk(events: Sequence[Mapping[str, object]]) -> dict[str, object]:
    body = b"".join(b"data: %b\n\n" % _json(event) for event in events)
    if not body.isascii():  # some clients' line readers also split at U+2028 and U+0085
        body = _NOT_ASCII.sub(lambda run: json.dumps(run[0].decode())[1:-1].encode(), body)
    return {"type": "http.response.body", "body": body, "more_body": True}
