"""Word's DOCX: the paragraphs of its body, headers, footers, notes and comments.

The XML parts that hold text are joined into one source, so that the file is one document.
"""

import bisect
import functools
import posixpath
import re

from babel.core import get_global

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.document import Document, FormatError, Writer
from sut_runtime.formats.docx.archive import Archive
from sut_runtime.formats.docx.direction import add_direction
from sut_runtime.formats.docx.paragraph import add_paragraph
from sut_runtime.formats.languages import is_right_to_left, same_language
from sut_runtime.formats.xml_tree import Node, parse_xml, with_attributes
from sut_runtime.text.decoding import XML_DECLARATION, decode

_BETWEEN_PARTS = "\0"  # no XML holds it
_WORD = re.compile(r".*wordprocessingml/(?:2006/)?main")
_PARTS = ("header", "footer", "footnotes", "endnotes", "comments", "styles")


class WordDocument(Document):
    def __init__(self, archive: Archive, parts: dict[str, str]) -> None:
        super().__init__(_BETWEEN_PARTS.join(parts.values()), budget=archive.budget)
        self._archive, self._names, self._part_starts = archive, list(parts), [0]
        for text in parts.values():
            self._part_starts.append(self._part_starts[-1] + len(text) + 1)
        self._paragraph_starts: list[int] = []

    def roots(self) -> list[Node]:
        ends = [start - 1 for start in self._part_starts[1:]]
        return [parse_xml(self, *span) for span in zip(self._part_starts, ends, strict=False)]

    def add_paragraphs(self, root: Node) -> None:
        """A text box's paragraphs come before the one that holds it, whose region holds theirs."""
        found = [
            node for node in root.walk() if node.name == "p" and _WORD.fullmatch(node.namespace)
        ]
        self._paragraph_starts += [paragraph.start for paragraph in found]
        for paragraph in sorted(found, key=lambda paragraph: paragraph.end):
            add_paragraph(self, paragraph)

    def add_languages(self, root: Node) -> None:
        """Or Word would check the translation's spelling, and lay it out, as the source's."""
        for node in (node for node in root.walk() if node.namespace == root.namespace):
            if node.name == "lang":
                write = functools.partial(_language, node)
                self.add_region(node.start, node.content_start, write, needs_units=False)
            add_direction(self, node)

    def place(self, offset: int) -> str:
        part = bisect.bisect_right(self._part_starts, offset) - 1
        start, starts = self._part_starts[part], self._paragraph_starts
        if number := bisect.bisect_right(starts, offset) - bisect.bisect_left(starts, start):
            return f"{self._names[part]}, paragraph {number}"
        return f"{self._names[part]}, line {self.source.count(chr(10), start, offset) + 1}"

    def packed(self, written: str) -> bytes:
        parts = zip(self._names, written.split(_BETWEEN_PARTS), strict=True)
        return self._archive.packed({name: text.encode() for name, text in parts})


def parse(content: bytes) -> WordDocument:
    archive = Archive(content)
    if not (main := _related(archive, "", ("officeDocument",))[:1]):
        raise FormatError("not DOCX: the archive names no main document")
    names = main + _related(archive, main[0], _PARTS)
    document = WordDocument(archive, {name: _text(archive, name) for name in dict.fromkeys(names)})
    roots = document.roots()
    if not _WORD.fullmatch(roots[0].namespace):
        raise FormatError(f"not DOCX: its main part, {main[0][:80]!a}, is not a Word document")
    for root in roots:
        document.add_languages(root)
        document.add_paragraphs(root)
    return document


def _language(node: Node, writer: Writer) -> str:
    """Word wants a region too, and keeps a right-to-left language in an attribute of its own."""
    tag, target = writer.document.source[node.start : node.content_start], writer.target
    old, new = (
        "bidi" if is_right_to_left(own) else "val" for own in (writer.source_language, target)
    )
    if not same_language(node.attributes.get(old, ""), writer.source_language):
        return tag
    likely = get_global("likely_subtags").get(target)
    target = f"{target}-{likely.rpartition('_')[2]}" if likely else target
    return with_attributes(tag, {f"{node.prefix}{new}": target})


def _related(archive: Archive, part: str, kinds: tuple[str, ...]) -> list[str]:
    """The members that a part refers to in these ways. Nothing outside the archive is followed."""
    folder, name = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in archive.names:
        return []
    (root,) = WordDocument(archive, {listing: _text(archive, listing)}).roots()
    links = (node.attributes for node in root.elements)
    targets = (
        own.get("Target", "") for own in links if own.get("Type", "").rpartition("/")[2] in kinds
    )
    paths = (posixpath.normpath(posixpath.join("/", folder, target))[1:] for target in targets)
    members = set(archive.names)
    return [path for path in paths if path in members]


def _text(archive: Archive, name: str) -> str:
    content = archive.read_xml(name)
    try:
        return decode(content, None, XML_DECLARATION, "Save it again in Word")
    except InvalidValueError as error:
        raise FormatError(f"{name[:80]}, {error}") from None
