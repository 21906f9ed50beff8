"""One request's stay in the server: whose it is, its priority, its deadline and what it holds."""

import asyncio
import contextlib
import dataclasses
import functools
import time
import uuid
from collections.abc import AsyncIterator, Callable, Hashable

from sut_runtime.budget import for_caller
from sut_runtime.errors import DeadlineError
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.registry.served import Served
from sut_runtime.schema.replies import Reply
from sut_server.clients import Priority
from sut_server.service import workers
from sut_server.service.admission import Seat
from sut_server.service.api_keys import ANYONE
from sut_server.service.claims import Claim
from sut_server.service.metrics import NO_MODEL
from sut_server.service.models import Models
from sut_server.service.service import Service

_REPLY_BYTES_PER_CHARACTER = 20  # making these takes about as long as reading one character


class Visit:
    def __init__(self, service: Service, address: str | None, unseen_wait_s: float) -> None:
        """`unseen_wait_s` is how long the request had waited before the server looked at it."""
        self.service, self._address, limits = service, address, service.limits
        self.id = uuid.uuid4().hex
        self.model, self.client = NO_MODEL, ANYONE  # for the metrics and the log
        self.arrived_at = time.monotonic()  # deadlines count from here
        self.received_at = self.arrived_at - unseen_wait_s  # and latencies from here
        self.excused_s = 0.0  # spent waiting for a model or a quota
        self.size = 0  # how much work on text it takes, in characters
        self.replies: list[Reply] = []
        self.claims: list[Claim] = []  # one for each job that has been planned
        self.seat = Seat(self.interrupt)
        self.holding = service.admission.holding()  # it lasts until the reply has been sent
        self.cleanup = contextlib.ExitStack()
        self.bounds = Bounds(
            characters=limits.max_characters,
            sequences=limits.max_segments,
            output_tokens=limits.max_output_tokens,
            reply_bytes=limits.max_reply_bytes,
            abandoned=self._is_abandoned,
        )
        self._standing, self._has_priority, self._is_timed = workers.Standing(), False, False
        self._timeout: asyncio.Timeout | None = None
        self._interruption: Exception | None = None
        self._limit = f"{limits.request_timeout:g} s (--request-timeout)"

    @property
    def priority(self) -> Priority:
        return "batch" if self._standing.low_priority else "interactive"

    @property
    def owner(self) -> Hashable:
        """Who its memory is counted against: its key, or with none its address."""
        return self.client.key_digest or self._address

    @functools.cached_property
    def snapshot(self) -> Models:
        """The models as they were when the request first looked, whatever a reload does later."""
        models = self.service.residency.current
        self.cleanup.enter_context(self.service.residency.pinned(models))
        return models

    @property
    def models(self) -> list[Served]:
        return self.snapshot.models

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Inside, a deadline or an interruption raises. Afterwards, the request holds nothing."""
        try:
            with self.cleanup:
                self.cleanup.callback(workers.standing.reset, workers.standing.set(self._standing))
                async with asyncio.timeout(self.service.limits.request_timeout) as self._timeout:
                    yield
        except TimeoutError:
            late = DeadlineError(f"the request was not done in {self._limit}")
            raise self._interruption or late from None
        finally:
            self._timeout = None
            # These refer back to the visit. In a cycle, finished jobs and their replies would
            # pile up until a garbage collection, which then stalls every request.
            self.claims.clear()
            self.bounds = dataclasses.replace(self.bounds, abandoned=lambda: True)
            del self.seat

    def interrupt(self, error: Exception) -> None:
        if self._timeout is not None and not self._timeout.expired():
            self._interruption = self._interruption or error
            self._timeout.reschedule(0)

    def check_key(self, key: str | None) -> None:
        self.client = self.service.keys.check(key)
        scope = int.from_bytes(self.client.key_digest)
        self.bounds = dataclasses.replace(self.bounds, cache_scope=scope) if scope else self.bounds

    def enter_queue(self) -> None:
        self.service.admission.enter(self.seat)
        self.cleanup.callback(self.service.admission.leave, self.seat)
        self.note_priority(self.client.priority)

    def check_quota(self) -> None:
        """An execution checks it too. Call this before long work that a refusal would waste."""
        if (quota := self.service.quotas.get(self.client.name)) is not None:
            quota.check()

    def hold(self, size: int) -> None:
        """Count so many more bytes against the client's share of memory, or refuse the request."""
        self.holding.grow(self.owner, size)

    def expect_reply(self, size: int, param: str | None) -> None:
        """Refuse a reply of that many bytes, or be ready to make it off the event loop."""
        self.bounds.check_reply(size, param)
        self.size = max(self.size, size // _REPLY_BYTES_PER_CHARACTER)

    def note_priority(self, field: object) -> None:
        """Call this before the body is checked or parsed, so that such work can give way."""
        if field == "batch":
            self.set_priority("batch")

    def set_priority(self, priority: Priority) -> None:
        """Only the first call counts, so a request cannot rise above its client's priority."""
        if not self._has_priority:
            self._has_priority = True
            self._standing.low_priority = is_low = priority == "batch"
            if is_low:
                self.service.admission.lower_priority(self.seat)
            self.cleanup.enter_context(workers.traffic.counting(low_priority=is_low))

    def set_deadline(self, deadline_ms: float) -> None:
        assert self._timeout is not None
        self._limit = f"its deadline_ms of {deadline_ms:g}"
        if self._interruption is None and not self._timeout.expired():
            left_s = self.arrived_at + deadline_ms / 1000 - time.monotonic()
            self._timeout.reschedule(asyncio.get_running_loop().time() + left_s)

    def count_towards_latency_goal(self) -> None:
        goal = self.service.admission.goal
        if goal is not None and not (self._is_timed or self._standing.low_priority):
            self._is_timed = True
            goal.begin(self.id, self.received_at + self.excused_s)
            self.cleanup.callback(goal.end, self.id)

    async def parse(self, size: int, function: Callable[[], workers.Result]) -> workers.Result:
        """Do `work` that may run a parser, which then stops as soon as the request has gone."""

        def for_this_request() -> workers.Result:
            with for_caller(self.bounds.check):
                return function()

        return await workers.work(size, for_this_request)

    def _is_abandoned(self) -> bool:
        workers.give_way()
        return self._timeout is None
