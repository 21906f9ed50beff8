"""Finds text that must come back unchanged, and replaces each span of it with a marker character.

A pattern that can fail after a long scan is bounded, so time grows only with the text's length.
"""

import re
from collections.abc import Iterator, Set

import regex

from sut_runtime.segmentation.mapped import Mapped

# There is a marker for each kind of span. Unicode reserves these noncharacters for internal use.
PLACEHOLDER = "\ufdd0"  # code, a name or the like, which has a place in the sentence
ORNAMENT = "\ufdd1"  # an emoji or a separator, which is trimmed from the edges of a sentence
FOREIGN = "\ufdd2"  # words that the vocabulary cannot spell
COUNT = "\ufdd3"  # a placeholder for a number of things
ONE = "\ufdd4"  # a count in the singular form of a message
MARKERS = PLACEHOLDER + ORNAMENT + FOREIGN + COUNT + ONE
MARKER = re.compile(f"[{MARKERS}]")

# In these scripts, and in Hangul, a URL or a name may touch the next word with no space between.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_W = rf"[\w--[{UNSPACED}\p{{Hangul}}]]"
_MAX_WORD_LENGTH = 48
LETTERS = regex.compile(rf"[\p{{L}}--[{UNSPACED}]]{{1,{_MAX_WORD_LENGTH}}}", regex.VERSION1)

