"""What a route's handler works with: one HTTP request, and the way to the engine."""

import asyncio
import contextlib
import dataclasses
import functools
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable, Iterator
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest

from sut_runtime.budget import for_caller
from sut_runtime.errors import DeadlineError, InvalidValueError
from sut_runtime.jobs import pivot
from sut_runtime.jobs.dispatch import Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.languages import Group, Sorting, readable_texts, sort_by_language
from sut_runtime.jobs.plan import Bounds
from sut_runtime.jobs.prepared_terms import PreparedTerms
from sut_runtime.registry.routing import Leg, abridged
from sut_runtime.registry.served import Served
from sut_runtime.schema.replies import Delta, Reply
from sut_runtime.schema.requests import Request, TranslateRequest, as_list
from sut_server.clients import Priority
from sut_server.engine_process.supervisor import EngineDownError
from sut_server.http import workers
from sut_server.http.body import BodyLimit, parse_json, read_body
from sut_server.http.listener import unseen_wait_s
from sut_server.http.workers import work
from sut_server.service.admission import Seat
from sut_server.service.api_keys import ANYONE, key_in
from sut_server.service.claims import Claim
from sut_server.service.metrics import NO_MODEL
from sut_server.service.models import Models
from sut_server.service.service import Service

_REPLY_BYTES_PER_CHARACTER = 20  # that take about as long to make as a character takes to read
_CHARACTERS_PER_TERM = 20
_CHARACTERS_PER_TEXT = 100  # that take about as long to read as a language takes to detect


