"""Finds a page's tags, comments and text, just as a browser's tokenizer does.

A translation is safe only if what we take for text is text to a browser too. `html.parser` differs
from browsers and between Python releases, and parsers that do not differ give no offsets. Where a
page could be read in two ways, tokenizing stops, and the rest is copied untranslated.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import regex

from sut_runtime.budget import WorkBudget

_SPACE = r"\t\n\f\r "
_ATTRIBUTE = rf"""([^{_SPACE}/>][^{_SPACE}/>=]*+)
    (?: [{_SPACE}]*+ = [{_SPACE}]*+ ("[^"]*+" | '[^']*+' | (?!["'])[^{_SPACE}>]*+)
      | (?![{_SPACE}]*+=) )"""
_MAX_TAG_PARTS = 4000  # attributes and the spaces between them
_ATTRIBUTES = regex.compile(_ATTRIBUTE, regex.VERBOSE)
_OPENING = regex.compile(r"<[A-Za-z/!?]")
_TAG = regex.compile(
    rf"<(/?) ([A-Za-z][^{_SPACE}/>]*+) (?> [{_SPACE}]++ | /(?!>) | {_ATTRIBUTE} )"
    rf"{{0,{_MAX_TAG_PARTS}}}+ (?P<end>/?>)",
    regex.VERBOSE,
)
_COMMENT = regex.compile(r"<!--(?:-?>|.*?--!?>)|<(?!!--|/?[A-Za-z])[!/?][^>]*+>", regex.DOTALL)
_INSTRUCTION = regex.compile(r"<\?(?:(?!<\?).){0,2000}?\?>", regex.DOTALL)
_SCRIPT_SIGNS = regex.compile(
    rf"<!(?=--)|-->|</?script[{_SPACE}/>]", regex.IGNORECASE | regex.ASCII
)

# Up to its own end tag, such an element holds no markup.
_RAW_TEXT = ("script", "style", "title", "textarea", "xmp", "iframe", "noembed", "noframes")
_END_TAGS = {
    name: regex.compile(rf"</{name}[{_SPACE}/>]", regex.IGNORECASE | regex.ASCII)
    for name in (*_RAW_TEXT, "noscript")
}
_RAW_START = regex.compile(rf"<(?:{'|'.join(_END_TAGS)}|plaintext|!\[CDATA)", regex.IGNORECASE)
# Inside these, a browser may read a raw text element as ordinary markup.
_UNSURE = ("svg", "math", "select", "frameset")


@dataclass(frozen=True, slots=True)
class Token:
    kind: Literal["text", "open", "close", "self-closed", "comment", "instruction"]
    start: int
    end: int
    tag: str = ""


def tokenize(source: str, budget: WorkBudget) -> Iterator[Token]:
    """Yield tokens with no gaps. Stop early at markup that never ends or has two readings."""
    at, in_noscript = 0, False
    unsure = dict.fromkeys(_UNSURE, 0)  # how many of each are open
    endless: set[str] = set()  # raw text elements with no end tag from here on
    while at < len(source):
        if (token := _next_token(source, at)) is None:
            return
        tokens, in_doubt = [token], any(unsure.values())
        if token.tag == "plaintext" and token.kind != "close":
            return
        is_start = token.kind != "close" and not (in_doubt and token.kind == "self-closed")
        if token.tag in _RAW_TEXT and is_start:
            end = None if token.tag in endless else _raw_text_end(source, token, budget)
            if end is not None:
                if in_doubt and not _stands_alone(source, token.end, end, budget):
                    return
                tokens = [Token("open", at, token.end, token.tag), Token("text", token.end, end)]
            elif token.kind == "open":
                return
            else:  # This is XHTML's <script/>. A browser reads the rest as raw text either way.
                endless.add(token.tag)
        elif in_doubt and source.startswith("<![CDATA[", at):
            end = source.find("]]>", at)
            if end < 0 or "<" in source[token.end : end]:
                return
            tokens = [Token("comment", at, end + 3)]
        elif token.kind == "comment" and (code := _INSTRUCTION.match(source, at)):
            # PHP ends at ?>, and a browser at the first >.
            whole = _stands_alone(source, token.end, code.end(), budget)
            tokens = [Token("instruction", at, code.end() if whole else token.end)]
        # With scripts on, noscript is raw text: its end tag counts even inside other markup.
        if token.tag == "noscript":
            in_noscript = token.kind != "close"
        elif in_noscript and _END_TAGS["noscript"].search(source, at, tokens[-1].end):
            return
        if token.tag in unsure:
            change = (token.kind == "open") - (token.kind == "close")
            unsure[token.tag] = max(unsure[token.tag] + change, 0)
        yield from (each for each in tokens if each.start < each.end)
        at = tokens[-1].end


def attributes(source: str, token: Token) -> dict[str, str]:
    """Return a tag's attributes in lower case. Of two with one name, the first counts."""
    found = _ATTRIBUTES.findall(source, token.start + 1 + len(token.tag), token.end)
    return {name.lower(): value.strip("\"'").lower() for name, value in reversed(found)}


def attribute_values(source: str, token: Token) -> Iterator[tuple[str, int, int]]:
    """Yield each attribute's name in lower case, and the span of its value with any quotes."""
    for match in _ATTRIBUTES.finditer(source, token.start + 1 + len(token.tag), token.end):
        if match[2]:
            yield match[1].lower(), *match.span(2)


def _next_token(source: str, at: int) -> Token | None:
    opening = _OPENING.search(source, at)
    if opening is None or opening.start() > at:
        return Token("text", at, opening.start() if opening else len(source))
    if tag := _TAG.match(source, at):
        name = tag[2].lower() if tag[2].isascii() else tag[2]  # The Kelvin sign must not become k.
        if tag[1]:
            return Token("close", at, tag.end(), name)
        return Token("self-closed" if tag["end"] == "/>" else "open", at, tag.end(), name)
    comment = _COMMENT.match(source, at)
    return Token("comment", at, comment.end()) if comment else None


def _stands_alone(source: str, start: int, end: int, budget: WorkBudget) -> bool:
    """Whether this stretch, read as markup, would leave nothing open at its end."""
    stretch = source[start:end]
    if stretch.startswith("<![CDATA[", len(stretch) - len(stretch.lstrip())):
        return stretch.count("<") == 1 and "]]>" in stretch
    at = 0
    while at < len(stretch) and (token := _next_token(stretch, at)):
        budget.spend(0)
        at = token.end
    return at == len(stretch) and not _RAW_START.search(stretch)


def _raw_text_end(source: str, opening: Token, budget: WorkBudget) -> int | None:
    if opening.tag != "script":
        found = _END_TAGS[opening.tag].search(source, opening.end)
        return found.start() if found else None
    # Inside <!-- and -->, a <script> hides the next </script>.
    commented = nested = False
    for sign in _SCRIPT_SIGNS.finditer(source, opening.end):
        budget.spend(0)
        if sign[0].startswith("</") and not nested:
            return sign.start()
        if sign[0] in ("<!", "-->"):
            commented = sign[0] == "<!"
            nested = nested and commented
        else:
            nested = commented and not sign[0].startswith("</")
    return None
