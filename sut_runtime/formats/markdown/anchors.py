"""Keeps the links to a file's headings working when those headings are translated.

A heading's anchor is a *slug* that is made from its words, here as GitHub makes it. So when
"Garden rules" becomes "Gartenregeln", a link to #garden-rules must go to #gartenregeln.
"""

import functools
import re
import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

import regex

from sut_runtime.formats.document import Document, Region, Writer

# A fragment in a link, a link's definition or an HTML tag. The group is what follows the # sign.
FRAGMENT = re.compile(r"""(?:\][(:]\s*+<?|\shref\s*+=\s*+["']?)#([^\s"'<>()]++)""")
# An id that ends a heading: {#id}, {: #id .class}, or in MDX \{#id\} and {/* #id */}.
EXPLICIT_ID = re.compile(r"\\?\{(?::|/\*)?[^{}#]{0,200}+(?<![\w\"'])#([\w:.-]++)[^{}]*+\}\Z")
_NOT_IN_A_SLUG = regex.compile(r"[^\p{Alphabetic}\p{M}\p{Nd}\p{Pc} -]")


class _Heading(NamedTuple):
    words: Callable[[Writer | None], str]  # Given None, it returns the source's words.
    units: int  # It can be written once this many units are translated.


class _Slugs:
    """The slugs of a file's headings, in order. A repeated one gets a number."""

    def __init__(self, explicit_ids: set[str]) -> None:
        self.made: list[str] = []
        self._taken, self._repeats = set(explicit_ids), Counter[str]()
        self.is_growing = False

    def add(self, words: str) -> None:
        slug = base = _NOT_IN_A_SLUG.sub("", words.lower()).replace(" ", "-")
        while slug in self._taken:
            self._repeats[base] += 1
            slug = f"{base}-{self._repeats[base]}"
        self._taken.add(slug)
        self.made.append(slug)


class Anchors:
    """Collects a file's headings and its links to them. Call `add_regions` when all are known."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._headings: list[_Heading] = []
        self._links: list[tuple[int, int]] = []
        self.explicit_ids: set[str] = set()  # Headings name these themselves, so they stay.
        self._translated = weakref.WeakKeyDictionary[Writer, _Slugs]()

    def add_heading(self, words: Callable[[Writer | None], str]) -> None:
        """Note a heading, whose unit must already have been added."""
        self._headings.append(_Heading(words, len(self._document.units)))

    def add_link(self, start: int, end: int) -> None:
        """Note where a link's fragment is in the source, without its # sign."""
        self._document.budget.spend()
        self._links.append((start, end))

    def add_links_in(self, start: int, end: int) -> None:
        for found in FRAGMENT.finditer(self._document.source, start, end):
            self.add_link(*found.span(1))

    def add_regions(self) -> None:
        if not self._links:
            return
        slugs = _Slugs(self.explicit_ids)
        for heading in self._headings:
            slugs.add(heading.words(None))
        indices = {slug: index for index, slug in enumerate(slugs.made)}
        for start, end in self._links:
            written = self._document.source[start:end]
            if (index := indices.get(unquote(written).lower())) is not None:
                write = functools.partial(self._fragment, written, slugs.made[index], index)
                awaits = self._headings[index].units
                self._document.regions.append(Region(start, end, write, 0, awaits))

    def _fragment(self, written: str, old_slug: str, index: int, writer: Writer) -> str:
        slugs = self._translated.get(writer) or _Slugs(self.explicit_ids)
        self._translated[writer] = slugs
        if slugs.is_growing:  # This link is in a heading, whose slug does not depend on it.
            return written
        slugs.is_growing = True
        for heading in self._headings[len(slugs.made) : index + 1]:
            slugs.add(heading.words(writer))
        slugs.is_growing = False
        return written if slugs.made[index] == old_slug else slugs.made[index]
