"""Writes a catalogue that has items added, replaced and removed, and is otherwise as it was.

Nothing here knows a format. An outline says where the items are, and what lies between them is
taken for whitespace, a separator and comments.
"""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sut_runtime.formats.document import LINE_END
from sut_runtime.formats.outline import Item
from sut_runtime.projects.lock import Record
from sut_runtime.projects.matching import digest
from sut_runtime.segmentation.mapped import Edit, spliced

_COMMENT = r"/\*.*?\*/|<!--.*?-->|(?://|\#)[^\r\n]*+"
_BEFORE_SEPARATOR = re.compile(rf"(?:\s++|{_COMMENT})*+", re.DOTALL)
_TO_LINE_END = re.compile(rf"(?:[ \t]*+(?:{_COMMENT}))*+[ \t]*+(?![^\r\n])", re.DOTALL)
# The comments at the top of a group, down to an empty line or YAML's ---, belong to no item.
_HEAD_END = re.compile(rf"(?P<end>(?m:^)---[^\r\n]*+|(?=\r?\n[ \t]*+\r?\n))|{_COMMENT}", re.DOTALL)
_INDENT = re.compile(r"[ \t-]*")  # In YAML, the dash of a list's item indents what follows it.
_MAX_INDENT = 200


@dataclass(eq=False)
class Row:
    """An item of the new catalogue, with the same item in the source and in the existing one."""

    wanted: Item | None  # None if only the existing catalogue has it
    existing: Item | None  # None if it is to be copied whole
    record: Record | None = None
    state: str = ""
    is_fresh: bool = False  # Its value is to be translated.
    takes_comments: bool = False  # The source's comments replace its own.
    edits: Sequence[Edit] = ()  # to the existing value
    replaces: Item | None = None  # an existing item whose place and comments it takes
    rows: list["Row"] = field(default_factory=list)  # of a group


@dataclass(frozen=True)
class _Margins:
    """What is written around an item, in order."""

    space: str
    above: str  # comments, with the whitespace after them
    separator: str  # with anything before it
    beside: str  # comments on the same line


class Catalogue:
    """A catalogue's text with its outline."""

    def __init__(self, text: str, root: Item) -> None:
        self.text, self.root = text, root
        self.margins: dict[Item, _Margins] = {}
        self.ends: dict[Item, tuple[str, str]] = {}  # what is before and after a group's items
        for item in walk(root):
            if item.text is None:
                self._read_group(item)

    @functools.cached_property
    def newline(self) -> str:
        return found[0] if (found := LINE_END.search(self.text)) else "\n"

    def comments(self, item: Item) -> str:
        """Return a hash of the comments around an item, and at a group's ends. It may be empty."""
        margins = self.margins[item]
        texts = [margins.above, margins.separator[:-1], margins.beside, *self.ends.get(item, ())]
        words = " ".join(texts).split()
        return digest(*words) if words else ""

    def indent(self, item: Item) -> str:
        before = LINE_END.split(self.text[max(item.start - _MAX_INDENT, 0) : item.start])[-1]
        indent: str = _INDENT.findall(before)[0]
        return indent.replace("-", " ")

    def _read_group(self, group: Item) -> None:
        (start, end), items = group.inside, group.children
        lead = self.text[start : items[0].start if items else end]
        head = lead.rstrip()
        if items:
            ends = [found.end() for found in _HEAD_END.finditer(lead) if found["end"] is not None]
            head = lead[: max(ends, default=0)].rstrip()
        lead = lead[len(head) :]
        for item, following in itertools.zip_longest(items, items[1:]):
            gap, separator = self.text[item.end : following.start if following else end], ""
            if group.separator and (before := _BEFORE_SEPARATOR.match(gap)):
                found = gap.startswith(group.separator, before.end())
                separator = before[0] + group.separator if found else ""
            rest = _TO_LINE_END.match(gap, len(separator))
            beside = rest[0] if rest and (rest.end() < len(gap) or rest[0].strip()) else ""
            above = lead.lstrip()
            self.margins[item] = _Margins(lead.removesuffix(above), above, separator, beside)
            lead = gap[len(separator + beside) :]
        self.ends[group] = head, lead


def walk(item: Item) -> list[Item]:
    return [item, *(inner for child in item.children for inner in walk(child))]


