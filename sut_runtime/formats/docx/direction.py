"""Turns a Word file's text around when the target is written in the other direction.

Word does not go by the letters. Each paragraph, table, section and run of a right-to-left document
says so with a flag among its properties, and the schema fixes where among them the flag stands.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from sut_runtime.formats.document import Document, Writer
from sut_runtime.formats.languages import is_right_to_left, new_direction
from sut_runtime.formats.xml_tree import Node


class _Flag(NamedTuple):
    name: str
    earlier: str  # the names of the properties that must come before it

    def follows(self, node: Node) -> bool:
        return f" {node.name} " in f" {self.earlier} "


_FLAGS = {  # by the element that holds the properties
    "pPr": _Flag(
        "bidi",
        "pStyle keepNext keepLines pageBreakBefore framePr widowControl numPr suppressLineNumbers "
        "pBdr shd tabs suppressAutoHyphens kinsoku wordWrap overflowPunct topLinePunct autoSpaceDE "
        "autoSpaceDN",
    ),
    "rPr": _Flag(
        "rtl",
        "rStyle rFonts b bCs i iCs caps smallCaps strike dstrike outline shadow emboss imprint "
        "noProof snapToGrid vanish webHidden color spacing w kern position sz szCs highlight u "
        "effect bdr shd fitText vertAlign",
    ),
    "tblPr": _Flag("bidiVisual", "tblStyle tblpPr tblOverlap"),
    "sectPr": _Flag(
        "bidi",
        "headerReference footerReference footnotePr endnotePr type pgSz pgMar paperSrc pgBorders "
        "lnNumType pgNumType cols formProt vAlign noEndnote titlePg textDirection",
    ),
}
_FLAG_NAMES = {flag.name for flag in _FLAGS.values()}
_OWNERS = {"p": "pPr", "tbl": "tblPr"}
# A right-to-left run ignores b, i and sz. It reads their twins bCs, iCs and szCs instead.
_HAVE_TWINS = ("b", "i", "sz")
_LATIN_WORDS = regex.compile(r"(\p{Latin}(?:\P{L}{0,40}+\p{Latin})*+\d*+)")


def add_direction(document: Document, node: Node) -> None:
    """Add the region, if any, that turns this element around. Runs are turned when written."""
    if node.name in _FLAG_NAMES:
        document.rewrite(node.start, node.end, functools.partial(_old_flag, node))
    elif node.name == "sectPr":
        _add_flag(document, node)
    elif node.name in _OWNERS and node.elements:
        if properties := node.find(_OWNERS[node.name]):
            _add_flag(document, properties)
        elif node.name == "p":
            added = f"<{node.prefix}pPr><{node.prefix}bidi/></{node.prefix}pPr>"
            _add_for_right_to_left(document, node.content_start, node.content_start, added)


def directed_runs(
    writer: Writer, prefix: str, properties: Node | None, text: str
) -> Iterator[tuple[str, str]]:
    """Cut translated text into runs, and yield the XML of each one's properties with its words.

    Latin words in right-to-left text get a run of their own, or Word would reverse their order.
    """
    if not is_right_to_left(writer.target):
        yield writer.copy(properties.start, properties.end) if properties else "", text
        return
    for index, words in enumerate(_LATIN_WORDS.split(text)):
        if words:
            inner = "".join(_run_properties(writer, prefix, properties, is_latin=index % 2 == 1))
            yield inner and f"<{prefix}rPr>{inner}</{prefix}rPr>", words


def _run_properties(
    writer: Writer, prefix: str, properties: Node | None, *, is_latin: bool
) -> Iterator[str]:
    children = [node for node in properties.elements if node.name != "rtl"] if properties else []
    names, flag = {node.name for node in children}, "" if is_latin else f"<{prefix}rtl/>"
    for child in children:
        if not _FLAGS["rPr"].follows(child) or child.prefix != prefix:
            yield flag
            flag = ""
        yield (written := writer.copy(child.start, child.end))
        if child.name in _HAVE_TWINS and f"{child.name}Cs" not in names and not is_latin:
            tag = regex.escape(prefix + child.name)
            yield regex.sub(rf"(</?{tag})\b", r"\1Cs", written)
    yield flag


def _add_flag(document: Document, properties: Node) -> None:
    flag, prefix = _FLAGS[properties.name], properties.prefix
    if properties.find(flag.name):
        return
    added = f"<{prefix}{flag.name}/>"
    if properties.content_start == properties.end:  # It closes itself, with "/>".
        added = f">{added}</{prefix}{properties.name}>"
        _add_for_right_to_left(document, properties.end - 2, properties.end, added)
        return
    earlier = [node.end for node in properties.elements if flag.follows(node)]
    at = max(earlier, default=properties.content_start)
    _add_for_right_to_left(document, at, at, added)


def _add_for_right_to_left(document: Document, start: int, end: int, text: str) -> None:
    document.rewrite(start, end, _by_direction(document.source[start:end], text))


@functools.lru_cache(maxsize=64)  # Thousands of paragraphs share one function.
def _by_direction(old: str, turned: str) -> Callable[[Writer], str]:
    return lambda writer: turned if _turn(writer) == "rtl" else old


def _turn(writer: Writer) -> str | None:
    return new_direction(writer.source_language, writer.target)


def _old_flag(flag: Node, writer: Writer) -> str:
    """Rewrite an existing flag. For a right-to-left target, one with val="0" is turned on."""
    match _turn(writer):
        case "ltr":
            return ""
        case "rtl" if flag.name != "rtl":
            return f"<{flag.prefix}{flag.name}/>"
    return writer.document.source[flag.start : flag.end]
