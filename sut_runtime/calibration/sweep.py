"""Measures a model at each threshold, through the engine that serves it."""

import hashlib
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from sut_runtime.calibration.alignment import check_alignment
from sut_runtime.calibration.cascade_presets import derive_cascade_presets, losses_on
from sut_runtime.calibration.confidence import fit_confidences
from sut_runtime.calibration.meter import Measurement, Meter
from sut_runtime.calibration.presets import derive_presets
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.calibration.samples import take_samples
from sut_runtime.checkpoints.calibration import DEFAULT_MIN_CONFIDENCE, Calibration, Data, Point
from sut_runtime.checkpoints.estimates import Loss
from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg, choose_route
from sut_runtime.registry.served import Served
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.corpus import Line

logger = logging.getLogger(__name__)

THRESHOLDS = (
    0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 1
)  # fmt: skip

CASCADE_THRESHOLDS = tuple(n / 20 for n in range(20, -1, -1))
_WIDEST_COST_GAP = 0.05  # between neighbours on a cascade's curve; a wider one is halved
_FEW_PAIRS, _FEW_TEXTS = 500, 50
_SUSPECT_BLEU = 3


class Corpus(NamedTuple):
    name: str
    lines: list[Line]


def choose_leg(served: Served, source: str | None, target: str | None, beam_size: int) -> Leg:
    if served.task == "generate":
        if not served.halts:
            raise SutError(
                f"model '{served.name}' has no halting gate, so nothing to calibrate; "
                "--draft SMALL gives it a threshold"
            )
        if beam_size != 1 or source or target:
            raise SutError("--beam-size, --source and --target are for translators")
        return Leg(served)
    route = choose_route([served], TranslateRequest(text=[], source=source, target=target))
    if len(route) > 1:
        raise SutError(f"{source} to {target} needs a pivot; calibrate each of its two directions")
    return route[0]


def choose_metric(served: Served, metric: str | None) -> str:
    known = ["exact", "bleu"] if served.is_task else ["bleu", "exact"]  # the default first
    if isinstance(served, ServedCascade):
        known = ["chrf"]
    elif served.task == "generate":
        known = ["agreement" if isinstance(served, ServedDrafted) else "perplexity"]
    if metric not in (None, *known):
        raise SutError(f"--metric for '{served.name}' is {' or '.join(known)}, not {metric!r}")
    return metric or known[0]


def calibrate(
    served: Served,
    lines: list[Line],
    name: str,
    beam_size: int = 1,
    *,
    source: str | None = None,
    target: str | None = None,
    confidence_corpora: Sequence[Corpus] = (),  # extra text, used only to fit the confidence
    metric: str | None = None,
) -> Calibration:
    exact = choose_metric(served, metric) == "exact"
    leg, corpora = choose_leg(served, source, target, beam_size), [Corpus(name, lines)]
    runner = CalibrationRunner([served], served.members[0].options, beam_size)
    everything = [*corpora, *confidence_corpora]
    for corpus in everything if leg.source else ():
        check_references(runner, leg, corpus)
    return measure(runner, leg, corpora, confidence_corpora=everything, exact=exact)


def check_references(runner: CalibrationRunner, leg: Leg, corpus: Corpus) -> None:
    """Refuses misaligned references. A lone model may just translate badly, so it only warns."""
    stages = leg.model.stages(leg.source, leg.target)
    alone = [Leg(stage.model, stage.source, stage.target) for stage in stages]
    runs = [take_samples(runner, stage, corpus.lines, 1.0) for stage in alone]
    try:
        check_alignment(runs, corpus.name, 0, "sut calibrate")
    except SutError as error:
        if len(stages) > 1:
            raise
        logger.warning("%s", error)


