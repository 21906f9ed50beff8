"""In a menu's label, & or _ marks the letter that selects it: E&xit, Save _As."""

import re

_ACCESS_KEY = re.compile(r"\A([^&_\n]{0,60}?)(&(?=[a-z])|(?<![^ ])[&_])([A-Za-z][^&_;=\n]{0,60})\Z")
_PLAIN_WORD = re.compile(r"(?<![^ ])[^\W\d_]++(?![^ .,:?!…])")


def without_key(label: str, signs: str = "&") -> str:
    """Remove the sign that marks the label's access key, if it is one of `signs`."""
    key = _ACCESS_KEY.match(label)
    return key[1] + key[3] if key and key[2] in signs else label


def with_key(source: str, translation: str, signs: str = "&") -> str:
    """Mark the source's letter in the translation if it is there, and otherwise the first."""
    if not (key := _ACCESS_KEY.match(source)) or key[2] not in signs:
        return translation
    sign, letter = key[2], key[3][0]
    places = [at for word in _PLAIN_WORD.finditer(translation) for at in range(*word.span())]
    if not places:
        return f"{translation}({sign}{letter.upper()})"
    at = next((at for at in places if translation[at].lower() == letter.lower()), places[0])
    return translation[:at] + sign + translation[at:]
