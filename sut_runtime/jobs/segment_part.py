"""One clause of a document on its way through a model, in one wording after another."""

from dataclasses import dataclass, field

from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.restore import Restored, Restorer
from sut_runtime.documents.segment import Segment
from sut_runtime.documents.wording import Clause, Wording
from sut_runtime.engine.loops import has_loop
from sut_runtime.engine.messages import Output
from sut_runtime.errors import TooLargeError
from sut_runtime.jobs.passage import Part
from sut_runtime.jobs.plan import Planner
from sut_runtime.jobs.requests import TranslateRequest
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.text.tokenizer import Detokenizer

WARNINGS = {
    "length": "the translation reached its token limit, and was cut",
    "repetition": "the translation repeats itself",
    "short_output": "the translation is far shorter than its source",
    "span_placed": "the model dropped a protected span, so its place is a guess",
    "markup_emptied": "no words were left for an inline element, which is now empty",
    "unknown_token": "the model cannot write one of the characters, so it is a guess or <unk>",
    "glossary_missed": "a glossary's term is missing from the translation, or its place is a guess",
}
_SHORT_SHARE, _SHORT_FROM_TOKENS = 0.4, 10


@dataclass(frozen=True)
class PartMaker:
    """For one text on one stage."""

    planner: Planner
    request: TranslateRequest
    name: str  # that an error calls the text by
    restorer: Restorer

    def part(self, clause: Clause) -> "SegmentPart":
        wording = Wording.first(clause)
        segment = wording.segment()
        seq, contents = self.plan(segment)
        words = segment.text.text.count(" ") + 1
        return SegmentPart(
            seq, words, len(segment.spans), self, wording, segment, contents, wording.can_fail
        )

    def plan(self, segment: Segment) -> tuple[SequenceOutput, dict[Segment, SequenceOutput]]:
        """Its own sequence, and one for the content of each inline element."""
        return self._seq(segment), {content: self._seq(content) for content in segment.contents()}

    def _seq(self, segment: Segment) -> SequenceOutput:
        placeholders = self.planner.stage.model.reader.placeholders
        source = placeholders.encode(segment)
        return self.planner.translation(self.request, source, placeholders.detokenizer(), self.name)


@dataclass(eq=False)
class SegmentPart(Part):
    maker: PartMaker
    wording: Wording
    segment: Segment
    contents: dict[Segment, SequenceOutput]
    unchecked: bool  # its output may yet be given up for that of another wording
    given_up: list[SequenceOutput] = field(default_factory=list)
    restored: Restored | None = None

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [self.seq, *self.contents.values(), *self.given_up]

    def check(self) -> list[SequenceOutput]:
        """Once `seq` is done: the sequences of the next wording, if the output will not do."""
        cut_as_asked = self.seq.limit_was_asked_for and self.seq.finish_reason == "length"
        wording = None if cut_as_asked else self.wording.after(self.segment, self._draft())
        if wording is not None:
            segment = wording.segment()
            try:
                seq, contents = self.maker.plan(segment)
            except TooLargeError:  # at a limit, the output that there is must do
                pass
            else:
                self.given_up = self.seqs
                self.wording, self.segment, self.seq, self.contents = (
                    wording,
                    segment,
                    seq,
                    contents,
                )
                return [seq, *contents.values()]
        self.unchecked = False
        return []

    def restore(self, output: Output, detokenizer: Detokenizer) -> Restored:
        placeholders = self.seq.model.reader.placeholders

        def translate(content: Segment) -> Mapped | None:
            if (seq := self.contents.get(content)) is None:
                return None
            return placeholders.find(content, seq.output.ids, seq.detokenizer)

        found = placeholders.find(self.segment, output.ids, detokenizer)
        return self.maker.restorer.restore(self.segment, found, translate)

    def is_copy(self, output: Output) -> bool:
        """Whether the model wrote just what it read. The two may have different vocabularies."""
        read, text = self.seq.text_ids, self.seq.model.tokenizer.token_text
        return len(output.ids) == len(read) + 1 and all(
            text(one, "source") == text(other, "target")
            for one, other in zip(read, output.ids, strict=False)
        )

    def faults(self, restored: Restored) -> list[str]:
        """As the codes of their warnings."""
        seq, has_terms = self.seq, bool(self.wording.clause.terms)
        source, output, reason = seq.sequence.source_ids, seq.output.ids, seq.finish_reason
        length = len(seq.text_ids) + 1
        short = length >= _SHORT_FROM_TOKENS and len(output) < _SHORT_SHARE * length
        faults = {
            "length": reason == "length",
            "repetition": reason == "repetition" or (has_loop(output) and not has_loop(source)),
            "short_output": reason == "stop" and (short or restored.is_blank),
            "span_placed": restored.misplaced_span,
            "markup_emptied": restored.emptied_markup,
            "unknown_token": seq.wrote_unknown,
            "glossary_missed": has_terms and self.wording.missed_term(self.segment, self._draft()),
        }
        return [code for code, found in faults.items() if found]

    def _draft(self) -> str:
        seq = self.seq
        found = seq.model.reader.placeholders.find(self.segment, seq.output.ids, seq.detokenizer)
        return self.maker.restorer.draft(self.segment, found).text
