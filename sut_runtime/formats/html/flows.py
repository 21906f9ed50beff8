"""Reads HTML as flows of visible text, one for each block, with the inline tags as marks.

Markup is copied from the source in whole tokens, except for the values of a few attributes. Only
< and & can start markup. They are escaped wherever text gets new neighbours, so a translation has
no markup that its source did not have.
"""

import html
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sut_runtime.budget import WorkBudget, parsing_budget
from sut_runtime.formats.html.tokens import Token, attribute_values, attributes, tokenize
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.mapped import Edit, Mapped
from sut_runtime.segmentation.marks import Mark
from sut_runtime.segmentation.protect import ORNAMENT, PLACEHOLDER


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


CODE_TAGS = _names("code kbd samp var tt math sup")
INLINE_TAGS = CODE_TAGS | _names(
    "a abbr b bdi bdo big cite data del dfn em font i img input ins mark q s small span strike "
    "strong sub svg time u wbr"
)
_PICTURES = _names("img input svg")
_LEFT_ALONE = (
    CODE_TAGS | _PICTURES | _names("script style pre textarea xmp iframe noembed noframes")
)
_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_ENDED_BY_SIBLING = _names("p li dt dd tr td th option")
_ATTRIBUTES = _names("alt title placeholder lang xml:lang dir")
_NAMES_A_STYLE = _names("link style")  # Their title names a style sheet, so it must not change.
_ENTITY = r"&(?:#[0-9]{1,7}(?![0-9])|#[xX][0-9a-fA-F]{1,6}|\w{1,31});?"
_SPACE_OR_ENTITY = re.compile(rf"[ \t\r\n\f]+|{_ENTITY}")
_SPECIAL = re.compile(rf"{_ENTITY}|[<&]")
_MARKUP = re.compile("<[A-Za-z/!?]")
_OPEN_END = re.compile(r"<\Z|&[#\w]*+\Z")
_LONGEST_ENTITY = 34

ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Attribute(NamedTuple):
    """An attribute whose value is text for people, or names a language or a direction."""

    name: str
    start: int  # of the value, with its quotes
    end: int


class Page(NamedTuple):
    flows: Iterator[Flow]
    attributes: list[Attribute]
    undirected: list[Token]  # the start tags of outermost blocks and of <pre> that have no `dir`
    parsed: int  # where reading stopped, which is early if a tag or comment never ends


@dataclass(slots=True)
class _Event:
    """A token, or a whole element that is left untranslated, with what the flows need of it."""

    kind: Literal["text", "open", "close", "void"]
    start: int
    end: int
    tag: str = ""  # empty for text, comments and declarations
    left_alone: bool = False
    fixed: bool = False  # It ends a flow, and so is never moved.
    attributes: Sequence[Attribute] = ()
    has_direction: bool = False


def read_html(source: str, budget: WorkBudget | None = None) -> Page:
    """Parse a page. Its flows are built only as they are read, but the budget is spent here."""
    budget = budget or parsing_budget(len(source))
    tokens = []
    for token in tokenize(source, budget):
        tokens.append(event := _event(source, token))
        budget.spend(1 + len(event.attributes))
    events = list(_fold(source, tokens))
    budget.spend_on_text(sum(event.end - event.start for event in events if event.kind == "text"))
    blocks = itertools.groupby(events, key=_is_inline)
    flows = (flow for inline, events in blocks if inline for flow in _flows(source, list(events)))
    found = [attribute for event in events for attribute in event.attributes]
    return Page(flows, found, list(_undirected(events)), tokens[-1].end if tokens else 0)


def escape_end(copied: str) -> str:
    """Escape a < or & at the end of copied text, which a translation after it could complete."""
    head, tail = copied[:-_LONGEST_ENTITY], copied[-_LONGEST_ENTITY:]
    return head + _OPEN_END.sub(lambda match: _escaped(match[0]), tail)


def _escaped(text: str) -> str:
    return html.escape(html.unescape(text), quote=False)


