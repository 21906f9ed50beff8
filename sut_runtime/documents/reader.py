"""From a document to its segments. Whatever lies between them is copied as it is."""

import functools
from collections.abc import Callable, Iterable, Iterator

from sut_kernels.spec import ModelSpec
from sut_runtime.documents import split
from sut_runtime.documents.capitals import lower_capitals
from sut_runtime.documents.clean import tidy_characters, tidy_spaces
from sut_runtime.documents.coverage import VocabularyCoverage
from sut_runtime.documents.html import Flow, read_html
from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.marks import Marks, take_marks
from sut_runtime.documents.placeholders import Placeholders
from sut_runtime.documents.protect import MARKERS, protect_delimited, protect_words
from sut_runtime.documents.segment import Segment, has_words, make_segment
from sut_runtime.text.language_tags import parse_tag
from sut_runtime.text.tokenizer import Tokenizer

_SEGMENT_TOKENS = 160  # for a model that does not say


class Reader:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer, segment_tokens: int | None) -> None:
        self.coverage = VocabularyCoverage(tokenizer)
        self.placeholders = Placeholders(tokenizer, reads_numbers=self.coverage.is_broad)
        # Half of the positions leaves room for the placeholders, and for a longer translation.
        room = min(stack.max_positions for stack in spec.stacks.values()) // 2
        tokens = min(segment_tokens or _SEGMENT_TOKENS, room)
        spans = max(1, min(self.placeholders.capacity, tokens // 4))
        self._clause_splitter = functools.cache(
            lambda language: split.ClauseSplitter(tokenizer, language, tokens, spans)
        )

    def read(
        self, source: str, language: str, *, html: bool, check: Callable[[], None]
    ) -> tuple[Iterator[Segment], int]:
        """The segments in order, and the offset from which the source could not be parsed.

        `check` is called between pieces of work, and may raise to abandon the rest.
        """
        language = parse_tag(language).language
        flows: Iterable[Flow] = [Flow(Mapped.of(source), [])]
        parsed = len(source)
        if html:
            flows, parsed = read_html(source)
        segments = (
            s for flow in flows for s in self._segments(source, flow, language, html, check)
        )
        return segments, parsed

    def _segments(
        self, source: str, flow: Flow, language: str, html: bool, check: Callable[[], None]
    ) -> Iterator[Segment]:
        check()
        tags = Marks(source, flow.marks, flow.escapes)
        for line in split.lines(protect_delimited(tidy_characters(flow.text))):
            check()
            unknown = self.coverage.unknown(line.text).difference(MARKERS)
            extent = tags.widened(*line.origin(0, len(line.text)), enclosing=False)
            line, signs = take_marks(source, line, unknown, plain_text=not html)
            marks = Marks(source, tags.within(*extent) + signs, flow.escapes) if signs else tags
            check()
            line = protect_words(tidy_spaces(line), unknown)
            for sentence in split.sentences(line, language):
                check()
                sentence, capitals = lower_capitals(sentence, self.coverage, language)
                for index, clause in enumerate(self._clause_splitter(language)(sentence)):
                    check()
                    if has_words(clause):
                        segment = make_segment(clause, marks)
                        segment.capitals, segment.continues = capitals, index > 0
                        yield segment
