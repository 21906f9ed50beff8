"""Turns one paragraph of a Word file into a unit, and its translation into runs again.

Word cuts a paragraph into *runs* wherever it was edited. A *look* is the visible formatting of a
run. The plain look, or else the commonest, is the paragraph's usual one. Every other look becomes
a pair of tags that moves with its words.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from sut_runtime.formats.document import Document, Markup, Writer
from sut_runtime.formats.docx.direction import directed_runs
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.formats.xml_tree import Node, escaped
from sut_runtime.segmentation.protect import ORNAMENT, PLACEHOLDER
from sut_runtime.text.tokenizer import Span

_CONTAINERS = (
    "hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "sdtContent", "dir", "bdo",
)  # fmt: skip
_NOTES = (
    "footnoteReference", "endnoteReference", "commentReference",
    "footnoteRef", "endnoteRef", "annotationRef",
)  # fmt: skip
_PICTURES = ("drawing", "pict", "object", "AlternateContent")
_BREAKS = ("br", "cr", "tab", "ptab")
_PLACEHOLDERS = ("fldSimple", "oMath", "oMathPara")
_HYPHENS = {"noBreakHyphen": "\u2011", "softHyphen": ""}
_HINTS = ("proofErr", "lastRenderedPageBreak")  # They describe the old text; Word remakes them.
_PLAIN: dict[str, Node | None] = {"": None}  # the looks of a paragraph with no formatting
_NO_PART_OF_A_LOOK = re.compile(
    r"<\w+:(?:lang|noProof|rtl)\b[^<>]*/>|</?\w+:rPr\s*/?>|(?<!\s)\s++(?=<)"
)


class _Piece(NamedTuple):
    """A stretch of a paragraph's text, or one piece of its markup."""

    kind: Literal["text", "open", "close", "lone", "anchor", "break", "picture", "placeholder"]
    spans: tuple[Span, ...]  # stretches of the source that, joined, are its XML
    text: str = ""
    node: Node | None = None  # a container, a part of a field, or the properties of a text's run


def add_paragraph(document: Document, paragraph: Node) -> None:
    content = [node for node in paragraph.elements if node.name != "pPr"]
    pieces = []
    for piece in (piece for node in content for piece in _pieces(node, paragraph)):
        document.budget.spend(2)
        pieces.append(piece)
    pieces = list(_with_fields_folded(pieces))
    texts = [piece for piece in pieces if piece.kind == "text"]
    document.budget.spend_on_text(sum(len(piece.text) for piece in texts))
    if not any(character.isalpha() for piece in texts for character in piece.text):
        return
    looks, lengths = dict[str, Node | None](), Counter[str]()  # Both are by the look's key.
    for piece in texts:
        looks.setdefault(key := _key(document, piece), piece.node)
        lengths[key] += len(piece.text)
    usual = "" if "" in lengths else lengths.most_common(1)[0][0]
    builder, current = UnitBuilder(document), usual
    for piece in pieces:
        key = _key(document, piece) if piece.kind == "text" else usual
        if key != current and current != usual:
            builder.close(current, "", tag=usual)  # A tag names the look that starts there.
        if key != current and key != usual:
            builder.open(key, "", tag=key)
        current = key
        _add(builder, piece)
    if current != usual:
        builder.close(current, "", tag=usual)
    if looks == _PLAIN:
        write = _plain_writer(paragraph.prefix)
    else:
        write = functools.partial(_write, paragraph.prefix, looks, usual)
    document.replace(content[0].start, content[-1].end, builder.build(), write)


def _pieces(node: Node, paragraph: Node) -> Iterator[_Piece]:
    name = node.name if node.namespace == paragraph.namespace or node.name in _PLACEHOLDERS else ""
    if name == "r":
        yield from _run_pieces(node)
    elif name in _CONTAINERS and (inner := [n for n in node.elements if not n.name.endswith("Pr")]):
        yield _Piece("open", ((node.start, inner[0].start),), node=node)
        for child in inner:
            yield from _pieces(child, paragraph)
        yield _Piece("close", ((inner[-1].end, node.end),), node=node)
    elif name not in _HINTS:
        yield _Piece("placeholder" if name in _PLACEHOLDERS else "lone", ((node.start, node.end),))