def _event(source: str, token: Token) -> _Event:
    tag, span = token.tag, (token.start, token.end)
    if token.kind == "text" or token.kind == "close":
        return _Event(token.kind, *span, tag)
    if not tag:  # An instruction counts as a word, since it is most likely PHP that prints one.
        return _Event("void", *span, tag, token.kind == "instruction")
    values = attributes(source, token)
    refused = values.get("translate") == "no" or "notranslate" in values.get("class", "").split()
    if token.kind == "self-closed":
        event = _Event("void", *span, tag, tag in _PICTURES)
    else:
        kind: Literal["void", "open"] = "void" if tag in _VOID else "open"
        event = _Event(kind, *span, tag, refused or tag in _LEFT_ALONE)
    if not (refused or tag in _NAMES_A_STYLE or _ATTRIBUTES.isdisjoint(values)):
        found = map(Attribute._make, attribute_values(source, token))
        # On code or a few words, such as a phone number, dir="ltr" is right in any language.
        stays = values.get("dir") == "ltr" and (tag in INLINE_TAGS or tag in _LEFT_ALONE)
        wanted = _ATTRIBUTES - {"dir"} if stays else _ATTRIBUTES
        event.attributes = [attribute for attribute in found if attribute.name in wanted]
    event.has_direction = "dir" in values
    return event


def _undirected(events: list[_Event]) -> Iterator[Token]:
    """Yield the tags that need a `dir`. A page has one outermost block, and a fragment many."""
    outermost, depth = "", 0
    for event in events:
        is_outermost = False
        if event.kind == "open" and event.tag not in INLINE_TAGS:
            is_sibling = event.tag == outermost and outermost in _ENDED_BY_SIBLING
            if is_outermost := not depth or outermost == "p" or is_sibling:
                outermost, depth = event.tag, 0
        if event.tag == outermost:
            depth = max(0, depth + (event.kind == "open") - (event.kind == "close"))
        is_code = event.tag == "pre" and event.kind == "void"
        if (is_outermost or is_code) and not event.has_direction:
            yield Token("open", event.start, event.end, event.tag)


def _fold(source: str, events: list[_Event]) -> Iterator[_Event]:
    """Fold each element that is left untranslated into one void event.

    It may move with its sentence only if that cannot change how it, or what follows it, is read:
    it has its own end tag, and no text that could be taken for markup.
    """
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
                if event.kind == "text" and _MARKUP.search(source, event.start, event.end):
                    folded.fixed = True
            if ended or not inside[folded.tag]:
                folded.fixed |= bool(ended)
                yield folded
                folded = None
            if not ended:
                continue
        if event.left_alone and event.kind == "open":
            folded, inside = replace(event, kind="void"), {event.tag: 1}
        else:
            _count(outside, event)
            yield event
    if folded is not None:
        folded.fixed = True
        yield folded


def _count(open_tags: dict[str, int], event: _Event) -> None:
    change = (event.kind == "open") - (event.kind == "close")
    open_tags[event.tag] = max(0, open_tags.get(event.tag, 0) + change)


def _is_inline(event: _Event) -> bool:
    return not event.fixed and (not event.tag or event.tag in INLINE_TAGS)


def _flows(source: str, events: list[_Event]) -> Iterator[Flow]:
    """Yield the events as one flow, unless they are elements that a page lays out side by side.

    Those are links with no words between them, or a capitalised element that touches the last one.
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
    """Find elements that open just as one closes, between letters. Give each one's first letter."""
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
    parts, marks, escapes = [], [], []
    unclosed: list[tuple[str, Mark]] = []
    joints = _joints(source, events)
    for index, event in enumerate(events):
        if index in joints:  # <del>old</del><ins>new</ins> is two words.
            parts.append(Mapped(" ", [event.start], [event.start]))
        if event.kind == "text":
            parts.append(_visible(source, event))
            escapes += _escapes(source, event)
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
    return Flow(Mapped.joined(parts), marks, escapes)


def _escapes(source: str, event: _Event) -> list[Edit]:
    edits = []
    for match in _SPECIAL.finditer(source, event.start, event.end):
        if html.unescape(match[0]) == match[0]:
            edits.append((match.start(), match.start() + 1, _escaped(match[0][0])))
        elif not match[0].endswith(";"):  # New text after it could make it another entity.
            edits.append((*match.span(), _escaped(match[0])))
    return edits


def _visible(source: str, event: _Event) -> Mapped:
    """Return text as a browser shows it, with its whitespace collapsed and its entities decoded."""

    def decoded(match: re.Match[str]) -> str:
        text = html.unescape(match[0])
        if text == match[0] and text[0] == "&":
            return text
        if text and not text.strip(" \t\r\n\f"):
            return " "
        return text if len(text) == 1 else PLACEHOLDER

    return Mapped.of(source[event.start : event.end], event.start).sub(_SPACE_OR_ENTITY, decoded)
