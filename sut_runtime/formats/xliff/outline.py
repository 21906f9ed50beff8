"""The outline of an XLIFF file, in which a unit's key is its id."""

from sut_runtime.formats.document import Document
from sut_runtime.formats.outline import Item
from sut_runtime.formats.xliff.states import is_empty, needs_translation, read_xliff, state_of
from sut_runtime.formats.xml_tree import Node

_UNITS = ("trans-unit", "unit")
_GROUPS = ("file", "body", "group")
_TEXTS = ("source", "seg-source", "target", "originalData", "segment", "ignorable")
_REMARKS = ("note", "notes", "alt-trans")


def outline(source: str) -> Item:
    root = read_xliff(document := Document(source))
    whole = _item(document, root)
    # Files of two versions, or with two prefixes, cannot share units.
    whole.key = f"XLIFF {root.attributes['version'][0]} with <{root.prefix}xliff>"
    whole.start, whole.end = 0, len(source)
    if len(whole.children) == 1:  # Tools rename a lone <file>.
        whole.children[0].key = ""
    return whole


def _item(document: Document, node: Node) -> Item:
    key = node.attributes.get("id") or node.attributes.get("original", "")
    if node.name in _UNITS:
        return _unit(document, node, key)
    item, start = Item(key, node.start, node.end, (0, 0)), node.content_start
    for child in node.elements:
        if child.name in _UNITS + _GROUPS:
            item.children.append(_item(document, child))
        elif not item.children:  # A header or notes must stay first.
            start = child.end
    item.inside = start, node.content_end
    return item


def _unit(document: Document, node: Node, key: str) -> Item:
    """Its states, notes and comments count as a part of the translation."""
    texts = [child for child in node.elements if child.name in _TEXTS]
    inside = (texts[0].start, texts[-1].end) if texts else (node.content_start, node.content_end)
    segments = [child for child in texts if child.name == "segment"] or [node]
    sources, values, clearing = list[Node](), list[str](), []
    for segment in segments:
        source, target = segment.find("source"), segment.find("target")
        sources += filter(None, [source])
        if target is None or is_empty(target):
            continue
        if source is None or not needs_translation(document, segment, source, target):
            approval = segment.attributes.get("approved", "")
            values += (_words(target), state_of(segment, target) or "", approval)
            start = target.start
            while document.source[start - 1].isspace():
                start -= 1
            clearing.append((start, target.end, ""))
    remarks = [_words(child) for child in node.elements if child.name in _REMARKS]
    comments = (child for child in node.children if isinstance(child, Node) and not child.name)
    remarks += (document.source[comment.start : comment.end] for comment in comments)
    item = Item(key, node.start, node.end, inside, "\0".join(values + remarks) if values else "")
    item.source, item.clearing = " ".join(map(_words, sources)), clearing
    if len(sources) == 1 and not any(n.name in ("seg-source", "originalData") for n in texts):
        item.source_span = sources[0].start, sources[0].end
    return item


def _words(node: Node) -> str:
    """Return an element's content in a form that does not depend on how a tool lays it out."""
    parts = (
        child if isinstance(child, str) else f"<{child.attributes.get('id', '')}>{_words(child)}</>"
        for child in node.children
    )
    return " ".join("".join(parts).split())
