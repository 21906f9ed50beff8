"""Places a cascade's presets by what it loses against its last stage, on its worst kind of text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sut_runtime.calibration.meter import Measurement
from sut_runtime.calibration.scores import LineScores
from sut_runtime.checkpoints.calibration import Presets
from sut_runtime.checkpoints.estimates import Loss

MUCH_WORSE_CHRF = 20

_MOST_LOSS = {"fastest": 5.0, "fast": 2.5, "balanced": 1.0}  # in chrF
_CONFIDENCE = 0.8  # for each kind of text; taking the worst of them adds a further margin


def compare(
    data: str, results: Mapping[float, tuple[LineScores, int]], *, left_out: bool
) -> Iterator[Loss]:
    """Compares the scores and MACs at each threshold with those at 1, which is the last stage."""
    last, last_macs = results[1]
    last_resampled, last_lines = np.array(last.resampled()), np.array(last.of_each_line())
    for threshold, (scores, macs) in sorted(results.items()):
        bound = np.quantile(last_resampled - scores.resampled(), _CONFIDENCE)
        much_worse = np.mean(last_lines - scores.of_each_line() >= MUCH_WORSE_CHRF)
        yield Loss(
            data=data,
            left_out=left_out,
            halting_threshold=threshold,
            chrf=round(last.quality() - scores.quality(), 2),
            chrf_bound=round(float(bound), 2),
            much_worse=round(float(much_worse), 4),
            cost=round(macs / max(last_macs, 1), 4),
        )


def losses_on(curve: Sequence[Measurement], sizes: Sequence[tuple[str, int]]) -> Iterator[Loss]:
    """Splits a curve by kind of text. `sizes` has each kind's name and its number of lines."""
    ends = itertools.accumulate(size for _, size in sizes)
    for (name, size), end in zip(sizes, ends, strict=True):
        lines = slice(end - size, end)
        results = {
            one.point.halting_threshold: (one.scores[lines], sum(one.line_macs[lines]))
            for one in curve
        }
        if size:
            yield from compare(name, results, left_out=False)


def derive_cascade_presets(losses: Sequence[Loss]) -> Presets:
    """Each preset is the lowest threshold at which every kind of text is surely within its limit.

    So a gain on one kind hides no loss on another. No higher threshold may be over the limit
    either, so that one lucky point sets no preset. A preset that would save nothing on some kind
    is 1, as `best` always is.
    """
    # A curve has a few more thresholds than those at which the kinds were left out.
    left_out = [one for one in losses if one.left_out]
    thresholds = sorted({one.halting_threshold for one in left_out or losses})

    def lowest(limit: float) -> float:
        for threshold in thresholds:
            here = [one for one in losses if one.halting_threshold == threshold]
            higher = [one.chrf for one in losses if one.halting_threshold > threshold]
            if max([one.chrf_bound for one in here] + higher) <= limit:
                return threshold if all(one.cost < 1 for one in here) else 1.0
        return 1.0

    return Presets(best=1.0, **{name: lowest(limit) for name, limit in _MOST_LOSS.items()})
