"""A controller that lowers thresholds so that the p95 latency of interactive requests meets a goal.

Its output is the *level*. At 0 a request has the threshold that it asks for, and at 1 the lowest
that it allows. A PI controller sets the level from the *error*, log(latency / aim), where the *aim*
lies a little under the goal. Latency is measured over a *window*: the goal, or at least a second.
"""

import bisect
import math
import time
from collections import deque
from collections.abc import Callable, Hashable

_UPDATE_S = 0.1
_MIN_WINDOW_S = 1.0  # a change shows only after about one latency, so windows grow with the goal
_FEW = 20  # a window with fewer requests than this is extended into the past,
_MOST_WINDOWS = 4  # up to this many times its length
_MOST_SAMPLES = 4096
# Latency is noisy under load. So the aim drops below the goal as the level rises, and is lower by
# the share _MARGIN from _MARGIN_LEVEL on.
_MARGIN, _MARGIN_LEVEL = 0.2, 0.4
_PROPORTIONAL = 0.25
# The level's change in one window, at an error of 1 and of -1. Near the aim it falls far more
# slowly, with the square of the error, because a queue that grows back takes seconds to clear.
_RISE, _FALL, _LEAST_FALL = 0.35, 0.1, 0.3
# Traffic is *calm* once its rate is under _CALM_SHARE of the rate that made the level rise, less
# _LULL standard deviations of that rate. The level then falls by _CALM_FALL each second.
_CALM_SHARE, _LULL, _CALM_FALL = 0.7, 1.5, 0.25
_IDLE_S = 3.0  # after this long with no request, the level falls as it does in calm traffic
_RATE_WINDOWS = 1.5  # the time constant of the arrival rate's moving average, in windows
_SURE = 3.0  # the standard deviations by which late requests must exceed one in twenty
_QUEUED = 0.25  # latency is forecast only once a request has waited for this share of the goal
_BURST = 2.0  # until a request is late, a forecast counts as a miss only at this many goals


class LatencyGoal:
    def __init__(self, goal_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.goal_s, self._clock = goal_s, clock
        self._running: dict[Hashable, float] = {}  # when each arrived
        self._ended: deque[tuple[float, float]] = deque(maxlen=_MOST_SAMPLES)  # (when, latency)
        self._updated_at = self._busy_at = clock()
        self._arrivals = 0  # since the last update
        self._rate = self._overload_rate = 0.0  # requests a second: now, and when the level rose
        self._integral = self._level = self._p95_s = 0.0

    @property
    def level(self) -> float:
        self._update()
        return self._level

    @property
    def p95_s(self) -> float:
        """The p95 latency as last measured or forecast, or 0 with no recent request."""
        self._update()
        return self._p95_s

    def begin(self, request: Hashable, arrived_at: float) -> None:
        self._update()
        self._running[request] = arrived_at
        self._arrivals += 1

    def end(self, request: Hashable) -> None:
        self._busy_at = now = self._clock()
        self._ended.append((now, now - self._running.pop(request)))
        self._update()

    def _update(self) -> None:
        now = self._clock()
        if (elapsed_s := now - self._updated_at) < _UPDATE_S:
            return
        window_s = max(self.goal_s, _MIN_WINDOW_S)
        weight = -math.expm1(-elapsed_s / (_RATE_WINDOWS * window_s))
        self._rate += weight * (self._arrivals / elapsed_s - self._rate)
        self._updated_at, self._arrivals = now, 0
        missed, samples = self._observe(now, window_s)
        if not self._running and (idle_s := now - self._busy_at - _IDLE_S) > 0:
            self._lower_level(min(idle_s, elapsed_s))
        elif self._integral > 0 and not self._is_calm(window_s):
            self._steer(min(elapsed_s / window_s, 1), samples)
        elif missed:
            self._overload_rate = self._rate
            self._steer(min(elapsed_s / window_s, 1), samples)
        else:
            self._lower_level(elapsed_s)

    def _is_calm(self, window_s: float) -> bool:
        """At a low rate a drop in traffic may be chance, so a larger drop is required."""
        deviation = math.sqrt(self._overload_rate / (2 * _RATE_WINDOWS * window_s))
        bound = _CALM_SHARE * self._overload_rate - _LULL * deviation
        return self._rate < max(bound, _CALM_SHARE / 2 * self._overload_rate)

    def _steer(self, windows: float, samples: int) -> None:
        aim_s = self.goal_s * (1 - _MARGIN * min(self._integral / _MARGIN_LEVEL, 1))
        error = min(max(math.log(max(self._p95_s, 1e-6) / aim_s), -1), 1)
        if error > 0:
            error *= min(samples / _FEW, 1)
            self._overload_rate = max(self._overload_rate, self._rate)
        change = (_RISE if error > 0 else _FALL * max(-error, _LEAST_FALL)) * error * windows
        self._integral = min(max(self._integral + change, 0), 1)
        self._level = min(max(self._integral + _PROPORTIONAL * error, 0), 1)

    def _lower_level(self, seconds: float) -> None:
        self._level = self._integral = max(
            min(self._level, self._integral) - _CALM_FALL * seconds, 0
        )

    def _observe(self, now: float, window_s: float) -> tuple[bool, int]:
        """Update the p95. Return whether the goal is clearly missed, and the number of samples."""
        oldest_s = _MOST_WINDOWS * window_s
        while self._ended and now - self._ended[0][0] > oldest_s:
            self._ended.popleft()
        history = list(self._ended)
        start = min(bisect.bisect(history, (now - window_s,)), max(len(history) - _FEW, 0))
        earlier, ended = history[:start], history[start:]
        ages = [age for since in self._running.values() if (age := now - since) < oldest_s]
        # A request that is already late counts at once, with its time so far.
        latencies = [age for age in ages if age > (1 - _MARGIN) * self.goal_s]
        latencies = sorted([*latencies, *(latency for _, latency in ended)])
        count = len(latencies)
        # One slow request among a few is not yet a percentile.
        self._p95_s = latencies[min(math.ceil(0.95 * count), count - 1) - 1] if count > 1 else 0.0
        late = count - bisect.bisect(latencies, self.goal_s)
        late_earlier = sum(latency > self.goal_s for _, latency in earlier)
        # One stall makes a whole batch late, so the earlier windows must agree.
        missed = _too_many(late, count) and _too_many(late + late_earlier, count + len(earlier))
        # Finished requests lag behind a growing queue, so forecast the latency by Little's law.
        if min(len(ages), len(ended)) >= _FEW / 2 and max(ages) > _QUEUED * self.goal_s:
            ahead_s = len(ages) * (now - ended[0][0]) / len(ended)
            self._p95_s = max(self._p95_s, ahead_s)
            # A batch speeds up as it fills, so a burst clears sooner than the law says.
            missed |= ahead_s > self.goal_s * (1 if max(ages) > self.goal_s else _BURST)
        return missed, count


def _too_many(late: int, count: int) -> bool:
    """Whether more than one in twenty are late, by more than chance would give."""
    usual = 0.05 * count
    return late > max(usual + _SURE * math.sqrt(usual), 1)
