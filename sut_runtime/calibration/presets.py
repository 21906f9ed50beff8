"""Places the four presets on a measured curve."""

import functools
import itertools
import statistics
from collections.abc import Sequence

import numpy as np

from sut_runtime.calibration.meter import Measurement
from sut_runtime.calibration.scores import LineScores
from sut_runtime.checkpoints.calibration import Point, Presets

# The share of the top quality that each preset must keep.
_KEPT_BLEU = {"fastest": 0.88, "fast": 0.96, "balanced": 0.99}
_KEPT_AGREEMENT = {"fastest": 0.8, "fast": 0.9, "balanced": 0.95}
_KEPT_INVERSE_PERPLEXITY = {"fastest": 0.85, "fast": 0.94, "balanced": 0.98}
# For a cascade, the share of its last stage's chrF, which falls far more slowly than BLEU.
_KEPT_CHRF = {"fastest": 0.96, "fast": 0.99, "balanced": 0.999}
_NEAR_THE_TOP = 0.99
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


def derive_cascade_presets(curve: Sequence[Measurement], corpus_sizes: Sequence[int]) -> Presets:
    """Places a cascade's presets against the last stage alone, which is the curve's last point.

    A preset must cost less than the last stage and keep its share of that stage's score on every
    corpus, so that a gain on one kind of text hides no loss on another. `best` is the highest
    threshold that equals the last stage and is near the curve's top, or else 1. Higher is safer,
    because it relies less on the gates, which know only the text that they were fitted on.
    """
    bounds = itertools.pairwise([0, *itertools.accumulate(corpus_sizes)])
    corpora, last = [slice(start, end) for start, end in bounds if start < end], curve[-1]
    cheaper = {
        one.point.halting_threshold: one.scores
        for one in curve
        if all(sum(one.line_macs[lines]) < sum(last.line_macs[lines]) for lines in corpora)
    }
    standards = [np.maximum(last.scores[lines].resampled(), 1e-9) for lines in corpora]
    top = max(one.scores.quality() for one in curve)

    @functools.cache
    def sure_share(threshold: float) -> float:
        """The share of the last stage's score that is kept with confidence on every corpus."""
        return min(
            float(np.quantile(cheaper[threshold][lines].resampled() / standard, 1 - _CONFIDENCE))
            for lines, standard in zip(corpora, standards, strict=True)
        )

    def is_as_good(scores: LineScores) -> bool:
        return scores.quality() >= _NEAR_THE_TOP * top and all(
            scores[lines].quality() >= last.scores[lines].quality() for lines in corpora
        )

    best = max((t for t, scores in cheaper.items() if is_as_good(scores)), default=1.0)
    macs = {one.point.halting_threshold: sum(one.line_macs) for one in curve}
    by_cost = sorted(
        (t for t in cheaper if t < best and macs[t] < macs[best]), key=macs.__getitem__
    )
    thresholds = {
        name: next((t for t in by_cost if sure_share(t) >= share), best)
        for name, share in _KEPT_CHRF.items()
    }
    return Presets(best=best, **thresholds)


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
