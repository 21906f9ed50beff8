"""Reads an XLIFF file, and tells which of its segments are still to be translated."""

from sut_runtime.formats.document import Document
from sut_runtime.formats.xml_tree import Node, parse_xml

_UNTRANSLATED = ("new", "needs-translation", "initial")
_SETTLED = ("final", "signed-off", "reviewed")


def read_xliff(document: Document) -> Node:
    root = parse_xml(document)
    if root.name != "xliff" or not root.attributes.get("version", "").startswith(("1.", "2.")):
        raise document.error(root.start, 'not XLIFF: the root must be <xliff version="1.2">, or 2')
    return root


def needs_translation(document: Document, segment: Node, source: Node, target: Node | None) -> bool:
    """Whether the target is missing, empty, or a copy whose state says it is untranslated."""
    if is_settled(segment, target):
        return False
    if target is None or is_empty(target):
        return True
    is_copy = content_of(document, target) == content_of(document, source)
    return is_copy and state_of(segment, target) in _UNTRANSLATED


def state_of(segment: Node, target: Node | None) -> str | None:
    return segment.attributes.get("state") or (target.attributes.get("state") if target else None)


def is_settled(segment: Node, target: Node | None) -> bool:
    return state_of(segment, target) in _SETTLED or segment.attributes.get("approved") == "yes"


def is_empty(target: Node) -> bool:
    """Whether it has no text. Tools that split sentences leave an empty <mrk> for each."""
    marks_only = all(child.name == "mrk" and is_empty(child) for child in target.elements)
    return marks_only and not target.text.strip()


def content_of(document: Document, node: Node) -> str:
    return document.source[node.content_start : node.content_end]
