"""Rewrites the choices of Java's MessageFormat as whole sentences.

"There {0,choice,1#is one file|1<are {0} files}." cannot be translated in pieces. It is rewritten as
"{0,choice,1#There is one file.|1<There are {0} files.}", which means the same.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sut_runtime.formats.document import Document
from sut_runtime.formats.messages import plurals
from sut_runtime.formats.messages.icu import SENTENCE_END

HEAD = re.compile(r"\{\s*+(\d{1,4})\s*+,\s*+choice\s*+,")
# A choice takes the escapes out of its branch, which is then parsed again only if it has a brace.
# A sign that looks the same is right either way.
ESCAPES = str.maketrans("'#≤", "’＃⩽")

_GROUP = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_BRANCH = re.compile(
    rf"(\s*+(-?\d{{1,9}}(?:\.\d{{1,9}})?|-?∞)\s*+([#<≤]))((?:[^{{}}|']++|'[^']*+'|{_GROUP})*+)([|}}])"
)
_KEPT = re.compile(
    rf"(?<=\w)(?P<apostrophe>(?:'')++)(?=\w)|''|'[{{}}#<|][^']{{0,200}}+'|{_GROUP}|#"
)
_MOVABLE = re.compile(r"(?:[^'#<≤|]|(?<=\w)''(?=\w)){0,1000}")
_MAX_BRANCHES = 36  # of a choice into which its sentence is copied


class _Branch(NamedTuple):
    opening: str  # such as "1<"
    text: str
    sample: float  # a number that chooses it


def with_whole_sentences(document: Document, text: str) -> str | None:
    """Return a unit's text, with references for the syntax. Return None if that is malformed.

    A choice inside a choice counts as malformed, since its words could not be translated.
    """
    document.budget.spend_on_text(len(text))
    parts, at = [], 0
    while head := HEAD.search(text, at):
        if (found := _branches(document, text, head.end())) is None:
            return None
        branches, end = found
        following = HEAD.search(text, end)
        before = SENTENCE_END.split(text[at : head.start()])[-1]
        after = SENTENCE_END.split(text[end : following.start() if following else None])[0]
        is_alone = not (at and at + len(before) == head.start()) and not (
            following and end + len(after) == following.start()
        )
        if not (is_alone and len(branches) <= _MAX_BRANCHES and _MOVABLE.fullmatch(before + after)):
            before = after = ""
        parts.append(_words(document, text[at : head.start() - len(before)]))
        for index, branch in enumerate(branches):
            parts.append(document.literal(("|" if index else head[0]) + branch.opening, "\n"))
            parts.append(_words(document, before + branch.text + after, head[1], branch.sample))
        parts.append(document.literal("}", "\n"))
        at = end + len(after)
    return "".join(parts) + _words(document, text[at:])


def _branches(document: Document, text: str, at: int) -> tuple[Sequence[_Branch], int] | None:
    """Return a choice's branches, and where it ends."""
    branches = []
    while (match := _BRANCH.match(text, at)) and not HEAD.search(match[4]):
        document.budget.spend()
        least = 0 if "∞" in match[2] else max(int(float(match[2])) + (match[3] == "<"), 0)
        at, is_last = match.end(), match[5] == "}"
        sample = max(least, plurals.USUAL_SAMPLE) if is_last else least
        branches.append(_Branch(match[1], match[4], sample))
        if is_last:
            return branches, at
    return None


def _words(document: Document, text: str, argument: str = "", sample: float = 0) -> str:
    """Protect a stretch's arguments and quoted signs. The model reads `sample` for `argument`."""

    def kept(match: re.Match[str]) -> str:
        name, _, style = (part.strip() for part in match[0][1:-1].partition(","))
        if argument and name == argument and (not style or style.startswith("number")):
            return plurals.with_sample(document, match[0], sample)
        if match["apostrophe"] or match[0] == "''":
            return document.literal(match[0], "'")
        return document.literal(match[0])

    document.budget.spend_on_text(len(text))
    return _KEPT.sub(kept, text)
