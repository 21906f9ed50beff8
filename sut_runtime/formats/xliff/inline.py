"""Turns the content of an XLIFF <source>, with its inline elements, into the text of a unit."""

import bisect
import re
from collections.abc import Iterator

from sut_runtime.formats.document import Document
from sut_runtime.formats.messages import plurals
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.formats.xml_tree import Node, escaped

_STARTS, _ENDS = ("bpt", "bx", "sc", "sm"), ("ept", "ex", "ec", "em")
_INDENT = re.compile(r"((?<! ) *+\n[ \t]\s*+)")  # as a pretty-printer adds it
_ANGULAR_TAG = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")


class InlineContent:
    def __init__(self, document: Document, file: Node) -> None:
        self._document = document
        units = (node for node in file.walk() if node.name == "unit")
        # Where each stretch that must not be translated starts and ends, in order.
        self._edges = [edge for unit in units for edge in _protected_edges(unit)]

    def unit_text(self, source: Node, keeps_space: bool) -> str:
        builder = UnitBuilder(self._document)
        self._add_children(builder, source, keeps_space)
        return builder.build()

    def _is_protected(self, offset: int) -> bool:
        return bisect.bisect_right(self._edges, offset) % 2 == 1

    def _add_children(self, builder: UnitBuilder, node: Node, keeps_space: bool) -> None:
        at = node.content_start
        for index, child in enumerate(node.children):
            if isinstance(child, Node):
                self._add_element(builder, child, keeps_space)
                at = child.end
            elif self._is_protected(at):
                builder.stand_in(escaped(child))
            else:
                at_edge = (index == 0, index + 1 == len(node.children))
                _add_text(builder, child, keeps_space, at_edge)

    def _add_element(self, builder: UnitBuilder, node: Node, keeps_space: bool) -> None:
        source, attributes = self._document.source, node.attributes
        whole = source[node.start : node.end]
        protected = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
        key = attributes.get("rid") or attributes.get("startRef") or attributes.get("id")
        if node.name in ("g", "pc", "mrk") and node.children and not protected:
            opening = source[node.start : node.content_start]
            closing = source[node.content_end : node.end]
            fixed = attributes.get("mtype") == "seg"  # Another tool has cut a sentence here.
            builder.line_break(opening) if fixed else builder.open(node, opening)
            self._add_children(builder, node, keeps_space)
            builder.line_break(closing) if fixed else builder.close(node, closing)
        elif node.name in ("sm", "em") and self._is_protected(node.start):
            builder.stand_in(whole)  # It stays beside the words that it protects.
        elif node.name in _STARTS:
            builder.open(key, whole)
        elif node.name in _ENDS:
            builder.close(key, whole)
        elif node.name == "x" and (tag := _ANGULAR_TAG.fullmatch(key or "")):
            (builder.open if tag[1] == "START" else builder.close)(tag[2], whole)
        elif node.name == "it" or not node.name:
            builder.lone(whole)
        elif attributes.get("ctype") == "lb" or attributes.get("subType") == "xlf:lb":
            builder.line_break(whole)
        else:
            is_variable = node.name == "x" and (key or "").startswith("INTERPOLATION")  # Angular's
            builder.stand_in(whole, tag=plurals.VARIABLE if is_variable else None)


def _protected_edges(unit: Node) -> Iterator[int]:
    """Yield where each <sm translate="no"/> starts and its <em/> ends, even in a later segment."""
    unended: set[str | None] = set()
    sources = filter(None, (part.find("source") for part in unit.elements))
    for node in (node for source in sources for node in source.walk()):
        if node.name == "sm" and node.attributes.get("translate") == "no":
            if not unended:
                yield node.start
            unended.add(node.attributes.get("id"))
        elif node.name == "em" and node.attributes.get("startRef") in unended:
            unended.remove(node.attributes.get("startRef"))
            if not unended:
                yield node.end
    if unended:
        yield unit.end


def _add_text(
    builder: UnitBuilder, text: str, keeps_space: bool, at_edge: tuple[bool, bool]
) -> None:
    """Add text, in which an indent between words reads as one space."""
    parts = [text] if keeps_space else _INDENT.split(text)
    for index, part in enumerate(parts):
        first = at_edge[0] and index == 1 and not parts[0]
        last = at_edge[1] and index == len(parts) - 2 and not parts[-1]
        builder.text(" " if index % 2 and not (first or last) else part)
