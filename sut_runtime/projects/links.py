"""Keeps links to the headings of a project's Markdown files working, as the headings change.

A link's *fragment* follows its # sign, and is the slug of a heading. The lock remembers the
fragment that was written for each link of the source. As long as the translation has that one, it
follows its heading, even in a paragraph that a person has edited. One that a person has changed
is left alone.
"""

import bisect
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from sut_runtime.formats.markdown.anchors import Heading, Link
from sut_runtime.formats.markdown.parser import read_anchors
from sut_runtime.projects.documents import DocumentUpdate, Piece
from sut_runtime.projects.matching import digest
from sut_runtime.segmentation.mapped import spliced
from sut_runtime.text.tokenizer import Span

_ELSEWHERE = re.compile(r"[A-Za-z][\w+.-]*:|//")
_PAGE_ENDING = re.compile(r"(?i)(?:/(?:index|_index|readme))?(?:\.(?:mdx?|markdown|html))?/?\Z")

_Placed = TypeVar("_Placed", Heading, Link)


class Slugs(NamedTuple):
    """The slugs of a translation's headings."""

    by_source: dict[str, str]
    by_former: dict[str, str]  # for those that this update has changed


class Pages:
    """Finds the file that a link's path means, as GitHub or a site generator would."""

    def __init__(self, files: Collection[str]) -> None:
        self._files = files
        self._by_page = {_page(file): file for file in sorted(files, key=len, reverse=True)}
        self._by_ending: dict[str, str] = {}  # Of files that end alike, the outermost is meant.
        for page, file in sorted(self._by_page.items(), key=lambda pair: -pair[0].count("/")):
            names = page.split("/")
            self._by_ending |= {"/".join(names[first:]): file for first in range(1, len(names))}

    def find(self, file: str, path: str) -> str | None:
        """`path` is that of a link in `file`. All files have absolute paths."""
        if not (path := unquote(path.partition("?")[0])):
            return file
        if path.startswith("/"):  # The site's root is not known, so the path's end must tell.
            names = _page(posixpath.normpath(path)).split("/")
            endings = ("/".join(names[first:]) for first in range(len(names)))
            return next(filter(None, map(self._by_ending.get, endings)), None)
        # Many sites serve guide.md as guide/, and its links then start from there.
        for folder in (posixpath.dirname(file), _page(file)):
            whole = posixpath.normpath(posixpath.join(folder, path))
            if found_file := whole if whole in self._files else self._by_page.get(_page(whole)):
                return found_file
        return None


class Links:
    """The links and headings of one Markdown file."""

    def __init__(self, update: DocumentUpdate) -> None:
        self._update = update
        self._source_headings, self._source_links = self._read(update.draft.document.source)
        self._old_headings, self._links = self._read(update.existing)
        # The fragments that were written before, by the hash of the source's link.
        fragments = {_hash(link.path, link.fragment): link.fragment for link in self._links}
        pairs = (pair for record in update.old_records for pair in _recorded(record.links))
        self._earlier = {source: fragments[old] for source, old in pairs if old in fragments}

    def paths(self) -> set[str]:
        return {link.path for link in (*self._source_links, *self._links)}

    def slugs(self) -> Slugs:
        """Call this after the merge."""
        update, headings, slugs = self._update, self._old_headings, Slugs({}, {})
        if update.text != update.existing:
            headings, self._links = self._read(update.text)
        all_slugs = {heading.slug for heading in headings}
        for holder, pieces in self._holders().items():
            new = [heading.slug for heading in _within(headings, holder.span)]
            spans = sorted((piece.part.start, piece.part.end) for piece in pieces if piece.part)
            sources = [h.slug for span in spans for h in _within(self._source_headings, span)]
            if len(sources) == len(new):
                slugs.by_source.update(zip(sources, new, strict=True))
            former = [h.slug for h in _within(self._old_headings, holder.old_span or (0, 0))]
            if len(former) == len(new):
                pairs = zip(former, new, strict=True)
                slugs.by_former.update(pair for pair in pairs if pair[0] not in all_slugs)
        return slugs

    def relink(self, slugs_at: Callable[[str], Slugs | None]) -> None:
        """Call this after `slugs`. `slugs_at` gives those of the file at a link's path."""
        by_hash = {_hash(link.path, link.fragment): link for link in self._source_links}
        for holder, pieces in self._holders().items():
            present, edits = _within(self._links, holder.span), []
            new_fragments: dict[tuple[str, str], str] = {}  # by a link's path and its hash
            for piece in pieces:
                pairs = []
                for source, written in self._pairs(piece):
                    if link := by_hash.get(source):
                        if slugs := slugs_at(link.path):
                            fragment = _fragment(link.fragment, slugs.by_source)
                        else:  # The file is not in this run, so its headings are as they were.
                            fragment = self._earlier.get(source) if piece.is_fresh else None
                        if fragment is not None:
                            new_fragments[link.path, written] = fragment
                            written = _hash(link.path, fragment)
                    pairs.append(source if source == written else f"{source}:{written}")
                piece.links = ",".join(pairs)
            for link in present:
                fragment = new_fragments.get((link.path, _hash(link.path, link.fragment)))
                if fragment is None and not holder.is_fresh and (slugs := slugs_at(link.path)):
                    fragment = _fragment(link.fragment, slugs.by_former)
                if fragment is not None:
                    edits.append((link.start, link.start + len(link.fragment), fragment))
            holder.text = spliced(self._update.text, edits, *holder.span)
        self._update.join()

    def _pairs(self, piece: Piece) -> Iterator[tuple[str, str]]:
        """Yield the hashes of each link of a piece's source, and of what was written for it."""
        written = dict(_recorded(piece.links))
        if piece.part is None:
            yield from written.items()
            return
        links = _within(self._source_links, (piece.part.start, piece.part.end))
        sources = list(dict.fromkeys(_hash(link.path, link.fragment) for link in links))
        # When a heading is renamed in the source, the links to it change there too.
        former = [pair for source, pair in written.items() if source not in sources]
        new = [source for source in sources if source not in written]
        if len(former) == len(new):
            written |= zip(new, former, strict=True)
        yield from ((source, written.get(source, source)) for source in sources)

    def _holders(self) -> dict[Piece, list[Piece]]:
        holders: dict[Piece, list[Piece]] = {}
        for piece in self._update.pieces:
            if piece.holder.text:
                holders.setdefault(piece.holder, []).append(piece)
        return holders

    def _read(self, text: str) -> tuple[list[Heading], list[Link]]:
        headings, links = read_anchors(text, is_mdx=self._update.format == "mdx")
        return headings, [link for link in links if not _ELSEWHERE.match(link.path)]


def _recorded(links: str) -> list[tuple[str, str]]:
    pairs = (pair.split(":") for pair in links.split(",") if pair)
    return [(pair[0], pair[-1]) for pair in pairs]


def _within(items: Sequence[_Placed], span: Span) -> Sequence[_Placed]:
    first, last = (bisect.bisect_left(items, at, key=lambda item: item.start) for at in span)
    return items[first:last]


def _fragment(written: str, slugs: dict[str, str]) -> str | None:
    """Return the fragment for a heading's new slug. One that needs no change keeps its spelling."""
    old = written if written in slugs else unquote(written).lower()
    return written if slugs.get(old) == old else slugs.get(old)


def _hash(path: str, fragment: str) -> str:
    return digest(path, fragment)[:8]


def _page(file: str) -> str:
    """Return a file's address on a site, where guide.md and guide/index.md are both guide."""
    return _PAGE_ENDING.sub("", file, count=1)
