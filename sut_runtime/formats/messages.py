"""A program's messages: ICU plurals and selects, and the singular forms of messages with a count.

"I have {n, plural, one {# dog} other {# dogs}}." cannot be translated in pieces. It is rewritten as
"{n, plural, one {I have # dog.} other {I have # dogs.}}", which means the same.
"""

import itertools
import math
import re
from dataclasses import dataclass, replace

import regex

from sut_runtime.documents.protect import COUNT, COUNT_PLACEHOLDER, ONE, PLACEHOLDER
from sut_runtime.formats.document import REFERENCE, Document, Markup

# A model's own braces or angle brackets would be read as a placeholder or a tag. Gettext gives
# two control characters a meaning.
ESCAPES = str.maketrans("{}<>", "()‹›", "\0\x04")

SELECTOR = re.compile(
    r"\{\s*+([\w.]++)\s*+,\s*+(plural|selectordinal|select)\s*+,\s*+(offset:\s*+\d++\s*+)?"
)
_KEY = re.compile(r"\s*+([^\s{}]++)\s*+\{")
_END = re.compile(r"\s*+\}")
_PART = re.compile(
    r"(?P<apostrophe>'')|(?P<quoted>'[{}](?:[^']|''){0,200}+'|'#')|(?P<count>#)"
    r"|(?P<text>\{(?:[^{}]|\{[^{}]*+\})*+\}|[^{}#']++|')"
)
_SENTENCE_END = re.compile(r"((?<=[.?!])\s++(?![a-z])|(?<!\s)[^\S\n]*+\n\s*+)")
_ELISION = regex.compile(r"(?<=\p{L})'(?=[{}#])")
_BETWEEN_REFERENCES = re.compile("(\ud800[0-9]+\ud801)|[^\ud800]+")
_MAX_DEPTH, _MAX_VARIANTS = 8, 32


@dataclass(frozen=True)
class _Count:
    """A # inside a plural."""

    name: str
    singular: bool


@dataclass(frozen=True)
class _Selector:
    name: str
    kind: str
    head: str  # as far as its first key
    has_offset: bool
    branches: list[tuple[str, str, list["_Part"]]]  # the key, the same as written, the message
    end: str


_Part = str | _Count | _Selector


class _NotAMessageError(Exception):
    pass


def prepare(document: Document, text: str, *, singular: bool = False) -> str:
    """A unit's text, with whole sentences in the branches of its ICU selectors."""
    if (prepared := with_whole_sentences(document, text, singular=singular)) is not None:
        return prepared
    start = REFERENCE.sub("", text)[:40]
    message = f"the ICU message {start!a} is malformed, so it is untranslated"
    document.warnings.setdefault("untranslated", message)
    return _BETWEEN_REFERENCES.sub(lambda match: match[1] or document.literal(match[0]), text)


def with_whole_sentences(document: Document, text: str, *, singular: bool = False) -> str | None:
    """None if it has a selector, and is malformed."""
    if not SELECTOR.search(text):
        return _as_singular(document, text) if singular else text
    try:
        parts, end = _Parser(document, text).message(0, None, 0)
    except _NotAMessageError:
        return None
    return _Printer(document).message(parts, None, singular) if end == len(text) else None


def without_elisions(source: str, translation: str) -> str:
    """To ICU, the apostrophe of l'{name} would start a quotation and hide the placeholder."""
    return translation if _ELISION.search(source) else _ELISION.sub("’", translation)


def _as_singular(document: Document, text: str) -> str:
    return COUNT_PLACEHOLDER.sub(lambda match: document.literal(match[0], ONE), text, count=1)


