"""Where `sut translate` writes a lone file. No output replaces its source."""

import codecs
import contextlib
import logging
import os
import stat
import sys
from pathlib import Path
from typing import TextIO

from sut_runtime.errors import SutError
from sut_runtime.files import replace_file, require_writable_file, require_writable_folder
from sut_runtime.formats.catalogue import BILINGUAL, FORMATS, SUFFIXES, FileFormat
from sut_runtime.projects.folders import alone_in, remove_leftovers
from sut_runtime.projects.layout import check_suffix, may_fill_in_place
from sut_runtime.projects.task import Options

logger = logging.getLogger(__name__)


class OutputFile:
    """The destination of a lone file. It is checked when it is made, before any model is loaded."""

    def __init__(
        self,
        path: Path | None,  # None for standard output
        source: Path | None,  # None for standard input
        file_format: FileFormat,
        *,
        glossary: Path | None,
        options: Options,
    ) -> None:
        force = options.force
        self.path, self._format, self._force = path, file_format, force
        self._source_is_file = _identity(source or sys.stdin) is not None
        is_source = self._source_is_file and (
            _identity(path or sys.stdout) == _identity(source or sys.stdin)
        )
        if path is None:
            if is_source:
                raise SutError("standard output goes to the source itself; write to another file")
            return
        if not is_source and _identity(path) and _identity(path) == _identity(sys.stdout):
            self.path = None  # such as /dev/stdout, which the shell may be appending to a file
            return
        if not options.check:
            require_writable_file(path)
        check_suffix(path, file_format)
        if not path.is_file():
            return
        if glossary and path.samefile(glossary):
            raise SutError(f"--out is the glossary, {glossary}, whose terms would be lost")
        if not options.check:
            with alone_in(folder := path.resolve().parent):
                require_writable_folder(folder)
        if is_source:
            self._check_in_place(path)
            return
        named = SUFFIXES.get(path.suffix.lower(), "text")
        is_catalogue = FORMATS[named].is_catalogue and path.stat().st_size
        if is_catalogue and file_format == "text" and not force:
            raise self.refusal("plain text cannot be merged into it")

    def refusal(self, cause: str) -> SutError:
        return SutError(
            f"{self.path} already exists, and {cause}. It is unchanged; "
            "give another --out, or --force to replace it"
        )

    def check_piped(self, content: bytes) -> None:
        """Refuse to replace the file that a pipe was fed from, as in `cat a | sut … --out a`."""
        if self.path is None or self._source_is_file or self._force or self._format in BILINGUAL:
            return
        # Line ends and a byte order mark change a file's size, but never by this much.
        is_close = self.path.is_file() and 0 < self.path.stat().st_size <= 2 * len(content) + 3
        if is_close and _lines(self.path.read_bytes()) == _lines(content):
            raise self.refusal("holds the very text that is being translated")

    def write(self, content: bytes) -> None:
        if self.path is None:
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        elif self.path.exists() and not self.path.is_file():  # such as /dev/stdout
            self.path.write_bytes(content)
        else:
            path = self.path.resolve()
            remove_leftovers(path.parent)
            with alone_in(path.parent):
                replace_file(path, content)

    def _check_in_place(self, path: Path) -> None:
        if not may_fill_in_place(path, self._format):
            raise SutError(f"--out is the source itself, {path}, whose text would be lost")
        if self._force:
            logger.warning(
                "--out is the source itself, so it keeps its translations despite --force"
            )


def _identity(file: Path | TextIO) -> tuple[int, int] | None:
    """Return a regular file's device and inode, which all its names share, or else None."""
    with contextlib.suppress(OSError, ValueError):
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _lines(content: bytes) -> list[bytes]:
    return content.removeprefix(codecs.BOM_UTF8).splitlines()
