"""Rewrites the plurals and selects of ICU messages as whole sentences, in the target's forms.

"I have {n, plural, one {# dog} other {# dogs}}." cannot be translated in pieces. It is rewritten as
"{n, plural, one {I have # dog.} other {I have # dogs.}}", which means the same. For Russian it then
gets a `few` and a `many` branch, which are copies of `other` that are read with other numbers.
"""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sut_runtime.formats.document import Document, Markup
from sut_runtime.formats.messages import plurals
from sut_runtime.formats.messages.plurals import Count
from sut_runtime.segmentation.protect import PLACEHOLDER

SELECTOR = re.compile(
    r"\{\s*+([\w.]++)\s*+,\s*+(plural|selectordinal|select)\s*+,\s*+(?:offset:\s*+(\d{1,9})\s*+)?"
)
_KEY = re.compile(r"(\s*+)([^\s{}]++)(\s*+\{)")
_END = re.compile(r"\s*+\}")
_PART = re.compile(
    r"(?P<apostrophe>'')|(?P<quoted>'[{}](?:[^']|''){0,200}+'|'#')|(?P<count>#)"
    r"|\{\s*+(?P<argument>[\w.]++)\s*+(?:,\s*+number[^{}]*+)?\}"
    r"|\{(?:[^{}]|\{[^{}]*+\})*+\}|[^{}#']++|'"
)
_EXACT = re.compile(r"=(\d{1,9})")
SENTENCE_END = re.compile(r"((?<=[.?!])\s++(?![a-z])|(?<!\s)[^\S\n]*+\n\s*+)")
_MAX_DEPTH = 8
_MAX_VARIANTS = 36  # of one sentence; enough for two plurals in Arabic, which has six forms
_MAX_MOVED_CHARACTERS = 1000  # the longest sentence that is copied into each of its variants


class _Branch(NamedTuple):
    before: str  # the whitespace before its key
    key: str
    opening: str  # the text after its key, up to and including its brace
    parts: Sequence["_Part"]
    sample: float | None = None  # the number that a model reads for the count


@dataclass(frozen=True)
class _Selector:
    """A plural, selectordinal or select, which chooses a branch by the argument `name`."""

    name: str
    kind: str
    head: str  # the text from its opening brace to its first key
    offset: int
    branches: list[_Branch]
    end: str


_Part = str | Count | _Selector


class _NotAMessageError(Exception):
    """The text breaks ICU's syntax."""


def with_whole_sentences(document: Document, text: str) -> str | None:
    """Return a unit's text, with references for ICU's syntax. Return None if it is malformed."""
    if not SELECTOR.search(text):
        return text
    parts = _parse(document, text)
    return None if parts is None else _Printer(document).message(parts, None, {})


def is_well_formed(document: Document, text: str) -> bool:
    return _parse(document, text) is not None


def _parse(document: Document, text: str) -> list[_Part] | None:
    try:
        parts, end = _Parser(document, text).message(0, "", 0)
    except _NotAMessageError:
        return None
    return parts if end == len(text) else None


class _Parser:
    def __init__(self, document: Document, text: str) -> None:
        self._document, self._text = document, text
        self._counted = {head[1] for head in SELECTOR.finditer(text) if head[2] != "select"}

    def message(self, at: int, plural: str, depth: int) -> tuple[list[_Part], int]:
        """Parse up to a closing brace. `plural` names the argument that # stands for, if any."""
        parts: list[_Part] = []
        while at < len(self._text) and self._text[at] != "}":
            self._document.budget.spend(0.5)
            if head := SELECTOR.match(self._text, at):
                selector, at = self._selector(head, plural, depth + 1)
                parts.append(selector)
                continue
            if (match := _PART.match(self._text, at)) is None:
                raise _NotAMessageError
            at = match.end()
            if match["count"]:  # Outside a plural # is only text, but it may be moved into one.
                parts.append(Count("#", plural))
            elif match["argument"] in self._counted:
                parts.append(Count(match[0], match["argument"]))
            elif match["quoted"] or match["apostrophe"]:
                reads = PLACEHOLDER if match["quoted"] else "'"
                parts.append(self._document.literal(match[0], reads))
            else:
                parts.append(match[0])
        return _merged(parts), at

    def _selector(self, head: re.Match[str], plural: str, depth: int) -> tuple[_Selector, int]:
        name, kind, at, branches = head[1], head[2], head.end(), []
        while depth <= _MAX_DEPTH and (key := _KEY.match(self._text, at)):
            self._document.budget.spend()
            parts, at = self.message(key.end(), plural if kind == "select" else name, depth)
            branches.append(_Branch(key[1], key[2], key[3], parts))
            at += 1
        if not branches or (end := _END.match(self._text, at)) is None or at > len(self._text):
            raise _NotAMessageError
        return _Selector(name, kind, head[0], int(head[3] or 0), branches, end[0]), end.end()