def measure(
    runner: CalibrationRunner,
    leg: Leg,
    corpora: Sequence[Corpus],
    *,
    confidence_corpora: Sequence[Corpus],
    exact: bool = False,
    losses: Sequence[Loss] = (),  # measured elsewhere; a cascade's presets must allow for them too
) -> Calibration:
    served, (name, lines) = leg.model, _joined(corpora)
    meter, fixed_depth = Meter(runner, leg, lines, exact), []
    if isinstance(served, ServedCascade):
        curve = _cascade_curve(meter)
    else:
        thresholds = THRESHOLDS if served.halts else (1,)
        curve = [meter.measure(threshold, None) for threshold in reversed(thresholds)][::-1]
    points = tuple(one.point for one in curve)
    check_evidence(points, lines)
    if isinstance(served, ServedCascade):
        losses = [*losses, *losses_on(curve, [(one.name, len(one.lines)) for one in corpora])]
        presets = derive_cascade_presets(losses)
    else:
        presets = derive_presets(points, [one.scores for one in curve])
        depth = max(stack.stops for stack in served.members[0].spec.stacks.values())
        fixed_depth = [meter.measure(1, steps).point for steps in range(1, depth) if served.halts]
    confidence, kept = [], served.calibration
    if leg.source:
        text = _joined(confidence_corpora)
        confidence = fit_confidences(runner, leg, text.lines, text.name)
        # What was fitted for the model's other directions still holds.
        earlier = kept.confidence if kept else ()
        confidence += [c for c in earlier if (c.source, c.target) != (leg.source, leg.target)]
    return Calibration(
        **conditions(runner, meter, served, Corpus(name, lines)),
        presets=presets,
        points=points,
        fixed_depth=tuple(fixed_depth),
        confidence=tuple(confidence),
        min_confidence=kept.min_confidence if kept else DEFAULT_MIN_CONFIDENCE,
        losses=tuple(one for one in losses if one.halting_threshold in vars(presets).values()),
    )


def conditions(
    runner: CalibrationRunner, meter: Meter, served: Served, corpus: Corpus
) -> dict[str, Any]:
    """Returns the fields of a `Calibration` that say what was measured, and on what."""
    engine = runner.group.engines[served.members[-1].engine]
    digest = hashlib.sha256(repr([tuple(line) for line in corpus.lines]).encode()).hexdigest()
    return {
        "digest": served.folder.digest,
        "backend": engine.placement.backend,
        "device": str(engine.placement.device),
        "dtype": engine.placement.dtype,
        "threads": engine.threads,
        "beam_size": runner.beam_size,
        "batch_size": meter.batch_size,
        "data": Data(name=corpus.name, lines=len(corpus.lines), digest=f"sha256:{digest}"),
    }


def _joined(corpora: Sequence[Corpus]) -> Corpus:
    names = " and ".join(corpus.name for corpus in corpora)
    return Corpus(names, [line for corpus in corpora for line in corpus.lines])


def _cascade_curve(meter: Meter) -> list[Measurement]:
    measured = {threshold: meter.measure(threshold, None) for threshold in CASCADE_THRESHOLDS}
    for higher, lower in itertools.pairwise(CASCADE_THRESHOLDS):
        if measured[higher].point.cost - measured[lower].point.cost > _WIDEST_COST_GAP:
            middle = round((higher + lower) / 2, 3)
            measured[middle] = meter.measure(middle, None)
    return [measured[threshold] for threshold in sorted(measured)]


def check_evidence(points: tuple[Point, ...], lines: list[Line]) -> None:
    """Catches what the bootstrap cannot: too few lines, or references that are no translations."""
    best = max(points, key=lambda point: point.quality)
    top = best.bleu
    if best.exact == 0:
        raise SutError(
            "no output equals its reference at any threshold, so nothing can be fitted; the first "
            f"source is {lines[0].source[:80]!r}, with the reference {lines[0].target[:80]!r}"
        )
    advice = "check that the references are translations of their lines, in the target language"
    if top == 0:
        raise SutError(
            f"BLEU is 0 at every threshold, so nothing can be fitted; {advice}, "
            "and that some have four words or more"
        )
    if top is not None and top < _SUSPECT_BLEU:
        logger.warning("BLEU is only %g at best; %s", top, advice)
    distinct, wanted = len(set(lines)), _FEW_TEXTS if best.perplexity else _FEW_PAIRS
    if distinct < wanted:
        logger.warning(
            "a calibration needs %d distinct lines to measure on, and this one has %d",
            *(wanted, distinct),
        )
