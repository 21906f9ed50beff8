"""Loads the models of a calibration and runs text through them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sut_runtime.calibration.remembering import RememberingEngines
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.jobs.costs import Costs
from sut_runtime.pipeline.plan import JobChain
from sut_runtime.pipeline.resolve import Submission, resolve
from sut_runtime.records import build
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import Served
from sut_runtime.running import JobRunner, start_engines
from sut_runtime.schema.replies import Reply
from sut_runtime.schema.requests import Request, TranslateRequest
from sut_runtime.translation.passage import Passage
from sut_runtime.translation.text import Translation

LINES_PER_REQUEST = 512


class Run(NamedTuple):
    reply: Reply
    costs: Costs
    passages: list[list[Passage]]  # of each text that was translated


class CalibrationRunner:
    def __init__(self, models: list[Served], options: EngineOptions, beam_size: int) -> None:
        build(TranslateRequest, {"text": [], "beam_size": beam_size})  # fail before loading
        self.group, self.beam_size = start_engines(models, options), beam_size
        self._direct = JobRunner(self.group)
        self._remembering = JobRunner(RememberingEngines(self.group))

    def run(self, leg: Leg, request: Request) -> Run:
        """Runs the request without reusing any earlier output, so that it can be timed."""
        return _run(self._direct, leg, request)

    def translation(self, texts: Sequence[str], **budget: Any) -> TranslateRequest:
        return TranslateRequest(
            text=list(texts), beam_size=self.beam_size, min_confidence=0, **budget
        )

    def translate(self, leg: Leg, texts: Sequence[str], **budget: Any) -> Iterator[Run]:
        """Translates the texts in chunks, and yields the run of each chunk."""
        for start in range(0, len(texts), LINES_PER_REQUEST):
            request = self.translation(texts[start : start + LINES_PER_REQUEST], **budget)
            yield _run(self._remembering, leg, request)


def _run(runner: JobRunner, leg: Leg, request: Request) -> Run:
    bounds = Bounds(keeps_passages=True)
    chain = JobChain(resolve([], Submission(request, leg), bounds), bounds)
    runner.finish(job := chain.plan_next())
    passages = [item.passages for item in job.items.values() if isinstance(item, Translation)]
    return Run(chain.reply(), job.tally.costs, passages)
