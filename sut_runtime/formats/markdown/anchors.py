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

# The destination of a link, a link's definition or a tag, if it has a fragment.
DESTINATION = re.compile(
    r"""(?:\][(:]\s*+<?|\s(?:href|to)\s*+=\s*+["']?)"""
    r"""(?P<path>[^\s"'<>()\[\]#]{0,500}+)"""
    r"""#(?P<fragment>[^\s"'<>()]++)"""
)
# An id that ends a heading: {#id}, {: #id .class}, or in MDX \{#id\} and {/* #id */}.
EXPLICIT_ID = re.compile(r"\\?\{(?::|/\*)?[^{}#]{0,200}+(?<![\w\"'])#([\w:.-]++)[^{}]*+\}\Z")
_NOT_IN_A_SLUG = regex.compile(r"[^\p{Alphabetic}\p{M}\p{Nd}\p{Pc} -]")


class Heading(NamedTuple):
    start: int
    slug: str  # or the id that it names itself


class Link(NamedTuple):
    start: int  # of its fragment, after the # sign
    path: str  # empty for a link within the file
    fragment: str


class _Heading(NamedTuple):
    start: int
    words: Callable[[Writer | None], str]  # Given None, it returns the source's words.
    units: int  # It can be written once this many units are translated.


class _Slugs:
    """The slugs of a file's headings, in order. A repeated one gets a number."""

    def __init__(self, explicit: list[Heading]) -> None:
        self.made: list[str] = []
        self._taken, self._repeats = {heading.slug for heading in explicit}, Counter[str]()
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
        self.links: list[Link] = []
        self.explicit: list[Heading] = []  # These name their own ids, which stay.
        self._translated = weakref.WeakKeyDictionary[Writer, _Slugs]()

    def add_heading(self, start: int, words: Callable[[Writer | None], str]) -> None:
        """Note a heading, whose unit must already have been added."""
        self._headings.append(_Heading(start, words, len(self._document.units)))

    def add_link(self, start: int, destination: re.Match[str]) -> None:
        self._document.budget.spend()
        self.links.append(Link(start, destination["path"], destination["fragment"]))

    def add_links_in(self, start: int, end: int) -> None:
        for found in DESTINATION.finditer(self._document.source, start, end):
            self.add_link(found.start("fragment"), found)

    def slugged(self) -> list[Heading]:
        """Return the headings that get their slugs from their words."""
        slugs = _Slugs(self.explicit)
        for heading in self._headings:
            slugs.add(heading.words(None))
        return [Heading(h.start, s) for h, s in zip(self._headings, slugs.made, strict=True)]

    def add_regions(self) -> None:
        links = [link for link in self.links if not link.path]
        slugs = [heading.slug for heading in self.slugged()] if links else []
        indices = {slug: index for index, slug in enumerate(slugs)}
        for start, _, written in links:
            if (index := indices.get(unquote(written).lower())) is not None:
                write = functools.partial(self._fragment, written, slugs[index], index)
                awaits = self._headings[index].units
                self._document.regions.append(Region(start, start + len(written), write, 0, awaits))

    def _fragment(self, written: str, old_slug: str, index: int, writer: Writer) -> str:
        slugs = self._translated.get(writer) or _Slugs(self.explicit)
        self._translated[writer] = slugs
        if slugs.is_growing:  # This link is in a heading, whose slug does not depend on it.
            return written
        slugs.is_growing = True
        for heading in self._headings[len(slugs.made) : index + 1]:
            slugs.add(heading.words(writer))
        slugs.is_growing = False
        return written if slugs.made[index] == old_slug else slugs.made[index]
