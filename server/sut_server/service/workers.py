"""Threads for the work on a request's text, where it would hold up the event loop."""

import asyncio
import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from sut_runtime.engine.priority import TimeShare, Turn
from sut_runtime.errors import SutError
from sut_runtime.text import language_id

Result = TypeVar("Result")

_INLINE_SIZE = 4096
_INLINE_LOW_PRIORITY_SIZE = 256  # while there is interactive traffic
_LARGE_SIZE = 65536
_LEAST_PAUSE_S = 0.005

# The least size to give for parsing a format, whose cost its length does not show. Such work is
# never done on the event loop.
PARSING_SIZE = _INLINE_SIZE + 1


class _Lane:
    """Threads for work of one kind, of which only a few usually run at once.

    Python runs one thread at a time, so more would finish nothing sooner and would slow the event
    loop. But work that has waited `patience_s` starts all the same, in a spare thread, so that it
    is not stuck behind something slow.
    """

    def __init__(self, name: str, usual: int, spare: int, patience_s: float) -> None:
        self._pool = ThreadPoolExecutor(usual + spare, name)
        self._places, self._patience_s = threading.Semaphore(usual), patience_s

    async def run(self, function: Callable[[], Result]) -> Result:
        is_wanted = True

        def in_turn() -> Result:
            has_place = self._places.acquire(timeout=self._patience_s)
            try:
                if not is_wanted:
                    raise CancelledError
                return function()
            except SutError as error:
                # An error that passes through a future ends up in a cycle. Its frames must not
                # keep a half-parsed file in memory until the next full garbage collection.
                for raised in filter(None, (error, error.__context__)):
                    traceback.clear_frames(raised.__traceback__)
                raise
            finally:
                if has_place:
                    self._places.release()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, in_turn)
        finally:
            is_wanted = False


# Large work has lanes of its own, so that small work never waits behind it.
_for_small = _Lane("sut-text", usual=2, spare=4, patience_s=0.05)
_for_large = _Lane("sut-large-text", usual=1, spare=1, patience_s=1)
_for_small_low = _Lane("sut-batch-text", usual=1, spare=1, patience_s=1)
_for_large_low = _Lane("sut-large-batch-text", usual=1, spare=0, patience_s=0)


@dataclass
class Standing:
    """A request's priority, which is known only once its body has been read."""

    low_priority: bool = False


standing: ContextVar[Standing | None] = ContextVar("standing", default=None)


class _Traffic:
    """The requests that are in the server, of each priority."""

    def __init__(self) -> None:
        self._low = self._interactive = 0
        self._contention = TimeShare()
        self.no_interactive = threading.Event()
        self.no_interactive.set()

    @property
    def contended(self) -> bool:
        """Whether low-priority work has lately met interactive work."""
        turn = self._contention.turn(time.monotonic(), interactive=self._interactive > 0)
        return turn is not Turn.FULL

    @contextlib.contextmanager
    def counting(self, *, low_priority: bool) -> Iterator[None]:
        self._add(1, low_priority)
        try:
            yield
        finally:
            # Not until its reply has been written, which a low-priority thread would hold up.
            asyncio.get_running_loop().call_soon(self._add, -1, low_priority)

    def _add(self, count: int, low_priority: bool) -> None:
        self._low += count * low_priority
        self._interactive += count * (not low_priority)
        if not self._interactive:
            self.no_interactive.set()
            return
        self.no_interactive.clear()
        if self._low:
            self._contention.turn(time.monotonic(), interactive=True)


traffic = _Traffic()


class _LowPriorityThread(threading.local):
    def __init__(self) -> None:
        self.share, self.turn = TimeShare(), Turn.FULL
        self.since: float | None = None  # when it last went on; None in any other thread


_thread = _LowPriorityThread()


async def work(size: int, function: Callable[[], Result]) -> Result:
    """Run the function at once if it is small, and otherwise in a thread.

    `size` is about how many characters it reads or writes. If it is cancelled while it waits for a
    thread, it never starts.
    """
    request = standing.get()
    low_priority = request is not None and request.low_priority
    if size <= (_INLINE_LOW_PRIORITY_SIZE if low_priority and traffic.contended else _INLINE_SIZE):
        # Work that turns out to need the language identifier loaded starts again in a thread.
        with contextlib.suppress(language_id.NotLoadedError), language_id.without_loading():
            return function()
    if not low_priority:
        return await (_for_large if size > _LARGE_SIZE else _for_small).run(function)
    lane = _for_large_low if size > _LARGE_SIZE else _for_small_low
    return await lane.run(lambda: _at_low_priority(function))


def give_way() -> None:
    """Call it between pieces of work. A low-priority thread pauses here for the others."""
    if _thread.since is None:
        return
    share, now = _thread.share, time.monotonic()
    share.took(_thread.turn, now - _thread.since)
    while (turn := share.turn(now, interactive=not traffic.no_interactive.is_set())) is Turn.NONE:
        traffic.no_interactive.wait(max(share.wait_s, _LEAST_PAUSE_S))
        paused_at, now = now, time.monotonic()
        share.took(turn, now - paused_at)
    _thread.turn, _thread.since = turn, now


def _at_low_priority(function: Callable[[], Result]) -> Result:
    _thread.since = time.monotonic()
    give_way()
    try:
        return function()
    finally:
        _thread.share.took(_thread.turn, time.monotonic() - _thread.since)
