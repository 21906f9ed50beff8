"""From flows of text to their clauses. Whatever lies between those is copied as it is."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from sut_kernels.spec import ModelSpec
from sut_runtime.segmentation import split
from sut_runtime.segmentation.capitals import lower_capitals, lower_title_case
from sut_runtime.segmentation.clean import tidy_characters, tidy_spaces
from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.glossary import Glossary, Term
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.marks import Mark, Marks, take_codes, take_marks, take_quote_escapes
from sut_runtime.segmentation.numbers.check import NumberCheck
from sut_runtime.segmentation.placeholders import Placeholders
from sut_runtime.segmentation.protect import MARKERS, protect_delimited, protect_words
from sut_runtime.segmentation.segment import Style, has_words
from sut_runtime.segmentation.wrapping import unwrapped
from sut_runtime.text.tokenizer import Tokenizer

_SEGMENT_TOKENS = 160  # for a model that does not say


@dataclass(frozen=True)
class Source:
    text: str
    flows: Iterable[Flow]  # their offsets are into `text`
    plain: bool  # it may hold markup that no parser has found, such as **stars** or a <b> tag
    skips: Callable[[Mapped], bool] | None = None  # is asked of each line whether to leave it out


@dataclass(frozen=True, eq=False)
class Clause:
    text: Mapped
    marks: Marks
    coverage: VocabularyCoverage
    numbers: NumberCheck
    max_spans: int
    terms: list[Term]
    style: Style
    samples: Mapping[int, float]  # the number to read for a count, by its offset in the source


class Reader:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer, segment_tokens: int | None) -> None:
        self.coverage = VocabularyCoverage(tokenizer)
        self.placeholders = Placeholders(tokenizer)
        # Half of the positions leaves room for the placeholders, and for a longer translation.
        room = min(stack.max_positions for stack in spec.stacks.values()) // 2
        tokens = min(segment_tokens or _SEGMENT_TOKENS, room)
        self._max_spans = max(1, min(self.placeholders.capacity, tokens // 4))
        self._clause_splitter = functools.cache(
            lambda language: split.ClauseSplitter(tokenizer, language, tokens, self._max_spans)
        )

    def read(
        self,
        source: Source,
        languages: tuple[str, str],
        glossary: Glossary | None,
        check: Callable[[], None],
    ) -> Iterator[Clause]:
        """In order. `check` is called between pieces of work, and may raise to abandon the rest."""
        numbers = NumberCheck(*languages, self.coverage)
        for flow in source.flows:
            check()
            yield from self._clauses(source, flow, numbers, glossary, check)

    def _clauses(
        self,
        source: Source,
        flow: Flow,
        numbers: NumberCheck,
        glossary: Glossary | None,
        check: Callable[[], None],
    ) -> Iterator[Clause]:
        language, reads_numbers = numbers.source.language, self.coverage.is_broad
        text, codes = tidy_characters(flow.text), list[Mark]()
        if source.plain:
            text, codes = take_codes(unwrapped(text))
        tags = Marks(source.text, flow.marks + codes, flow.escapes)
        for line in split.lines(protect_delimited(text)):
            check()
            if source.skips is not None and source.skips(line):
                continue
            line, quotes = take_quote_escapes(line) if source.plain else (line, "")
            unknown = self.coverage.unknown(line.text).difference(MARKERS)
            extent = tags.widened(*line.origin(0, len(line.text)), enclosing=False)
            line, signs = take_marks(source.text, line, unknown, plain_text=source.plain)
            marks = (
                Marks(source.text, tags.within(*extent) + signs, flow.escapes) if signs else tags
            )
            check()
            line = split.run_on_sentences(tidy_spaces(line), self.coverage)
            terms = deque(glossary.find(line) if glossary else ())
            line = protect_words(line, unknown, reads_numbers=reads_numbers)
            for sentence in split.sentences(line, language):
                check()
                sentence, capitals = lower_capitals(sentence, self.coverage, language)
                sentence, lowered = lower_title_case(sentence, self.coverage, language)
                for index, text in enumerate(self._clause_splitter(language)(sentence)):
                    check()
                    own = []
                    while terms and text.text and terms[0].start < text.ends[-1]:
                        own.append(terms.popleft())
                    if own or has_words(text):
                        style = Style(capitals, lowered, index > 0, quotes)
                        yield Clause(
                            text,
                            marks,
                            self.coverage,
                            numbers,
                            self._max_spans,
                            own,
                            style,
                            flow.samples,
                        )
