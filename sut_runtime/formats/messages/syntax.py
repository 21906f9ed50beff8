"""Protects the syntax in messages other than ICU: HTML, bars, date patterns, wildcards, escapes.

There are three rules. A *divider* is copied, and no sentence crosses it. *Code* is copied, and has
a place in its sentence. A string that is nothing but a date pattern is copied whole. Placeholders
and inline tags need no rule here: they are protected in any text.
"""

import html
import re

from sut_runtime.formats.document import Document
from sut_runtime.segmentation.protect import COUNT_PLACEHOLDER, ONE

_BLOCK_TAGS = (
    "address|article|aside|blockquote|body|button|caption|center|dd|details|div|dl|dt|fieldset|"
    "figcaption|figure|footer|form|h[1-6]|head|header|html|legend|main|nav|ol|option|qt|section|"
    "select|summary|table|tbody|td|tfoot|th|thead|title|tr|ul"
)
_NEED_NO_END_TAG = ("p", "br", "hr", "li")
_ATTRIBUTES = r"""(?:[\s/](?:[^<>"']|"[^"<]*+"|'[^'<]*+'|["'])*+)?"""
_INTERVAL = r"(?:\{\d[\d, ]*+\}|[\[\]](?:[-+]?(?:\d++|Inf|\*)[, ]*+){2}[\[\]])"  # {0}, [2,*]
_WILDCARD = r"[\w*?/-]{0,40}\*(?:\.[\w*?]++)++"
_DATE_FIELD = r"(?:yy(?:yy)?|YY(?:YY)?|MM{1,3}|mm|dd|DD|HH|hh|ss|SS)"
_SYNTAX = re.compile(
    rf"""
      (?P<code>
          <(?P<raw>(?i:code|kbd|pre|samp|script|style|tt)){_ATTRIBUTES}>
            (?s:(?!<(?P=raw)\b).)*?</(?P=raw)>
        | (?<![\w*?/-]){_WILDCARD}(?:[;,\ ]{{1,2}}{_WILDCARD})*+
        | \b{_DATE_FIELD}(?:[-/.:T\ ]?{_DATE_FIELD}){{1,8}}\b
        | \\u[0-9a-fA-F]{{4}} )
    | (?P<divider>
          (?:\|++|\A(?={_INTERVAL}[^|]*+\|\ *+{_INTERVAL})) \ *+
            (?P<interval>{_INTERVAL})?
        | \((?:{_WILDCARD}|\*)(?:[;,\ ]{{1,2}}{_WILDCARD})*+\)(?=\ *+(?:\||;;|\Z))
        | (?:\A|\];)\(\d++(?:-(?:\d++|inf))?\)\[ | \];\Z                    # i18next's intervals
        | ;; | (?<!\\[nrt])(?:\\[nrt])++(?![a-z]) )
    | </?(?P<tag>[A-Za-z][\w:-]*+){_ATTRIBUTES}>
    | \\(?P<quote>['"]) | (?P<entity>&\#?\w{{1,31}};)
    # A bar or a backslash in one of these belongs to it. Each is protected in any text.
    | \{{[^{{}}\n]*+\}} | \[\[[^\[\]\n]*+\]\] | `[^`\n]++` | \*\|[\w:]{{1,60}}\|\* | <\|\w++\|>
    | <%.{{0,300}}?%> | ://[^\s<>"`]++ | (?<!\w)(?:[A-Za-z]:|\\)\\[^\s|<]*+
    """,
    re.VERBOSE,
)
_SHORT_TAG = re.compile(r"<[^<>\r\n]{1,200}>")  # Segmentation finds and pairs these by itself.
_READABLE = re.compile(r"""[^\W\d_]|['"‘’“”\xa0]""")  # Entities for these are decoded.
_BLOCK_END = re.compile(rf"</({_BLOCK_TAGS})>", re.IGNORECASE)

_QUOTED_WORDS = re.compile(r"'[^']*+'|\[[^\[\]]*+\]")  # as in 'at', or Moment's [at]
_WORD = re.compile(r"[^\W\d_]+")
_PATTERN_WORD = re.compile(
    r"([A-Za-z])\1*+|[DMQWd]{1,3}o|LTS?|(?:([DEHMSYdhmsy])\2++|[TZ]){2,}+|y(?:M++|Q++)E*+d?|M++E*+d"
)


def is_date_pattern(text: str) -> bool:
    """Whether it is a pattern such as "MMM d, yyyy 'at' h:mm a", whose words repeat one letter."""
    words = _WORD.findall(unquoted := _QUOTED_WORDS.sub(" ", text))
    if not all(map(_PATTERN_WORD.fullmatch, words)):
        return False
    if any(len(word) > 1 and not word.endswith("o") for word in words):
        return True
    # PHP's "F j, Y" has only single letters. But "I do", "6 a.m." and "A [new] 'file'" are words.
    is_bare = unquoted == text and not any(map(str.isdigit, text))
    return is_bare and len(words) > 1 and all(len(word) == 1 for word in words)


def protected(document: Document, text: str) -> str:
    """Replace each divider and each piece of code in a unit's text with a reference."""
    if is_date_pattern(text):
        return document.literal(text)
    # With no end tag, <option> or <title> is more likely the name of a command's argument.
    blocks = {*_NEED_NO_END_TAG, *map(str.lower, _BLOCK_END.findall(text))}

    def reference(match: re.Match[str]) -> str:
        if match["quote"]:
            return document.literal(match[0], match["quote"])
        if match["entity"] and _READABLE.fullmatch(meant := html.unescape(match[0])):
            return document.literal(match[0], meant.replace("\xa0", " "))
        if match["divider"] or (match["tag"] or "").lower() in blocks:
            return document.literal(match[0], "\n")
        if match["code"] or (match["tag"] and not _SHORT_TAG.fullmatch(match[0])):
            return document.literal(match[0])
        return match[0]

    return _SYNTAX.sub(reference, _with_singular(document, text))


def _with_singular(document: Document, text: str) -> str:
    """Mark the count in the singular, as in "{n} car | {n} cars", unless that form has a range."""
    head, _, plural = text.rpartition("|")
    singular = head.rstrip("|").rpartition("|")[2]
    count = COUNT_PLACEHOLDER.search(singular)
    if not count or count[0] not in plural or singular.lstrip().startswith(("[", "]")):
        return text
    start = len(head.rstrip("|")) - len(singular) + count.start()
    return text[:start] + document.literal(count[0], ONE) + text[start + len(count[0]) :]
