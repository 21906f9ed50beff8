"""Reading text line by line."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path

from sut_runtime.errors import SutError, first_line

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 15


def read_lines(path: str | Path) -> Iterator[str]:
    """The lines of a UTF-8 file, gzipped or not, without their ends."""
    return itertools.chain.from_iterable(read_batches(path))


def read_batches(path: str | Path) -> Iterator[list[str]]:
    try:
        with Path(path).open("rb") as file:
            zipped = file.peek(2)[:2] == _GZIP_MAGIC
            yield from decode_batches(gzip.GzipFile(fileobj=file) if zipped else file, str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise SutError(f"{path}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def decode_batches(file: io.BufferedIOBase, name: str) -> Iterator[list[str]]:
    """Lines as they arrive, so a pipe is never kept waiting. Those before a bad one are given."""
    number = 0
    for lines in _split_batches(file):
        texts: list[str] = []
        for line in lines:
            number += 1
            try:
                text = line.decode("utf-8-sig" if number == 1 else "utf-8")
            except UnicodeDecodeError:
                text = None
            if text is None or "\0" in text:
                yield texts
                raise SutError(f"{name}, line {number}: not UTF-8 text; save it as UTF-8")
            texts.append(text)
        yield texts


def _split_batches(file: io.BufferedIOBase) -> Iterator[list[bytes]]:
    unended, after_return = bytearray(), False
    while chunk := file.read1(_CHUNK_BYTES):
        skipped = after_return and chunk.startswith(b"\n")  # a CR LF that the chunks cut in two
        after_return, chunk = chunk.endswith(b"\r"), chunk[skipped:]
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            yield bytes(unended + chunk[:end]).splitlines()
            unended.clear()
        unended += chunk[end:]
    if unended:
        yield [bytes(unended)]
