"""The ways in which a clause can be put to a model, from the most natural to the surest.

A model writes its best sentence from plain words, but may then ignore the glossary or change a
number. So the plain wording goes first, and another is tried only if the output fails that check.
"""

import bisect
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

from sut_runtime.documents.coverage import VocabularyCoverage
from sut_runtime.documents.glossary import Term, count_uses
from sut_runtime.documents.mapped import Edit, Mapped
from sut_runtime.documents.marks import Marks
from sut_runtime.documents.placeholders import SLOTS
from sut_runtime.documents.protect import COUNT, MARKER, ONE, PLACEHOLDER
from sut_runtime.documents.segment import Segment, has_words, make_segment

# Larger numbers are always protected. A time of day may rightly change, from 5 pm to 17 Uhr.
_SMALL_NUMBER = re.compile(r"(?<![\w'])\d\d?(?!\w| ?[apAP]\.?[mM]\b)", re.ASCII)
_MAY_FAIL = re.compile(rf"[0-9{ONE}{COUNT}]")
_NUMBER = re.compile(r"\d+")
_SPELT_OUT_UP_TO = 12  # by a good translator
_STAND_INS = ("27", "28", "29", "26", "37", "38", "39", "36")  # models copy these, as digits


class _Terms(IntEnum):
    PLAIN = 0
    TRANSLATED = 1  # the model reads the glossary's translation, and mostly copies it
    HIDDEN = 2


class _Numbers(IntEnum):
    PLAIN = 0
    STOOD_IN = 1  # the model reads a number that it is known to copy
    HIDDEN = 2


@dataclass(frozen=True)
class Clause:
    text: Mapped
    marks: Marks
    coverage: VocabularyCoverage
    max_spans: int
    terms: list[Term]
    capitals: bool  # these three are as a segment's
    lowered: frozenset[str]
    continues: bool
    samples: Mapping[int, int]  # as its flow's


@dataclass(frozen=True)
class Wording:
    clause: Clause
    terms: _Terms = _Terms.PLAIN
    numbers: _Numbers = _Numbers.PLAIN

    @classmethod
    def first(cls, clause: Clause) -> "Wording":
        """A label that is nothing but terms has only one translation."""
        if clause.terms and not has_words((hidden := cls(clause, _Terms.HIDDEN)).segment().text):
            return hidden
        return cls(clause)

    @property
    def can_fail(self) -> bool:
        return bool(self.clause.terms or _MAY_FAIL.search(self.clause.text.text))

    def segment(self) -> Segment:
        clause = self.clause
        edits, hidden = self._edits()
        segment = make_segment(clause.text.edited(edits), clause.marks, hidden)
        segment.capitals, segment.continues = clause.capitals, clause.continues
        segment.lowered = clause.lowered
        if self.terms > _Terms.PLAIN:  # the spaces in a term's translation are none of the source's
            replaced = {at for term in clause.terms for at in range(term.start, term.end)}
            starts = segment.text.starts
            segment.spaces = [own for own in segment.spaces if starts[own.at] not in replaced]
        if segment.spans and self.numbers < _Numbers.HIDDEN:
            _give_stand_ins(segment, clause.samples)
        return segment

    def after(self, segment: Segment, output: str) -> "Wording | None":
        """The one to try next, if `output` fails its check and there is another."""
        following = self
        if self.terms < _Terms.HIDDEN and self._lacks_plain_term(output):
            readable = self.clause.coverage.is_broad and not any(
                self.clause.coverage.unknown(term.translation) for term in self.clause.terms
            )
            terms = _Terms(self.terms + 1) if readable else _Terms.HIDDEN
            following = replace(following, terms=terms)
        if any(
            s.stand_in and slot not in output for s, slot in zip(segment.spans, SLOTS, strict=False)
        ):
            following = replace(following, numbers=_Numbers.HIDDEN)
        elif self.numbers == _Numbers.PLAIN and self._changed_number(segment, output):
            following = replace(following, numbers=_Numbers.STOOD_IN)
        return None if following is self else following

    def missed_term(self, segment: Segment, output: str) -> bool:
        dropped = (
            s.is_term and slot not in output for s, slot in zip(segment.spans, SLOTS, strict=False)
        )
        unplaced = (self._place(term) is None for term in self.clause.terms)
        return any(dropped) or any(unplaced) or self._lacks_plain_term(output)

    def _edits(self) -> tuple[list[Edit], dict[int, str]]:
        """Also the translations of the terms that are hidden, by their offsets in the source."""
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
        if self.numbers > _Numbers.PLAIN:
            taken = {at for start, end, _ in edits for at in range(start, end)}
            numbers = [m for m in _SMALL_NUMBER.finditer(text) if m.start() not in taken]
            edits += [(*m.span(), ONE if m[0] == "1" else COUNT) for m in numbers[: max(room, 0)]]
        return sorted(edits), hidden

    def _place(self, term: Term) -> tuple[int, int] | None:
        """In the clause. There is none if the term was split, or is part of a protected span."""
        text = self.clause.text
        start, end = (
            bisect.bisect_right(text.ends, term.start),
            bisect.bisect_left(text.starts, term.end),
        )
        return (start, end) if start < end and text.origin(start, end) == term[:2] else None

    def _lacks_plain_term(self, output: str) -> bool:
        hidden = self._edits()[1] if self.clause.terms else {}
        plain = (t for t in self.clause.terms if t.start not in hidden and self._place(t))
        wanted = Counter(term.translation for term in plain)
        return any(count_uses(output, words) < count for words, count in wanted.items())

    def _changed_number(self, segment: Segment, output: str) -> bool:
        """A small model that spells out a number often gets it wrong, so that counts too."""
        read, written = _SMALL_NUMBER.findall(segment.text.text), _NUMBER.findall(output)
        invented = not set(written) <= set(_NUMBER.findall(segment.text.text))
        words_up_to = _SPELT_OUT_UP_TO if self.clause.coverage.is_broad else 1
        missing = Counter(read) - Counter(written)
        return any(invented or int(number) > words_up_to for number in missing)


def _has_letters(text: str, end: int) -> bool:
    return any(map(str.isalnum, text[:end])) or MARKER.search(text, 0, end) is not None


def _give_stand_ins(segment: Segment, samples: Mapping[int, int]) -> None:
    """A model takes a placeholder for a name, and drops the noun after it. So a count is read as
    a number that the segment does not otherwise have."""
    text = segment.text.text
    if ONE not in text and COUNT not in text:
        return
    used = set(
        _NUMBER.findall(
            " ".join([text, *(span.written for span in segment.spans if span.written.isascii())])
        )
    )
    free = {
        ONE: iter({"1"} - set(_NUMBER.findall(text))),
        COUNT: (n for n in _STAND_INS if n not in used),
    }
    for index, span in enumerate(segment.spans):
        if text[span.at] in free:
            sample = str(samples.get(segment.text.starts[span.at], ""))
            number = sample if sample and sample not in used else next(free[text[span.at]], "")
            segment.spans[index] = span._replace(stand_in=number)
