"""Decides where a segment's markup goes in its translation.

The content of each element is also translated alone, and the element goes around the words that are
most like that translation. If none are alike, it goes around as many words as it had, and as far
along the sentence as they were.
"""

import bisect
from collections.abc import Callable
from typing import NamedTuple

import regex

from sut_runtime.segmentation.protect import UNSPACED
from sut_runtime.segmentation.segment import Element

WORD = regex.compile(rf"[{UNSPACED}\ufdd0-\ufdef]|\w(?:(?![{UNSPACED}])['’-]?\w)*")
_DISTANCE_WEIGHT, _ORDER_WEIGHT = 0.3, 0.15
_MIN_LIKENESS = 0.3

Insertion = tuple[int, str]  # an offset into the translation, and the markup to insert there


class _Room(NamedTuple):
    """The translation's words `first:last`, which translate the source's words `start:end`."""

    first: int
    last: int
    start: int
    end: int

    def place(self, word: float) -> float:
        """Return the position in the translation that is as far along as this source word."""
        share = (word - self.start) / max(self.end - self.start, 1)
        return self.first + min(max(share, 0), 1) * (self.last - self.first)


class Aligner:
    def __init__(self, source: str, output: str, translate: Callable[[Element], str]) -> None:
        """`translate` gives an element's content as it is likely to appear in `output`."""
        self._source, self._output, self._translate = source, output, translate
        self._words = [match.span() for match in WORD.finditer(output)]
        self._source_starts = [match.start() for match in WORD.finditer(source)]
        self.emptied = False  # whether an element was left with none of its words

    def place(self, elements: list[Element]) -> list[Insertion]:
        """Return the markup in order. Elements move only as wholes, so tags stay balanced."""
        insertions, reached = [], 0
        whole = _Room(0, len(self._words), 0, len(self._source_starts))
        for at, markup in self._place(elements, whole):
            insertions.append((reached := max(reached, at), markup))
        return insertions

    def _place(self, elements: list[Element], room: _Room) -> list[Insertion]:
        """Place the unpaired tags, which nothing may pass, and the elements between them."""
        insertions: list[Insertion] = []
        siblings: list[Element] = []
        rest = room
        for element in elements:
            if not element.unpaired:
                siblings.append(element)
                continue
            word = self._source_words(element)[0]
            gap = max(round(room.place(word)), rest.first)
            insertions += self._place_siblings(siblings, rest._replace(last=gap, end=word))
            insertions.append((self._offset(element.start, gap), element.opening))
            siblings, rest = [], rest._replace(first=gap, start=word)
        return insertions + self._place_siblings(siblings, rest)

    def _place_siblings(self, elements: list[Element], room: _Room) -> list[Insertion]:
        """Give each element its best free run of words. The surest match chooses first."""
        choices = [self._windows(element, room) for element in elements]
        taken: dict[int, tuple[int, int]] = {}
        covered: set[int] = set()
        for index in sorted(range(len(elements)), key=lambda i: choices[i][:1] or [(1.0, 0, 0)]):
            free = ((a, b) for _, a, b in choices[index] if covered.isdisjoint(range(a, b)))
            if (window := next(free, None)) is None:
                gap = round(room.place(self._source_words(elements[index])[0]))
                while gap in covered and gap - 1 in covered:
                    gap += 1
                window = (gap, gap)
                self.emptied |= bool(WORD.search(self._inner(elements[index])))
            taken[index] = window
            covered.update(range(*window))
        insertions = []
        for index in sorted(taken, key=lambda i: (taken[i], i)):
            element, (first, last) = elements[index], taken[index]
            start, end = self._extent(element, first, last)
            inner = self._place(element.children, _Room(first, last, *self._source_words(element)))
            insertions.append((start, element.opening))
            insertions += [(min(max(at, start), end), markup) for at, markup in inner]
            insertions.append((end, element.closing))
        return insertions

    def _windows(self, element: Element, room: _Room) -> list[tuple[float, int, int]]:
        """List the runs of words that the element could cover, as (-score, first, last), sorted."""
        if room.first == room.last or not WORD.search(self._inner(element)):
            return []
        if element.content is None:
            return [(-1.0, room.first, room.last)]
        wanted = [_bigrams(word) for word in WORD.findall(self._translate(element))]
        copied = [
            _bigrams(word) for word in WORD.findall(element.content.text.text)
        ]  # such as names
        words = [_bigrams(self._output[a:b]) for a, b in self._words[room.first : room.last]]
        matches = [max(_best_match(word, wanted), _best_match(word, copied)) for word in words]
        size, count = max(1, min(len(wanted), len(copied) + 1)), len(words)
        middle = room.place(sum(self._source_words(element)) / 2) - room.first
        windows = []
        for length in {min(max(size + change, 1), count) for change in range(-2, 3)}:
            for first in range(count - length + 1):
                likeness = sum(
                    alike * (1 - _ORDER_WEIGHT * (place != offset))
                    for offset, (alike, place) in enumerate(matches[first : first + length])
                )
                distance = abs(first + length / 2 - middle) + 2 * abs(length - size)
                score = likeness / max(length, size) - _DISTANCE_WEIGHT * distance / (count + 4)
                windows.append((-score, room.first + first, room.first + first + length))
        return sorted(windows)

    def _source_words(self, element: Element) -> tuple[int, int]:
        starts = self._source_starts
        return bisect.bisect_left(starts, element.start), bisect.bisect_left(starts, element.end)

    def _inner(self, element: Element) -> str:
        return self._source[element.start : element.end]

    def _extent(self, element: Element, first: int, last: int) -> tuple[int, int]:
        """Return the span of these words, with punctuation if the element had some at its edges."""
        if first == last:
            return (at := self._offset(element.start, first)), at
        start, end = self._words[first][0], self._words[last - 1][1]
        inner = self._inner(element).strip(" ")
        if not WORD.match(inner[:1]):
            start = self._widened_start(first)
        if not WORD.match(inner[-1:]):
            end = self._widened_end(last - 1)
        return start, end

    def _offset(self, at: int, gap: int) -> int:
        """Return the offset of a gap. Markup touches the word before it if it did in the source."""
        if gap == len(self._words) or (gap and self._source[at - 1 : at].strip()):
            return self._widened_end(gap - 1) if gap else 0
        return self._widened_start(gap)

    def _widened_start(self, word: int) -> int:
        previous, start = self._words[word - 1][1] if word else 0, self._words[word][0]
        space = self._output.rfind(" ", previous, start)
        return space + 1 if space >= 0 else start if word else 0

    def _widened_end(self, word: int) -> int:
        if word + 1 == len(self._words):
            return len(self._output)
        end, following = self._words[word][1], self._words[word + 1][0]
        space = self._output.find(" ", end, following)
        return following if space < 0 else space


def _bigrams(word: str) -> set[str]:
    padded = f" {word.casefold()} "
    return {padded[at : at + 2] for at in range(len(padded) - 1)}


def _best_match(word: set[str], others: list[set[str]]) -> tuple[float, int]:
    """Return the likeness of the closest of the other words, from 0 to 1, and its index."""
    scores = ((2 * len(word & o) / (len(word) + len(o)), at) for at, o in enumerate(others))
    return max((pair for pair in scores if pair[0] >= _MIN_LIKENESS), default=(0.0, 0))
