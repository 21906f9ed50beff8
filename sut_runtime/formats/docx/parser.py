"""Translates the paragraphs of a Word file's body, headers, footers, notes and comments.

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

_BETWEEN_PARTS = "\0"  # No XML holds this character.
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
        """Add a text box's paragraphs before the one around it, whose region holds theirs."""
        found = [n for n in root.walk() if n.name == "p" and _WORD.fullmatch(n.namespace)]
        self._paragraph_starts += [paragraph.start for paragraph in found]
        for paragraph in sorted(found, key=lambda paragraph: paragraph.end):
            add_paragraph(self, paragraph)

    def add_languages(self, root: Node) -> None:
        """Change the language and direction, or Word would check and lay out the text wrongly."""
        for node in (node for node in root.walk() if node.namespace == root.namespace):
            if node.name == "lang":
                self.rewrite(node.start, node.content_start, functools.partial(_language, node))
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
    """Rewrite a <w:lang>. Word wants a country, and has `bidi` for a right-to-left language."""
    tag, target = writer.document.source[node.start : node.content_start], writer.target
    old = "bidi" if is_right_to_left(writer.source_language) else "val"
    new = "bidi" if is_right_to_left(target) else "val"
    if not same_language(node.attributes.get(old, ""), writer.source_language):
        return tag
    likely = get_global("likely_subtags").get(target)
    target = f"{target}-{likely.rpartition('_')[2]}" if likely else target
    return with_attributes(tag, {f"{node.prefix}{new}": target})


def _related(archive: Archive, part: str, kinds: tuple[str, ...]) -> list[str]:
    """List the members that a part refers to in these ways. No link out of the zip is followed."""
    folder, name = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in archive.names:
        return []
    (root,) = WordDocument(archive, {listing: _text(archive, listing)}).roots()
    links = (n for n in root.elements if n.attributes.get("Type", "").rpartition("/")[2] in kinds)
    targets = (link.attributes.get("Target", "") for link in links)
    paths = (posixpath.normpath(posixpath.join("/", folder, target))[1:] for target in targets)
    members = set(archive.names)
    return [path for path in paths if path in members]


def _text(archive: Archive, name: str) -> str:
    content = archive.read_xml(name)
    try:
        return decode(content, None, XML_DECLARATION, "Save it again in Word")
    except InvalidValueError as error:
        raise FormatError(f"{name[:80]}, {error}") from None
