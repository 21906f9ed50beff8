"""Backslash escapes that spell UTF-16's code units, as Java's, Android's and Apple's files have."""

from sut_runtime.formats.document import Document


def as_utf16_escapes(text: str, letter: str) -> str:
    """Spell each character as \\uXXXX, with `letter` for the u. An emoji takes two of those."""
    codes = text.encode("utf-16-be").hex(" ", 2).upper().split()
    return "".join(f"\\{letter}{code}" for code in codes)


def unprintables_escaped(text: str, letter: str) -> str:
    """Escape what an editor would not show, such as a control character or a no-break space."""
    if text.isprintable():
        return text
    return "".join(s if s.isprintable() else as_utf16_escapes(s, letter) for s in text)


def with_pairs_joined(document: Document, offset: int, text: str) -> str:
    """Join the surrogates that escapes have spelt. One with no partner is refused."""
    try:
        return text.encode("utf-16-be", "surrogatepass").decode("utf-16-be")
    except UnicodeDecodeError:
        raise document.error(offset, "an escape spells only half of a character") from None
