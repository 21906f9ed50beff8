"""Parses YAML into nodes that know their places in the source. No alias is ever expanded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from sut_runtime.formats.document import Document
from sut_runtime.formats.outline import Item

MAX_DEPTH = 150

# libyaml is what Ruby reads with. It is also much faster, and allows tabs inside a line.
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
NOT_YAML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
# What is no string without quotes, in YAML 1.1 or 1.2, or in Ruby, where :name is a symbol.
NOT_A_STRING = re.compile(
    r"""(?i:true|false|yes|no|on|off|y|n|null|[-+]?\.(?:inf|nan)) | :\S.*
      | [-+.]?\d[\d_,.:]*+(?:[eE][-+]?\d++)? | [-+]?0[xob][\da-fA-F_]++
      | \d{4}-\d\d?-\d\d?[Tt\ ][-+\d:.\ Z]++""",
    re.VERBOSE,
)
_LABELS = ("Yes", "No", "On", "Off")  # YAML 1.1 reads these as booleans, but people mean words.
_NULLS = ("~", "null", "Null", "NULL")
_STRING_TAGS = ("!", "tag:yaml.org,2002:str")
_GAP = r"(?:\s++|#[^\r\n]*+)*+"
_ANCHOR_AND_TAG = re.compile(rf"((?:{_GAP}(?:!<[^>]*+>|[&!][^\s,\[\]{{}}]*+)){{0,2}}){_GAP}")
_SIGN = re.compile(rf"{_GAP}([-:]?)")


@dataclass(eq=False)
class Node(Item):
    style: str = ""  # the quote, or the sign of a block, that a scalar starts with
    is_string: bool = False
    is_mapping: bool = False
    key_span: tuple[int, int] = (0, 0)  # without any anchor or tag
    column: int = 0  # of `start`

    @property
    def nodes(self) -> list["Node"]:
        return [child for child in self.children if isinstance(child, Node)]


def parse_yaml(document: Document) -> Node:
    """Return the file's root. If it has several documents, the root holds the items of them all."""
    reader, whole = _Reader(document), (0, len(document.source))
    root = Node(None, *whole, whole, is_indented=True)
    for event in reader.events:
        if isinstance(event, yaml.NodeEvent):
            node = reader.read(event, 1)
            if node.text:
                raise document.error(node.start, "the YAML has no keys, as in key: value")
            if node.separator and not root.children:
                root.inside, root.separator, root.is_indented = node.inside, ",", False
            root.children += node.children
            root.is_mapping |= node.is_mapping
    return root


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document, self._source = document, document.source
        self._offset = int(document.source.startswith("\ufeff"))
        self._anchors: set[str | None] = set()
        self.events = document.budget.counted(_events(document, self._offset))

    def read(self, event: Any, depth: int) -> Node:
        """Read the value that starts with an event. Its parent gives it its key or its dash."""
        document, source = self._document, self._source
        start, end = (self._offset + mark.index for mark in (event.start_mark, event.end_mark))
        node = Node(None, start, end, (start, end), column=event.start_mark.column)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = "an alias names no anchor; put quotes around a string that starts with *"
                raise document.error(start, f"not valid YAML: {cause}")
            node.text = source[start:end]
            return node
        self._anchors.add(event.anchor)
        after_tag = start
        if (event.anchor or event.tag) and (found := _ANCHOR_AND_TAG.match(source, start, end)):
            if event.anchor and (at := source.rfind(f"&{event.anchor}", *found.span(1))) >= 0:
                node.anchor = f"&{event.anchor}"
                node.anchor_span = (at - source.endswith(" ", 0, at), at + len(node.anchor))
            after_tag, start = found.end(1), found.end()
        if isinstance(event, yaml.ScalarEvent):
            self._fill_scalar(node, event, start)
            return node
        if depth > MAX_DEPTH:
            raise document.error(start, f"the YAML is nested over {MAX_DEPTH} deep")
        node.is_mapping = isinstance(event, yaml.MappingStartEvent)
        node.is_indented, node.end = not event.flow_style, after_tag
        closing = self._fill_collection(node, depth)
        if event.flow_style and source[start:end] in ("[", "{"):  # A pair in a list has no braces.
            node.end = self._offset + closing.end_mark.index
            node.inside, node.separator = (end, node.end - 1), ","
        else:
            node.inside = (after_tag, node.end)
        return node

    def _fill_scalar(self, node: Node, event: yaml.ScalarEvent, start: int) -> None:
        node.style, node.text = event.style or "", event.value
        if node.style in ("|", ">"):  # The line ends after its last word are left where they are.
            node.text = event.value.rstrip()
            node.end = start + len(self._source[start : node.end].rstrip())
        node.inside = (start, node.end)
        if event.tag or node.style:
            node.is_string = not event.tag or event.tag in _STRING_TAGS
        else:
            node.is_string = event.value in _LABELS or not NOT_A_STRING.fullmatch(event.value)
            node.text = "" if event.value in _NULLS else event.value

    def _fill_collection(self, node: Node, depth: int) -> Any:
        """Read a collection's children, and return the event that ends it."""
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            key = self.read(event, depth + 1) if node.is_mapping else None
            child = self.read(next(self.events) if key else event, depth + 1)
            sign = _SIGN.match(self._source, key.end if key else node.end)
            assert sign is not None
            if child.is_indented and child.inside[0] == child.start:  # It has no anchor or tag.
                child.inside = (sign.end(), child.end)
            if key:
                child.key = self._source[key.start : key.end] if key.text is None else key.text
                child.key = child.key or self._source[slice(*key.inside)]
                self._document.budget.spend_on_text(len(child.key))
                child.start, child.column, child.key_span = key.start, key.column, key.inside
                if sign[1] == ":" and not child.anchor_span:
                    child.anchor_span = (sign.end(), sign.end())
            elif node.is_indented:
                child.start = sign.start(1)
            node.children.append(child)
            node.end = child.end
        return event


def _events(document: Document, offset: int) -> Iterator[yaml.Event]:
    source = document.source
    if control := NOT_YAML.search(source):
        raise document.error(control.start(), f"not valid YAML: it has the sign {control[0]!a}")
    document.budget.spend(source.count("%TAG") ** 2 / 100)  # Each is compared with all before it.
    try:
        yield from yaml.parse(source[offset:], _Parser)
    except yaml.MarkedYAMLError as error:
        at = offset + (error.problem_mark.index if error.problem_mark else 0)
        cause = " ".join(filter(None, (error.problem, error.context)))
        if source.startswith("\t", at):
            cause = "a line is indented with a tab; use spaces"
        elif source.startswith(("%", "@", "`"), at) and "any token" in cause:
            cause = f"a string that starts with {source[at]} needs quotes"
        elif "mapping values" in cause:
            cause += "; check the indent, and put quotes around a string that has a colon"
        raise document.error(at, f"not valid YAML: {cause}") from None