class _Parser:
    def __init__(self, document: Document, text: str) -> None:
        self._document, self._text = document, text

    def message(self, at: int, count: _Count | None, depth: int) -> tuple[list[_Part], int]:
        parts: list[_Part] = []
        while at < len(self._text) and self._text[at] != "}":
            if head := SELECTOR.match(self._text, at):
                selector, at = self._selector(head, count, depth + 1)
                parts.append(selector)
                continue
            if (match := _PART.match(self._text, at)) is None:
                raise _NotAMessageError
            at = match.end()
            if match["count"]:  # outside a plural it is only a sign, but it may be moved into one
                parts.append(count or _Count("", False))
            elif match["text"]:
                parts.append(match[0])
            else:
                parts.append(
                    self._document.literal(match[0], PLACEHOLDER if match["quoted"] else "'")
                )
        return parts, at

    def _selector(
        self, head: re.Match[str], count: _Count | None, depth: int
    ) -> tuple[_Selector, int]:
        name, kind, at, branches = head[1], head[2], head.end(), []
        while depth <= _MAX_DEPTH and (key := _KEY.match(self._text, at)):
            own = count if kind == "select" else _Count(name, _is_singular(kind, key[1]))
            parts, at = self.message(key.end(), own, depth)
            branches.append((key[1], key[0], parts))
            at += 1
        if not branches or (end := _END.match(self._text, at)) is None or at > len(self._text):
            raise _NotAMessageError
        return _Selector(name, kind, head[0], bool(head[3]), branches, end[0]), end.end()


class _Printer:
    def __init__(self, document: Document) -> None:
        self._document = document

    def message(self, parts: list[_Part], plural: str | None, singular: bool) -> str:
        """`plural` names the argument that # stands for here."""
        return "".join(
            self._sentence(sentence, plural, singular) for sentence in _sentences(_merged(parts))
        )

    def _sentence(self, parts: list[_Part], plural: str | None, singular: bool) -> str:
        first = next((at for at, part in enumerate(parts) if isinstance(part, _Selector)), None)
        if first is None or len(parts) == 1 or not self._can_move(parts):
            return "".join(self._part(part, plural, singular) for part in parts)
        selector, before, after = parts[first], parts[:first], parts[first + 1 :]
        assert isinstance(selector, _Selector)
        branches = [(key, head, [*before, *own, *after]) for key, head, own in selector.branches]
        return self._part(replace(selector, branches=branches), plural, singular)

    def _can_move(self, parts: list[_Part]) -> bool:
        """Inline elements have ids, which may not be repeated. Nor can an offset be renamed."""
        texts = (part for part in parts if isinstance(part, str))
        pieces = (piece for text in texts for piece in self._document.pieces(text))
        if any(isinstance(piece, Markup) and not piece.is_text for piece in pieces):
            return False
        selectors = [part for part in parts if isinstance(part, _Selector)]
        counts = len(selectors) + sum(isinstance(part, _Count) for part in parts)
        with_offset = counts > 1 and any(selector.has_offset for selector in selectors)
        return not with_offset and _variants(parts) <= _MAX_VARIANTS

    def _part(self, part: _Part, plural: str | None, singular: bool) -> str:
        literal = self._document.literal
        if isinstance(part, str):
            return _as_singular(self._document, part) if singular else part
        if isinstance(part, _Count):
            if not part.name:
                return literal("'#'" if plural else "#")
            written = "#" if part.name == plural else f"{{{part.name}, number}}"
            return literal(written, ONE if part.singular else COUNT)
        texts = [self._syntax(part.head)]
        for key, written, parts in part.branches:
            own = singular if part.kind == "select" else _is_singular(part.kind, key)
            inner = self.message(parts, plural if part.kind == "select" else part.name, own)
            texts += (self._syntax(written), inner, self._syntax("}"))
        return "".join(texts) + self._syntax(part.end)

    def _syntax(self, text: str) -> str:
        pieces = self._document.pieces(text)
        return "".join(
            self._document.literal(p if isinstance(p, str) else " ", "\n") for p in pieces
        )


def _is_singular(kind: str, key: str) -> bool:
    return kind == "plural" and key in ("one", "=1")


def _merged(parts: list[_Part]) -> list[_Part]:
    merged: list[_Part] = []
    for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
        own = list(group)
        merged += ["".join(map(str, own))] if is_text else own
    return merged


def _sentences(parts: list[_Part]) -> list[list[_Part]]:
    """The whitespace between two is a list of its own."""
    sentences: list[list[_Part]] = [[]]
    for part in parts:
        first, *rest = _SENTENCE_END.split(part) if isinstance(part, str) else [part]
        sentences[-1] += [first] if first else []
        sentences += [[text] if text else [] for text in rest]
    return sentences


def _variants(parts: list[_Part]) -> int:
    """A selector counts as two at least, which also bounds how many are moved into each other."""
    selectors = (part for part in parts if isinstance(part, _Selector))
    counts = (max(2, sum(_variants(branch[2]) for branch in one.branches)) for one in selectors)
    return math.prod(itertools.islice(counts, _MAX_VARIANTS + 1))
