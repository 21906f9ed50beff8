"""Sends jobs' sequences to the engines, and hands each update to the job that it belongs to."""

import itertools
from collections.abc import Callable

from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.errors import EngineError
from sut_runtime.jobs.job import Job

Add = Callable[[str, int, list[Sequence]], None]  # takes an engine's name and a ticket's number

_request_numbers = itertools.count()


class Ticket:
    """A job that has been submitted. `notify` is called whenever the job has news."""

    def __init__(self, job: Job, notify: Callable[[], object] = lambda: None) -> None:
        self.job, self.notify, self.number = job, notify, next(_request_numbers)
        self.error: Exception | None = None

    def finished(self) -> bool:
        if self.error is not None:
            raise self.error
        return self.job.done


class Dispatcher:
    def __init__(self, add: Add, abort: Callable[[list[int]], None]) -> None:
        self._add, self._abort = add, abort
        self._tickets: dict[int, Ticket] = {}  # by sequence id

    def submit(self, ticket: Ticket) -> None:
        for engine, sequences in ticket.job.take_unsent().items():
            self._tickets |= {sequence.id: ticket for sequence in sequences}
            self._add(engine, ticket.number, sequences)

    def cancel(self, ticket: Ticket) -> None:
        ids = [s.id for s in ticket.job.sequences if self._tickets.pop(s.id, None)]
        if ids:
            self._abort(ids)

    def deliver(self, updates: list[Update]) -> None:
        advanced: dict[Ticket, None] = {}
        for update in updates:
            if (ticket := self._tickets.get(update.sequence_id)) is None:
                continue  # it was aborted while this update was on its way
            try:
                if ticket.job.feed(update):
                    del self._tickets[update.sequence_id]
                    advanced[ticket] = None
                    if not update.finished:
                        self._abort([update.sequence_id])
            except Exception as error:  # whatever it is, it is this job's alone
                ticket.error = error
                self.cancel(ticket)
                self._tickets.pop(update.sequence_id, None)  # the job may no longer list it
            ticket.notify()
        for ticket in advanced:  # it may have retries to send, or more of a long text
            if ticket.error is None:
                self.submit(ticket)

    def fail_all(self, error: EngineError) -> None:
        tickets, self._tickets = set(self._tickets.values()), {}
        for ticket in tickets:
            ticket.error = error
            ticket.notify()
