"""How time is divided between interactive and batch work."""

import enum
import math

LOW_PRIORITY_SHARE = 0.2  # of the time, while interactive work would take all of it
# After batch work has run alone, interactive work has all of the time for this long.
_HEAD_START_S = 0.25
# After the two have met, batch work goes in small pieces for this long. The next interactive
# request has to wait for the piece that is running when it arrives.
_CONTENDED_S = 3.0


class Turn(enum.Enum):
    """What batch work may do next."""

    FULL = enum.auto()  # as much as any work
    SMALL = enum.auto()  # a small piece
    NONE = enum.auto()  # nothing


class TimeShare:
    """Ask for a `turn`, do that work, and say what it `took`. Only while there is batch work."""

    def __init__(self) -> None:
        self._owed_s = -LOW_PRIORITY_SHARE * _HEAD_START_S  # to batch work
        self._contended_until = -math.inf
        self._interactive = False

    @property
    def wait_s(self) -> float:
        """How much more interactive work comes before the next turn of batch work."""
        return max(-self._owed_s / LOW_PRIORITY_SHARE, 0.0)

    def turn(self, now: float, *, interactive: bool) -> Turn:
        """`interactive` is whether there is any such work."""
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
    """The source and prompt tokens of batch work that enter in a `SMALL` turn."""
    return max(input_budget // 8, 1)
