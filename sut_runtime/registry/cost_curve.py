"""What each threshold costs a busy server, and how far it should lower one to save work."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from sut_runtime.checkpoints.calibration import Calibration

_CHOICES = 501  # how many thresholds are considered, from the one that is wanted to the floor
_TIMING_NOISE = 0.1  # a measured time that is lower by less than this share is no saving
_FIRST_STEP = 0.5  # the cost of the one step that always runs, in units of -log(1 - threshold)


class CostCurve:
    """The costs of some thresholds, in any unit. A saving under the share `noise` is none."""

    def __init__(self, costs: Mapping[float, float], noise: float = 0.0) -> None:
        self._ends = {threshold: costs[threshold] for threshold in (0, 1) if threshold in costs}
        between = sorted(item for item in costs.items() if 0 < item[0] < 1)
        self._thresholds, self._costs = np.array(between or [(0.5, max(costs.values()))]).T
        self._noise = noise

    @classmethod
    def of(cls, calibration: Calibration | None, *, has_gate: bool) -> "CostCurve":
        """`has_gate` says that tokens halt, so that a lower threshold always runs fewer steps."""
        if calibration is None:
            return _OF_ANY_GATE if has_gate else _OF_ANY_STAGES
        points = calibration.points
        if calibration.draft_digest is None:
            return cls({point.halting_threshold: point.cost for point in points})
        # A draft saves reads of the weights and not MACs, and a busy server runs full batches.
        return cls({p.halting_threshold: p.batch_ms for p in points if p.batch_ms}, _TIMING_NOISE)

    def lowered(
        self, wanted: float, least: float, level: float, is_allowed: Callable[[float], bool]
    ) -> float:
        """Give `wanted` at level 0, and the cheapest threshold down to `least` at level 1.

        Equal rises in the level save equal shares of the cost. A threshold is chosen only if it
        costs less than `wanted` and than every threshold in between.
        """
        thresholds = np.linspace(wanted, least, _CHOICES).round(3).clip(least, wanted)
        thresholds[[0, -1]] = wanted, least
        costs = self._at(thresholds)
        saves = costs < (1 - self._noise) * costs[0]
        saves[1:] &= costs[1:] < np.minimum.accumulate(costs)[:-1]
        choices = [0, *(at for at in np.flatnonzero(saves).tolist() if is_allowed(thresholds[at]))]
        savings = np.log(costs[0] / costs[choices])
        return float(thresholds[choices[np.abs(savings - level * savings[-1]).argmin()]])

    def _at(self, thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
        """At 0 and at 1 one model may run alone, so their costs say nothing of their neighbours."""
        costs: NDArray[np.float64] = np.interp(thresholds, self._thresholds, self._costs)
        for end, cost in self._ends.items():
            costs[thresholds == end] = cost
        return np.maximum(costs, 1e-9)


# With a gate that halts a fixed share of the tokens at each step, cost grows as -log(1 - t).
_OF_ANY_GATE = CostCurve({n / 100: _FIRST_STEP - math.log1p(-n / 100) for n in range(100)})
# Of a cascade or a draft, all that is known is that the smallest model alone costs less.
_OF_ANY_STAGES = CostCurve({0: 0.5, 1: 1})
