"""HTML as flows of visible text, one for each block, with the inline tags as marks.

The parser only says where the tags are. Whatever is not translated is copied from the source, so
no attribute, quote or entity is ever rewritten.
"""

import html
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Literal

from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.marks import Mark
from sut_runtime.documents.protect import ORNAMENT, PLACEHOLDER


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_CODE = _names("code kbd samp var tt math sup")
_INLINE = _CODE | _names(
    "a abbr b bdi bdo big cite data del dfn em font i img input ins mark q s small span strike "
    "strong sub svg time u wbr"
)
_PICTURES = _names("img input svg")
_LEFT_ALONE = _CODE | _PICTURES | _names("script style pre textarea xmp iframe noembed noframes")
_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_ENDED_BY_SIBLING = _names("p li dt dd tr td th option")
_INSTRUCTION = re.compile(r"<\?(?:.{0,2000}?\?>|[^>]*+>)", re.DOTALL)
_SPACE_OR_ENTITY = re.compile(r"[ \t\r\n\f]+|&(?:#\d{1,7}(?!\d)|#[xX][0-9a-fA-F]{1,6}|\w{1,31});?")


@dataclass(frozen=True)
class Flow:
    text: Mapped
    marks: list[Mark]


@dataclass(slots=True)
class _Event:
    kind: Literal["text", "open", "close", "void"]
    start: int
    tag: str = ""  # none for text, comments and declarations
    left_alone: bool = False
    end: int = 0


def read_html(source: str) -> tuple[Iterator[Flow], int]:
    """The flows, and where parsing stopped: short of the end if a tag or comment is never ended."""
    parser = _Parser(source)
    blocks = itertools.groupby(_fold(parser.events), key=_is_inline)
    flows = (flow for inline, events in blocks if inline for flow in _flows(source, list(events)))
    return flows, parser.offset_reached()


class _Parser(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.events: list[_Event] = []
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]
        # Entities are hidden, to be decoded later with their offsets. The parser is never closed,
        # since closing it on unfinished markup takes quadratic time in some Python releases.
        self.feed(source.replace("&", "+"))
        starts = [event.start for event in self.events] + [self.offset_reached()]
        for event, end in zip(self.events, starts[1:], strict=True):
            event.end = end

    def offset_reached(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: (value or "").lower() for name, value in reversed(attrs)}
        refused = (
            values.get("translate") == "no" or "notranslate" in values.get("class", "").split()
        )
        kind: Literal["void", "open"] = "void" if tag in _VOID else "open"
        self.events.append(_Event(kind, self.offset_reached(), tag, refused or tag in _LEFT_ALONE))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.events.append(_Event("void", self.offset_reached(), tag, tag in _PICTURES))

    def handle_endtag(self, tag: str) -> None:
        self.events.append(_Event("close", self.offset_reached(), tag))

    def handle_data(self, data: str) -> None:
        self.events.append(_Event("text", self.offset_reached()))

    def handle_comment(self, data: str) -> None:
        self.events.append(_Event("void", self.offset_reached()))

    handle_decl = unknown_decl = handle_comment  # type: ignore[assignment]

    def parse_pi(self, i: int) -> int:
        """Up to ?>, and standing for a word, since it is most likely PHP that prints one."""
        found = _INSTRUCTION.match(self.rawdata, i)
        if found:
            self.events.append(_Event("void", self.offset_reached(), left_alone=True))
        return found.end() if found else -1

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # as browsers do; the base class may raise


def _fold(events: list[_Event]) -> Iterator[_Event]:
    """Each element that is left alone becomes one void event."""
    outside: dict[str, int] = {}  # how many of each tag are open
    inside: dict[str, int] = {}
    folded = None
    for event in events:
        if folded is not None:
            parent_ends = not inside.get(event.tag) and outside.get(event.tag)
            sibling = event.tag == folded.tag and event.tag in _ENDED_BY_SIBLING
            nested = any(inside.get(tag) for tag in ("ul", "ol", "dl", "table"))
            ended = parent_ends if event.kind == "close" else sibling and not nested
            if not ended:
                _count(inside, event)
                folded.end = event.end
            if ended or not inside[folded.tag]:
                yield folded
                folded = None
            if not ended:
                continue
        if event.left_alone and event.kind == "open":
            folded, inside = _Event("void", event.start, event.tag, True, event.end), {event.tag: 1}
        else:
            _count(outside, event)
            yield event
    if folded is not None:
        yield folded


def _count(open_tags: dict[str, int], event: _Event) -> None:
    change = (event.kind == "open") - (event.kind == "close")
    open_tags[event.tag] = max(0, open_tags.get(event.tag, 0) + change)


def _is_inline(event: _Event) -> bool:
    return not event.tag or event.tag in _INLINE


def _flows(source: str, events: list[_Event]) -> Iterator[Flow]:
    """One flow, but for elements that a page lays out side by side.

    Those are links with no words between them, and an element whose capital touches the last one.
    """
    in_link, menu, links, cuts = False, True, [], {0, len(events)}
    for index, event in enumerate(events):
        if event.tag == "a":
            in_link = event.kind == "open"
            links += [index] if in_link else []
        elif event.kind == "text" and not in_link:
            menu = menu and not any(map(str.isalpha, _visible(source, event).text))
    cuts.update(at for at, letter in _joints(source, events).items() if letter.isupper())
    for first, last in itertools.pairwise(sorted(cuts.union(links if menu else ()))):
        yield _flow(source, events[first:last])


def _joints(source: str, events: list[_Event]) -> dict[int, str]:
    """Where an element opens just as one closes, between two letters: its index and the second."""
    joints, joint, after_letter = {}, None, False
    for index, event in enumerate(events):
        if event.kind == "open" and index and events[index - 1].kind == "close":
            joint = index
        elif event.kind == "text":
            if joint and after_letter and source[event.start].isalpha():
                joints[joint] = source[event.start]
            joint, after_letter = None, source[event.end - 1].isalnum()
    return joints


def _flow(source: str, events: list[_Event]) -> Flow:
    parts, marks = [], []
    unclosed: list[tuple[str, Mark]] = []
    joints = _joints(source, events)
    for index, event in enumerate(events):
        if index in joints:  # <del>old</del><ins>new</ins> is two words
            parts.append(Mapped(" ", [event.start], [event.start]))
        if event.kind == "text":
            parts.append(_visible(source, event))
        elif event.left_alone:
            marker = ORNAMENT if event.tag in _PICTURES else PLACEHOLDER
            parts.append(Mapped(marker, [event.start], [event.end]))
        else:
            marks.append(mark := Mark(event.start, event.end))
            if event.kind == "void":
                mark.pair_with(mark)
            elif event.kind == "open":
                unclosed.append((event.tag, mark))
            elif unclosed and unclosed[-1][0] == event.tag:
                mark.pair_with(unclosed.pop()[1])
    return Flow(Mapped.joined(parts), marks)


def _visible(source: str, event: _Event) -> Mapped:
    def decoded(match: re.Match[str]) -> str:
        text = html.unescape(match[0])
        if text == match[0] and text[0] == "&":
            return text
        return (
            " " if text and not text.strip(" \t\r\n\f") else text if len(text) == 1 else PLACEHOLDER
        )

    return Mapped.of(source[event.start : event.end], event.start).sub(_SPACE_OR_ENTITY, decoded)
