"""Reading text files line by line."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from sut_runtime.errors import SutError, first_line

_GZIP_MAGIC = b"\x1f\x8b"


def read_lines(path: str | Path) -> Iterator[str]:
    """The lines of a UTF-8 file, gzipped or not, without their ends."""
    try:
        with Path(path).open("rb") as file:
            zipped = file.peek(2)[:2] == _GZIP_MAGIC
            yield from decode_lines(gzip.GzipFile(fileobj=file) if zipped else file, str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise SutError(f"{path}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def decode_lines(file: Iterable[bytes], name: str) -> Iterator[str]:
    lines = (line for chunk in file for line in chunk.splitlines())
    for number, line in enumerate(lines, start=1):
        try:
            text = line.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:
            raise SutError(f"{name}, line {number}: not UTF-8 text; save it as UTF-8")
        yield text
