"""Adds HTML to a document as units: the attributes of a page, and the HTML in a Markdown file."""

import functools
import html
import re
from collections.abc import Iterable

from sut_runtime.formats.document import Document, Write, Writer
from sut_runtime.formats.html.flows import Attribute, read_html
from sut_runtime.formats.html.tokens import Token
from sut_runtime.formats.languages import new_direction, same_language
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.protect import PLACEHOLDER

_ENTITY = re.compile(r"(&#?\w{1,31};)")
_LANGUAGE = re.compile(r"[A-Za-z]{2,3}(?:[-_]\w+)*")
_FIRST_TAG = re.compile(r"\s*<[^<>]*>")


def add_attributes(document: Document, attributes: Iterable[Attribute], offset: int = 0) -> None:
    """Add a region for each attribute's value. The HTML starts at `offset` in the source."""
    for name, start, end in attributes:
        start, end = start + offset, end + offset
        written = document.source[start:end]
        quote = written[0] if written[0] in "\"'" else ""
        value = written[1:-1] if quote else written
        if name.endswith("lang"):
            if _LANGUAGE.fullmatch(value):
                document.rewrite(start, end, functools.partial(_language, value, quote))
        elif name == "dir":
            if value.lower() in ("ltr", "rtl"):
                document.rewrite(start, end, functools.partial(_direction, value, quote))
        elif "<" not in value:  # A value with < is most likely a template's code.
            document.budget.spend_on_text(len(value))
            builder = UnitBuilder(document)
            for index, part in enumerate(_ENTITY.split(value)):
                if index % 2 and (meant := html.unescape(part)):
                    builder.stand_in(part, meant if len(meant) == 1 else PLACEHOLDER)
                else:
                    builder.text(part)
            document.replace(start, end, builder.build(), functools.partial(_value, quote or '"'))


def add_right_to_left(document: Document, tags: Iterable[Token]) -> None:
    """Give these start tags `dir="rtl"`, except that code stays left-to-right."""
    for tag in tags:
        start, end = tag.start + 1, tag.start + 1 + len(tag.tag)
        written = f'{document.source[start:end]} dir="{"ltr" if tag.tag == "pre" else "rtl"}"'
        document.rewrite(start, end, written)


def add_block(document: Document, start: int, end: int) -> None:
    """Add an HTML block of Markdown. Its first tag never moves, since that makes it a block."""
    source = document.source[start:end]
    page, first = read_html(source, document.budget), _FIRST_TAG.match(source)
    add_attributes(document, page.attributes, start)
    for flow in page.flows:
        if flow.text.text.strip():
            add_flow(document, flow, start, first.end() if first else 0)


def copied(start: int, end: int) -> Write:
    return lambda writer: writer.copy(start, end)


def add_flow(document: Document, flow: Flow, offset: int = 0, earliest: int = 0) -> None:
    """Add a flow as a unit, from `earliest` on. Its marks and entities become markup."""
    text, marks = flow.text, {mark.start: mark for mark in flow.marks if mark.start >= earliest}
    places = zip(text.starts, text.ends, text.text, strict=True)
    pieces = [piece for piece in places if piece[0] >= earliest]
    pieces = sorted(pieces + [(mark.start, mark.end, "") for mark in marks.values()])
    while pieces and pieces[-1][2] == " ":
        pieces.pop()
    if (first := next((at for at, piece in enumerate(pieces) if piece[2] != " "), None)) is None:
        return
    builder = UnitBuilder(document)
    for start, end, reads in pieces[first:]:
        written = copied(offset + start, offset + end)
        if reads == document.source[offset + start : offset + end]:
            builder.text(reads)
        elif reads:
            builder.stand_in(written, reads)
        elif (partner := marks[start].partner) is None:
            builder.lone(written)
        elif partner.start == start:
            builder.anchor(written)
        else:
            add = builder.open if start < partner.start else builder.close
            add(min(start, partner.start), written)
    extent = offset + pieces[first][0], offset + pieces[-1][1]
    document.replace(*extent, builder.build(), lambda writer, unit: writer.joined(unit, _escaped))


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _value(quote: str, writer: Writer, unit: int) -> str:
    value = writer.joined(unit, lambda text: _escaped(text).replace(quote, html.escape(quote)))
    return quote + value + quote


def _language(value: str, quote: str, writer: Writer) -> str:
    """Replace the source's language with the target. An element in a third language keeps it."""
    is_source = same_language(value, writer.source_language)
    return quote + (writer.target if is_source else value) + quote


def _direction(value: str, quote: str, writer: Writer) -> str:
    return quote + (new_direction(writer.source_language, writer.target) or value) + quote
