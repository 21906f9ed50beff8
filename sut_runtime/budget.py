"""A limit on the work that one input may cause, in proportion to the input's size."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sut_runtime.errors import TooLargeError

T = TypeVar("T")

_STEPS_BETWEEN_CHECKS = 64  # reading a thread's clock is a system call, too slow for every step


@dataclass(frozen=True)
class Allowance:
    """What one kind of work may cost: a fixed amount, and more for each unit of its input."""

    steps: int
    steps_per_unit: float
    seconds: float
    seconds_per_unit: float
    step_name: str = "steps"  # what a refusal calls them, such as "nodes"


class WorkBudget:
    """Counts the steps and the processor time of one piece of work, and stops it at either limit.

    The work calls `spend` as it goes. Time is that of the current thread, so waiting and other
    threads' work are not counted. Make the budget in the thread that does the work.
    """

    def __init__(
        self,
        what: str,  # the subject of a refusal, such as "parsing this file"
        size: int,  # of the input, in the allowance's units, such as characters or bytes
        allowance: Allowance,
        check_caller: Callable[[], object] = lambda: None,  # raises if the caller has gone
        param: str | None = None,  # the request's field that a refusal blames
    ) -> None:
        self._what, self._step_name, self._param = what, allowance.step_name, param
        self._check_caller = check_caller
        self.max_steps = allowance.steps + int(allowance.steps_per_unit * size)
        self.max_seconds = allowance.seconds + allowance.seconds_per_unit * size
        self.steps = 0
        self._next_check = _STEPS_BETWEEN_CHECKS
        self._started_s = time.thread_time()

    def spend(self, steps: int = 1) -> None:
        """Count steps, before taking them if their number is known. Now and then, `check` too."""
        self.steps += steps
        if self.steps > self.max_steps:
            raise self.refusal(f"{self.max_steps} {self._step_name}")
        if self.steps >= self._next_check:
            self._next_check = self.steps + _STEPS_BETWEEN_CHECKS
            self.check()

    def counted(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, and spend one step on each."""
        for item in items:
            self.spend()
            yield item

    def check(self) -> None:
        """Raise if the caller has gone or the time is used up. Call it after a slow step."""
        self._check_caller()
        if time.thread_time() - self._started_s > self.max_seconds:
            raise self.refusal(f"{self.max_seconds:.1f} s of processor time")

    def refusal(self, limit: str) -> TooLargeError:
        """The error for work that went past a limit, such as "5000 nodes"."""
        message = f"{self._what} takes over {limit}, the limit for an input of this size"
        return TooLargeError(message, self._param)
