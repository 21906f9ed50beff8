"""Keeps a message valid as a format for printf, or for Java's and Apple's kinds of it.

Directives with no position, as in "%s sent %d files", take their arguments in order. A translation
may swap them, so they are numbered for it: "%1$s sent %2$d files". If they come back in the same
order, the numbers are taken out again.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

# A per cent sign after a digit, and an address's escape such as %2F, start no directive.
_DIRECTIVE = re.compile(
    r"""%% | (?<!\d) %(?![0-9A-F]{2}) (?:(?P<position>\d{1,3})\$)?
        (?P<conversion> \#@\w{1,60}@ | [-+#0,']{0,4}+ [\d*]{0,4}+ (?:\.[\d*]{1,4}+)?
                                       (?:hh?|ll?|[qzjtTL])? [a-zA-Z@] )""",
    re.VERBOSE,
)
_PERCENT = re.compile(rf"{_DIRECTIVE.pattern} | %", re.VERBOSE)


def numbered(parts: Sequence[str]) -> list[str]:
    """Number the directives in the parts of one message, if it has several and none is numbered."""
    found = [match for part in parts for match in _arguments(part)]
    if len(found) < 2 or any(match["position"] or "*" in match[0] for match in found):
        return list(parts)
    positions = itertools.count(1)

    def with_position(match: re.Match[str]) -> str:
        return f"%{next(positions)}${match['conversion']}" if _takes_argument(match) else match[0]

    return [_DIRECTIVE.sub(with_position, part) for part in parts]


def finished(source: str, translation: str, *, was_numbered: bool) -> str:
    """Make a translation safe to format. `source` is what was translated, after `numbered`."""
    if not _arguments(source):
        return translation
    left = Counter(match[0] for match in _PERCENT.finditer(source))

    def escaped(match: re.Match[str]) -> str:
        """Double a per cent sign that the model added."""
        left[match[0]] -= 1
        return match[0] if left[match[0]] >= 0 or match[0] == "%%" else f"%{match[0]}"

    translation = _PERCENT.sub(escaped, translation)
    positions = [match["position"] for match in _arguments(translation)]
    if was_numbered and positions == [str(number + 1) for number in range(len(positions))]:
        return _DIRECTIVE.sub(
            lambda m: f"%{m['conversion']}" if m["position"] else m[0], translation
        )
    return translation


def _arguments(text: str) -> list[re.Match[str]]:
    return list(filter(_takes_argument, _DIRECTIVE.finditer(text)))


def _takes_argument(match: re.Match[str]) -> bool:
    return match["conversion"] not in (None, "n")  # In Java, %n is a line end.
