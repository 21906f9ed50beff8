"""Judging what a model wrote for a segment."""

import itertools
import re
from dataclasses import dataclass
from enum import IntEnum

from sut_runtime.segmentation.english import FUNCTION_WORDS
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.numbers.check import Findings
from sut_runtime.segmentation.numbers.figures import Figure
from sut_runtime.segmentation.numbers.spelling import spelt_once
from sut_runtime.segmentation.placeholders import NUMBERED_MARKERS, numbered_text
from sut_runtime.segmentation.restore import Draft
from sut_runtime.segmentation.segment import Kept, Segment
from sut_runtime.text.vocabulary import UNKNOWN_TEXT
from sut_runtime.translation.wording import Wording

_THRICE = re.compile(r"\b([^\W\d]++)\W++\1\W++\1\b", re.IGNORECASE)
_PROSE = re.compile(r"\b[a-z]++ [a-z]++ [a-z]")
_LOWER_PAIR = re.compile(r"(?<!\S)(?=([a-z]++) ([a-z]{2,}+)\b)")
_WORD = re.compile(r"[^\W\d_]+")
# Copying shows as pairs of neighbouring lower-case words that the source and the output share.
_LEAST_COPIED_PAIRS, _LEAST_COPIED_SHARE = 3, 0.25
_CUT_SHARE = 0.85  # A copy that is shorter than this share of its source has lost text.
_STRAY_DASH = re.compile(r"[-–—•] *[^\d ]")  # T5 writes the row of a table for some short labels
_ENDS_AT_PERCENT = re.compile(r"\d p\.$")  # T5 may take the dot of French "5 p. 100" for the end
_DIGIT = re.compile(r"\d")


class Fault(IntEnum):
    """What can be wrong with an output, from the mildest to the worst."""

    NONE = 0
    GUESSED_LETTER = 1  # the model wrote an unknown token, and it is not sure which letter it meant
    ENGLISH_ENDING = 2  # it copied "100th" or "1990s"
    DROPPED_SPAN = 3  # which can be put back, though its place is a guess
    LACKS_TERM = 4
    PARTLY_COPIED = 5  # a stretch of it is still in the language of the source
    WANDERED = 6  # the model was so unsure of its words that they may be about something else
    # The source's own text is better than an output with one of these.
    WRONG_NUMBER = 7
    NONSENSE = 8


@dataclass(frozen=True, slots=True)
class Verdict:
    text: Mapped  # the output with markers for its spans, and its numbers in the target's notation
    faults: tuple[Fault, ...]
    is_mended: bool  # the notation of a number was rewritten
    missing: list[Figure]
    dropped: list[Kept]

    @property
    def worst(self) -> Fault:
        return max(self.faults, default=Fault.NONE)


def judge(wording: Wording, segment: Segment, draft: Draft, known: Fault) -> Verdict:
    """`known` is a fault that the output's tokens have already shown, or NONE."""
    text = _with_spelt_stand_ins(wording, segment, draft.text)
    output, source = text.text, segment.text.text
    dropped = [
        span
        for span, marker in zip(segment.spans, NUMBERED_MARKERS, strict=False)
        if marker not in output
    ]
    numbers = Findings()
    if segment.spans or _DIGIT.search(source) or _DIGIT.search(output):
        numbers = wording.clause.numbers.compare(*_without_terms(wording, segment, output))
    # Where a stand-in is gone, the model may have written some other number in words.
    lost_stand_in = any(span.stand_in for span in dropped)
    stutters = _THRICE.search(output) and not _THRICE.search(source)
    is_cut = _ENDS_AT_PERCENT.search(output) and not _ENDS_AT_PERCENT.search(source)
    copies = _copies(wording, numbered_text(segment), output)
    is_worthless = copies and (
        len(output) < _CUT_SHARE * len(source) or not _adds_words(source, output)
    )
    found = {
        Fault.GUESSED_LETTER: draft.has_unsure_letter,
        Fault.ENGLISH_ENDING: numbers.copied_ending,
        Fault.DROPPED_SPAN: dropped,
        Fault.LACKS_TERM: wording.clause.terms and wording.lacks_plain_term(output),
        Fault.PARTLY_COPIED: copies,
        Fault.WANDERED: source[:1].isalnum() and _STRAY_DASH.match(output),
        Fault.WRONG_NUMBER: numbers.missing or numbers.invented or lost_stand_in,
        Fault.NONSENSE: stutters or is_cut or is_worthless or UNKNOWN_TEXT in output,
    }
    faults = tuple(fault for fault in Fault if fault and (fault == known or found.get(fault)))
    return Verdict(
        text.edited(numbers.edits), faults, bool(numbers.edits), numbers.missing, dropped
    )


def _copies(wording: Wording, source: str, output: str) -> bool:
    """A pretrained model sometimes copies a sentence, or part of one, instead of translating it."""
    clause = wording.clause
    if not clause.coverage.is_broad:
        return False
    if output == source and _is_prose(source, clause.numbers.source.language):
        return True
    # Close relatives, such as Danish and Norwegian, rightly share whole phrases.
    if "en" not in (clause.numbers.source.language, clause.numbers.target.language):
        return False
    pairs = {
        pair for pair in itertools.pairwise(_WORD.findall(source)) if all(map(str.islower, pair))
    }
    pairs -= {pair for term in clause.terms for pair in _lower_pairs(term.translation)}
    shared = len(pairs & _lower_pairs(output))
    return shared >= max(_LEAST_COPIED_PAIRS, _LEAST_COPIED_SHARE * len(pairs))


def _is_prose(text: str, language: str) -> bool:
    """A name or a title is rightly copied. In English, it has no pair such as "your computer"."""
    pairs = _LOWER_PAIR.findall(text) if language == "en" else []
    return bool(_PROSE.search(text)) or any(
        first in FUNCTION_WORDS and second not in FUNCTION_WORDS for first, second in pairs
    )


def _adds_words(source: str, output: str) -> bool:
    return not {*_WORD.findall(output.lower())} <= {*_WORD.findall(source.lower())}


def _lower_pairs(text: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(_WORD.findall(text.lower())))


def _with_spelt_stand_ins(wording: Wording, segment: Segment, output: Mapped) -> Mapped:
    """A model that reads "1 file" for "%d file" may write "eine Datei". That word is the marker."""
    for span, marker in zip(segment.spans, NUMBERED_MARKERS, strict=False):
        if span.stand_in.isdecimal() and marker not in output.text:
            found = spelt_once(int(span.stand_in), output.text, wording.clause.numbers.target)
            output = output.edited([(*found, marker)]) if found else output
    return output


def _without_terms(wording: Wording, segment: Segment, output: str) -> tuple[str, str]:
    """The source and the output, with the digits of terms blanked: the glossary decides those."""
    source = list(numbered_text(segment))
    for term in wording.clause.terms:
        for at, start in enumerate(segment.text.starts):
            if term.start <= start < term.end and source[at].isdecimal():
                source[at] = "_"
        output = output.replace(term.translation, _DIGIT.sub("_", term.translation))
    return "".join(source), output
