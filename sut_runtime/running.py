"""Running jobs on engines in this process."""

import threading
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Protocol

from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import DeadlineError
from sut_runtime.jobs.dispatch import Dispatcher, Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.registry.catalogue import Catalogue
from sut_runtime.registry.served import Served
from sut_runtime.schema.replies import Delta

if TYPE_CHECKING:
    from sut_runtime.engine.group import EngineGroup

_GIVE_WAY_S = 0.002


class Engines(Protocol):
    def add(self, engine: str, request: int, sequences: list[Sequence]) -> None: ...

    def abort(self, sequence_ids: list[int]) -> None: ...

    def step(self) -> list[Update]: ...


def start_engines(models: list[Served], options: EngineOptions) -> "EngineGroup":
    from sut_runtime.startup import open_engines  # late: it imports torch

    catalogue = Catalogue(models)
    group = open_engines(catalogue.folders, options)
    catalogue.set_cache_pages({name: engine.pages for name, engine in group.engines.items()})
    return group


class JobRunner:
    """Jobs from several threads share one batch: whichever thread has the lock runs the engines."""

    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self._dispatcher = Dispatcher(engines.add, engines.abort)
        self._lock = threading.RLock()  # a stream that is garbage-collected takes it too
        self._interactive: set[Ticket] = set()

    def finish(self, job: Job) -> None:
        for _ in self.run(job, deltas=False):
            pass

    def run(self, job: Job, *, deltas: bool) -> Generator[Delta, None, None]:
        """Closing the generator aborts the job."""
        ticket = Ticket(job)
        low_priority = job.request.priority == "batch"
        try:
            if not low_priority:
                self._interactive.add(ticket)
            with self._lock:
                self._dispatcher.submit(ticket)
            finished, limit_ms = False, job.request.deadline_ms
            while not finished:
                if limit_ms and 1000 * (time.monotonic() - job.arrived_at) > limit_ms:
                    raise DeadlineError(f"the request was not done in deadline_ms, {limit_ms:g}")
                if low_priority and self._interactive:
                    time.sleep(_GIVE_WAY_S)  # or this thread would take the lock again at once
                with self._lock:
                    self._dispatcher.deliver(self._engines.step())
                    finished = ticket.finished()
                    news = []
                    while deltas and job.has_deltas:
                        news += job.take_deltas()
                yield from news
        finally:
            self._interactive.discard(ticket)
            with self._lock:
                self._dispatcher.cancel(ticket)
