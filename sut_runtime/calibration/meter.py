"""Measures one point of a curve: quality, MACs, steps and latency at one budget."""

import logging
import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from sut_runtime.calibration import scores
from sut_runtime.calibration.runner import LINES_PER_REQUEST, CalibrationRunner, Run
from sut_runtime.calibration.scores import LineScores
from sut_runtime.checkpoints.calibration import Point
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import GenerateRequest, Request, ScoreRequest
from sut_runtime.text.corpus import Line

logger = logging.getLogger(__name__)

_TIMED_REQUESTS, _TIMED_CASCADE_REQUESTS = 50, 15
_TIMED_TOKENS = 32  # a language model's latency is the time to generate this many tokens


class Measurement(NamedTuple):
    point: Point
    scores: LineScores  # for placing the presets: chrF for a cascade, else the point's metric
    line_macs: list[int]  # the cost of each line; empty for a language model


class Meter:
    """Measures points of one curve. Threshold 1 must come first, as costs are relative to it."""

    def __init__(
        self, runner: CalibrationRunner, leg: Leg, lines: list[Line], exact: bool = False
    ) -> None:
        self._exact = exact
        self._runner, self._leg, self._model = runner, leg, leg.model.members[-1]
        self._translates = leg.model.task == "translate"
        self._is_cascade = len(leg.model.members) > 1
        self._lines = lines
        if not self._translates:
            self._lines = [window for line in lines for window in _windows(line, self._model)]
        self._full_macs = 0

    def measure(self, threshold: float, max_steps: int | None) -> Measurement:
        budget = {"halting_threshold": threshold, "max_steps": max_steps}
        totals: Counter[str] = Counter()
        written = dict.fromkeys((s.name for s in self._leg.model.stages(None, None)), 0)
        texts, logprobs, lengths, line_macs = [], [], [], []
        for reply, costs, texts_passages in self._runs(budget):
            totals.update(reply["usage"])
            totals.update({f"{phase}_steps": sum(cost.steps) for phase, cost in costs.items()})
            for result in reply["results"]:
                texts.append(result["text"])
                logprobs.append(result["logprob"])
                lengths.append(len(result.get("output_tokens", ())))
            for passages in texts_passages:
                line_macs.append(sum(version.macs for one in passages for version in one.tried))
                for passage in passages:
                    written[passage.version.stage.name] += 1
        inputs, outputs = max(totals["input_tokens"], 1), max(totals["output_tokens"], 1)
        self._full_macs = self._full_macs or max(totals["macs"], 1)
        bleu = chrf = perplexity = exact = None
        references = [line.target for line in self._lines]
        if self._exact:
            line_scores = scores.exact(texts, references)
            exact = round(line_scores.quality(), 2)
        elif self._translates:
            by_bleu, by_chrf = scores.bleu(texts, references), scores.chrf(texts, references)
            bleu, chrf = round(by_bleu.quality(), 2), round(by_chrf.quality(), 2)
            line_scores = by_chrf if self._is_cascade else by_bleu
        else:
            line_scores = scores.inverse_perplexity(logprobs, lengths)
            perplexity = round(1 / line_scores.quality(), 3)
        shares = {name: round(n / max(sum(written.values()), 1), 4) for name, n in written.items()}
        point = Point(
            halting_threshold=threshold,
            max_steps=max_steps,
            bleu=bleu,
            chrf=chrf,
            perplexity=perplexity,
            exact=exact,
            cost=round(totals["macs"] / self._full_macs, 4),
            macs_per_token=round(totals["macs"] / (totals["input_tokens"] + outputs)),
            input_macs_per_token=round(totals["input_macs"] / inputs),
            output_macs_per_token=round(totals["output_macs"] / outputs),
            input_steps=round(totals["input_steps"] / inputs, 3),
            output_steps=round(totals["output_steps"] / outputs, 3),
            latency_ms=round(self._latency_ms(budget), 2),
            stage_shares=shares if self._is_cascade else None,
        )
        logger.info(
            "measured threshold %g%s", threshold, f", max_steps {max_steps}" if max_steps else ""
        )
        return Measurement(point, line_scores, line_macs)

    def _runs(self, budget: dict[str, Any]) -> Iterator[Run]:
        if self._translates:
            sources = [line.source for line in self._lines]
            yield from self._runner.translate(self._leg, sources, **budget)
            return
        for start in range(0, len(self._lines), LINES_PER_REQUEST):
            outputs = [line.target for line in self._lines[start : start + LINES_PER_REQUEST]]
            prompts = [""] * len(outputs)
            request = ScoreRequest(prompt=prompts, output=outputs, end_token=True, **budget)
            yield self._runner.run(self._leg, request)

    def _latency_ms(self, budget: dict[str, Any]) -> float:
        times, count = [], _TIMED_CASCADE_REQUESTS if self._is_cascade else _TIMED_REQUESTS
        for seed, line in enumerate(self._lines[:: math.ceil(len(self._lines) / count)]):
            began = time.perf_counter()
            self._runner.run(self._leg, self._timed_request(line, seed, budget))
            times.append(time.perf_counter() - began)
        return 1000 * statistics.median(times)

    def _timed_request(self, line: Line, seed: int, budget: dict[str, Any]) -> Request:
        if self._translates:
            return self._runner.translation([line.source], **budget)
        length = min(_TIMED_TOKENS, self._model.spec.decoder.max_positions)
        return GenerateRequest(prompt="", min_tokens=length, max_tokens=length, seed=seed, **budget)


def _windows(line: Line, served: ServedModel) -> list[Line]:
    """Halves a line again and again, until each piece fits the model's context."""
    text = line.target
    room = min(served.spec.decoder.max_positions, served.cache_pages * PAGE_TOKENS)
    if len(served.tokenizer.encode(text, "target").ids) < room:
        return [line]
    middle = len(text) // 2
    cut = max(text.rfind(" ", 0, middle), 0) or middle
    if cut == 0:
        raise SutError("the model's max_positions is too small to score this text")
    return [w for part in (text[:cut], text[cut:]) for w in _windows(Line("", part), served)]
