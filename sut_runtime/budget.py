"""A limit on the work that one input may cause, in proportion to the input's size."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from sut_runtime.errors import TooLargeError

T = TypeVar("T")

_POINTS_BETWEEN_CHECKS = 64  # Reading a thread's clock is too slow to do for every point.


@dataclass(frozen=True)
class Allowance:
    """What one kind of work may cost: a fixed amount, and more for each unit of its input.

    Work is counted in processor time and in *points*, such as a parser's nodes or a loop's turns.
    """

    points: int
    points_per_unit: float
    seconds: float
    seconds_per_unit: float
    point_name: str = "steps"  # what a refusal calls them, such as "nodes"
    max_points: float = math.inf  # for an input of any size
    max_seconds: float = math.inf


# Parsing, in any format, for each character of the input. A node is a token, an element, a line or
# a piece of markup, and takes a few hundred bytes. Ordinary files have under 0.5 per character.
PARSING = Allowance(20_000, 2, 2.0, 30e-6, "nodes", max_points=2_000_000, max_seconds=120.0)
_CHARACTERS_PER_NODE = 8  # This many characters of text to translate cost as much as a node.

_check_caller = ContextVar[Callable[[], object]]("check_caller", default=lambda: None)
_shared_parsing = ContextVar["WorkBudget | None"]("shared_parsing", default=None)


class WorkBudget:
    """Counts the points and the processor time of one piece of work, and stops it at either limit.

    The work calls `spend` as it goes. Time is that of the current thread, so waiting and other
    threads' work are not counted. Make the budget in the thread that does the work.
    """

    def __init__(
        self,
        what: str,  # the subject of a refusal, such as "parsing this file"
        size: int,  # of the input, in the allowance's units, such as characters or bytes
        allowance: Allowance,
        param: str | None = None,  # the request's field that a refusal blames
    ) -> None:
        self._what, self._point_name, self._param = what, allowance.point_name, param
        self._allowance, self._check_caller = allowance, _check_caller.get()
        points = allowance.points + allowance.points_per_unit * size
        seconds = allowance.seconds + allowance.seconds_per_unit * size
        self.max_points = int(min(points, allowance.max_points))
        self.max_seconds = min(seconds, allowance.max_seconds)
        self.points: float = 0
        self._until_check: float = _POINTS_BETWEEN_CHECKS
        self._started_s = time.thread_time()

    def spend(self, points: float = 1) -> None:
        """Count points, before doing the work if its cost is known, and `check` now and then.

        Work that takes time and keeps nothing spends 0, so that it is still checked.
        """
        self.points += points
        if self.points > self.max_points:
            is_ceiling = self.max_points == self._allowance.max_points
            raise self.refusal(f"{self.max_points} {self._point_name}", is_ceiling=is_ceiling)
        self._until_check -= points or 1
        if self._until_check <= 0:
            self._until_check = _POINTS_BETWEEN_CHECKS
            self.check()

    def spend_on_text(self, characters: int) -> None:
        """Count a text that is about to be taken apart."""
        self.spend(characters / _CHARACTERS_PER_NODE)

    def counted(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.spend()
            yield item

    def check(self) -> None:
        """Raise if the caller has gone or the time is used up. Call it after slow work."""
        self._check_caller()
        if time.thread_time() - self._started_s > self.max_seconds:
            is_ceiling = self.max_seconds == self._allowance.max_seconds
            raise self.refusal(f"{self.max_seconds:.1f} s of processor time", is_ceiling=is_ceiling)

    def refusal(self, limit: str, *, is_ceiling: bool = False) -> TooLargeError:
        """Return the error for work that went past a limit, such as "5000 nodes"."""
        size = "any size; split it" if is_ceiling else "this size"
        message = f"{self._what} takes over {limit}, the limit for an input of {size}"
        return TooLargeError(message, self._param)


def parsing_budget(size: int) -> WorkBudget:
    """Return a budget for parsing so many characters, or the shared one in `parsing_together`."""
    return _shared_parsing.get() or WorkBudget("parsing the document", size, PARSING)


def parsing_together(size: int) -> contextlib.AbstractContextManager[None]:
    """Make all that is parsed in the block share one budget, as the texts of one request must."""
    return setting(_shared_parsing, parsing_budget(size))


def for_caller(check: Callable[[], object]) -> contextlib.AbstractContextManager[None]:
    """In the block, `check_caller` and each budget call `check`, which raises to stop the work."""
    return setting(_check_caller, check)


def check_caller() -> None:
    """Call this between pieces of long work. It raises if the caller has gone."""
    _check_caller.get()()


@contextlib.contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable a value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
