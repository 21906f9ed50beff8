"""Reading text line by line, in whichever way an editor saved it."""

import codecs
import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from sut_runtime.errors import SutError, first_line

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 15
_MARKS = {  # UTF-32's first, since one of them starts with one of UTF-16's
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_LINE_END = re.compile(r"\r\n?|\n")
# A lone surrogate, which no decoder gives, stands in for bytes that do not decode.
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
        yield from itertools.chain.from_iterable(decode_batches(file, str(path)))


def decode_batches(
    file: io.BufferedReader, name: str, encoding: str | None = None
) -> Iterator[list[str]]:
    """Lines as they arrive, so a pipe is never kept waiting. Those before a bad one are given.

    With no `encoding`, it is UTF-8 unless a byte order mark says otherwise.
    """
    with _blaming(name):
        chunks = _chunks(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file)
        head = next(chunks, b"")
        while any(m.startswith(head) for m in _MARKS) and (more := next(chunks, b"")):
            head += more
        encoding = encoding or next((e for m, e in _MARKS.items() if head.startswith(m)), "UTF-8")
        number = 0
        for lines in _split_batches(_decoded(itertools.chain([head], chunks), encoding)):
            lines[0] = lines[0] if number else lines[0].removeprefix("\ufeff")
            for index, line in enumerate(lines):
                if _UNDECODABLE in line or "\0" in line:
                    yield lines[:index]
                    raise EncodingError(
                        f"{name}, line {number + index + 1}", encoding, "\0" in line
                    )
            number += len(lines)
            yield lines


def check_encoding(encoding: str) -> None:
    try:
        b"0000".decode(encoding, "sut_undecodable")
    except (LookupError, ValueError):
        raise SutError(f"there is no text encoding {encoding!r}; try cp1252 or utf-16-le") from None


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise SutError(f"{name}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def _chunks(file: io.BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read1(_CHUNK_BYTES), b"")


def _decoded(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    return codecs.iterdecode(chunks, encoding, "sut_undecodable")


def _split_batches(texts: Iterator[str]) -> Iterator[list[str]]:
    unended: list[str] = []
    after_return = False
    for text in texts:
        skipped = after_return and text.startswith("\n")  # a CR LF that the chunks cut in two
        after_return = text.endswith("\r")
        *lines, rest = _LINE_END.split(text[skipped:])
        if lines:
            yield ["".join([*unended, lines[0]]), *lines[1:]]
            unended.clear()
        unended.append(rest)
    if (last := "".join(unended)).removeprefix("\ufeff"):
        yield [last]
