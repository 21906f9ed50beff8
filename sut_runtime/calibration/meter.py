"""Measures one point of a curve: quality, MACs, steps and time at one budget."""

import logging
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sut_runtime.calibration import scores
from sut_runtime.calibration.runner import LINES_PER_REQUEST, CalibrationRunner, Run
from sut_runtime.calibration.scores import LineScores
from sut_runtime.checkpoints.calibration import Point
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_runtime.schema.replies import Result
from sut_runtime.schema.requests import GenerateRequest, Request, ScoreRequest
from sut_runtime.text.corpus import Line, spread

logger = logging.getLogger(__name__)

_TIMED_REQUESTS, _TIMED_STAGED_REQUESTS = 50, 15  # the second is for a cascade or a draft
_TIMED_TOKENS = 32  # a language model's latency is the time to generate this many tokens
_TIMED_CPU_BATCH = 32
_BATCH_REPEATS, _ENOUGH_BATCH_S = 3, 0.3  # a batch is timed again until either is reached


class Measurement(NamedTuple):
    point: Point
    scores: LineScores  # for placing the presets: chrF for a cascade, else the point's metric
    line_macs: list[int]  # the cost of each line; empty for a language model


class Quality(NamedTuple):
    fields: dict[str, Any]  # those of a `Point`
    scores: LineScores


class Timing(NamedTuple):
    latency_ms: float
    draft_kept: float | None
    batch_ms: float


class Meter:
    """Measures points of one curve. Threshold 1 must come first, as costs are relative to it."""

    def __init__(
        self, runner: CalibrationRunner, leg: Leg, lines: list[Line], exact: bool = False
    ) -> None:
        self._exact = exact
        self._runner, self._leg, self._model = runner, leg, leg.model.members[-1]
        self._translates = leg.model.task == "translate"
        self._is_cascade = isinstance(leg.model, ServedCascade)
        self._lines = lines
        if not self._translates:
            self._lines = [window for line in lines for window in _windows(line, self._model)]
        self._full_macs = 0
        self.batch_size = min(len(self._lines), runner.full_batch(_TIMED_CPU_BATCH))

    def measure(self, threshold: float, max_steps: int | None) -> Measurement:
        budget = {"halting_threshold": threshold, "max_steps": max_steps}
        totals: Counter[str] = Counter()
        written = dict.fromkeys((s.name for s in self._leg.model.stages(None, None)), 0)
        results, line_macs = list[Result](), []
        for reply, costs, texts_passages in self._runs(budget):
            totals.update(reply["usage"])
            totals.update({f"{phase}_steps": sum(cost.steps) for phase, cost in costs.items()})
            results += reply["results"]
            for passages in texts_passages:
                line_macs.append(sum(version.macs for one in passages for version in one.tried))
                for passage in passages:
                    written[passage.version.stage.name] += 1
        inputs, outputs = max(totals["input_tokens"], 1), max(totals["output_tokens"], 1)
        # Any drafts but those of a draft model between 0 and 1 come and go with the load.
        uses_draft = isinstance(self._leg.model, ServedDrafted) and threshold > 0
        macs = totals["macs"] + (totals["draft_macs"] if uses_draft and threshold < 1 else 0)
        self._full_macs = self._full_macs or max(macs, 1)
        quality, timing = self._quality(results), self._timing(budget)
        shares = {name: round(n / max(sum(written.values()), 1), 4) for name, n in written.items()}
        point = Point(
            halting_threshold=threshold,
            max_steps=max_steps,
            **quality.fields,
            cost=round(macs / self._full_macs, 4),
            macs_per_token=round(macs / (totals["input_tokens"] + outputs)),
            input_macs_per_token=round(totals["input_macs"] / inputs),
            output_macs_per_token=round(totals["output_macs"] / outputs),
            input_steps=round(totals["input_steps"] / inputs, 3),
            output_steps=round(totals["output_steps"] / outputs, 3),
            latency_ms=round(timing.latency_ms, 2),
            batch_ms=round(timing.batch_ms, 3),
            draft_kept=timing.draft_kept if uses_draft else None,
            stage_shares=shares if self._is_cascade else None,
        )
        logger.info(
            "measured threshold %g%s", threshold, f", max_steps {max_steps}" if max_steps else ""
        )
        return Measurement(point, quality.scores, line_macs)

    def _quality(self, results: list[Result]) -> Quality:
        texts, references = [one["text"] for one in results], [one.target for one in self._lines]
        if self._exact:
            line_scores = scores.exact(texts, references)
            return Quality({"exact": round(line_scores.quality(), 2)}, line_scores)
        if self._translates:
            bleu, chrf = scores.bleu(texts, references), scores.chrf(texts, references)
            fields = {"bleu": round(bleu.quality(), 2), "chrf": round(chrf.quality(), 2)}
            return Quality(fields, chrf if self._is_cascade else bleu)
        line_scores = scores.inverse_perplexity(
            [one["logprob"] for one in results], [len(one["output_tokens"]) for one in results]
        )
        return Quality({"perplexity": round(1 / line_scores.quality(), 3)}, line_scores)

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

    def _timing(self, budget: dict[str, Any]) -> Timing:
        count = _TIMED_REQUESTS if len(self._leg.model.members) == 1 else _TIMED_STAGED_REQUESTS
        lines = enumerate(spread(self._lines, count))
        alone = time_alone(self._timed_run([line], seed, budget) for seed, line in lines)
        batch, times = spread(self._lines, self.batch_size), list[float]()
        while len(times) < _BATCH_REPEATS and sum(times) < _ENOUGH_BATCH_S:
            began = time.perf_counter()
            self._timed_run(batch, 0, budget)
            times.append(time.perf_counter() - began)
        return Timing(*alone, 1000 * statistics.median(times) / len(batch))

    def _timed_run(self, lines: list[Line], seed: int, budget: dict[str, Any]) -> Run:
        request: Request
        if self._translates:
            request = self._runner.translation([line.source for line in lines], **budget)
        else:
            length = min(_TIMED_TOKENS, self._model.spec.decoder.max_positions)
            limits: dict[str, Any] = {"min_tokens": length, "max_tokens": length} | budget
            request = GenerateRequest(prompt=[""] * len(lines), seed=seed, **limits)
        return self._runner.run(self._leg, request)


def time_alone(runs: Iterable[Run]) -> tuple[float, float | None]:
    """Times each run as it is drawn. Returns the median ms, and the share of proposals kept."""
    times, proposed, kept, began = [], 0, 0, time.perf_counter()
    for run in runs:
        times.append(time.perf_counter() - began)
        proposed += run.reply["usage"]["draft_tokens"]
        kept += run.reply["usage"]["accepted_draft_tokens"]
        began = time.perf_counter()
    return 1000 * statistics.median(times), round(kept / proposed, 4) if proposed else None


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
