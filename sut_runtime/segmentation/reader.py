"""Cuts flows of text into clauses. Whatever lies between the clauses is copied as it is."""

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sut_kernels.spec import ModelSpec
from sut_runtime.budget import check_caller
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
from sut_runtime.segmentation.segment import PLAIN_STYLE, Style, has_words
from sut_runtime.segmentation.wrapping import unwrapped
from sut_runtime.text.tokenizer import Tokenizer

_SEGMENT_TOKENS = 160  # the longest clause, for a model that recommends no length


@dataclass(frozen=True)
class Source:
    text: str
    flows: Iterable[Flow]  # Their offsets point into `text`.
    plain: bool  # It may hold markup that no parser has found, such as **stars** or a <b> tag.
    skips: Callable[[Mapped], bool] | None = None  # says whether to leave a line untranslated
    lines_are_strings: bool = (
        False  # A glossary's whole term may match a line, and not only a flow.
    )


@dataclass(frozen=True, eq=False, slots=True)
class Clause:
    """A sentence, or a part of a long one, with all that is needed to word it for a model."""

    text: Mapped
    marks: Marks
    coverage: VocabularyCoverage
    numbers: NumberCheck
    max_spans: int  # the most protected spans that the model can take at once
    terms: Sequence[Term]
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
        encode = self.placeholders.encode_text
        self._clause_splitter = functools.cache(
            lambda language: split.ClauseSplitter(encode, language, tokens, self._max_spans)
        )

    def read(
        self, source: Source, languages: tuple[str, str], glossary: Glossary | None
    ) -> Iterator[Clause]:
        coverage, numbers = self.coverage, NumberCheck(*languages, self.coverage)
        language = numbers.source.language
        for line, flow, marks, is_string in _lines(source):
            line, quotes = take_quote_escapes(line) if source.plain else (line, "")
            unknown = coverage.unknown(line.text).difference(MARKERS)
            extent = marks.widened(*line.origin(0, len(line.text)), enclosing=False)
            line, signs = take_marks(source.text, line, unknown, plain_text=source.plain)
            if signs:
                marks = Marks(source.text, marks.within(*extent) + signs, flow.escapes)
            check_caller()
            line = split.run_on_sentences(tidy_spaces(line), coverage)
            whole = glossary.find_whole(line) if glossary and is_string else None
            if whole:  # An ellipsis or a colon after it is copied.
                line = line[: bisect.bisect_right(line.ends, whole.end)]
            waiting_terms = deque([whole] if whole else glossary.find(line) if glossary else ())
            line = protect_words(line, unknown, reads_numbers=coverage.is_broad)
            sentences = [line] if whole else split.sentences(line, language)
            for text, style in self._pieces(sentences, language, quotes):
                terms: tuple[Term, ...] = ()
                while waiting_terms and text.text and waiting_terms[0].start < text.ends[-1]:
                    terms += (waiting_terms.popleft(),)
                if terms or has_words(text):
                    yield Clause(
                        text, marks, coverage, numbers, self._max_spans, terms, style, flow.samples
                    )

    def _pieces(
        self, sentences: Iterable[Mapped], language: str, quotes: str
    ) -> Iterator[tuple[Mapped, Style]]:
        """Yield the text of each clause in its usual case, with the style that it had."""
        for sentence in sentences:
            check_caller()
            sentence, capitals = lower_capitals(sentence, self.coverage, language)
            sentence, lowered = lower_title_case(sentence, self.coverage, language)
            for index, text in enumerate(self._clause_splitter(language)(sentence)):
                check_caller()
                style = Style(capitals, lowered, index > 0, quotes)
                yield text, PLAIN_STYLE if style == PLAIN_STYLE else style


def _lines(source: Source) -> Iterator[tuple[Mapped, Flow, Marks, bool]]:
    """Yield each line to translate, its flow and marks, and whether it is a whole string."""
    no_marks = Marks(source.text, [])  # It is shared, since thousands of clauses may wait at once.
    for flow in source.flows:
        check_caller()
        text, codes = tidy_characters(flow.text), list[Mark]()
        if source.plain:
            text, codes = take_codes(unwrapped(text))
        found = flow.marks + codes
        marks = Marks(source.text, found, flow.escapes) if found or flow.escapes else no_marks
        lines = split.lines(protect_delimited(text))
        first_two = list(itertools.islice(lines, 2))
        for line in itertools.chain(first_two, lines):
            check_caller()
            if source.skips is None or not source.skips(line):
                yield line, flow, marks, source.lines_are_strings or len(first_two) == 1
