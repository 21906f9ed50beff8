"""A client's quota of MACs in any one minute."""

import asyncio
import copy
import math
import time
from collections import deque
from collections.abc import Callable

from sut_server.service.admission import BusyError

WINDOW_S = 60.0
_GRAIN_S = 0.05  # charges this close together share an entry, which keeps the entries few


class QuotaError(BusyError):
    """A client has spent its quota."""


class _Ledger:
    """What has been spent in the last minute.

    A request's cost is known only at its end, so the last one to be let in may go over the quota.
    The excess is a debt, which becomes an entry as soon as older entries expire and make room.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.entries: deque[tuple[float, int]] = deque()  # (when it expires, MACs)
        self.entered = self.debt = 0

    @property
    def left(self) -> int:
        return self.limit - self.entered - self.debt

    def charge(self, macs: int, now: float) -> None:
        while self.entries and self.entries[0][0] <= now:
            self._expire_oldest()
        self.debt += macs
        self._enter_debt(now)

    def spent_until(self, now: float) -> float:
        """Return when some quota will be left again. This changes the ledger, so use a copy."""
        # While there is debt, each minute pays off one quota of it.
        minutes = max(self.debt // self.limit - 1, 0)
        self.debt -= minutes * self.limit
        while self.left <= 0:
            now = self._expire_oldest()
        return now + minutes * WINDOW_S

    def _expire_oldest(self) -> float:
        moment, macs = self.entries.popleft()
        self.entered -= macs
        self._enter_debt(moment)
        return moment

    def _enter_debt(self, now: float) -> None:
        if (macs := min(self.debt, self.limit - self.entered)) <= 0:
            return
        self.debt, self.entered = self.debt - macs, self.entered + macs
        expiry = now + WINDOW_S
        if self.entries and expiry - self.entries[-1][0] < _GRAIN_S:
            expiry, earlier = self.entries.pop()
            macs += earlier
        self.entries.append((expiry, macs))


class Quota:
    """A running job reserves an estimate of its cost, so that many at once cannot overspend."""

    def __init__(
        self, client: str, macs_per_minute: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client, self._clock, self._ledger = client, clock, _Ledger(int(macs_per_minute))
        self._reserved = 0
        self._settled = asyncio.Event()

    @property
    def used_ratio(self) -> float:
        """The share of the quota that was spent in the last minute. It is over 1 during a debt."""
        self._ledger.charge(0, self._clock())
        return 1 - self._ledger.left / self._ledger.limit

    def set_limit(self, macs_per_minute: float) -> None:
        self._ledger.charge(0, self._clock())
        self._ledger.limit = int(macs_per_minute)
        self.settle(0, 0)

    def check(self) -> None:
        now = self._clock()
        self._ledger.charge(0, now)
        if self._ledger.left > 0:
            return
        future = copy.copy(self._ledger)
        future.entries = future.entries.copy()
        future.charge(self._reserved, now)
        wait_s = max(math.ceil(future.spent_until(now) - now), 1)
        raise QuotaError(
            f"client '{self._client}' has spent its quota of {self._ledger.limit:g} MACs a minute "
            f"(macs_per_minute); try again in {wait_s} s",
            wait_s,
        )

    async def wait_for_room(self) -> None:
        """While running jobs have reserved all that is left, wait to see what they really cost."""
        self.check()
        while self._reserved >= self._ledger.left:
            await self._settled.wait()
            self.check()

    def reserve(self, macs: int) -> None:
        self._reserved += macs

    def settle(self, reserved: int, spent: int) -> None:
        self._reserved -= reserved
        self._ledger.charge(spent, self._clock())
        self._settled.set()  # wakes those who are waiting now
        self._settled.clear()
