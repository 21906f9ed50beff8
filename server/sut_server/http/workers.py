"""Threads for the work on a large request's text, which would hold up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

_INLINE_SIZE = 4096
_LARGE_SIZE = 65536

# Python runs one thread at a time, so more would finish nothing sooner and would slow the event
# loop. Large jobs have a thread to themselves, so that the others never wait behind them.
_for_small = ThreadPoolExecutor(2, "sut-text")
_for_large = ThreadPoolExecutor(1, "sut-large-text")


async def work(size: int, function: Callable[[], Result]) -> Result:
    """`size` is about the characters that it reads or writes. Cancelled, it leaves the queue."""
    if size <= _INLINE_SIZE:
        return function()
    pool = _for_large if size > _LARGE_SIZE else _for_small
    return await asyncio.get_running_loop().run_in_executor(pool, function)
