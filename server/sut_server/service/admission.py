"""How much work the server holds, and what it does when that is too much."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sut_runtime.errors import SutError
from sut_server.engine_process.supervisor import EngineDownError
from sut_server.limits import Limits

_LARGEST_REQUESTS_HELD = 4


class QueueFullError(SutError):
    """The server holds all the work that it may."""


@dataclass(eq=False)
class Seat:
    """One request's share of the server."""

    interrupt: Callable[[Exception], None]
    sequences: int = 0


class Admission:
    def __init__(self, limits: Limits, max_batch: int) -> None:
        self._limits, self._max_batch = limits, max_batch
        self._seats: set[Seat] = set()
        self._uploads: set[Seat] = set()  # no part of the queue, or slow clients could fill it
        self._sequences = 0
        self._backlog = 0  # the same, but no request counts for more than half a batch
        self.draining = False

    @property
    def held(self) -> int:
        return len(self._seats)

    @property
    def pressure(self) -> float:
        """From 0 while one batch holds all the work, to 1 at two batches or a queue 3/4 full."""
        by_batch = self._backlog / self._max_batch - 1
        by_queue = 2 * (self.held - 1) / self._limits.max_queue - 0.5
        return min(max(by_batch, by_queue, 0.0), 1.0)

    def degraded(self, threshold: float, least: float | None) -> float:
        if least is None or least >= threshold or not self.pressure:
            return threshold
        lowered = round(threshold - self.pressure * (threshold - least), 2)
        return min(max(lowered, least), threshold)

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

    def load(self, seat: Seat, sequences: int) -> None:
        """Large requests have a bound of their own, so that they leave room for small ones."""
        room = _LARGEST_REQUESTS_HELD * self._limits.max_segments - self._sequences
        if sequences > max(room, self._max_batch):
            raise QueueFullError("the queue is full of large requests (--max-segments); try again")
        self._sequences += sequences - seat.sequences
        self._backlog += self._weight(sequences) - self._weight(seat.sequences)
        seat.sequences = sequences

    def leave(self, seat: Seat) -> None:
        self.load(seat, 0)
        self._seats.discard(seat)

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

    def _weight(self, sequences: int) -> int:
        return min(sequences, (self._max_batch + 1) // 2)
