"""How much work the server holds, and what it does when that is too much."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from sut_runtime.errors import SutError
from sut_server.engine_process.supervisor import EngineDownError
from sut_server.limits import Limits
from sut_server.service.latency_goal import LatencyGoal
from sut_server.service.shares import Shares

# The queue holds the sequences of this many of the largest requests, or one fewer for low priority.
_LARGEST_REQUESTS_HELD = 4
_LOW_PRIORITY_SHARE = 7 / 8  # the share of --max-queue that low-priority requests may fill


class BusyError(SutError):
    """A refusal that the client should wait out."""

    def __init__(self, message: str, retry_after_s: int = 1) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class QueueFullError(BusyError):
    """The server holds all the work that it may."""


@dataclass(eq=False)
class Seat:
    """One request's place in the queue."""

    interrupt: Callable[[Exception], None]  # ends the request with that error
    sequences: int = 0
    low_priority: bool = False


class Holding:
    """The memory that one request takes while it waits: its body, and then its reply."""

    def __init__(self, shares: Shares, capacity: int) -> None:
        self._shares, self._capacity = shares, capacity
        self._owner: Hashable = None
        self._size = 0

    def grow(self, owner: Hashable, size: int) -> None:
        """Hold `size` bytes more. The total moves to `owner`, as a key may be read only later."""
        size += self._size
        self.release()
        if not self._shares.has_room(owner, size, self._capacity):
            raise QueueFullError(
                "the server holds as many bytes of this client's requests as it has room for; "
                "send fewer large ones at once"
            )
        self.replace(owner, size)

    def replace(self, owner: Hashable, size: int) -> None:
        """Hold exactly `size` bytes. They are in memory already, so this is never refused."""
        self.release()
        self._shares.take(owner, size)
        self._owner, self._size = owner, size

    def release(self) -> None:
        self._shares.give_back(self._owner, self._size)
        self._size = 0


class Admission:
    def __init__(self, limits: Limits, max_batch: int) -> None:
        self._limits, self.max_batch = limits, max_batch
        self._seats: set[Seat] = set()
        self._uploads: set[Seat] = set()  # kept out of the queue, or slow clients could fill it
        self._sequences = 0
        self._backlog = 0  # the sequences again, but each request counts for half a batch at most
        self._low_priority_seats = self._low_priority_backlog = 0
        self._memory = Shares()
        self.goal: LatencyGoal | None = None
        self.draining = False

    def configure(self, limits: Limits, latency_goal_ms: float | None) -> None:
        self._limits = limits
        if latency_goal_ms is None:
            self.goal = None
        else:
            self.goal = self.goal or LatencyGoal(latency_goal_ms / 1000)
            self.goal.goal_s = latency_goal_ms / 1000

    @property
    def held(self) -> int:
        return len(self._seats)

    @property
    def pressure(self) -> float:
        """How far thresholds are being lowered, from 0 to 1."""
        return self.goal.level if self.goal else self._queue_pressure(self.held, self._backlog)

    def level(self, seat: Seat) -> float:
        """How far to lower a new request's threshold: 0 is not at all, and 1 is to its floor.

        Low-priority work gives way to the rest, so its load lowers only its own thresholds.
        """
        if self.goal is not None or seat.low_priority:
            return self.pressure
        held = self.held - self._low_priority_seats
        return self._queue_pressure(held, self._backlog - self._low_priority_backlog)

    def holding(self) -> Holding:
        return Holding(self._memory, self._limits.waiting_bytes)

    @contextlib.contextmanager
    def uploading(self, seat: Seat) -> Iterator[None]:
        if self.draining:
            raise EngineDownError("the server is shutting down")
        self._uploads.add(seat)
        try:
            yield
        finally:
            self._uploads.discard(seat)

    def enter(self, seat: Seat) -> None:
        if self.draining:
            raise EngineDownError("the server is shutting down")
        if self.held >= self._limits.max_queue:
            raise QueueFullError(
                f"the queue is full at {self.held} requests (--max-queue); try again shortly"
            )
        self._seats.add(seat)

    def lower_priority(self, seat: Seat) -> None:
        """Mark a request as low priority. This must come before `load`."""
        if self._low_priority_seats >= max(int(_LOW_PRIORITY_SHARE * self._limits.max_queue), 1):
            raise QueueFullError(
                f"the queue is full at {self._low_priority_seats} batch requests, which leave an "
                "eighth of it to others (--max-queue); try again shortly"
            )
        seat.low_priority = True
        self._low_priority_seats += 1

    def load(self, seat: Seat, sequences: int) -> None:
        """Set a request's number of sequences. One that fits a batch is never refused here."""
        capacity = (_LARGEST_REQUESTS_HELD - seat.low_priority) * self._limits.max_segments
        if sequences > max(capacity - self._sequences, self.max_batch):
            raise QueueFullError("the queue is full of large requests (--max-segments); try again")
        self._sequences += sequences - seat.sequences
        growth = self._weight(sequences) - self._weight(seat.sequences)
        self._backlog += growth
        self._low_priority_backlog += growth * seat.low_priority
        seat.sequences = sequences

    def leave(self, seat: Seat) -> None:
        self.load(seat, 0)
        self._seats.discard(seat)
        self._low_priority_seats -= seat.low_priority

    async def drain(self, grace_s: float) -> None:
        """Refuse new work, wait for what is held, and fail what is left after `grace_s`."""
        self.draining = True
        deadline = asyncio.get_running_loop().time() + grace_s
        try:
            while self._seats and asyncio.get_running_loop().time() < deadline:
                await asyncio.sleep(0.02)
        finally:
            for seat in self._seats | self._uploads:
                seat.interrupt(EngineDownError("the server shut down before the request was done"))

    def _queue_pressure(self, held: int, backlog: int) -> float:
        """From 0 while one batch holds all the work, to 1 at two batches or a queue 3/4 full."""
        by_batch = backlog / self.max_batch - 1
        by_queue = 2 * (held - 1) / self._limits.max_queue - 0.5
        return min(max(by_batch, by_queue, 0.0), 1.0)

    def _weight(self, sequences: int) -> int:
        return min(sequences, (self.max_batch + 1) // 2)
