"""Loads the models of a calibration and runs text through them."""

from collections.abc import Iterator, Sequence
from typing import Any

from sut_runtime.calibration.remembering import RememberingEngines
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.job import Job
from sut_runtime.records import build
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import Served
from sut_runtime.running import JobRunner, start_engines
from sut_runtime.schema.requests import Request, TranslateRequest

LINES_PER_REQUEST = 512


class CalibrationRunner:
    def __init__(self, models: list[Served], options: EngineOptions, beam_size: int) -> None:
        build(TranslateRequest, {"text": [], "beam_size": beam_size})  # fail before loading
        self.group, self.beam_size = start_engines(models, options), beam_size
        self._direct = JobRunner(self.group)
        self._remembering = JobRunner(RememberingEngines(self.group))

    def run(self, leg: Leg, request: Request) -> Job:
        """Runs the request without reusing any earlier output, so that it can be timed."""
        return self._direct.finish(Job(leg, request))

    def translation(self, texts: Sequence[str], **budget: Any) -> TranslateRequest:
        return TranslateRequest(
            text=list(texts), beam_size=self.beam_size, min_confidence=0, **budget
        )

    def translate(self, leg: Leg, texts: Sequence[str], **budget: Any) -> Iterator[Job]:
        """Translates the texts in chunks, and yields the finished job of each chunk."""
        for start in range(0, len(texts), LINES_PER_REQUEST):
            request = self.translation(texts[start : start + LINES_PER_REQUEST], **budget)
            yield self._remembering.finish(Job(leg, request))
