"""From a file's bytes to its text. Some formats name their own encoding."""

import codecs
import re

from sut_runtime.formats.document import LINE_END, FormatError
from sut_runtime.text.lines import check_encoding, marked_encoding

# Each finds the name of the encoding, as its first group, near the start of a file.
XML_DECLARATION = re.compile(r"""\A<\?xml\s[^<>]{0,100}?encoding\s*=\s*["']([\w.-]+)""")
PO_HEADER = re.compile(r'(?im)^(?:msgstr )?"Content-Type:[^"]{0,100}?charset=(?!CHARSET)([\w.-]+)')
HTML_META = re.compile(r"""(?i)<meta\s[^<>]{0,200}?charset\s*=\s*["']?([\w.-]+)""")
_HEAD_BYTES = 65_536


class UndecodableError(FormatError):
    """A file is not text in the encoding that it was read in."""


def decode(content: bytes, encoding: str | None, declaration: re.Pattern[str] | None) -> str:
    """With no byte order mark. What it says of its own encoding is changed to UTF-8."""
    declared = declaration and declaration.search(content[:_HEAD_BYTES].decode("latin-1"))
    if content.startswith(codecs.BOM_UTF8):
        encoding = "UTF-8"
    encoding = encoding or marked_encoding(content) or (declared[1] if declared else "UTF-8")
    check_encoding(encoding)
    text = content.decode(encoding, "sut_undecodable").removeprefix("\ufeff")
    nul = "" if text.startswith("WEBVTT") else "\0"  # that standard allows them
    if bad := re.search(f"[{nul}\ud800-\udfff]", text):
        line = len(LINE_END.findall(text, 0, bad.start())) + 1
        binary = "NUL bytes, as UTF-16 with no byte order mark or a binary file has"
        cause = binary if bad[0] == "\0" else "bytes from another encoding"
        raise UndecodableError(f"line {line}: not {encoding} text; it has {cause}")
    named = declaration and declaration.search(text, 0, _HEAD_BYTES)
    if named and named[1].lower() != "utf-8":
        return (
            text[: named.start(1)]
            + ("utf-8" if declaration is HTML_META else "UTF-8")
            + text[named.end(1) :]
        )
    return text