class RequestContext:
    def __init__(self, service: Service, http: HttpRequest) -> None:
        self.service, self.http = service, http
        self.id = uuid.uuid4().hex
        self.model, self.client = NO_MODEL, ANYONE
        self.arrived_at = time.monotonic()
        # The caller's wait began then. Latencies count from it, and deadlines from `arrived_at`.
        self.received_at = self.arrived_at - unseen_wait_s(http.scope)
        self.replies: list[Reply] = []
        self._seat = Seat(self.interrupt)
        self.holding = service.admission.holding()  # it lasts until the reply has been sent
        self._standing, self._has_priority = workers.Standing(), False
        self._claims: dict[Job, Claim] = {}
        self._excused_s = 0.0  # waiting for a model or a quota, which no threshold would shorten
        self._is_timed = False  # for the latency goal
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
            abandoned=self._is_abandoned,
        )

    @property
    def priority(self) -> Priority:
        return "batch" if self._standing.batch else "interactive"

    @property
    def owner(self) -> Hashable:
        """Who the memory that it takes is counted against: its key, or with none its address."""
        return self.client.key_digest or (self.http.client and self.http.client.host)

    @property
    def models(self) -> list[Served]:
        """As they were when the request first looked, whatever a reload has done since."""
        return self._reading.models

    @property
    def languages(self) -> dict[str, list[str]]:
        """Of those models."""
        return self._reading.languages

    @functools.cached_property
    def _reading(self) -> Models:
        models = self.service.residency.current
        self._cleanup.enter_context(self.service.residency.pinned(models))
        return models

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Inside, a deadline or an interruption raises. Afterwards, the request holds nothing."""
        try:
            with self._cleanup:
                self._cleanup.callback(workers.standing.reset, workers.standing.set(self._standing))
                async with asyncio.timeout(self.service.limits.request_timeout) as self._timeout:
                    yield
        except TimeoutError:
            late = DeadlineError(f"the request was not done in {self._limit}")
            raise self._interruption or late from None
        finally:
            self._timeout = None
            # These refer back to the context. In a cycle, finished jobs and their replies would
            # pile up until a collection, which then stalls every request.
            self._claims.clear()
            self.bounds = dataclasses.replace(self.bounds, abandoned=lambda: True)
            del self._seat

    def interrupt(self, error: Exception) -> None:
        if self._timeout is not None and not self._timeout.expired():
            self._interruption = self._interruption or error
            self._timeout.reschedule(0)

    def authorise(self, key: str | None = None) -> None:
        self.client = self.service.keys.check(key or key_in(self.http.headers))
        scope = int.from_bytes(self.client.key_digest)
        self.bounds = dataclasses.replace(self.bounds, cache_scope=scope) if scope else self.bounds

    def hold(self, size: int) -> None:
        """Count so many more bytes against the client's share of memory, or refuse the request."""
        self.holding.grow(self.owner, size)

    async def read(self, limit: BodyLimit = "max_body_bytes") -> bytes:
        with self.service.admission.uploading(self._seat):
            body = await read_body(self.http, self.service.limits, limit, self.hold)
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
        fields = await work(len(body), lambda: parse_json(body, self.service.limits))
        if isinstance(fields, dict):
            self.note_priority(fields.get("priority"))
        return fields

    async def parse(self, size: int, function: Callable[[], workers.Result]) -> workers.Result:
        """Do `work` that may run a parser, which then stops as soon as the request has gone."""

        def for_this_request() -> workers.Result:
            with for_caller(self.bounds.check):
                return function()

        return await work(size, for_this_request)

    def note_priority(self, field: object) -> None:
        """Before the other fields are checked or a file is parsed, so that such work gives way."""
        if field == "batch":
            self._set_priority("batch")

    def check_quota(self) -> None:
        """`plan` does too. Call it before long work that a refusal would waste."""
        if (quota := self.service.quotas.get(self.client.name)) is not None:
            quota.check()

    def enter_queue(self) -> None:
        self.service.admission.enter(self._seat)
        self._cleanup.callback(self.service.admission.leave, self._seat)
        if self.client.priority == "batch":
            self._set_priority("batch")

    async def plan(self, request: Request) -> Job:
        """The job that writes the reply. Any jobs that must come before it have run by then.

        Those are a pivot's first leg, and the jobs for a list's texts in other languages.
        """
        self._set_priority(request.priority or "interactive")
        request = self._resolved(request)
        self._characters = self.service.limits.check(request)
        if request.deadline_ms is not None:
            self._set_deadline(request.deadline_ms)
        if not self._claims:  # a request is refused for its quota only before any of it has run
            self.check_quota()
        sorting = await self._sorted(request)
        self.model, finished = sorting.main.route[-1].model.name, []
        for group in sorting.others:
            other = await self._plan_group(group)
            finished.append((other, await self._run_earlier(other)))
        job = await self._plan_group(sorting.main)
        sorting.complete(job, finished)
        return job

    async def _sorted(self, request: Request) -> Sorting:
        models, limits, check = self.models, self.service.limits, self.bounds.check

        def sort() -> Sorting:
            readable = readable_texts(request, check)
            limits.check_readable(readable)
            return sort_by_language(models, request, readable, check)

        if isinstance(request, TranslateRequest) and request.is_formatted:
            # Each alternative repeats all the markup.
            self.bounds.check_reply((request.n_best - 1) * self._characters, "n_best")
            self._characters = max(self._characters, workers.PARSING_SIZE)
        texts = as_list(getattr(request, "text", None))
        return await self.parse(self._characters + _CHARACTERS_PER_TEXT * len(texts), sort)

    async def _plan_group(self, group: Group) -> Job:
        request, (*first_legs, leg) = group.request, group.route
        if not first_legs:
            return await self._plan_leg(leg, request)
        first = await self._plan_leg(first_legs[0], pivot.first_request(request))
        reply = await self._run_earlier(first)
        job = await self._plan_leg(leg, pivot.second_request(request, reply))
        job.follow(first, reply)
        return job

    async def _run_earlier(self, job: Job) -> Reply:
        """Run a job whose reply the client sees only as a part of a later job's."""
        async for _ in self.start(job, deltas=False):
            pass
        return await self._reply(job)

    async def _plan_leg(self, leg: Leg, request: Request) -> Job:
        service, limits = self.service, self.service.limits
        wanted, least = limits.threshold(leg.model, request), request.min_halting_threshold
        least = service.settings.min_halting_threshold if least is None else least
        quota, is_first = service.quotas.get(self.client.name), not self._claims
        claim = await self._claim(leg.model)
        threshold = service.admission.threshold(self._seat, leg.model, wanted, least)
        job = await self.parse(
            self._characters + _glossary_size(request),
            lambda: Job(
                leg, request, arrived_at=self.arrived_at, threshold=threshold, bounds=self.bounds
            ),
        )
        self.size = max(self.size, self._characters)
        self.expect_reply(job.reply_bytes, None)
        job.id, job.degraded_from = self.id, wanted if job.threshold < wanted else None
        if quota is not None:
            if is_first:
                with self._excused():
                    await quota.wait_for_room()
            claim.reserve(quota, job)
        self._claims[job] = claim
        return job

    async def _claim(self, model: Served) -> Claim:
        again = any(claim.held and claim.model is model for claim in self._claims.values())
        with self._excused():
            release = await self.service.residency.acquire(
                model, self._reading, again=again, batch=self._standing.batch
            )
        claim = Claim(model, release)
        self._cleanup.callback(claim.release)
        return claim

    @contextlib.contextmanager
    def _excused(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._excused_s += time.monotonic() - began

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
        claim = self._claims[job]

        def notify() -> None:
            if job.done:  # at once, however slowly the client reads
                claim.release()
            news.set()

        ticket = Ticket(job, notify)
        self.service.admission.load(self._seat, len(job.sequences))
        try:
            self.service.supervisor.submit(ticket)
        except EngineDownError:
            claim.release()  # the request may try again
            raise
        self._cleanup.callback(self.service.supervisor.cancel, ticket)
        goal = self.service.admission.goal
        if goal is not None and not (self._is_timed or self._standing.batch):
            self._is_timed = True
            goal.begin(self.id, self.received_at + self._excused_s)
            self._cleanup.callback(goal.end, self.id)
        # To write a format, such as Markdown, its translation may have to be parsed.
        is_formatted = isinstance(job.request, TranslateRequest) and job.request.is_formatted
        return _progress(ticket, claim, news, deltas, workers.PARSING_SIZE if is_formatted else 0)

    async def finish(self, job: Job) -> Reply:
        self.replies.append(await self._reply(job))
        return self.replies[-1]

    async def _reply(self, job: Job) -> Reply:
        def make() -> Reply:
            reply = job.reply()
            self.service.metrics.record_reply(job, reply, self.client.name)
            return reply

        return await work(self.size, make)

    def _set_priority(self, priority: Priority) -> None:
        """The first that is given holds for the whole request."""
        if not self._has_priority:
            self._has_priority, self._standing.batch = True, priority == "batch"
            if self._standing.batch:
                self.service.admission.lower_priority(self._seat)
            self._cleanup.enter_context(workers.traffic.counting(batch=self._standing.batch))

    def _resolved(self, request: Request) -> Request:
        """With the priority that it has, and the terms of a glossary that it names."""
        if self._standing.batch:
            request = request.model_copy(update={"priority": "batch"})
        if isinstance(name := getattr(request, "glossary", None), str):
            if (terms := self.service.glossaries.get(name)) is None:
                known = abridged(list(self.service.glossaries)) or "none"
                raise InvalidValueError(
                    f"there is no glossary {name[:80]!a}; this server's config has {known}",
                    "glossary",
                )
            request = request.model_copy(update={"glossary": terms})
        return request

    def _is_abandoned(self) -> bool:
        workers.give_way()
        return self._timeout is None

    def _set_deadline(self, deadline_ms: float) -> None:
        assert self._timeout is not None
        self._limit = f"its deadline_ms of {deadline_ms:g}"
        if self._interruption is None and not self._timeout.expired():
            left_s = self.arrived_at + deadline_ms / 1000 - time.monotonic()
            self._timeout.reschedule(asyncio.get_running_loop().time() + left_s)


def _glossary_size(request: Request) -> int:
    """The work of indexing its terms, in characters."""
    terms = getattr(request, "glossary", None)
    if not isinstance(terms, dict) or isinstance(terms, PreparedTerms):
        return 0
    return _CHARACTERS_PER_TERM * len(terms)


async def _progress(
    ticket: Ticket, claim: Claim, news: asyncio.Event, deltas: bool, writing_size: int
) -> AsyncGenerator[list[Delta], None]:
    while True:
        news.clear()
        if ticket.job.done or ticket.error is not None:
            claim.release()
        finished = ticket.finished()
        # While a slow reader holds this up, text gathers in the job and then goes as one delta.
        while deltas and ticket.job.has_deltas:
            write = functools.partial(ticket.job.written, ticket.job.take_texts())
            if taken := await work(writing_size, write):
                yield taken
            if ticket.job.has_deltas:
                await asyncio.sleep(0)  # a backlog must not hold up other requests
        if finished:
            return
        await news.wait()