_COUNT_NAME = r"(?i:n|num|number|total|qty|quantity|\w{0,30}count|(?:n|num|nb)_\w{1,30})"
COUNT_PLACEHOLDER = re.compile(
    rf"%(?:\d\$|\(\w{{1,40}}\))?,?(?:l{{0,2}}|z)[diu]|%n|%\({_COUNT_NAME}\)s"
    rf"|:{_COUNT_NAME}\b|%<{_COUNT_NAME}>[ds]"
    rf"|\{{\{{ ?{_COUNT_NAME} ?\}}\}}|[$%]?\{{(?:{_COUNT_NAME}|\w{{0,40}}(?::,?d|, ?number))\}}"
)
_NOUN_FOLLOWS = re.compile(r" [^\W\d]")
# Ordinary words and punctuation, in which there is nothing to protect.
_PLAIN = re.compile(r"""(?:"?[A-Za-z][a-z']{0,40}+[,.?!"]*+(?:\s++|$))*+""")
# `_DELIMITED` can match only a text that has one of these, which are far quicker to look for.
_DELIMITER = regex.compile(r"[`~\[\]\d:$\\@{%*<>&\u2066-\u2068]|(?i:www\.)|WEBVTT")
# A page's script or style, which is code in any format.
CODE_ELEMENT = r"(?i:<(?P<code>script|style)\b[^<>]*+>(?s:(?!<(?P=code)\b).)*?</(?P=code)\s*+>)"
# Each span starts in one of these ways, which spares most places a try of every alternative.
_SPAN_START = r"(?=[^\p{L}\s]|\b(?i:[a-z\d+.-]{2,21}+:|www\.|WEBVTT))"
_DELIMITED = regex.compile(
    rf"{_SPAN_START}(?:{CODE_ELEMENT}"
    + r"""
    | ```(?s:.*?)``` | (?<!\S)~~~(?s:.*?)~~~ | (?<!\w)``.{1,200}?`` | (?<!\w)`[^`\r\n]++`
    | (?<=\])(?:\((?:[^()\r\n]++|\([^()\r\n]*+\))*+\)|\[[^\[\]\r\n]*+\])       # a link's target
    | (?m:^\[[^\]\r\n]{1,200}+\]:\ \S*[/.\#][^\r\n]*+|^[\d:.,]++\ -->\ [^\r\n]*+|^WEBVTT\b)
    | \+\d[\d\ ()-]{6,20}\d | \(\d{2,5}\)\ ?\d[\d\ -]{4,20}\d                   # phone numbers
    | (?<![\w.,])\p{Sc}?\d{1,3}(?:[\ \u00a0\u202f]\d{3}(?!\d))++(?:[.,]\d++)?
    | \b(?i:[a-z][a-z0-9+.-]{1,20}://|www\.|mailto:)
      (?:[^\s<>"`()\[\]。，、]|\([^\s()]{0,200}\)|\[\w{0,40}\])+ (?<![.,;:!?'*])
    | \$\$(?s:.{1,1000}?)\$\$ | \\\(.{1,300}?\\\) | \\\[.{1,300}?\\\]                   # formulas
    | (?<![\w$])\$(?![\s{(]|t\(|[\d.,]++\w?\ \p{L}{2}|\w++[,.]?\ \p{L}{2,}+\ )      # not $5 for
      [^$\r\n]{1,200}+(?<=\S)\$(?![\w{(])
    | \$t?\((?:[^()\r\n]|\([^()\r\n]{0,200}+\)){1,300}+\)                       # $t(key), $(NAME)
    | (?<!\S)@(?:\.\w{1,20})?:(?:\w(?:\.?\w){0,200}+|\([\w.]{1,200}+\))           # @:linked.key
    | \[(?i:(code|img)[^\[\]\r\n]{0,200}+\].{0,1000}?\[/(?:code|img))\]
    | \[/\w{1,12}\] | \[\*\] | \[(?i:[bius]|\w{1,12}=[^\[\]\r\n]{1,300}+)\]          # BBCode
    | \[(?P<tag>\w{2,12})\](?=.{0,1000}?\[/(?P=tag)\])
    | \{\{[^{}\r\n]*+\}\} | [$%\#]?(\{(?:[^{}\r\n]++|\{[^{}\r\n]*+\})*+\})     # {name}, {{name}}
    | %[A-Z_]{2,40}% | %[a-z_][\w.]{1,40}+%(?![%\w])                    # %PATH%, %name%
    | \^\[[^\[\]\r\n]{1,200}+\]\(inflect:[^()]{1,20}+\)                  # Apple's agreement
    | %(?:\d\$)?\#@\w{1,60}@ | %[_^:][a-zA-Z]\b                          # Apple's plurals; strftime
    | %% | (?<!\d)%(?:\d++\$|\(\w++\)|<\w{1,60}+>|<(?=t?[a-zA-Z]\b(?!>)))?
      [-+\#0]?(?:,(?=[\d.]*+[df]\b))?\d*+(?:\.(?:\d++|\*))?
      (?:(?:hh?|[qzjL])[diuxXf]\b|[tT][a-zA-Z]\b|l{0,2}[a-zA-Z@])
    | \[X\d{1,6}X\]                                                     # Weblate's marks
    | %\d++ | \$[A-Za-z_]\w*+ | \[\[[^\[\]\r\n]*+\]\] | \*\|[\w:]{1,60}\|\*
    | <%.{0,300}?%> | (?<!\S):[a-z_]\w++(?![\w-]{0,60}+:)
    | [\u2066-\u2068][^\u2066-\u2069\r\n]*+\u2069
    | \\[nrt](?!\p{Ll})(?<!:\\\S{0,200})                                       # not in C:\a\n
    | </?\|?\w[^<>\r\n]{0,200}+> | &\#?\w{1,30};                               # <b>, </s>, &amp;
    )""",
    regex.VERBOSE,
)
# One ornament, one span that is always protected, one word, or else a single character.
_TOKEN = regex.compile(
    rf"""
      (?P<ornament> (?<!\S)(?:[:;]-?[()DP]|<3|:[a-z_][a-z\d_-]*+:)(?!\w)
        | [|•·→*_=~\#]{{1,64}}+(?!\w)(?<!\w.)
        | \p{{Regional_Indicator}}++ | (?=\p{{Extended_Pictographic}})\X )
    | (?P<whole> [&<>] | \d\d?:\d\d\ ?[apAP][mM]\b
        | (?<!\w)(?:\p{{Sc}}|[-+−](?=\d))\d(?:[.,]?\d)*+{_W}*+
        | \d(?:[.,]?\d){{0,9}}+% | \b[A-Z](?:\+\+|\#) | \[\d{{1,3}}\]
        | (?:-?\d[\d.,]{{0,5}}\ ?)?°[CF]\b )
    | (?P<word> (?:(?<![\w.])(?:[@\#]|--?|[~.]{{0,2}}[/\\]|\.))? {_W}++
        (?: (?:[-./\\@=+&\#]|::|:\\|(?<=\d)[:,](?=\d)|:(?=\d)|\?(?=\w++=)) {_W}++ ){{0,2000}}+
        (?:\([^\s()]{{0,40}}\)|\[[^\W\d]\w{{0,40}}\]|/(?!\S))? )
    | (?!\s)\X
    """,
    regex.VERBOSE | regex.VERSION1,
)
_TECHNICAL = regex.compile(
    r"""
      [\\_@=&\#+(\[] | :: | ^(?:[~./]|--|-\w$) | \w\w\.\w | \w\.\w\w  # paths, handles, files
    | \d{3} | \d[-:.,/]\d                                             # numbers, times, dates
    | \p{L}:?\d | \d\p{L}(?<!^\d\d?[snrt]) | \p{Ll}\p{Lu} | \p{Lu}-\d # identifiers; not 1st or 80s
    """,
    regex.VERBOSE,
)
# A model that was trained on broad text reads these well: numbers, times and words such as
# 3D-printed. Long codes, full dates and anything like a placeholder's code are still protected.
_READABLE = regex.compile(
    r"""
    °[CF] |
    (?! .*X\d | .*\p{Ll}\p{Lu} | \d+(?:[-/]\d+){2} | \d+(?:\.\d+){3}$ | .*[A-Za-z]\d{5} ) (?=.*\d)
    (?: [-+]?\p{Sc}?[\d.,:]++\ ?(?:%|°[CF]|[apAP][mM]|(?<!\ )\p{L}{0,8})
      | (?: (?:\p{L}++ | [A-Za-z]{0,5}+\d++(?:[.,:]\d++)*+\p{L}{0,12}+\d{0,2}+) (?:[-/]|$) )++ )
    """,
    regex.VERBOSE,
)
_MEASURE = re.compile(r"([\d.,]++)((?:-[a-z]++)++)")  # 100-year-old
# Markers that touch become one, as do several foreign words or ornaments in a row.
_NEIGHBOURS = re.compile(
    f"(?:[{MARKERS}]|(?<={FOREIGN}),? (?={FOREIGN})|(?<={ORNAMENT}) (?={ORNAMENT})){{2,}}+"
)


