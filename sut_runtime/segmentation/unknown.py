"""Guesses the letter that a model meant where it wrote an unknown token.

T5 was trained with `<unk>` in place of Ä, Ö, œ and a few more, and writes it where they belong.
The letters around it nearly always tell which it was.
"""

import re
from collections.abc import Callable

from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.text.vocabulary import UNKNOWN_TEXT

# For each language, the contexts that show a letter, with _ in its place. The first match wins.
_CONTEXTS = {
    "de": {
        "Ö": r"(?<!\w)_(?:ff|FF|st|ST|ko|l(?!t)|L(?!T)|rt|d[el]|se)",
        "Ä": r"(?<!\w)_(?i:nd|ng|h|r[gzam]|u[ßs]|lt|gy|gä|th|qu|sth|mt|pf|bt|ch|ck)",
    },
    "fr": {
        "Œ": r"^_(?:u[vf]|il)",
        "œ": r"_(?:u[rvfdx]|u\b|il|dème|sophag|strog|cum)",
        "ë": r"(?<=[ao])_l(?!a)|(?<=gu)_(?!\w)",
        "ï": r"(?<=[aou])_",
        "À": r"(?<![\w'’])_(?= \w)",
        "Ê": r"(?<!\w)_t",
        "Ç": r"(?<!\w)_a\b",
        "Â": r"(?<!\w)_(?:g[eé]|me)",
    },
    "ro": {
        "Ă": r"(?<!\w)_(?:st|l[ae])",
        "Ţ": r"(?<!\w)_(?:ăr|ar[aăi]|in[etuăd]|es|el|ig|ip)",
        "Ş": r"(?<!\w)_(?:i\b|ir|t|ef|ed|co|a[snp]|o[cfa]|er)",
    },
}
# Where no context fits, this is the likeliest letter to start a word.
_LIKELIEST = {"de": "Ä", "ro": "Ş"}
_WORD_START = re.compile(r"(?<!\w)_[^\W\d]")
_UNKNOWN = re.compile(re.escape(UNKNOWN_TEXT))
_REACH = 8  # characters on each side


def guess_unknown(
    output: Mapped, language: str, can_write: Callable[[str], bool]
) -> tuple[Mapped, bool]:
    """Return the output with its missing letters filled in, and whether any guess is unsure.

    Only a letter that the model cannot write is guessed. With no guess, `<unk>` stays.
    """
    likeliest, is_unsure = _LIKELIEST.get(language), False
    contexts = {c: p for c, p in _CONTEXTS.get(language, {}).items() if not can_write(c)}

    def guess(match: re.Match[str]) -> str:
        nonlocal is_unsure
        before = output.text[max(match.start() - _REACH, 0) : match.start()]
        around = f"{before}_{output.text[match.end() : match.end() + _REACH]}"
        fitting = (c for c, p in contexts.items() if re.compile(p).match(around, len(before)))
        if letter := next(fitting, None):
            return letter
        is_unsure = True
        can_guess = likeliest in contexts and _WORD_START.match(around, len(before))
        return str(likeliest) if can_guess else match[0]

    return output.sub(_UNKNOWN, guess), is_unsure
