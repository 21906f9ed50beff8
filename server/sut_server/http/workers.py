"""Threads for the work on a request's text, where it would hold up the event loop."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from sut_runtime.engine.priority import TimeShare, Turn
from sut_runtime.text import language_id

Result = TypeVar("Result")

_INLINE_SIZE = 4096
_INLINE_BATCH_SIZE = 256  # while there is interactive traffic
_LARGE_SIZE = 65536
_LEAST_PAUSE_S = 0.005

# Python runs one thread at a time, so more would finish nothing sooner and would slow the event
# loop. Large jobs have a thread to themselves, so that the others never wait behind them.
_for_small = ThreadPoolExecutor(2, "sut-text")
_for_large = ThreadPoolExecutor(1, "sut-large-text")
_for_small_batch = ThreadPoolExecutor(1, "sut-batch-text")
_for_large_batch = ThreadPoolExecutor(1, "sut-large-batch-text")


@dataclass
class Standing:
    """A request's priority, which is known only once its body has been read."""

    batch: bool = False


standing: ContextVar[Standing | None] = ContextVar("standing", default=None)


class _Traffic:
    """The requests that are in the server, of each priority."""

    def __init__(self) -> None:
        self._batch = self._interactive = 0
        self._contention = TimeShare()
        self.no_interactive = threading.Event()
        self.no_interactive.set()

    @property
    def contended(self) -> bool:
        """Whether batch work has lately met interactive work."""
        turn = self._contention.turn(time.monotonic(), interactive=self._interactive > 0)
        return turn is not Turn.FULL

    @contextlib.contextmanager
    def counting(self, *, batch: bool) -> Iterator[None]:
        self._add(1, batch)
        try:
            yield
        finally:
            # Not until its reply has been written, which a batch thread would hold up.
            asyncio.get_running_loop().call_soon(self._add, -1, batch)

    def _add(self, count: int, batch: bool) -> None:
        self._batch += count * batch
        self._interactive += count * (not batch)
        if not self._interactive:
            self.no_interactive.set()
            return
        self.no_interactive.clear()
        if self._batch:
            self._contention.turn(time.monotonic(), interactive=True)


traffic = _Traffic()


class _BatchThread(threading.local):
    def __init__(self) -> None:
        self.share, self.turn = TimeShare(), Turn.FULL
        self.since: float | None = None  # when it last went on; None in any other thread


_thread = _BatchThread()


async def work(size: int, function: Callable[[], Result]) -> Result:
    """`size` is about the characters that it reads or writes. Cancelled, it leaves the queue."""
    loop, own = asyncio.get_running_loop(), standing.get()
    batch = own is not None and own.batch
    if size <= (_INLINE_BATCH_SIZE if batch and traffic.contended else _INLINE_SIZE):
        # Work that turns out to need the language identifier loaded starts again in a thread.
        with contextlib.suppress(language_id.NotLoadedError), language_id.without_loading():
            return function()
    if not batch:
        pool = _for_large if size > _LARGE_SIZE else _for_small
        return await loop.run_in_executor(pool, function)
    pool = _for_large_batch if size > _LARGE_SIZE else _for_small_batch
    return await loop.run_in_executor(pool, _as_batch, function)


def give_way() -> None:
    """Call it between pieces of work. A batch thread pauses here for interactive requests."""
    if _thread.since is None:
        return
    share, now = _thread.share, time.monotonic()
    share.took(_thread.turn, now - _thread.since)
    while (turn := share.turn(now, interactive=not traffic.no_interactive.is_set())) is Turn.NONE:
        traffic.no_interactive.wait(max(share.wait_s, _LEAST_PAUSE_S))
        paused_at, now = now, time.monotonic()
        share.took(turn, now - paused_at)
    _thread.turn, _thread.since = turn, now


def _as_batch(function: Callable[[], Result]) -> Result:
    _thread.since = time.monotonic()
    give_way()
    try:
        return function()
    finally:
        _thread.share.took(_thread.turn, time.monotonic() - _thread.since)