def _run_pieces(run: Node) -> Iterator[_Piece]:
    """Yield a piece for each child of a run. One that is not text is written as a run by itself."""
    properties = run.find("rPr")
    look = ((properties.start, properties.end),) if properties else ()
    opening, closing = (run.start, run.content_start), (run.content_end, run.end)
    for child in run.elements:
        spans = (opening, *look, (child.start, child.end), closing)
        if child.name == "t" or child.name in _HYPHENS:
            if text := _HYPHENS.get(child.name, child.text):
                yield _Piece("text", spans, re.sub("[\t\r\n]", " ", text), properties)
        elif child.name in ("fldChar", "instrText"):
            yield _Piece("lone", spans, node=child)
        elif child.name in _NOTES:
            yield _Piece("anchor", spans)
        elif child.name in _BREAKS:
            yield _Piece("break", spans)
        elif child is not properties and child.name not in _HINTS:
            yield _Piece("picture" if child.name in _PICTURES else "placeholder", spans)


def _with_fields_folded(pieces: list[_Piece]) -> Iterator[_Piece]:
    """Fold each field, such as a page number, into a placeholder. A link becomes a pair of tags.

    A field that runs on into other paragraphs, as a table of contents does, stays as lone marks.
    """
    ends, unended = {}, []
    for index, piece in enumerate(pieces):
        if _field_part(piece) == "begin":
            unended.append(index)
        elif _field_part(piece) == "end" and unended:
            ends[unended.pop()] = index
    index, closings = 0, dict[int, Node | None]()
    while index < len(pieces):
        piece, last = pieces[index], ends.get(index, index)
        head = list(itertools.takewhile(_is_code, (pieces[at] for at in range(index + 1, last))))
        result = index + len(head) + 2
        is_link = "HYPERLINK" in "".join(code.node.text for code in head if code.node)
        if is_link and _field_part(pieces[result - 1]) == "separate":
            closings[last] = piece.node
            piece = _Piece("open", _spans(pieces[index:result]), node=piece.node)
            last = result - 1
        elif index in closings:
            piece = _Piece("close", piece.spans, node=closings[index])
        elif last > index:
            piece = _Piece("placeholder", _spans(pieces[index : last + 1]))
        yield piece
        index = last + 1


def _field_part(piece: _Piece) -> str | None:
    return piece.node.attributes.get("fldCharType") if piece.node else None


def _is_code(piece: _Piece) -> bool:
    return piece.node is not None and piece.node.name == "instrText"


def _spans(pieces: list[_Piece]) -> tuple[Span, ...]:
    return tuple(span for piece in pieces for span in piece.spans)


def _key(document: Document, piece: _Piece) -> str:
    """Return the XML of a run's properties, without those that make no visible difference."""
    properties = document.source[piece.node.start : piece.node.end] if piece.node else ""
    return _NO_PART_OF_A_LOOK.sub("", properties)


def _add(builder: UnitBuilder, piece: _Piece) -> None:
    spans = piece.spans

    def written(writer: Writer) -> str:
        return "".join(writer.copy(*span) for span in spans)

    match piece.kind:
        case "text":
            builder.text(piece.text)
        case "open":
            builder.open(piece.node, written)
        case "close":
            builder.close(piece.node, written)
        case "lone":
            builder.lone(written)
        case "anchor":
            builder.anchor(written)
        case "break":
            builder.line_break(written)
        case _:
            builder.stand_in(written, ORNAMENT if piece.kind == "picture" else PLACEHOLDER)


@functools.lru_cache(maxsize=8)  # Thousands of paragraphs share one function.
def _plain_writer(prefix: str) -> Callable[[Writer, int], str]:
    return functools.partial(_write, prefix, _PLAIN, "")


def _write(
    prefix: str, looks: dict[str, Node | None], usual: str, writer: Writer, unit: int
) -> str:
    """Write a translated paragraph as runs. `looks` has the run properties for each key."""
    parts, look = [], usual
    for piece in writer.pieces(unit):
        if not isinstance(piece, Markup):
            for properties, words in directed_runs(writer, prefix, looks[look], piece):
                text = f'<{prefix}t xml:space="preserve">{escaped(words)}</{prefix}t>'
                parts.append(f"<{prefix}r>{properties}{text}</{prefix}r>")
        elif isinstance(piece.tag, str):
            look = piece.tag
        else:
            parts.append(writer.written(piece))
    return "".join(parts)
