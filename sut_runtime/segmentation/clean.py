"""Reduces the characters that people type to the forms that a model was trained on."""

import re
import unicodedata

import regex

from sut_runtime.segmentation.mapped import Mapped

_QUOTES = dict.fromkeys("‘’‚‛ʼ", "'") | dict.fromkeys("“”„‟", '"')
_HYPHENS = dict.fromkeys("\u2010\u2011", "-")
_LIGATURES = {c: unicodedata.normalize("NFKC", c) for c in map(chr, range(0xFB00, 0xFB07))}
_INVISIBLE = dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
_REPLACEMENTS = _QUOTES | _HYPHENS | _LIGATURES | _INVISIBLE | {"…": "..."}
# Zero-width joiners are part of the spelling in Persian and Indic scripts, so there they stay.
_UNTIDY = regex.compile(rf"[{''.join(_REPLACEMENTS)}](?<![\u0600-\u0dff][\u200c\u200d])")
# Normalising sorts a letter's accents in quadratic time. No language puts over 30 on one letter.
_ACCENTED = regex.compile(r"\p{L}\p{M}{1,30}+(?!\p{M})|[\u1100-\u11ff]+")
ODD_SPACE = re.compile(r"\s{2,}|[^\S ]")


def tidy_characters(text: Mapped) -> Mapped:
    if text.text.isascii():
        return text
    text = text.sub(_UNTIDY, lambda match: _REPLACEMENTS[match[0]])
    return text.sub(_ACCENTED, lambda match: unicodedata.normalize("NFC", match[0]))


def tidy_spaces(text: Mapped) -> Mapped:
    return text.sub(ODD_SPACE, " ")