class _Printer:
    """Writes a parsed message as the text of a unit.

    In its methods, `plural` names the argument that # stands for, and `samples` has the number that
    the model reads for each argument.
    """

    def __init__(self, document: Document) -> None:
        self._document = document

    def message(
        self, parts: Sequence[_Part], plural: str | None, samples: Mapping[str, float | None]
    ) -> str:
        sentences = map(self._with_words_inside, _sentences(_merged(parts)))
        moved = itertools.chain.from_iterable(sentences)
        return "".join(self._part(part, plural, samples) for part in moved)

    def _with_words_inside(self, parts: list[_Part]) -> list[_Part]:
        """Move the rest of a sentence into each branch of its first selector."""
        first = next((at for at, part in enumerate(parts) if isinstance(part, _Selector)), None)
        if first is None or len(parts) == 1 or not self._can_move(parts):
            return parts
        selector, before, after = parts[first], parts[:first], parts[first + 1 :]
        assert isinstance(selector, _Selector)
        filled = [b._replace(parts=_merged([*before, *b.parts, *after])) for b in selector.branches]
        return [replace(selector, branches=filled)]

    def _can_move(self, parts: list[_Part]) -> bool:
        """Whether the words can go into the branches. A # with an offset must stay in place."""
        selectors = [part for part in parts if isinstance(part, _Selector)]
        signs = sum(isinstance(part, Count) and part.written == "#" for part in parts)
        if len(selectors) + signs > 1 and any(selector.offset for selector in selectors):
            return False
        if sum(len(part) if isinstance(part, str) else 1 for part in parts) > _MAX_MOVED_CHARACTERS:
            return False
        words = (part for part in parts if isinstance(part, str))
        return self._can_repeat(words) and self._variants(parts) <= _MAX_VARIANTS

    def _can_repeat(self, parts: Iterable[_Part]) -> bool:
        """Whether they hold no XLIFF element, whose id may be neither repeated nor left out."""
        for part in parts:
            if isinstance(part, _Selector):
                if not all(self._can_repeat(branch.parts) for branch in part.branches):
                    return False
            elif isinstance(part, str) and any(map(_is_element, self._document.pieces(part))):
                return False
        return True

    def _variants(self, parts: Sequence[_Part]) -> int:
        """Count the most sentences that the parts can become. Each selector at least doubles it."""
        self._document.budget.spend(0)
        counts = []
        for selector in (part for part in parts if isinstance(part, _Selector)):
            by_branch = [self._variants(branch.parts) for branch in selector.branches]
            added = self._target_forms(selector).keys() - {b.key for b in selector.branches}
            counts.append(max(2, sum(by_branch) + len(added) * max(by_branch)))
        return math.prod(counts[:_MAX_VARIANTS])

    def _part(self, part: _Part, plural: str | None, samples: Mapping[str, float | None]) -> str:
        if isinstance(part, str):  # It may be one of many copies, so it is paid for again.
            self._document.budget.spend_on_text(len(part))
            return part
        if isinstance(part, Count):
            if not part.name:
                return self._document.literal("'#'" if plural else "#")
            moved = part.written == "#" and part.name != plural
            written = f"{{{part.name}, number}}" if moved else part.written
            if (sample := samples.get(part.name)) is None:
                sample = plurals.USUAL_SAMPLE
            return plurals.with_sample(self._document, written, sample)
        texts, is_select = [self._syntax(part.head)], part.kind == "select"
        for branch in part.branches if is_select else self._plural_branches(part):
            branch_samples = samples if is_select else {**samples, part.name: branch.sample}
            inner = self.message(branch.parts, plural if is_select else part.name, branch_samples)
            opening = branch.before + branch.key + branch.opening
            texts += (self._syntax(opening), inner, self._syntax("}"))
        return "".join(texts) + self._syntax(part.end)

    def _syntax(self, text: str) -> str:
        texts = (piece if isinstance(piece, str) else " " for piece in self._document.pieces(text))
        return "".join(self._document.literal(text, "\n") for text in texts)

    def _target_forms(self, selector: _Selector) -> Mapping[str, Sequence[float]]:
        languages = self._document.languages
        if languages is None or selector.kind == "select":
            return {}
        return plurals.forms_of(languages.target, ordinal=selector.kind == "selectordinal")

    def _plural_branches(self, selector: _Selector) -> list[_Branch]:
        """Return the exact branches, such as =0, then one for each of the target's categories."""
        branches = self._with_samples(selector)
        by_key, forms = {branch.key: branch for branch in branches}, self._target_forms(selector)
        if not forms or "other" not in by_key or self._document.languages is None:
            return branches
        source = self._document.languages.source
        rule = plurals.rule_of(source, ordinal=selector.kind == "selectordinal")
        exact = [branch for branch in branches if branch.key not in plurals.CATEGORIES]
        taken = {branch.sample for branch in exact if branch.sample is not None}

        def words_for(number: float) -> Sequence[_Part] | None:
            branch = by_key.get(rule(number) if rule else "other")
            if branch is None and number == 1 and not selector.offset:
                branch = by_key.get("=1")
            return branch.parts if branch else None

        made = []
        for category, numbers in forms.items():
            needed = category in by_key or not taken.issuperset(numbers)
            if needed and (found := plurals.wording(numbers, words_for, taken)):
                like = by_key.get(category, by_key["other"])
                made.append(like._replace(key=category, parts=found[0], sample=found[1]))
            elif category in by_key:
                made.append(by_key[category])
        wanted = exact + made
        if by_key.keys() != {branch.key for branch in wanted} and not (
            self._can_repeat([selector]) and self._variants([selector]) <= _MAX_VARIANTS
        ):
            self._document.warnings.setdefault(
                "plural_forms",
                f"the ICU plural of {selector.name[:40]!a} keeps the source's categories: it has "
                "inline elements that cannot be repeated, or too many combinations",
            )
            return branches
        # Only the first key has no whitespace of its own: the selector's head holds it.
        gap = branches[-1].before or selector.head[len(selector.head.rstrip()) :]
        return [
            branch._replace(before=(branch.before or gap) if index else "")
            for index, branch in enumerate(wanted)
        ]

    def _with_samples(self, selector: _Selector) -> list[_Branch]:
        """Return a plural's branches, each with its count found and a number that selects it."""
        source = self._document.languages.source if self._document.languages else "en"
        forms = plurals.forms_of(source, ordinal=selector.kind == "selectordinal")
        first_words = "".join(part for part in selector.branches[0].parts if isinstance(part, str))
        branches = []
        for branch in selector.branches:
            exact = _EXACT.fullmatch(branch.key)
            sample = forms.get(branch.key, [None])[0]
            if exact and int(exact[1]) >= selector.offset:
                sample = int(exact[1]) - selector.offset
            parts = self._with_count(branch.parts, selector.name, first_words[:1000])
            branches.append(branch._replace(parts=parts, sample=sample))
        return branches

    def _with_count(self, parts: Sequence[_Part], name: str, other_form: str) -> Sequence[_Part]:
        """Find the count where a framework prints it with its own placeholder instead of #."""
        if any(isinstance(part, Count) and part.name == name for part in parts):
            return parts
        for index, part in enumerate(parts):
            if isinstance(part, str):
                before, *rest = plurals.split_at_count(self._document, part, other_form)
                if rest and isinstance(rest[0], Count):
                    count = replace(rest[0], name=name)
                    return [*parts[:index], before, count, rest[1], *parts[index + 1 :]]
        return parts


def _is_element(piece: str | Markup) -> bool:
    return isinstance(piece, Markup) and not piece.is_text and piece.tag is not plurals.VARIABLE


def _merged(parts: Sequence[_Part]) -> list[_Part]:
    merged: list[_Part] = []
    for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        merged += ["".join(map(str, run))] if is_text else run
    return merged


def _sentences(parts: list[_Part]) -> list[list[_Part]]:
    """Cut the parts into sentences. The whitespace between two is a list by itself."""
    sentences: list[list[_Part]] = [[]]
    for part in parts:
        first, *rest = SENTENCE_END.split(part) if isinstance(part, str) else [part]
        sentences[-1] += [first] if first else []
        sentences += [[text] if text else [] for text in rest]
    return sentences
