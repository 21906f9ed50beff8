"""Calibrates a model together with its draft."""

import logging

from sut_runtime.calibration import sweep
from sut_runtime.calibration.agreement import AgreementMeter
from sut_runtime.calibration.meter import Meter
from sut_runtime.calibration.presets import derive_draft_presets
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.checkpoints.calibration import Calibration
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_runtime.text.corpus import Line, spread

logger = logging.getLogger(__name__)

# There are few, because the large model runs at each of them.
THRESHOLDS = (0, 0.05, 0.1, 0.2, 0.4, 0.7, 1)

_MAX_PROMPTS, _MAX_TOKENS = 16, 32
_FEW_PROMPTS = 10


def calibrate(
    served: ServedDrafted,
    lines: list[Line],
    name: str,
    *,
    source: str | None = None,
    target: str | None = None,
    metric: str | None = None,
    max_prompts: int | None = None,  # This and `max_tokens` are for a language model.
    max_tokens: int | None = None,
) -> Calibration:
    exact = sweep.choose_metric(served, metric) == "exact"
    leg = sweep.choose_leg(served, source, target, beam_size=1)
    runner = CalibrationRunner([served], served.options, beam_size=1)
    meter: Meter
    if served.task == "generate":
        lines = _choose_prompts(lines, max_prompts or _MAX_PROMPTS)
        meter = AgreementMeter(runner, leg, lines, max_tokens or _MAX_TOKENS)
    else:
        if leg.source:
            sweep.check_references(runner, leg, sweep.Corpus(name, lines))
        meter = Meter(runner, leg, lines, exact)
    logger.info("measuring %d thresholds on %d lines, from 1 down", len(THRESHOLDS), len(lines))
    curve = [meter.measure(threshold, None) for threshold in reversed(THRESHOLDS)][::-1]
    points = tuple(one.point for one in curve)
    if served.task == "translate":
        sweep.check_evidence(points, lines)
    return Calibration(
        **sweep.conditions(runner, meter, served, sweep.Corpus(name, lines)),
        draft_digest=served.draft.folder.digest,
        presets=derive_draft_presets(points, [one.scores for one in curve]),
        points=points,
        fixed_depth=(),
    )


def _choose_prompts(lines: list[Line], most: int) -> list[Line]:
    distinct = list(dict.fromkeys(lines))
    if len(distinct) > most:
        logger.info("using %d of the %d prompts; --max-prompts sets that", most, len(distinct))
    chosen = spread(distinct, most)
    if len(chosen) < _FEW_PROMPTS:
        logger.warning(
            "a calibration needs %d distinct prompts to measure on, and this one has %d",
            *(_FEW_PROMPTS, len(chosen)),
        )
    return chosen
