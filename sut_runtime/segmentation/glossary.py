"""Finds a glossary's terms in a text, and their required translations in an output.

A term between ^ and $, such as ^Open$, is a *whole* term. It matches only a string that holds
nothing else, as a button's label does.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import regex

from sut_runtime.errors import InvalidValueError, TooLargeError
from sut_runtime.segmentation.clean import tidy_characters
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import UNSPACED

MAX_TERMS, MAX_TERM_LENGTH = 20_000, 200

_WORD_OR_SIGN = regex.compile(rf"[\w--[{UNSPACED}]]+|\S", regex.VERSION1)
# A word that is part of a path, a file's name or an address is not a term.
_JOINED_BEFORE = re.compile(r"(?<=[\\@#])|(?<=\w\.)(?![A-Z])|(?<=(?<!\w)/)|(?<=--)(?<!\w--)")
_JOINED_AFTER = re.compile(r"[\\@=]|\.[a-z\d]|\(\)|/\w+[/.]\w")
_NOT_TEXT = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")
_WHOLE = re.compile(r"\s*+\^(.*)\$\s*+", re.DOTALL)
_LABEL_ENDING = re.compile(r" ?(?:\.\.\.|:)\Z")  # as in a menu's "Open..." or a form's "Name:"
_LONGEST_ENDING = 2  # letters that a model may add to inflect a term

_Words = tuple[str, ...]


class Term(NamedTuple):
    start: int  # in the source
    end: int
    translation: str


class Glossary:
    def __init__(self, terms: Mapping[str, str]) -> None:
        if len(terms) > MAX_TERMS:
            raise TooLargeError(
                f"the glossary has {len(terms)} terms; the limit is {MAX_TERMS}", "glossary"
            )
        self.terms = terms
        self._spellings: dict[_Words, dict[_Words, str]] = {}  # by the words in lower case
        self._whole_spellings: dict[_Words, dict[_Words, str]] = {}
        self._lengths: dict[str, set[int]] = {}  # the terms' lengths in words, by their first word
        for term, translation in terms.items():
            if complaint := complaint_about(term, translation):
                raise InvalidValueError(f"in the glossary, {complaint}", "glossary")
            whole = _WHOLE.fullmatch(term)
            words = _words(whole[1] if whole else term)
            folded = _folded(words)
            spellings = self._whole_spellings if whole else self._spellings
            spellings.setdefault(folded, {})[words] = " ".join(translation.split())
            if not whole:
                self._lengths.setdefault(folded[0], set()).add(len(words))

    def of_translations(self) -> "Glossary":
        """Return a glossary that keeps this one's translations as they are."""
        terms = self.terms.items()
        return Glossary({f"^{new}$" if _WHOLE.fullmatch(old) else new: new for old, new in terms})

    def find_whole(self, string: Mapped) -> Term | None:
        """Return the whole term that a string is, apart from any ellipsis or colon at its end."""
        if not self._whole_spellings or len(string.text) > 2 * MAX_TERM_LENGTH:
            return None
        for text in (string.text, _LABEL_ENDING.sub("", string.text)):
            words = _words(text)
            if spellings := self._whole_spellings.get(_folded(words)):
                return Term(*string.origin(0, len(text)), _translation(spellings, words))
        return None

    def find(self, line: Mapped) -> list[Term]:
        """Return the terms in the line, in order. Of two that overlap, the longer one wins."""
        matches = list(_WORD_OR_SIGN.finditer(line.text))
        words = tuple(match[0] for match in matches)
        folded = _folded(words)
        found = [
            (matches[first].start() - matches[last - 1].end(), first, last)
            for first, word in enumerate(folded)
            for length in self._lengths.get(word, ())
            if (last := first + length) <= len(words)
            and folded[first:last] in self._spellings
            and not _JOINED_BEFORE.match(line.text, matches[first].start())
            and not _JOINED_AFTER.match(line.text, matches[last - 1].end())
        ]
        terms, taken = [], set[int]()
        for _, first, last in sorted(found):
            if taken.isdisjoint(range(first, last)):
                taken.update(range(first, last))
                translation = _translation(self._spellings[folded[first:last]], words[first:last])
                place = line.origin(matches[first].start(), matches[last - 1].end())
                terms.append(Term(*place, translation))
        return sorted(terms)


def count_uses(output: str, translation: str) -> int:
    """Count a term's uses as a whole word. It may have a short ending, or a capital if first."""
    letter = rf"[\w--[{UNSPACED}]]"
    wanted = tidy_characters(Mapped.of(translation)).text
    output = tidy_characters(Mapped.of(output)).text
    if wanted.islower() and (first := re.search(r"\w", output)):
        output = output[: first.start()] + first[0].lower() + output[first.end() :]
    pattern = rf"(?<!{letter}){regex.escape(wanted)}(?!{letter}{{{_LONGEST_ENDING + 1}}})"
    return len(regex.findall(pattern, output, regex.VERSION1))


def complaint_about(term: str, translation: str) -> str | None:
    bare = whole[1] if (whole := _WHOLE.fullmatch(term)) else term
    for text, what in ((bare, "the term"), (translation, "the translation of")):
        if len(text) > MAX_TERM_LENGTH:
            return f"{what} {term[:40]!a} has over {MAX_TERM_LENGTH} characters"
        if _NOT_TEXT.search(text):
            return f"{what} {term!a} has a line break or a control character"
        if not _words(text):
            return f"{what} {term!a} is empty"
    return None


def _translation(spellings: dict[_Words, str], words: _Words) -> str:
    """Of terms that differ only in case, the exact one wins, and otherwise the first."""
    return spellings.get(words) or next(iter(spellings.values()))


def _words(text: str) -> _Words:
    return tuple(_WORD_OR_SIGN.findall(tidy_characters(Mapped.of(text)).text))


def _folded(words: _Words) -> _Words:
    return tuple(map(str.casefold, words))
