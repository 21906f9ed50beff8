"""What a route's handler works with: one HTTP request, and the way to the engine."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest

from sut_runtime.errors import DeadlineError
from sut_runtime.jobs import pivot
from sut_runtime.jobs.dispatch import Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.plan import Bounds
from sut_runtime.jobs.replies import Delta, Reply
from sut_runtime.jobs.requests import Request
from sut_runtime.jobs.routing import Leg, choose_route
from sut_server.http.body import parse_json, read_body
from sut_server.http.workers import work
from sut_server.service.admission import Seat
from sut_server.service.api_keys import key_in
from sut_server.service.metrics import NO_MODEL
from sut_server.service.service import Service

_REPLY_BYTES_PER_CHARACTER = 20  # that take about as long to make as a character takes to read


class RequestContext:
    def __init__(self, service: Service, http: HttpRequest) -> None:
        self.service, self.http = service, http
        self.id = uuid.uuid4().hex
        self.model = NO_MODEL
        self.arrived_at = time.monotonic()
        self.replies: list[Reply] = []
        self._seat = Seat(self.interrupt)
        self._cleanup = contextlib.ExitStack()
        self._timeout: asyncio.Timeout | None = None
        self._interruption: Exception | None = None
        self._limit = f"{service.limits.request_timeout:g} s (--request-timeout)"
        self._characters = 0
        self.size = 0  # how much work on text it takes, in characters
        self.bounds = Bounds(
            sequences=service.limits.max_segments,
            output_tokens=service.limits.max_output_tokens,
            reply_bytes=service.limits.max_reply_bytes,
            abandoned=lambda: self._timeout is None,
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Inside, a deadline or an interruption raises. Afterwards, the request holds nothing."""
        try:
            with self._cleanup:
                async with asyncio.timeout(self.service.limits.request_timeout) as self._timeout:
                    yield
        except TimeoutError:
            late = DeadlineError(f"the request was not done in {self._limit}")
            raise self._interruption or late from None
        finally:
            self._timeout = None

    def interrupt(self, error: Exception) -> None:
        if self._timeout is not None and not self._timeout.expired():
            self._interruption = self._interruption or error
            self._timeout.reschedule(0)

    def authorise(self, key: str | None = None) -> None:
        self.service.keys.check(key or key_in(self.http.headers))

    async def read(self) -> bytes:
        with self.service.admission.uploading(self._seat):
            body = await read_body(self.http, self.service.limits)
        self.size = len(body)
        # After the body, the only message that can arrive is a disconnect.
        departure = asyncio.ensure_future(self.http.receive())
        departure.add_done_callback(lambda _: self.interrupt(ClientDisconnect()))
        self._cleanup.callback(departure.cancel)
        return body

    async def read_json(self) -> Any:
        """For a route whose key is in the headers, so that no body is read without a valid key."""
        self.authorise()
        body = await self.read()
        self.enter_queue()
        return await work(len(body), lambda: parse_json(body, self.service.limits))

    def enter_queue(self) -> None:
        self.service.admission.enter(self._seat)
        self._cleanup.callback(self.service.admission.leave, self._seat)

    async def plan(self, request: Request) -> Job:
        """The job that writes the reply. The first leg of a pivot has run by then."""
        *first_legs, leg = choose_route(self.service.models, request)
        self.model, self._characters = leg.model.name, self.service.limits.check(request)
        if request.deadline_ms is not None:
            self._set_deadline(request.deadline_ms)
        if not first_legs:
            return await self._plan_leg(leg, request)
        first = await self._plan_leg(first_legs[0], pivot.first_request(request))
        async for _ in self.start(first, deltas=False):
            pass
        reply = await self._reply(first)
        job = await self._plan_leg(leg, pivot.second_request(request, reply))
        job.follow(first, reply)
        return job

    async def _plan_leg(self, leg: Leg, request: Request) -> Job:
        service, limits = self.service, self.service.limits
        wanted, least = limits.threshold(leg.model, request), request.min_halting_threshold
        least = service.settings.min_halting_threshold if least is None else least
        threshold = service.admission.degraded(wanted, least) if leg.model.spec.halts else wanted
        job = await work(
            self._characters,
            lambda: Job(
                leg, request, arrived_at=self.arrived_at, threshold=threshold, bounds=self.bounds
            ),
        )
        self.size = max(self.size, self._characters)
        self.expect_reply(job.reply_bytes, None)
        job.id, job.degraded_from = self.id, wanted if threshold < wanted else None
        return job

    def expect_reply(self, size: int, param: str | None) -> None:
        """Refuse a reply of that many bytes, or be ready to make it off the event loop."""
        self.bounds.check_reply(size, param)
        self.size = max(self.size, size // _REPLY_BYTES_PER_CHARACTER)

    async def run(self, request: Request) -> Reply:
        return await self.complete(await self.plan(request))

    async def complete(self, job: Job) -> Reply:
        async for _ in self.start(job, deltas=False):
            pass
        return await self.finish(job)

    def start(self, job: Job, *, deltas: bool = True) -> AsyncGenerator[list[Delta], None]:
        """A refusal is raised here, before a stream has sent its status."""
        news = asyncio.Event()
        ticket = Ticket(job, news.set)
        self.service.admission.load(self._seat, len(job.sequences))
        self.service.supervisor.submit(ticket)
        self._cleanup.callback(self.service.supervisor.cancel, ticket)
        return _progress(ticket, news, deltas)

    async def finish(self, job: Job) -> Reply:
        self.replies.append(await self._reply(job))
        return self.replies[-1]

    async def _reply(self, job: Job) -> Reply:
        def make() -> Reply:
            reply = job.reply()
            self.service.metrics.record_reply(job, reply)
            return reply

        return await work(self.size, make)

    def _set_deadline(self, deadline_ms: float) -> None:
        assert self._timeout is not None
        self._limit = f"its deadline_ms of {deadline_ms:g}"
        if self._interruption is None and not self._timeout.expired():
            left_s = self.arrived_at + deadline_ms / 1000 - time.monotonic()
            self._timeout.reschedule(asyncio.get_running_loop().time() + left_s)


async def _progress(
    ticket: Ticket, news: asyncio.Event, deltas: bool
) -> AsyncGenerator[list[Delta], None]:
    while True:
        news.clear()
        finished = ticket.finished()
        # While a slow reader holds this up, text gathers in the job and then goes as one delta.
        while deltas and ticket.job.has_deltas:
            if taken := ticket.job.take_deltas():
                yield taken
            if ticket.job.has_deltas:
                await asyncio.sleep(0)  # a backlog must not hold up other requests
        if finished:
            return
        await news.wait()
