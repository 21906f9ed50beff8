"""Parses XML into nodes that know their places in the source. No entity is expanded or fetched."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from xml.parsers import expat
from xml.sax.saxutils import escape

from sut_runtime.formats.document import Document

MAX_DEPTH = 150

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_START_TAG = re.compile(r"""<([^\s/>]++)(?:[^"'>]++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""([^\s=<]++)\s*+=\s*+("[^"]*+"|'[^']*+')""")


@dataclass(eq=False, slots=True)
class Node:
    name: str  # without its prefix; empty for a comment or an instruction
    start: int
    content_start: int
    content_end: int = 0
    end: int = 0
    namespace: str = ""
    prefix: str = ""  # with its colon
    attributes: Mapping[str, str] = field(default_factory=dict)  # by their names without prefixes
    children: Sequence["Node | str"] = ()  # a list only while the node is being built

    @property
    def elements(self) -> list["Node"]:
        return [child for child in self.children if isinstance(child, Node) and child.name]

    @property
    def text(self) -> str:
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def find(self, name: str) -> "Node | None":
        return next((child for child in self.elements if child.name == name), None)

    def walk(self) -> Iterator["Node"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.elements)


def parse_xml(document: Document, start: int = 0, end: int | None = None) -> Node:
    start += document.source.startswith("\ufeff", start)
    # Elements are paid for first, so that too many are refused before any is made.
    tags, end_tags = (document.source.count(sign, start, end) for sign in ("<", "</"))
    document.budget.spend((tags - end_tags) / 2)
    return _TreeBuilder(document, start, document.source[start:end].encode()).build()


def escaped(text: str) -> str:
    return escape(_NOT_XML.sub("", text), {"\r": "&#13;"})


def with_attributes(tag: str, values: dict[str, str]) -> str:
    """Set attributes in a start tag. The values must need no escaping."""
    left = dict(values)
    tag = _ATTRIBUTE.sub(lambda m: f'{m[1]}="{left.pop(m[1])}"' if m[1] in left else m[0], tag)
    head = tag.removesuffix(">").removesuffix("/").rstrip()
    return head + "".join(f' {name}="{value}"' for name, value in left.items()) + tag[len(head) :]


class _TreeBuilder:
    def __init__(self, document: Document, start: int, content: bytes) -> None:
        self._document, self._content = document, content
        self._byte, self._offset = 0, start  # the same place, in `content` and in the source
        self._tag_end = start  # of the last tag
        self._open = [Node("", start, start)]
        # Most start tags occur many times, so their nodes share a name, namespace and attributes.
        self._tags: dict[tuple[str, str], tuple[str, str, Mapping[str, str]]] = {}
        self._parser = parser = expat.ParserCreate("UTF-8", " ")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._add
        parser.CommentHandler = lambda _: self._other("-->")
        parser.ProcessingInstructionHandler = lambda *_: self._other("?>")
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.AttlistDeclHandler = self._refuse_entity  # A default value can multiply too.

    def build(self) -> Node:
        try:
            self._parser.Parse(self._content, True)
        except expat.ExpatError as error:
            before = self._content[self._byte : self._parser.ErrorByteIndex]
            at = self._offset + len(before.decode(errors="ignore"))
            cause = f"not valid XML: {expat.ErrorString(error.code)}"
            raise self._document.error(at, cause) from None
        finally:
            del self._parser  # Its handlers refer back to this object, and so to the whole tree.
        return self._open[0].elements[0]

    def _add(self, child: Node | str) -> None:
        self._document.budget.spend(0.25 if isinstance(child, str) else 0)
        parent = self._open[-1]
        if isinstance(parent.children, list):
            parent.children.append(child)
        else:
            parent.children = [child]

    def _here(self) -> int:
        byte = self._parser.CurrentByteIndex
        self._offset += len(self._content[self._byte : byte].decode())
        self._byte = byte
        # Tags that touch share one int object. Offsets are a third of a tree's memory.
        return self._tag_end if self._offset == self._tag_end else self._offset

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        start = self._here()
        if len(self._open) > MAX_DEPTH:
            raise self._document.error(start, f"the XML is nested over {MAX_DEPTH} deep")
        tag = _START_TAG.match(self._document.source, start)
        assert tag is not None
        if (known := self._tags.get((name, tag[0]))) is None:
            self._document.budget.spend(1 + len(attributes) / 4)
            namespace, _, local_name = map(sys.intern, name.rpartition(" "))
            values = {sys.intern(key.rpartition(" ")[2]): text for key, text in attributes.items()}
            known = self._tags[name, tag[0]] = local_name, namespace, values
        prefix = sys.intern(tag[1].removesuffix(known[0]))
        self._tag_end = tag.end()
        node = Node(known[0], start, self._tag_end, 0, 0, known[1], prefix, known[2])
        self._add(node)
        self._open.append(node)

    def _end(self, _: str) -> None:
        node, source = self._open.pop(), self._document.source
        node.content_end = node.end = node.content_start
        if source[node.content_start - 2] != "/":
            node.content_end = self._here()
            node.end = self._tag_end = source.index(">", node.content_end) + 1
        node.children = tuple(node.children)  # smaller than a list

    def _other(self, ending: str) -> None:
        start = self._here()
        opening = "<!--" if ending == "-->" else "<?"
        end = self._document.source.index(ending, start + len(opening)) + len(ending)
        self._add(Node("", start, end, end, end))

    def _refuse_entity(self, name: str, *_: object) -> None:
        cause = f"the XML needs a declaration for {name[:40]!a}, and entities are never expanded"
        raise self._document.error(self._here(), cause)
