"""Translates the values of Java's .properties files. Keys, comments and layout are copied.

The file is read as java.util.Properties reads it. A file that is all ASCII stays so, with \\uXXXX
for other characters, because that is right whether Java reads it as UTF-8 or as ISO-8859-1.
"""

import functools
import re
from collections.abc import Iterator

import regex

from sut_runtime.formats.document import Document, Writer
from sut_runtime.formats.escapes import as_utf16_escapes, unprintables_escaped, with_pairs_joined
from sut_runtime.formats.messages import choice, printf
from sut_runtime.formats.messages.message import ESCAPES, Message
from sut_runtime.formats.outline import Item
from sut_runtime.text import decoding

_CONTINUATION = r"\\(?:\r\n|\r|\n|\Z)[ \t\f]*+"
_GAP = rf"(?:[ \t\f]++|{_CONTINUATION})*+"
_LINE = re.compile(
    rf"""\ufeff?+ {_GAP}
         (?: [#!][^\r\n]*+
           | (?P<key> (?:[^\\=:\ \t\f\r\n]++|{_CONTINUATION}|\\.)*+ ) {_GAP} (?:[=:]{_GAP})?
             (?P<value> (?:[^\\\r\n]++|{_CONTINUATION}|\\.)*+ ) )
         (?:\r\n|\r|\n|\Z)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:u(?P<code>[0-9a-fA-F]{4})|(?P<sign>.))")
_JOINED_LINES = re.compile(rf"(\\\\)|{_CONTINUATION}")
_SIGNS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_ESCAPED = str.maketrans({"\\": "\\\\"} | {meant: f"\\{sign}" for sign, meant in _SIGNS.items()})
_NOT_ASCII = re.compile(r"(\\\\)|\\?([^\0-\x7f])")
_ELISION = regex.compile(r"(?<=\p{L})'(?=[\p{L}{%<])")
_QUOTED_SIGN = re.compile(r"''|'[{}]'")
# In ISO-8859-1, letters with accents stand among others. A long run of them is another alphabet,
# and the rest of this is UTF-8.
_NOT_LATIN_1 = re.compile(
    rb"[\xc0-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}"
)


def decode(content: bytes, encoding: str | None, advice: str) -> str:
    """Read the bytes as Java's resource bundles do: as UTF-8, or else as ISO-8859-1.

    Text that was not in UTF-8 is turned into ASCII with escapes, since the output is in UTF-8.
    """
    is_utf8 = content.decode(errors="ignore").encode() == content
    if encoding is None and not is_utf8 and not _NOT_LATIN_1.search(content):
        encoding = "ISO-8859-1"
    text = decoding.decode(content, encoding, advice=advice)
    if is_utf8 and content.endswith(text.encode()):
        return text
    return _as_ascii(text)


def parse(source: str) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES)
    is_ascii = source.removeprefix("\ufeff").isascii()
    for entry in _entries(document):
        if entry.text:
            _add_value(document, entry, entry.text, is_ascii)
    return document


def outline(source: str) -> Item:
    whole = (0, len(source))
    return Item(None, *whole, whole, children=list(_entries(Document(source))))


def _entries(document: Document) -> Iterator[Item]:
    for line in _LINE.finditer(document.source):
        document.budget.spend(0.5)
        if line["key"] is None or line.start("key") == line.end("value"):
            continue
        if line["key"].startswith(("<?xml", "<<<<<<<")):
            cause = "this is XML or a merge's conflict, and not a key with its value"
            raise document.error(line.start("key"), cause)
        key, value = (_unescaped(document, line, part) for part in ("key", "value"))
        document.budget.spend()
        yield Item(key, line.start("key"), line.end("value"), line.span("value"), value)


def _add_value(document: Document, entry: Item, value: str, is_ascii: bool) -> None:
    (text,) = printf.numbered([value])
    was_numbered = text != value
    if not choice.HEAD.search(text):
        message = Message(document, text, is_java=bool(_QUOTED_SIGN.search(text)))
    elif (sentences := choice.with_whole_sentences(document, text)) is not None:
        message = Message(document, sentences, quotes=choice.ESCAPES)
    else:
        cause = "a choice is malformed or holds another choice, so its message is untranslated"
        document.warnings.setdefault("untranslated", f"{cause} ({document.place(entry.start)})")
        return
    write = functools.partial(_written, message, was_numbered, is_ascii)
    document.replace(*entry.inside, message.text, write)


def _unescaped(document: Document, line: re.Match[str], part: str) -> str:
    def meant(match: re.Match[str]) -> str:
        if match["sign"] == "u":
            raise document.error(line.start(part), "\\u needs four hexadecimal digits after it")
        if match["code"]:
            return chr(int(match["code"], 16))
        return _SIGNS.get(match["sign"], match["sign"])

    document.budget.spend_on_text(len(line[part]))
    text = _ESCAPE.sub(meant, _JOINED_LINES.sub(lambda match: match[1] or "", line[part]))
    return with_pairs_joined(document, line.start(part), text)


def _written(
    message: Message, was_numbered: bool, is_ascii: bool, writer: Writer, unit: int
) -> str:
    source, text = message.source(writer), message.translation(writer, unit)
    text = printf.finished(source, text, was_numbered=was_numbered)
    # MessageFormat drops a lone apostrophe, and a string that it never sees shows both of a pair.
    # Where the source does not tell which this is, the typographic one is right for either.
    text = text if _QUOTED_SIGN.search(source) else _ELISION.sub("’", text)
    text = unprintables_escaped(text.translate(_ESCAPED), "u")
    text = _as_ascii(text) if is_ascii else text
    return f"\\{text}" if text.startswith((" ", "=", ":")) else text


def _as_ascii(written: str) -> str:
    return _NOT_ASCII.sub(lambda match: match[1] or as_utf16_escapes(match[2], "u"), written)
