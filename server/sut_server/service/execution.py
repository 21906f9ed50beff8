"""The way of a request through a server: resolve, admit, plan, run and reply."""

import asyncio
import contextlib
import dataclasses
import functools
import time
from collections.abc import AsyncGenerator, Iterator

from sut_runtime.jobs.dispatch import Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.pipeline.plan import JobChain
from sut_runtime.pipeline.resolve import Submission, resolve
from sut_runtime.schema.replies import Delta, Reply
from sut_runtime.schema.requests import as_list
from sut_server.engine_process.supervisor import EngineDownError
from sut_server.service.claims import Claim
from sut_server.service.visit import Visit
from sut_server.service.workers import PARSING_SIZE, work

# Work is measured in characters of text. These tasks each cost about so many characters.
_CHARACTERS_PER_TERM = 20  # indexing a glossary's term
_CHARACTERS_PER_TEXT = 100  # detecting a text's language

Progress = AsyncGenerator[list[Delta], None]


async def execute(visit: Visit, submission: Submission) -> Reply:
    return await (await prepare(visit, submission)).complete()


async def prepare(visit: Visit, submission: Submission) -> "Execution":
    """Go as far as planning the job that writes the reply. Any jobs before that one have run."""
    execution = Execution(visit, submission)
    await execution.resolve()
    while True:
        await execution.plan(*await execution.admit())
        if not execution.chain.has_next:
            return execution
        await execution.run()
        await work(visit.size, execution.record)


class Execution:
    chain: JobChain  # from `resolve` on
    job: Job  # the latest that was planned
    _claim: Claim  # that job's

    def __init__(self, visit: Visit, submission: Submission) -> None:
        """Refuse a request that is over the server's limits, or whose quota is spent."""
        request = submission.request
        visit.set_priority(request.priority or "interactive")
        if visit.priority == "batch":  # the client's priority may have lowered it
            request = request.model_copy(update={"priority": "batch"})
        self._visit, self._service = visit, visit.service
        self._submission, self._request = dataclasses.replace(submission, request=request), request
        self._size = self._service.limits.check(request, is_formatted=submission.is_formatted)
        # Parsing a format can be slow however short its text, and writing one may parse it again.
        self._format_size = PARSING_SIZE if submission.is_formatted else 0
        self._size = max(self._size, self._format_size)
        if submission.has_grammar:  # Compiling can also be slow however short its source.
            self._size = max(self._size, PARSING_SIZE)
        if request.deadline_ms is not None:
            visit.set_deadline(request.deadline_ms)
        if not visit.claims:  # a request is refused for its quota only before any of it has run
            visit.check_quota()

    async def resolve(self) -> None:
        visit, request = self._visit, self._request
        terms, texts = getattr(request, "glossary", None), as_list(getattr(request, "text", None))
        size = self._size + _CHARACTERS_PER_TEXT * len(texts)
        size += _CHARACTERS_PER_TERM * len(terms) if isinstance(terms, dict) else 0
        models, glossaries = visit.models, self._service.glossaries

        def make() -> JobChain:
            resolved = resolve(models, self._submission, visit.bounds, glossaries)
            return JobChain(resolved, visit.bounds, visit.arrived_at)

        self.chain = await visit.parse(size, make)
        self.chain.id = visit.id
        visit.model = self.chain.resolved.sorting.groups[-1].route[-1].model.name

    async def admit(self) -> tuple[float, float]:
        """Hold the next job's model in memory. Gives the threshold wanted, and the one granted."""
        visit, service, model = self._visit, self._service, self.chain.next_leg.model
        wanted = service.limits.threshold(model, self._request)
        least = self._request.min_halting_threshold
        least = service.settings.min_halting_threshold if least is None else least
        again = any(claim.held and claim.model is model for claim in visit.claims)
        with self._excused():
            release = await service.residency.acquire(
                model, visit.snapshot, again=again, low_priority=visit.priority == "batch"
            )
        self._claim = Claim(model, release)
        visit.cleanup.callback(self._claim.release)
        if least is None:
            return wanted, wanted
        level = service.admission.level(visit.seat)
        return wanted, model.lowered(self._request, wanted, least, level)

    async def plan(self, wanted: float, granted: float) -> None:
        """Plan the next job, and reserve what it may cost from the client's quota."""
        visit, size, glossary = self._visit, self._size, self.chain.resolved.glossary
        if self.chain.jobs:  # it makes the last job's results, and a pivot indexes its terms again
            size = visit.size + _CHARACTERS_PER_TERM * len(glossary.terms if glossary else ())
        self.job = job = await visit.parse(size, lambda: self.chain.plan_next(granted))
        job.degraded_from = wanted if job.threshold < wanted else None
        visit.size = max(visit.size, self._size)
        visit.expect_reply(job.reply_bytes, None)
        if (quota := self._service.quotas.get(visit.client.name)) is not None:
            if not visit.claims:
                with self._excused():
                    await quota.wait_for_room()
            self._claim.reserve(quota, job)
        visit.claims.append(self._claim)

    def start(self, *, deltas: bool = True) -> Progress:
        """Hand the job to the engines. A refusal is raised here, before a stream has begun."""
        visit, job, claim, news = self._visit, self.job, self._claim, asyncio.Event()

        def notify() -> None:
            if job.done:  # at once, however slowly the client reads
                claim.release()
            news.set()

        ticket = Ticket(job, notify)
        self._service.admission.load(visit.seat, job.sequence_count)
        try:
            self._service.supervisor.submit(ticket)
        except EngineDownError:
            claim.release()  # the request may try again
            raise
        visit.cleanup.callback(self._service.supervisor.cancel, ticket)
        visit.count_towards_latency_goal()
        return self._progress(ticket, news, deltas)

    async def run(self) -> None:
        async for _ in self.start(deltas=False):
            pass

    async def reply(self) -> Reply:
        def make() -> Reply:
            reply = self.chain.reply()
            self._service.metrics.record_job(self.job, reply["timing"], self._visit.client.name)
            return reply

        self._visit.replies.append(await work(self._visit.size, make))
        return self._visit.replies[-1]

    async def complete(self) -> Reply:
        await self.run()
        return await self.reply()

    def record(self) -> None:
        """Count in the metrics a job whose results go into a later job's reply."""
        self._service.metrics.record_job(self.job, self.job.timing(), self._visit.client.name)

    async def _progress(self, ticket: Ticket, news: asyncio.Event, deltas: bool) -> Progress:
        job = ticket.job
        while True:
            news.clear()
            if job.done or ticket.error is not None:
                self._claim.release()
            finished = ticket.finished()
            # While a slow reader holds this up, text gathers in the job and goes as one delta.
            while deltas and job.has_deltas:
                render = functools.partial(job.rendered, job.take_texts())
                if taken := await work(self._format_size, render):
                    yield taken
                if job.has_deltas:
                    await asyncio.sleep(0)  # a backlog must not hold up other requests
            if finished:
                return
            await news.wait()

    @contextlib.contextmanager
    def _excused(self) -> Iterator[None]:
        """Leave a wait out of the latency that the goal sees, as no threshold would shorten it."""
        began = time.monotonic()
        yield
        self._visit.excused_s += time.monotonic() - began
