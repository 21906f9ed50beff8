"""Turns the bytes of a user's file into text.

The encoding is the first of these that is given: the file's byte order mark, the one that the
caller names, the one that the file declares, and UTF-8. Nothing is guessed. Bytes that are not
text in that encoding are refused, with their line.
"""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import webencodings

from sut_runtime.errors import InvalidValueError, SutError, first_line

SAVE_AS_UTF8 = "Save it as UTF-8"
NAME_THE_ENCODING = "Name its encoding, as in --encoding cp1252 or the field encoding=cp1252"

_MARKS = {  # UTF-32 comes first, because one of its marks starts with one of UTF-16's.
    codecs.BOM_UTF32_LE: "UTF-32LE",
    codecs.BOM_UTF32_BE: "UTF-32BE",
    codecs.BOM_UTF16_LE: "UTF-16LE",
    codecs.BOM_UTF16_BE: "UTF-16BE",
    codecs.BOM_UTF8: "UTF-8",
}

# In these patterns the first group is an encoding's name. They are sought near a file's start.
_DECLARED_WITHIN = 65_536
_NAME = r"""\s*+=\s*+["']?\s*+([\w.:-]++)"""
_XML = r"\A\s*+<\?xml\s[^<>]{0,100}?encoding"
_IN_TAG = r"""(?>=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])"""
XML_DECLARATION = re.compile(_XML + _NAME)
PO_HEADER = re.compile(
    r'msgid\s*+""\s*+msgstr\s*+(?:"(?:[^"\\]|\\.)*+"\s*+)*?'
    r'"[^"]*?(?i:Content-Type:[^"]{0,100}?charset)(?!=CHARSET)' + _NAME
)
HTML_META = re.compile(
    rf"""(?: {_XML}
           | <meta\b {_IN_TAG}*? (?<![\w-]) charset
           | <meta\b (?={_IN_TAG}*? http-equiv\s*+=\s*+["']?content-type) [^<>]*? charset
         ) {_NAME}
         # The rest match with no name, so that a <meta> inside one of them is passed over.
         | <!(?=--) .*? (?:-->|\Z)
         | <(script|style|textarea|title)\b .*? (?:</\2|\Z)
         | <[a-z] {_IN_TAG}*+""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)

# Bytes that do not decode become a lone surrogate, so that the error can name their line.
codecs.register_error("sut_undecodable", lambda error: ("\udc00", getattr(error, "end", 0)))
_SURROGATE, _SURROGATE_OR_NUL = re.compile("[\ud800-\udfff]"), re.compile("[\0\ud800-\udfff]")


def decode(
    content: bytes,
    encoding: str | None = None,
    declaration: re.Pattern[str] | None = None,
    advice: str = SAVE_AS_UTF8,
) -> str:
    """Return a whole file's text, with its own line ends and no byte order mark.

    The text will be written as UTF-8, so its `declaration` is changed to say that.
    """
    encoding = _marked(content) or encoding or _declared(content, declaration) or "UTF-8"
    with _reader(io.BytesIO(content), encoding) as reader:
        text = reader.read().removeprefix("\ufeff")
    _check(text, 1, encoding, advice)
    utf8, pieces, copied = "utf-8" if declaration is HTML_META else "UTF-8", [], 0
    for found in _declarations(text, declaration):
        if found[1].lower() != "utf-8":
            pieces += [text[copied : found.start(1)], utf8]
            copied = found.end(1)
    return "".join([*pieces, text[copied:]])


def decode_lines(
    file: io.BufferedReader, name: str, encoding: str | None = None, advice: str = SAVE_AS_UTF8
) -> Iterator[str]:
    """Yield each line of a file or a pipe as soon as it has arrived, without its line end."""
    with unpacked(file, name) as content:
        encoding = _marked(content.peek(4)) or encoding or "UTF-8"
        with _reader(content, encoding) as lines:
            for number, line in enumerate(lines, start=1):
                _check(line, number, encoding, advice, f"{name}, ")
                if line := line.removeprefix("\ufeff") if number == 1 else line:
                    yield line.rstrip("\r\n")


def read_lines(path: str | Path, advice: str = SAVE_AS_UTF8) -> Iterator[str]:
    """Yield the lines of a text file, gzipped or not, without their line ends."""
    try:
        with Path(path).open("rb") as file:
            yield from decode_lines(file, str(path), advice=advice)
    except OSError as error:
        raise SutError(f"{path}: {error.strerror}") from None


@contextlib.contextmanager
def unpacked(file: io.BufferedReader, name: str) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Give the file itself, or its content if it is gzipped. An error in reading names it."""
    try:
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (OSError, EOFError, zlib.error) as error:
        raise SutError(f"{name}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def codec_name(encoding: str) -> str:
    """Return Python's name for an encoding, or refuse one that is unknown.

    A name means what it does in a browser: ISO-8859-1 is Windows-1252, which adds curly quotes.
    Names that browsers do not have, such as cp437, are Python's.
    """
    name = ascii(encoding[:40])[1:-1]
    if (known := webencodings.lookup(name)) and known.name != "replacement":
        name = known.codec_info.name
    try:
        b"0000".decode(name, "sut_undecodable")  # This also refuses codecs such as zip.
    except (LookupError, ValueError):
        message = f"there is no text encoding {encoding[:40]!a}; try cp1252 or utf-16-le"
        raise InvalidValueError(message, "encoding") from None
    return name


def _marked(start: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)


def _declarations(text: str, pattern: re.Pattern[str] | None) -> list[re.Match[str]]:
    matches = pattern.finditer(text, 0, _DECLARED_WITHIN) if pattern else ()
    return [found for found in matches if found[1]]


def _declared(content: bytes, pattern: re.Pattern[str] | None) -> str | None:
    """Return the encoding that a file declares, or None if it is to be read as UTF-8."""
    found = _declarations(content[:_DECLARED_WITHIN].decode("latin-1"), pattern)
    if not found:
        return None
    name = min(found, key=lambda each: "<?xml" in each[0])[1]  # A page's <meta> counts first.
    try:
        codec = codec_name(name)
    except InvalidValueError:
        if pattern is HTML_META:  # Browsers pass over a name that they do not know.
            return None
        raise
    # A file whose declaration could be read as ASCII is not in UTF-16, whatever it says. And only
    # a page means Windows-1252 by "ASCII".
    is_ascii = pattern is not HTML_META and name.lower().endswith("ascii")
    return None if is_ascii or codec.startswith(("utf-16", "utf-32")) else name


@contextlib.contextmanager
def _reader(file: BinaryIO | gzip.GzipFile, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Open the bytes as text. All decoding goes through here."""
    try:
        with io.TextIOWrapper(file, codec_name(encoding), "sut_undecodable", newline="") as reader:
            yield reader
    except UnicodeError as error:  # A few codecs raise this without calling the error handler.
        raise InvalidValueError(f"not {encoding} text; {first_line(error)}") from None


def _check(text: str, first_number: int, encoding: str, advice: str, prefix: str = "") -> None:
    """Refuse `text` if some of it did not decode. `first_number` is that of its first line."""
    forbidden = _SURROGATE if text.startswith("WEBVTT") else _SURROGATE_OR_NUL  # WebVTT allows NUL.
    if bad := forbidden.search(text):
        before = text[: bad.start()]
        number = first_number + before.count("\n") + before.count("\r") - before.count("\r\n")
        nul = "NUL bytes, as UTF-16 with no byte order mark or a binary file has"
        cause = nul if bad[0] == "\0" else "bytes from another encoding"
        raise InvalidValueError(
            f"{prefix}line {number}: not {encoding} text; it has {cause}. {advice}"
        )
