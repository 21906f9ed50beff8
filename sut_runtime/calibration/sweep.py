"""Measuring a model at each threshold, through the engine that serves it."""

import hashlib
import logging
import math
import statistics
import time
from collections import Counter
from typing import Any

import sacrebleu

from sut_runtime.api import Model
from sut_runtime.calibration import scores
from sut_runtime.calibration.presets import derive_presets
from sut_runtime.checkpoints.calibration import Calibration, Data, Point
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.errors import SutError
from sut_runtime.jobs.replies import Reply
from sut_runtime.jobs.served import ServedModel
from sut_runtime.startup import open_engine
from sut_runtime.training.corpus import Line

logger = logging.getLogger(__name__)

THRESHOLDS = (
    0,
    0.05,
    0.1,
    0.15,
    0.2,
    0.25,
    0.3,
    0.4,
    0.5,
    0.6,
    0.7,
    0.8,
    0.9,
    0.95,
    0.99,
    0.999,
    1,
)

_LINES_PER_REQUEST = 512
_TIMED_REQUESTS = 50
_TIMED_TOKENS = 32  # a language model's latency is for this many
_FEW_PAIRS, _FEW_TEXTS = 500, 50
_SUSPECT_BLEU = 3


def require_gate(folder: ModelFolder) -> None:
    if not folder.spec.halts:
        raise SutError(f"model '{folder.name}' has no halting gate, so no threshold to calibrate")


def calibrate(served: ServedModel, lines: list[Line], name: str, beam_size: int = 1) -> Calibration:
    require_gate(served.folder)
    if served.task == "generate" and beam_size != 1:
        raise SutError("--beam-size is for translators")
    engine = open_engine(served.folder, served.options)
    meter = _Meter(Model(served, engine), served, lines, beam_size)
    depth = max(stack.steps for stack in served.spec.stacks.values())
    measured = [meter.measure(t, None) for t in reversed(THRESHOLDS)]
    points, line_scores = zip(*reversed(measured), strict=True)
    _check_evidence(points, lines)
    fixed_depth = tuple(meter.measure(1, steps)[0] for steps in range(1, depth))
    digest = hashlib.sha256(repr([tuple(line) for line in lines]).encode()).hexdigest()
    return Calibration(
        digest=served.folder.digest,
        backend=engine.placement.backend,
        device=str(engine.placement.device),
        dtype=engine.placement.dtype,
        threads=engine.threads,
        beam_size=beam_size,
        data=Data(name=name, lines=len(lines), digest=f"sha256:{digest}"),
        presets=derive_presets(points, line_scores),
        points=points,
        fixed_depth=fixed_depth,
    )


def _check_evidence(points: tuple[Point, ...], lines: list[Line]) -> None:
    """Resampling cannot tell that the lines are too few to vary, or are not translations."""
    top = max(points, key=lambda point: point.quality).bleu
    advice = "check that the references are translations of their lines, in the target language"
    if top == 0:
        raise SutError(
            f"BLEU is 0 at every threshold, so it can place no preset; {advice}, "
            "and that some have four words or more"
        )
    if top is not None and top < _SUSPECT_BLEU:
        logger.warning("BLEU is only %g at best; %s", top, advice)
    distinct, wanted = len(set(lines)), _FEW_TEXTS if top is None else _FEW_PAIRS
    if distinct < wanted:
        logger.warning(
            "the presets are unreliable with under %d distinct lines, and this has %d",
            *(wanted, distinct),
        )


class _Meter:
    """Its first measurement must be at threshold 1: costs are relative to that."""

    def __init__(
        self, model: Model, served: ServedModel, lines: list[Line], beam_size: int
    ) -> None:
        self._model, self._beam_size = model, beam_size
        self._translates = served.task == "translate"
        self._lines = lines if self._translates else [w for x in lines for w in _windows(x, served)]
        self._timed_tokens = min(_TIMED_TOKENS, served.spec.decoder.max_positions)
        self._full_macs = 0

    def measure(self, threshold: float, max_steps: int | None) -> tuple[Point, scores.LineScores]:
        budget = {"halting_threshold": threshold, "max_steps": max_steps}
        totals: Counter[str] = Counter()
        texts, logprobs, lengths = [], [], []
        for start in range(0, len(self._lines), _LINES_PER_REQUEST):
            reply = self._run(self._lines[start : start + _LINES_PER_REQUEST], budget)
            totals.update(reply["usage"])
            for result in reply["results"]:
                texts.append(result["text"])
                logprobs.append(result["logprob"])
                lengths.append(len(result["output_tokens"]))
                totals["input_steps"] += sum(t["steps"] for t in result["input_tokens"])
                totals["output_steps"] += sum(t["steps"] for t in result["output_tokens"])
        inputs, outputs = max(totals["input_tokens"], 1), max(totals["output_tokens"], 1)
        self._full_macs = self._full_macs or max(totals["macs"], 1)
        bleu = chrf = perplexity = None
        if self._translates:
            references = [line.target for line in self._lines]
            line_scores = scores.bleu(texts, references)
            bleu = round(line_scores.quality(), 2)
            chrf = round(sacrebleu.corpus_chrf(texts, [references]).score, 2)
        else:
            line_scores = scores.inverse_perplexity(logprobs, lengths)
            perplexity = round(1 / line_scores.quality(), 3)
        logger.info(
            "measured threshold %g%s", threshold, f", max_steps {max_steps}" if max_steps else ""
        )
        point = Point(
            halting_threshold=threshold,
            max_steps=max_steps,
            bleu=bleu,
            chrf=chrf,
            perplexity=perplexity,
            cost=round(totals["macs"] / self._full_macs, 4),
            macs_per_token=round(totals["macs"] / (totals["input_tokens"] + outputs)),
            input_macs_per_token=round(totals["input_macs"] / inputs),
            output_macs_per_token=round(totals["output_macs"] / outputs),
            input_steps=round(totals["input_steps"] / inputs, 3),
            output_steps=round(totals["output_steps"] / outputs, 3),
            latency_ms=round(self._latency_ms(budget), 2),
        )
        return point, line_scores

    def _run(self, lines: list[Line], budget: dict[str, Any]) -> Reply:
        if self._translates:
            sources = [line.source for line in lines]
            fields = {"beam_size": self._beam_size, "details": True, **budget}
            return self._model.translate(sources, stream=False, **fields)
        outputs = [line.target for line in lines]
        return self._model.score(prompt=[""] * len(lines), output=outputs, end_token=True, **budget)

    def _latency_ms(self, budget: dict[str, Any]) -> float:
        times = []
        stride = math.ceil(len(self._lines) / _TIMED_REQUESTS)
        for seed, line in enumerate(self._lines[::stride]):
            began = time.perf_counter()
            if self._translates:
                self._model.translate(line.source, beam_size=self._beam_size, **budget)
            else:
                length = self._timed_tokens
                self._model.generate("", min_tokens=length, max_tokens=length, seed=seed, **budget)
            times.append(time.perf_counter() - began)
        return 1000 * statistics.median(times)


def _windows(line: Line, served: ServedModel) -> list[Line]:
    """A line that is too long for the model is scored in halves."""
    text = line.target
    if len(served.tokenizer.encode(text, "target").ids) < served.spec.decoder.max_positions:
        return [line]
    middle = len(text) // 2
    cut = max(text.rfind(" ", 0, middle), 0) or middle
    if cut == 0:
        raise SutError("the model's max_positions is too small to score this text")
    return [w for part in (text[:cut], text[cut:]) for w in _windows(Line("", part), served)]
