"""Merges XLIFF files by adding the source's new units, found by id, to the existing catalogue."""

from collections import Counter

from sut_runtime.formats.document import Document, FormatError
from sut_runtime.formats.merging.merge import Merge, edited, space_before
from sut_runtime.formats.xml_tree import Node, parse_xml
from sut_runtime.segmentation.mapped import Edit

_UNITS = ("trans-unit", "bin-unit", "unit")
_CONTAINERS = ("file", "body", "group")

_Key = tuple[str, str, int]  # an element's name, its id, and how many before it have both


def merge(source: str, existing: str) -> Merge:
    new, old = parse_xml(Document(source)), parse_xml(Document(existing))
    if new.attributes["version"][0] != old.attributes["version"][0] or new.prefix != old.prefix:
        raise FormatError("the two differ in their XLIFF version or namespace prefix")
    merger = _Merger(source)
    merger.merge_children(new, old)
    text = edited(existing, merger.edits)
    parse_xml(Document(text))  # A new unit may use a namespace that only the source declares.
    return Merge(text, outdated=merger.outdated, copies_translations=merger.copies_translations)


class _Merger:
    def __init__(self, source: str) -> None:
        self._source = source
        self.edits: list[Edit] = []
        self.outdated: list[str] = []
        self.copies_translations = False
        self._known: set[tuple[str | None, str]] = set()  # the units of the existing <file>

    def merge_children(self, new: Node, old: Node) -> None:
        """Insert each new child after the one that it follows in the source."""
        wanted, kept = _children(new), _children(old)
        if new.name == "xliff" and len(wanted) == len(kept) == 1:
            kept = dict(zip(wanted, kept.values(), strict=True))  # Tools rename a lone <file>.
        if new.name == "file":
            self._known = {_identity(unit) for unit in _units(old)}
        previous = None
        for key, child in wanted.items():
            if key not in kept:
                self._insert(child, old, previous, next(iter(kept.values()), None))
                continue
            previous = kept[key]
            if child.name in _CONTAINERS:
                self.merge_children(child, previous)
            elif _text(child, "source") != _text(previous, "source"):
                if _has_translations(previous):
                    self.outdated.append(key[1])
                else:
                    self.edits.append((previous.start, previous.end, self._copy(child)))

    def _insert(self, child: Node, parent: Node, previous: Node | None, first: Node | None) -> None:
        for unit in _units(child) if child.name != "file" else ():
            if _identity(unit) in self._known:
                raise FormatError(f"the unit {unit.attributes.get('id')!r} is in another <group>")
        text, space = self._copy(child), space_before(self._source, child.start)
        if previous is not None:
            self.edits.append((previous.end, previous.end, space + text))
        elif first is not None:
            self.edits.append((first.start, first.start, text + space))
        elif parent.content_end < parent.end:
            self.edits.append((parent.content_end, parent.content_end, text + space))
        else:
            raise FormatError(f"<{parent.name}/> has no end tag to put new units before")

    def _copy(self, node: Node) -> str:
        self.copies_translations |= _has_translations(node)
        return self._source[node.start : node.end]


def _children(node: Node) -> dict[_Key, Node]:
    children, seen = {}, Counter[tuple[str, str]]()
    for child in node.elements:
        if child.name in _UNITS + _CONTAINERS:
            name = child.name, child.attributes.get("id") or child.attributes.get("original", "")
            children[*name, seen[name]] = child
            seen[name] += 1
    return children


def _units(node: Node) -> list[Node]:
    return [child for child in node.walk() if child.name in _UNITS]


def _identity(unit: Node) -> tuple[str | None, str]:
    return unit.attributes.get("id"), _text(unit, "source")


def _text(unit: Node, side: str) -> str:
    """Return a unit's <source> or <target> without whitespace, so that layouts compare equal."""
    parts = [child for child in unit.elements if child.name in ("segment", "ignorable")] or [unit]
    return "".join(word for p in parts if (found := p.find(side)) for word in found.text.split())


def _has_translations(node: Node) -> bool:
    return any(_text(unit, "target") for unit in _units(node))
