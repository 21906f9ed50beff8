"""How time is divided between interactive and low-priority work."""

import enum
import math

LOW_PRIORITY_SHARE = 0.2  # its share of the time while interactive work could fill it all
# After low-priority work has run alone, interactive work has all of the time for this long.
_HEAD_START_S = 0.25
# After both kinds have run together, low-priority work goes in small pieces for this long, since
# the next interactive request has to wait for the piece that is running when it arrives.
_CONTENDED_S = 3.0


class Turn(enum.Enum):
    """What low-priority work may do next."""

    FULL = enum.auto()  # as much as any work
    SMALL = enum.auto()  # a small piece
    NONE = enum.auto()  # nothing


class TimeShare:
    """While there is low-priority work, ask for a `turn`, do it, and say how long it `took`."""

    def __init__(self) -> None:
        self._owed_s = -LOW_PRIORITY_SHARE * _HEAD_START_S  # to low-priority work
        self._contended_until = -math.inf
        self._interactive = False

    @property
    def wait_s(self) -> float:
        """The seconds of interactive work that come before the next low-priority turn."""
        return max(-self._owed_s / LOW_PRIORITY_SHARE, 0.0)

    def turn(self, now: float, *, interactive: bool) -> Turn:
        """Decide the next turn, given whether any interactive work is running or waiting."""
        self._interactive = interactive
        if interactive:
            self._contended_until = now + _CONTENDED_S
            return Turn.SMALL if self._owed_s >= 0 else Turn.NONE
        return Turn.SMALL if now < self._contended_until else Turn.FULL

    def took(self, turn: Turn, seconds: float) -> None:
        if turn is Turn.NONE:
            self._owed_s += LOW_PRIORITY_SHARE * seconds
        elif self._interactive:
            self._owed_s -= (1 - LOW_PRIORITY_SHARE) * seconds
        else:
            least_s = min(self._owed_s, -LOW_PRIORITY_SHARE * _HEAD_START_S)
            self._owed_s = max(self._owed_s - seconds, least_s)


def small_piece(input_budget: int) -> int:
    """Give how many low-priority source and prompt tokens may enter in a `SMALL` turn."""
    return max(input_budget // 8, 1)
