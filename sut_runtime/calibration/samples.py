"""Collects one model's translations of a dev set, as examples to fit gates and confidence on."""

from collections.abc import Sequence
from dataclasses import dataclass

from sut_runtime.calibration import scores
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.checkpoints.estimates import Features
from sut_runtime.registry.routing import Leg
from sut_runtime.text.corpus import Line
from sut_runtime.translation.part import features_of

# One fit serves all of a SUT's thresholds, so it sees outputs from several.
_FITTED_THRESHOLDS = (0.05, 0.2, 0.4, 0.7)


@dataclass(frozen=True)
class Sample:
    line: Line
    text: str
    features: Features | None  # None if the line has no words to translate
    chrf: float
    macs: int


def take_samples(
    runner: CalibrationRunner, leg: Leg, lines: Sequence[Line], threshold: float
) -> list[Sample]:
    """Translates the lines. A reference covers a whole line, so features are averaged over it."""
    samples: list[Sample] = []
    sources = [line.source for line in lines]
    for run in runner.translate(leg, sources, halting_threshold=threshold):
        for result, passages in zip(run.reply["results"], run.passages, strict=True):
            line, text = lines[len(samples)], result["text"]
            parts = [part for passage in passages for part in passage.version.parts]
            features = features_of(parts) if parts else None
            macs = sum(version.macs for passage in passages for version in passage.tried)
            samples.append(Sample(line, text, features, scores.line_chrf(text, line.target), macs))
    return samples


def fitted_thresholds(leg: Leg) -> tuple[float, ...]:
    """Returns the thresholds at which to take samples, from the shallowest to the deepest."""
    return _FITTED_THRESHOLDS if leg.model.halts else (1.0,)
