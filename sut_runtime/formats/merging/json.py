"""Merges JSON catalogues, by the path of keys to each string.

A JSON file has no place for a source beside its translation. So the source is translated with its
finished strings left blank, and then what the existing catalogue lacks is copied into that.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sut_runtime.formats.document import FormatError
from sut_runtime.formats.merging.merge import Merge, edited, space_before
from sut_runtime.segmentation.mapped import Edit

_MAX_DEPTH = 150
# Comments, commas and colons match too, but not as the group `token`.
_TOKEN = re.compile(
    r'//[^\r\n]*+|/\*.*?\*/|(?P<token>"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[\w.+-]++)', re.DOTALL
)
_LINE_COMMENT = re.compile(r"[ \t]*+(,?)[ \t]*+//[^\r\n]*+")
# These are never left blank. An id tells which message is which, and one plural form of the
# source may be needed to write another of the target.
_ALWAYS_READ = re.compile(r"id|(?:.*_)?(?:zero|one|two|few|many|other)", re.DOTALL)
_NO_TRANSLATION = ('""', "null")


@dataclass
class _Value:
    token: str  # the whole of a string or a number, or the opening bracket of a container
    start: int
    end: int
    key: str | None = None  # None in a list
    member_start: int = 0  # where its key starts, or in a list the value itself
    children: list["_Value"] = field(default_factory=list)

    @property
    def is_container(self) -> bool:
        return self.token in ("{", "[")

    def string(self, key: str) -> str | None:
        """Return the string that this object has under a key, if it has one."""
        found = (c.token for c in self.children if c.key == key and c.token.startswith('"'))
        return next((str(json.loads(token)) for token in found), None)


def merge(source: str, existing: str) -> Merge:
    old = _parse(existing)
    blanks = [
        (value.start, value.end, '""')
        for value, kept in _pairs(_parse(source), old)
        if value.token.startswith('"')
        and kept.token not in _NO_TRANSLATION
        and not _ALWAYS_READ.fullmatch(value.key or "")
    ]

    def finish(translation: str) -> str:
        edits: list[Edit] = []
        for value, kept in _pairs(_parse(translation), old):
            if kept.token in _NO_TRANSLATION and value.token not in _NO_TRANSLATION:
                edits.append((kept.start, kept.end, translation[value.start : value.end]))
            elif kept.is_container:
                edits += _insertions(value, kept, translation, existing)
        return edited(existing, edits)

    return Merge(edited(source, blanks), finish, language=old.string("@@locale"))


def _parse(text: str) -> _Value:
    """Parse text that is known to be valid JSON, perhaps with comments and trailing commas."""
    tokens = (match for match in _TOKEN.finditer(text) if match["token"])

    def read(first: re.Match[str], depth: int) -> _Value:
        if depth > _MAX_DEPTH:
            raise FormatError(f"the JSON is nested over {_MAX_DEPTH} deep")
        value = _Value(first[0], *first.span())
        if value.is_container:
            while (match := next(tokens))[0] not in ("}", "]"):
                is_key = value.token == "{"
                child = read(next(tokens) if is_key else match, depth + 1)
                child.key = json.loads(match[0]) if is_key else None
                child.member_start = match.start()
                value.children.append(child)
            value.end = match.end()
        return value

    return read(next(tokens), 0)


def _pairs(new: _Value, old: _Value, path: str = "") -> Iterator[tuple[_Value, _Value]]:
    """Pair each value of the source with the existing catalogue's, where that has one."""
    if old.token in _NO_TRANSLATION:
        yield new, old
        return
    if (new.is_container or old.is_container) and new.token != old.token:
        raise FormatError(f"{path or 'the top level'} is another kind of value in the source")
    yield new, old
    for index, (child, kept) in enumerate(_matched(new, old, path)):
        if kept is not None:
            name = index if child.key is None else child.key[:40]
            yield from _pairs(child, kept, f"{path}[{name!r}]")


def _matched(new: _Value, old: _Value, path: str = "") -> list[tuple[_Value, _Value | None]]:
    """Members match by key. A list's items match by "id" if all have one, or else by position."""
    if not old.children or new.token == "{":
        by_key = {child.key: child for child in old.children}
        return [(child, by_key.get(child.key)) for child in new.children]
    by_id = {child.string("id"): child for child in old.children}
    if None not in by_id and all(child.string("id") is not None for child in new.children):
        return [(child, by_id.get(child.string("id"))) for child in new.children]
    if len(new.children) != len(old.children):
        raise FormatError(
            f"the list {path or 'at the top level'} has {len(old.children)} items, and the "
            f"source's has {len(new.children)}, so there is no telling which are new"
        )
    return list(zip(new.children, old.children, strict=True))


def _insertions(new: _Value, old: _Value, translation: str, existing: str) -> Iterator[Edit]:
    """Insert each missing member after the one that it follows in the source."""
    if not old.children:
        inside = existing[old.start + 1 : old.end - 1]
        if new.children:
            members = translation[new.start + 1 : new.end - 1]
            yield (old.start + 1, old.end - 1, inside + members if inside.strip() else members)
        return
    space = space_before(existing, old.children[-1].member_start)
    missing: dict[int | None, list[str]] = {}  # by the end of the member that they go after
    after = None
    for child, kept in _matched(new, old):
        if kept is not None:
            after = kept.end
        else:
            missing.setdefault(after, []).append(translation[child.member_start : child.end])
    for after, texts in missing.items():
        members = f",{space}".join(texts)
        if after is None:
            first = old.children[0].member_start
            yield (first, first, f"{members},{space}")
        elif (comment := _LINE_COMMENT.match(existing, after)) and "\n" in space:
            # A comment at the end of a line stays with its own member.
            comma = "" if comment[1] else ","
            yield (after, comment.end(), f"{comma}{comment[0]}{space}{members}{comment[1]}")
        else:
            yield (after, after, f",{space}{members}")