class Grafter:
    def __init__(self, existing: Catalogue, donor: Catalogue, twin: Callable[[Item], Item]) -> None:
        """New items come from the `donor`. `twin` finds a row's wanted item in that."""
        self._existing, self._donor, self._twin = existing, donor, twin

    def write(self, row: Row) -> str:
        """Return the text of a row that has an existing item."""
        old, text = row.existing, self._existing.text
        assert old is not None
        edits = list(row.edits)
        if old.text is None:
            edits.append((*old.inside, self._group(row, old)))
        elif row.is_fresh and row.wanted and old.source is None:
            new = self._twin(row.wanted)
            edits.append((*old.inside, self._copy(self._donor.text[slice(*new.inside)], new, old)))
        return spliced(text, sorted(edits), old.start, old.end)

    def _group(self, group: Row, old: Item) -> str:
        existing = self._existing
        head, tail = existing.ends[old]
        if not old.children and group.rows and group.wanted:
            tail = tail or self._donor.ends[self._twin(group.wanted)][1]
        last = existing.margins[old.children[-1]] if old.children else None
        texts = [head]
        for index, row in enumerate(group.rows):
            margins, separator = self._margins(row, old, is_first=not index), ""
            if index + 1 < len(group.rows) or (last and last.separator):
                separator = margins.separator or old.separator
            elif margins.separator[:-1].strip():  # A comment stood before the comma.
                separator = margins.separator.removesuffix(old.separator)
            texts += (margins.space, margins.above, self._item(row, old), separator, margins.beside)
        if group.rows and texts[-1].strip() and not LINE_END.match(tail) and old.separator:
            tail = existing.newline + tail  # The comment would take in the closing bracket.
        return "".join(texts) + tail

    def _item(self, row: Row, group: Item) -> str:
        if row.existing is not None:
            return self.write(row)
        assert row.wanted is not None
        new = self._twin(row.wanted)
        return self._copy(self._donor.text[new.start : new.end], new, *group.children[-1:])

    def _margins(self, row: Row, old: Item, *, is_first: bool) -> _Margins:
        existing, own = self._existing, row.existing or row.replaces
        new = self._twin(row.wanted) if row.wanted else None
        if own and not (own is old.children[0] and not is_first):
            margins = existing.margins[own]
        else:
            margins = existing.margins[own] if own else _Margins("", "", "", "")
            margins = replace(margins, space=self._space(new, old))
        if is_first and old.children:
            margins = replace(margins, space=existing.margins[old.children[0]].space)
        elif is_first and not existing.text[: old.inside[0]] and not existing.ends[old][0]:
            margins = replace(margins, space="")
        if new and (not own or row.takes_comments):
            given = self._donor.margins[new]
            has_lines = LINE_END.search(self._space(new, old))
            if has_lines and not (not own and self._is_repeated(given.above, old)):
                above = self._copy(given.above, new, *old.children[-1:])
                margins = replace(margins, above=above, beside=given.beside)
        if old.is_indented and old.children and "\n" in margins.space and not margins.above:
            # The space may have been that of a comment, which can start in any column.
            space = margins.space.rstrip(" \t") + existing.indent(old.children[0])
            margins = replace(margins, space=space)
        return margins

    def _is_repeated(self, comments: str, group: Item) -> bool:
        """Whether these are the comments at the top of the existing group, which stay there."""
        return bool(comments.strip()) and comments.strip() in self._existing.ends[group][0]

    def _space(self, new: Item | None, old: Item) -> str:
        """Return the whitespace for an item that is not the first, in the existing layout."""
        existing, given = self._existing, self._donor.margins[new].space if new else ""
        if not old.children:
            has_head = existing.ends[old][0] or not old.separator
            usual = existing.newline + given if has_head and not LINE_END.search(given) else given
            return LINE_END.sub(existing.newline, usual)
        usual = existing.margins[old.children[-1]].space
        if not LINE_END.search(usual) and (old.separator or len(old.children) > 1):
            return usual or (" " if len(old.children) == 1 and given else "")
        usual = usual if len(old.children) > 1 else ""  # The first item's follows the head.
        line_ends = len(LINE_END.findall(given)) or len(LINE_END.findall(usual)) or 1
        return existing.newline * line_ends + existing.indent(old.children[-1])

    def _copy(self, text: str, new: Item, sibling: Item | None = None) -> str:
        """Give a text of the donor the existing line ends, and where it is safe, its indent."""
        lines = LINE_END.split(text)
        if len(lines) > 1 and sibling and new in self._indentable:
            old_indent, indent = self._donor.indent(new), self._existing.indent(sibling)
            for at, line in enumerate(lines):
                if at and line.startswith(old_indent) and (line or at + 1 == len(lines)):
                    lines[at] = indent + line.removeprefix(old_indent)
        return self._existing.newline.join(lines)

    @functools.cached_property
    def _indentable(self) -> set[Item]:
        """In XML, the indent inside a value may be a part of it."""
        groups = (item for item in walk(self._donor.root) if item.is_indented or item.separator)
        return {child for group in groups for child in group.children}
