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
        self._options = options
        self._direct = JobRunner(self.group)
        self._remembering = JobRunner(RememberingEngines(self.group))

    def run(self, leg: Leg, request: Request) -> Run:
        """Runs the request without reusing any earlier output, so that it can be timed."""
        return self.submit(Submission(request, leg))

    def submit(self, submission: Submission, cache_scope: int = 0) -> Run:
        """Does the same for a submission, whose prompts reuse only the keys in `cache_scope`."""
        return _run(self._direct, submission, cache_scope)

    def full_batch(self, on_a_cpu: int) -> int:
        """Returns how many requests keep the engines fully busy. A CPU needs only a few."""
        on_gpu = any(engine.placement.on_gpu for engine in self.group.engines.values())
        batch = self._options.batch(on_gpu=on_gpu)
        return batch if on_gpu else min(on_a_cpu, batch)

    def translation(self, texts: Sequence[str], **budget: Any) -> TranslateRequest:
        return TranslateRequest(
            text=list(texts), beam_size=self.beam_size, min_confidence=0, **budget
        )

    def translate(self, leg: Leg, texts: Sequence[str], **budget: Any) -> Iterator[Run]:
        """Translates the texts in chunks, and yields the run of each chunk."""
        for start in range(0, len(texts), LINES_PER_REQUEST):
            request = self.translation(texts[start : start + LINES_PER_REQUEST], **budget)
            yield _run(self._remembering, Submission(request, leg))


def _run(runner: JobRunner, submission: Submission, cache_scope: int = 0) -> Run:
    bounds = Bounds(keeps_passages=True, cache_scope=cache_scope)
    chain = JobChain(resolve([], submission, bounds), bounds)
    runner.finish(job := chain.plan_next())
    passages = [item.passages for item in job.items.values() if isinstance(item, Translation)]
    return Run(chain.reply(), job.tally.costs, passages)
