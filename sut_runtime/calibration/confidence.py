"""Fits the model of a translator's confidence, and measures how reliable it is."""

import zlib
from collections.abc import Sequence

import numpy as np

from sut_runtime.calibration.fitting import Floats, fit_logistic, probability
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.calibration.samples import fitted_thresholds, take_samples
from sut_runtime.checkpoints.estimates import FEATURES, Band, Confidence, Features
from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg
from sut_runtime.text.corpus import Line

GOOD_CHRF = 45.0

_FOLDS = 5
_BANDS = 5


def fit_confidences(
    runner: CalibrationRunner, leg: Leg, lines: Sequence[Line], data: str
) -> list[Confidence]:
    """Fits one confidence model for each of the leg's stages."""
    assert leg.source is not None
    assert leg.target is not None
    stages, fitted = leg.model.stages(leg.source, leg.target), []
    for stage in stages:
        alone = Leg(stage.model, stage.source, stage.target)
        rows = [
            (sample.features, sample.chrf >= GOOD_CHRF, _fold(sample.line))
            for threshold in fitted_thresholds(alone)
            for sample in take_samples(runner, alone, lines, threshold)
            if sample.features is not None
        ]
        if not rows:
            raise SutError(f"{data} has no words that '{stage.name}' can read")
        examples = [features for features, _, _ in rows]
        labels = np.array([good for _, good, _ in rows], np.float64)
        held_out = _cross_validated(examples, labels, np.array([fold for *_, fold in rows]))
        bands = _bands(held_out, labels)
        gaps = (band.outputs * abs(band.mean_confidence - band.share_good) for band in bands)
        fitted.append(
            Confidence(
                source=leg.source,
                target=leg.target,
                stage=stage.name if len(stages) > 1 else None,
                log_odds=fit_logistic(examples, FEATURES, labels),
                good_chrf=GOOD_CHRF,
                data=data,
                lines=len(lines),
                auc=area_under_curve(held_out, labels),
                calibration_error=round(sum(gaps) / len(rows), 4),
                bands=bands,
            )
        )
    return fitted


def area_under_curve(confidences: Floats, labels: Floats) -> float | None:
    """The chance that a good output has a higher confidence than a poor one. Ties count half."""
    good, poor = confidences[labels == 1], np.sort(confidences[labels == 0])
    if not (len(good) and len(poor)):
        return None
    below = np.searchsorted(poor, good, "left") + np.searchsorted(poor, good, "right")
    return round(float(below.mean() / 2 / len(poor)), 4)


def _fold(line: Line) -> int:
    """Picks the fold by a hash of the source, so no sentence is both fitted on and held out."""
    return zlib.crc32(line.source.encode()) % _FOLDS


def _cross_validated(examples: list[Features], labels: Floats, folds: Floats) -> Floats:
    log_odds = np.zeros(len(examples))
    for fold in np.unique(folds):
        fitting, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        if len(fitting):
            estimate = fit_logistic([examples[at] for at in fitting], FEATURES, labels[fitting])
            log_odds[held_out] = [estimate(examples[at]) for at in held_out]
    return probability(log_odds)


def _bands(confidences: Floats, labels: Floats) -> tuple[Band, ...]:
    numbers = np.minimum((confidences * _BANDS).astype(int), _BANDS - 1)
    return tuple(
        Band(
            outputs=int(inside.sum()),
            mean_confidence=round(float(confidences[inside].mean()), 4),
            share_good=round(float(labels[inside].mean()), 4),
        )
        for inside in (numbers == number for number in np.unique(numbers))
    )
