"""Places the four presets on a measured curve."""

import statistics
from collections.abc import Sequence

from sut_runtime.calibration.scores import LineScores
from sut_runtime.checkpoints.calibration import Point, Presets

# The share of the top quality that each preset must keep.
_KEPT_BLEU = {"fastest": 0.88, "fast": 0.96, "balanced": 0.99}
_KEPT_AGREEMENT = {"fastest": 0.8, "fast": 0.9, "balanced": 0.95}
_KEPT_INVERSE_PERPLEXITY = {"fastest": 0.85, "fast": 0.94, "balanced": 0.98}
_CONFIDENCE = 0.9


def derive_presets(points: Sequence[Point], scores: Sequence[LineScores]) -> Presets:
    """`best` has the top score. Each other is the lowest threshold that keeps its share of it.

    The shares are read off a curve that is made to rise, so that one lucky point sets no preset.
    They must hold in nine of ten resamples of the lines: a threshold that only just keeps its
    share on this data would miss it on other data about half the time.
    """
    best = max(points, key=lambda point: point.quality)
    curves = [_pool_dips(curve) for curve in zip(*(s.resampled() for s in scores), strict=True)]
    thresholds = {}
    for name, share in (_KEPT_INVERSE_PERPLEXITY if best.perplexity else _KEPT_BLEU).items():
        point = next(
            point
            for at, point in enumerate(points)
            if statistics.fmean(curve[at] >= share * curve[-1] for curve in curves) >= _CONFIDENCE
        )
        thresholds[name] = min(point.halting_threshold, best.halting_threshold)
    return Presets(best=best.halting_threshold, **thresholds)


def derive_draft_presets(points: Sequence[Point], scores: Sequence[LineScores]) -> Presets:
    """`best` is 1. Each other is the lowest threshold that keeps its share of the quality at 1.

    It must also answer a lone request sooner than 1 does, or it would lose quality for nothing.
    """
    last = points[-1]
    draws = [_pool_dips(d) for d in zip(*(one.resampled() for one in scores), strict=True)]

    def lowest(share: float) -> float:
        for at, point in enumerate(points):
            holds = statistics.fmean(draw[at] >= share * draw[-1] for draw in draws) >= _CONFIDENCE
            if holds and point.latency_ms < last.latency_ms:
                return point.halting_threshold
        return 1.0

    shares = _KEPT_BLEU if last.agreement is None else _KEPT_AGREEMENT
    return Presets(best=1.0, **{name: lowest(share) for name, share in shares.items()})


def _pool_dips(values: Sequence[float]) -> list[float]:
    """Isotonic regression: neighbours that fall are replaced by their mean."""
    runs: list[list[float]] = []
    for value in values:
        runs.append([value])
        while len(runs) > 1 and statistics.fmean(runs[-2]) > statistics.fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    return [statistics.fmean(run) for run in runs for _ in run]
