"""The Python interface: a model that runs in the caller's process."""

import threading
import time
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import DeadlineError
from sut_runtime.jobs import pivot
from sut_runtime.jobs.dispatch import Dispatcher, Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.replies import Delta, Reply
from sut_runtime.jobs.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest
from sut_runtime.jobs.routing import choose_route
from sut_runtime.jobs.served import ServedModel
from sut_runtime.records import build, build_dataclass

if TYPE_CHECKING:
    from sut_runtime.engine.engine import Engine

Stream = Generator[Delta | Reply, None, None]
Texts = str | list[str]


def load(model: str | Path, **options: Any) -> "Model":
    """Load a bundled model by name, a model folder, or a Hugging Face repository.

    The options are `device`, `backend`, `dtype`, `threads`, `max_batch`, `cache_tokens`,
    `cache_bytes`, `input_budget` and `cuda_graphs`, as for `sut serve`.
    """
    served = ServedModel(open_folder(model), build_dataclass(EngineOptions, options))
    from sut_runtime.startup import open_engine  # late: it imports torch

    return Model(served, open_engine(served.folder, served.options))


class Model:
    """Made by `load`. Its methods take the fields of the HTTP routes and return their replies.

    With `stream=True` they return a generator of deltas and then the reply; closing it aborts the
    request. Calls from several threads share one batch.
    """

    def __init__(self, served: ServedModel, engine: "Engine") -> None:
        self._served, self._engine = served, engine
        served.cache_pages = engine.pages
        self._dispatcher = Dispatcher(self._engine.scheduler.abort)
        self._lock = threading.RLock()  # a stream that is garbage-collected takes it too

    @overload
    def translate(self, text: Texts, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def translate(self, text: Texts, *, stream: Literal[False] = False, **fields: Any) -> Reply: ...
    def translate(self, text: Texts, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        job = self._job(TranslateRequest, text=text, stream=stream, **fields)
        return self._stream(job) if stream else self._reply(job)

    @overload
    def generate(self, prompt: Texts, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def generate(
        self, prompt: Texts, *, stream: Literal[False] = False, **fields: Any
    ) -> Reply: ...
    def generate(self, prompt: Texts, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        job = self._job(GenerateRequest, prompt=prompt, stream=stream, **fields)
        return self._stream(job) if stream else self._reply(job)

    def score(self, **fields: Any) -> Reply:
        return self._reply(self._job(ScoreRequest, **fields))

    def _job(self, kind: type[Request], /, **fields: Any) -> Job:
        request = build(kind, fields)
        *first_legs, leg = choose_route([self._served], request)
        if not first_legs:
            return Job(leg, request)
        first = Job(first_legs[0], pivot.first_request(request))
        reply = self._reply(first)
        job = Job(leg, pivot.second_request(request, reply), arrived_at=first.arrived_at)
        job.follow(first, reply)
        return job

    def _reply(self, job: Job) -> Reply:
        for _ in self._run(job, deltas=False):
            pass
        return job.reply()

    def _stream(self, job: Job) -> Stream:
        yield from self._run(job, deltas=True)
        yield job.reply()

    def _run(self, job: Job, *, deltas: bool) -> Generator[Delta, None, None]:
        ticket, scheduler = Ticket(job), self._engine.scheduler
        try:
            with self._lock:
                self._dispatcher.register(ticket)
                scheduler.add(job.sequences)
            finished, limit_ms = False, job.request.deadline_ms
            while not finished:
                if limit_ms and 1000 * (time.monotonic() - job.arrived_at) > limit_ms:
                    raise DeadlineError(f"the request was not done in deadline_ms, {limit_ms:g}")
                with self._lock:
                    self._dispatcher.deliver(self._engine.step())
                    finished = ticket.finished()
                    news = []
                    while deltas and job.has_deltas:
                        news += job.take_deltas()
                yield from news
        finally:
            with self._lock:
                self._dispatcher.cancel(ticket)
