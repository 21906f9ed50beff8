"""A text in a file format. Its units are translated as a document, and written into its regions."""

import bisect
import functools
import itertools

from sut_runtime.engine.messages import Output
from sut_runtime.formats.document import SEPARATOR, Writer
from sut_runtime.formats.offsets import Offsets
from sut_runtime.formats.units import Units
from sut_runtime.jobs.document import DocumentTranslation
from sut_runtime.jobs.plan import Plan
from sut_runtime.jobs.segment_part import SegmentPart
from sut_runtime.schema.replies import Notice, Result
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.reader import Source
from sut_runtime.segmentation.restore import Restored
from sut_runtime.segmentation.verdict import Verdict
from sut_runtime.text.tokenizer import Language, Span


class FormattedTranslation(DocumentTranslation):
    """Inside, every text and offset is in terms of the units. In the result, of the file."""

    def __init__(self, plan: Plan, request: TranslateRequest, units: Units, name: str) -> None:
        self._units, self._document = units, units.document
        super().__init__(plan, request, units, name, units.document.escapes)
        self._stream = self.writer()

    def writer(self) -> Writer:
        assert self._leg.source is not None
        assert self._leg.target is not None
        return Writer(self._document, self._units.language or self._leg.source, self._leg.target)

    def written(self, taken: str) -> str:
        return self._stream.push(taken)

    def result(self) -> Result:
        result = super().result()
        if self._units.language is None:  # or it is a pivot's, whose offsets are the first leg's
            extents = [(unit.start, unit.end) for unit in self._document.units]
            self._relocate(result, "source", self._units, self._document.source, extents)
        translated = Units.of(self._document, result["text"], self._leg.source)
        if self._request.is_first_leg:
            result["text"] = translated
            return result
        writer = self.writer()
        result["text"] = writer.push(translated)
        self._relocate(result, "target", translated, result["text"], writer.spans)
        result["warnings"] += [Notice(code=c, message=m) for c, m in writer.warnings.items()]
        for alternative in result.get("alternatives", []):
            alternative["text"] = self.writer().push(alternative["text"])
        return result

    def _source(self, text: str) -> Source:
        return self._units.source()

    def _restore(self, part: SegmentPart, output: Output, verdict: Verdict) -> Restored:
        """What a model copies, as it does a name, keeps its markup exactly where it was.

        Nor is a segment ever left empty, for a blank line would end its paragraph or its cue.
        """
        restored = super()._restore(part, output, verdict)
        if not verdict.text.text or part.attempt.is_copy(output, verdict):
            return restored.as_copy(self._given[part.segment.start : part.segment.end])
        return restored

    def _places(self, starts: list[int]) -> list[str]:
        units = (self._document.units[bisect.bisect_right(self._unit_ends, at)] for at in starts)
        return [self._document.place(unit.start) for unit in units]

    @functools.cached_property
    def _unit_ends(self) -> list[int]:
        return list(itertools.accumulate(len(text) + 1 for text in self._units.split(SEPARATOR)))

    def _relocate(
        self, result: Result, side: Language, units: Units, file: str, extents: list[Span]
    ) -> None:
        inputs, outputs = result.get("input_tokens", []), result.get("output_tokens", [])
        tokens = inputs if side == "source" else outputs
        if not (tokens or result.get("segments")):
            return
        offsets = Offsets(units, file, extents)
        for token in tokens:
            if token["start"] is not None and token["end"] is not None:
                start, end = offsets((token["start"], token["end"]))
                token["start"], token["end"], token["text"] = start, end, file[start:end]
        for own in result.get("segments", []):
            if side == "source":
                own["source_start"], own["source_end"] = offsets(
                    (own["source_start"], own["source_end"])
                )
            else:
                own["start"], own["end"] = offsets((own["start"], own["end"]))
