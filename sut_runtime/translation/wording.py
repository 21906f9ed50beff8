"""The ways in which a clause can be put to a model, from the most natural to the surest.

A model writes its best sentence from plain words, but may then ignore the glossary or change a
number. So the plain wording goes first, and another is tried only if the output fails its check.
"""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

from sut_runtime.segmentation.align import WORD
from sut_runtime.segmentation.glossary import Term, count_uses
from sut_runtime.segmentation.mapped import Edit
from sut_runtime.segmentation.numbers.figures import Figure
from sut_runtime.segmentation.numbers.hiding import Hidden, StandIns, hide, localised
from sut_runtime.segmentation.protect import COUNT, MARKER, ONE, PLACEHOLDER
from sut_runtime.segmentation.reader import Clause
from sut_runtime.segmentation.segment import Frame, Segment, has_words, make_segment
from sut_runtime.text.tokenizer import Span

_MAY_BE_REWORDED = re.compile(rf"[\d{ONE}{COUNT}]")
_QUOTATION_MARK = re.compile('["“”„«»]')
_LONGEST_LABEL = 3  # words


class _Terms(IntEnum):
    PLAIN = 0
    TRANSLATED = 1  # the model reads the glossary's translation, and mostly copies it
    HIDDEN = 2


@dataclass(frozen=True)
class Wording:
    clause: Clause
    terms: _Terms = _Terms.PLAIN
    hidden_figures: frozenset[int] = frozenset()  # by their offsets in the source
    stand_ins: bool = True  # a hidden number is read as another number, and not as a placeholder
    frame: Frame = "none"
    drops_dots: bool = False
    hides_quotation_marks: bool = False  # A model may copy whatever stands between them.

    @classmethod
    def first(cls, clause: Clause) -> "Wording":
        """The plain wording, unless the clause is nothing but terms and so needs no model."""
        if clause.terms and not has_words((hidden := cls(clause, _Terms.HIDDEN)).segment().text):
            return hidden
        return cls(clause)

    @property
    def is_label(self) -> bool:
        """Whether it is only a few words, which models get wrong far more often than a sentence."""
        words = WORD.finditer(self.clause.text.text)
        return next(itertools.islice(words, _LONGEST_LABEL, None), None) is None

    @property
    def can_be_bracketed(self) -> bool:
        return self.clause.coverage.is_broad and not self.clause.coverage.unknown("()")

    @property
    def has_quotation(self) -> bool:
        return bool(self._quotation_edits([]))

    @property
    def has_numbers_or_terms(self) -> bool:
        return bool(self.clause.terms or _MAY_BE_REWORDED.search(self.clause.text.text))

    def segment(self) -> Segment:
        clause = self.clause
        edits, terms = self._term_edits()
        figures = self._figures_to_hide(edits) if self.hidden_figures else {}
        edits += [(figure.start, figure.end, PLACEHOLDER) for figure in figures.values()]
        edits += self._quotation_edits(edits) if self.hides_quotation_marks else []
        segment = make_segment(clause.text.edited(sorted(edits)), clause.marks, terms)
        segment.style, segment.frame, segment.drops_dots = clause.style, self.frame, self.drops_dots
        if self.terms > _Terms.PLAIN:  # the spaces in a term's translation are none of the source's
            replaced = {at for term in clause.terms for at in range(term.start, term.end)}
            starts = segment.text.starts
            segment.spaces = [space for space in segment.spaces if starts[space.at] not in replaced]
        if segment.spans:
            self._prepare_numbers(segment, figures)
        return segment

    def with_surer_terms(self) -> "Wording":
        """The next wording to try when the output lacks a glossary's term."""
        coverage = self.clause.coverage
        readable = coverage.is_broad and not any(
            coverage.unknown(term.translation) for term in self.clause.terms
        )
        is_first = readable and self.terms == _Terms.PLAIN
        return replace(self, terms=_Terms.TRANSLATED if is_first else _Terms.HIDDEN)

    def hiding(self, segment: Segment, figures: Iterable[Figure]) -> "Wording":
        """A wording that hides these figures, which the output has changed or dropped."""
        starts = (segment.text.starts[one.start] for one in figures if one.kind != "marker")
        return replace(self, hidden_figures=self.hidden_figures.union(starts))

    def lacks_plain_term(self, output: str) -> bool:
        """Whether a term that the model read in words is missing from its output."""
        hidden = self._term_edits()[1] if self.clause.terms else {}
        plain = (t for t in self.clause.terms if t.start not in hidden and self._place(t))
        wanted = Counter(term.translation for term in plain)
        return any(count_uses(output, words) < count for words, count in wanted.items())

    @property
    def has_unplaced_term(self) -> bool:
        return any(self._place(term) is None for term in self.clause.terms)

    def _term_edits(self) -> tuple[list[Edit], dict[int, str]]:
        """The edits that put terms in, and each hidden term's translation by its source offset."""
        text, edits, hidden = self.clause.text.text, [], {}
        room = self.clause.max_spans - len(MARKER.findall(text))
        for term in self.clause.terms:
            if (place := self._place(term)) is None:
                continue
            start, end = place
            translation = term.translation
            if text[start].isupper() and translation.islower() and not _has_letters(text, start):
                translation = translation[0].upper() + translation[1:]
            protected = len(MARKER.findall(text, start, end))
            if protected or (self.terms == _Terms.HIDDEN and room > 0):
                edits.append((start, end, PLACEHOLDER))
                hidden[term.start], room = translation, room - 1 + protected
            elif self.terms > _Terms.PLAIN:
                edits.append((start, end, translation))
        return edits, hidden

    def _figures_to_hide(self, term_edits: list[Edit]) -> dict[int, Hidden]:
        """Hide as many figures as the segment has room for. They are keyed by source offset."""
        text, numbers, found = self.clause.text, self.clause.numbers, dict[int, Hidden]()
        taken = {at for start, end, _ in term_edits for at in range(start, end)}
        room = self.clause.max_spans - len(MARKER.findall(text.edited(term_edits).text))
        for figure in numbers.figures(text.text):
            if text.starts[figure.start] in self.hidden_figures and len(found) < room:
                hidden = hide(figure, text.text, numbers)
                if taken.isdisjoint(range(hidden.start, hidden.end)):
                    taken.update(range(hidden.start, hidden.end))
                    found[text.starts[hidden.start]] = hidden
        return found

    def _quotation_edits(self, earlier: list[Edit]) -> list[Edit]:
        """Protect as many quotation marks as the segment has room for."""
        text = self.clause.text
        taken = {at for start, end, _ in earlier for at in range(start, end)}
        room = self.clause.max_spans - len(MARKER.findall(text.edited(sorted(earlier)).text))
        marks = (m for m in _QUOTATION_MARK.finditer(text.text) if m.start() not in taken)
        return [(*mark.span(), PLACEHOLDER) for mark in itertools.islice(marks, max(room, 0))]

    def _prepare_numbers(self, segment: Segment, figures: Mapping[int, Hidden]) -> None:
        """Say what the model reads for each span that is a number, and what is put back for it."""
        text, clause = segment.text.text, self.clause
        stand_ins = StandIns(text, clause.numbers)
        for index, span in enumerate(segment.spans):
            offset, written, stand_in = segment.text.starts[span.at], span.written, ""
            if hidden := figures.get(offset):
                if written == clause.text.text[hidden.start : hidden.end]:  # it holds no markup
                    written = hidden.written
                stand_in = stand_ins.for_figure(hidden.figure) if hidden.is_bare else ""
            elif text[span.at] in (ONE, COUNT):
                sample = clause.samples.get(offset, 1 if text[span.at] == ONE else None)
                stand_in = stand_ins.for_count(sample)
            elif not span.is_term:
                written = localised(text[: span.at], written, text[span.at + 1 :], clause.numbers)
            segment.has_localised_span |= written != span.written
            stand_in = stand_in if self.stand_ins else ""
            segment.spans[index] = span._replace(written=written, stand_in=stand_in)

    def _place(self, term: Term) -> Span | None:
        """Where the term is in the clause. None if it was split, or lies in a protected span."""
        text = self.clause.text
        start, end = (
            bisect.bisect_right(text.ends, term.start),
            bisect.bisect_left(text.starts, term.end),
        )
        return (start, end) if start < end and text.origin(start, end) == term[:2] else None


def _has_letters(text: str, end: int) -> bool:
    return any(map(str.isalnum, text[:end])) or MARKER.search(text, 0, end) is not None
