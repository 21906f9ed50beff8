"""Finds where the JavaScript in MDX ends: a tag, an expression in braces, or an import or export.

Nothing is run or checked. Brackets are counted, except for those in strings and comments.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sut_runtime.budget import WorkBudget
from sut_runtime.formats.html.flows import Attribute

COMPONENT = re.compile(r"</?[A-Z][\w.]*?[a-z]")  # <Note> is a component, but <TABLE> is HTML.

_SCRIPT = re.compile(
    r"""import (?:[^'"]{0,500}?from )?['"]"""
    r"|export (?:(?:default|const|let|var|class|(?:async )?function)\b|[{*])"
)
_CODE_PART = re.compile(
    r"""(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<gap>\n(?=[ \t]*+\n))"""
    r"""|(?<!\w)'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+"|`(?:[^`\\]++|\\(?s:.))*+`?"""
    r"""|/\*(?s:.*?)(?:\*/|\Z)|(?<![:\w])//.*+|\\."""
)
_TAG_START = re.compile(r"</?(?:[A-Za-z][\w.-]*+(?=[\s/>])|(?=>))")
_TAG_PART = re.compile(
    r"""\s*+(?:(?P<end>/?>)|(?P<name>[\w:@#.-]++)\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+')"""
    r"""|(?:[\w:@#.-]++\s*+=\s*+)?(?P<expression>\{)|[\w:@#.-]++)"""
)
_FOR_PEOPLE = ("alt", "title", "placeholder")


class Tag(NamedTuple):
    end: int
    attributes: list[Attribute]  # those whose values are text for people


def tag_at(source: str, start: int, budget: WorkBudget | None) -> Tag | None:
    if (opening := _TAG_START.match(source, start)) is None:
        return None
    at: int | None = opening.end()
    attributes: list[Attribute] = []
    while at is not None and (part := _TAG_PART.match(source, at)):
        if budget:
            budget.spend(part["name"] in _FOR_PEOPLE)
        if part["end"]:
            return Tag(part.end(), attributes)
        if part["name"] in _FOR_PEOPLE:
            attributes.append(Attribute(part["name"], *part.span("value")))
        at = expression_end(source, part.end() - 1, budget) if part["expression"] else part.end()
    return None


def expression_end(source: str, start: int, budget: WorkBudget | None) -> int | None:
    """Return the end of the expression whose brace is at `start`, or None if it is never closed."""
    depth = 0
    for part in _code_parts(source, start, budget):
        depth += (part[0] == "{") - (part[0] == "}")
        if not depth:
            return part.end()
    if budget:  # The next brace will search the same text again, so this search is paid for.
        budget.spend_on_text(len(source) - start)
    return None


def script_end(source: str, start: int, budget: WorkBudget | None) -> int | None:
    """If an import or export begins at `start`, return the next blank line outside brackets."""
    if not _SCRIPT.match(source, start):
        return None
    depth, first_gap = 0, None
    for part in _code_parts(source, start, budget):
        depth += bool(part["open"]) - bool(part["close"])
        if part["gap"]:
            if depth <= 0:
                return part.start()
            first_gap = first_gap or part.start()
    return first_gap if depth > 0 and first_gap else len(source)


def _code_parts(source: str, start: int, budget: WorkBudget | None) -> Iterator[re.Match[str]]:
    for part in _CODE_PART.finditer(source, start):
        if budget:
            budget.spend(0)
        yield part
