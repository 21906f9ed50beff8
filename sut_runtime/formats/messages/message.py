"""Turns one of a program's messages into a unit, and the translated unit into a message.

Every catalogue goes through here, so a string is treated alike whichever file holds it.
"""

import re
from collections.abc import Callable, Sequence

import regex

from sut_runtime.formats.document import REFERENCE, Document, Writer
from sut_runtime.formats.messages import access_keys, icu, ordinals, plurals, syntax
from sut_runtime.formats.messages.plurals import Count
from sut_runtime.segmentation.protect import PLACEHOLDER

# A model's own braces, angle brackets or bars would be read as a placeholder, a tag or the end of
# a plural form. Gettext gives two control characters a meaning.
ESCAPES = str.maketrans("{}<>|", "()‹›¦", "\0\x04")

_ELISION = regex.compile(r"(?<=\p{L})'(?=[{}#])")
_DOUBLED_APOSTROPHE = re.compile(r"\w''\w|''\{")
_BACKSLASHED_QUOTE = re.compile(r"""\\'\w|\w\\'\w|\\"[^"]*\\\"""")
_NUMBERED_PLACEHOLDER = re.compile(r"(?<!\{)\{\d+[,}]")
_APOSTROPHE = re.compile(r"''|'[{}][^']{0,200}+'|'")
_DOUBLED, _TYPOGRAPHIC = str.maketrans({"'": "''"}), str.maketrans("'", "’")
_BACKSLASHED = str.maketrans({"'": "\\'", '"': '\\"'})


class Message:
    def __init__(
        self,
        document: Document,
        source: str,
        *,
        key_signs: str = "&",
        is_java: bool = False,
        quotes: dict[int, int] | None = None,
    ) -> None:
        """`source` may hold references. `key_signs` are those that can mark an access key.

        `quotes` is the table for the model's own quotes, if the source's are protected already.
        """
        document.budget.spend_on_text(len(source))
        self._source, self._key_signs = source, key_signs
        self._quotes = quotes or (_DOUBLED if is_java else _quote_escapes(source))
        text = access_keys.without_key(source, key_signs)
        self._has_key = text != source
        if (whole := icu.with_whole_sentences(document, text)) is None:
            start = REFERENCE.sub("", text)[:40]
            warning = f"the ICU message {start!a} is malformed, so it is untranslated"
            document.warnings.setdefault("untranslated", warning)
            whole = document.literal(text)
        text = syntax.protected(document, whole)
        if self._quotes:  # Protect the source's apostrophes, so that only the model's are escaped.
            text = _APOSTROPHE.sub(
                lambda m: document.literal(m[0], "'" if len(m[0]) <= 2 else PLACEHOLDER), text
            )
        self.text, self._ordinals = ordinals.as_digits(document, text)  # `text` is for the unit.

    def source(self, writer: Writer, escape: Callable[[str], str] = str) -> str:
        """Return the untranslated message as a program would read it, with no references."""
        return writer.join(writer.document.pieces(self._source), escape)

    def translation(self, writer: Writer, unit: int, escape: Callable[[str], str] = str) -> str:
        """Return the translated message. `escape` makes text fit for the file that holds it."""
        if self._has_key and not writer.changed(unit):  # The key stays on its letter.
            return self.source(writer, escape)
        if (pieces := ordinals.with_placeholders(writer.pieces(unit), self._ordinals)) is None:
            cause = "the translation of an ordinal lost its number, so the message is untranslated"
            writer.warn("untranslated", writer.document.units[unit].start, cause)
            return self.source(writer, escape)

        # In ICU, the apostrophe of l'{name} would start a quotation and hide {name}.
        curls = not _ELISION.search(self._source)

        def finished(text: str) -> str:
            if self._has_key:
                text = access_keys.with_key(self._source, text, self._key_signs)
            return escape(_ELISION.sub("’", text) if curls else text)

        quoted = (p.translate(self._quotes) if isinstance(p, str) else p for p in pieces)
        return writer.join(quoted, finished)


def plural_form(document: Document, parts: Sequence[str | Count], sample: float) -> str:
    """Join a message's parts into a text in which the model reads `sample` for the count."""
    return "".join(
        part if isinstance(part, str) else plurals.with_sample(document, part.written, sample)
        for part in parts
    )


def _quote_escapes(source: str) -> dict[int, str] | dict[int, int]:
    """Return the table that escapes a translation's quotes in the way that its source does."""
    if _BACKSLASHED_QUOTE.search(source):
        return _BACKSLASHED
    if _DOUBLED_APOSTROPHE.search(source):
        return _DOUBLED
    # Java would need l'{0} doubled, and .NET would then show both. This is right for either.
    return _TYPOGRAPHIC if "'" not in source and _NUMBERED_PLACEHOLDER.search(source) else {}
