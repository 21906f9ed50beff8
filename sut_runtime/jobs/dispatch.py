"""Hands an engine's updates to the jobs that they belong to."""

from collections.abc import Callable

from sut_runtime.engine.messages import Update
from sut_runtime.errors import EngineError
from sut_runtime.jobs.job import Job


class Ticket:
    """A job's place with a dispatcher. `notify` is called whenever it has news."""

    def __init__(self, job: Job, notify: Callable[[], object] = lambda: None) -> None:
        self.job, self.notify = job, notify
        self.error: Exception | None = None

    def finished(self) -> bool:
        if self.error is not None:
            raise self.error
        return self.job.done


class Dispatcher:
    def __init__(self, abort: Callable[[list[int]], None]) -> None:
        self._abort = abort
        self._tickets: dict[int, Ticket] = {}  # by sequence id

    def register(self, ticket: Ticket) -> None:
        self._tickets |= {sequence.id: ticket for sequence in ticket.job.sequences}

    def cancel(self, ticket: Ticket) -> None:
        """Abort whatever the job still has in the engine."""
        ids = [s.id for s in ticket.job.sequences if self._tickets.pop(s.id, None)]
        if ids:
            self._abort(ids)

    def deliver(self, updates: list[Update]) -> None:
        for update in updates:
            if (ticket := self._tickets.get(update.sequence_id)) is None:
                continue  # it was aborted while this update was on its way
            try:
                if ticket.job.feed(update):
                    del self._tickets[update.sequence_id]
                    if not update.finished:
                        self._abort([update.sequence_id])
            except Exception as error:  # whatever it is, it is this job's alone
                ticket.error = error
                self.cancel(ticket)
            ticket.notify()

    def fail_all(self, error: EngineError) -> None:
        tickets, self._tickets = set(self._tickets.values()), {}
        for ticket in tickets:
            ticket.error = error
            ticket.notify()
