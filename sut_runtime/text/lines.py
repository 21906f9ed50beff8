"""Reading text line by line, in whichever way an editor saved it."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from sut_runtime.errors import InvalidValueError, SutError, first_line

_GZIP_MAGIC = b"\x1f\x8b"
_MARKS = {  # UTF-32's first, since one of them starts with one of UTF-16's
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
# Bytes that do not decode become a lone surrogate, so that the error can name their line.
_UNDECODABLE = "\udc00"
codecs.register_error("sut_undecodable", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


class EncodingError(SutError):
    """A file is not text in the encoding that it was read in. `guess` is a likelier one."""

    def __init__(self, place: str, encoding: str, has_nul: bool) -> None:
        nul = "NUL bytes, as UTF-16 with no byte order mark or a binary file has"
        cause = nul if has_nul else "bytes from another encoding"
        super().__init__(f"{place}: not {encoding} text; it has {cause}")
        self.guess = "utf-16-le" if has_nul else "cp1252"


def read_lines(path: str | Path) -> Iterator[str]:
    """The lines of a text file, gzipped or not, without their ends."""
    with _blaming(str(path)), Path(path).open("rb") as file:
        yield from decode_lines(file, str(path))


def decode_lines(file: io.BufferedReader, name: str, encoding: str | None = None) -> Iterator[str]:
    """With no `encoding`, it is UTF-8 unless a byte order mark says otherwise."""
    with _blaming(name):
        content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        encoding = encoding or marked_encoding(content.peek(4)) or "UTF-8"
        with io.TextIOWrapper(content, encoding, "sut_undecodable") as text:
            for number, line in enumerate(text, start=1):
                if _UNDECODABLE in line or "\0" in line:
                    raise EncodingError(f"{name}, line {number}", encoding, "\0" in line)
                if line := line.removeprefix("\ufeff") if number == 1 else line:
                    yield line.removesuffix("\n")


def marked_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file starts with its byte order mark."""
    return next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)


def check_encoding(encoding: str) -> None:
    try:
        b"0000".decode(encoding, "sut_undecodable")
    except (LookupError, ValueError):
        message = f"there is no text encoding {encoding[:40]!a}; try cp1252 or utf-16-le"
        raise InvalidValueError(message, "encoding") from None


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise SutError(f"{name}: {getattr(error, 'strerror', None) or first_line(error)}") from None