def protect_delimited(text: Mapped) -> Mapped:
    """Protect code, URLs and templates. Call this first, since they may hold line ends and tags."""

    def marker(match: regex.Match[str]) -> str:
        is_count = COUNT_PLACEHOLDER.fullmatch(match[0])
        return COUNT if is_count and _NOUN_FOLLOWS.match(text.text, match.end()) else PLACEHOLDER

    return text.sub(_DELIMITED, marker) if _DELIMITER.search(text.text) else text


def protect_words(text: Mapped, unknown: Set[str], *, reads_numbers: bool) -> Mapped:
    """Protect identifiers, emoji, `unknown` words and, unless the model reads them, numbers."""

    def is_foreign(token: str) -> bool:
        return bool(unknown) and not unknown.isdisjoint([*token, *LETTERS.findall(token)])

    edits = []
    for match in _TOKEN.finditer(text.text) if unknown else _unusual_tokens(text.text):
        token = match[0]
        is_readable = (
            reads_numbers and len(token) <= _MAX_WORD_LENGTH and _READABLE.fullmatch(token)
        )
        if is_readable and not is_foreign(token):
            continue
        (start, end), marker = match.span(), None
        if match.lastgroup in ("ornament", "whole"):
            marker = ORNAMENT if match.lastgroup == "ornament" else PLACEHOLDER
        elif match.lastgroup != "word":
            if is_foreign(token):
                marker = FOREIGN if token[0].isalpha() else PLACEHOLDER
        elif _TECHNICAL.search(token) or len(token) > _MAX_WORD_LENGTH:
            measure = _MEASURE.fullmatch(token)
            marker, end = PLACEHOLDER, start + measure.end(1) if measure else end
        elif is_foreign(token.replace("/", "")):
            marker = FOREIGN
        elif is_foreign(token):  # Only the slash is unknown, as it may be in "and/or".
            edits += [(at, at + 1, PLACEHOLDER) for at in range(start, end) if text.text[at] == "/"]
        if marker:
            edits.append((start, end, marker))
    return text.edited(edits).sub(_NEIGHBOURS, _merged)


def _unusual_tokens(text: str) -> Iterator[regex.Match[str]]:
    """Pass over each run of plain words, which is far quicker than reading them one by one."""
    at = 0
    while (plain := _PLAIN.match(text, at)) and (token := _TOKEN.search(text, plain.end())):
        yield token
        at = token.end()


def _merged(match: re.Match[str]) -> str:
    kinds = set(match[0]) & set(MARKERS)
    return kinds.pop() if kinds in ({ORNAMENT}, {FOREIGN}) else PLACEHOLDER
