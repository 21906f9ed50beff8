"""Where `sut translate` writes. No output replaces its source, or a catalogue's translations."""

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
from sut_runtime.formats.catalogue import SUFFIXES, FileFormat
from sut_runtime.formats.merging import MERGERS

logger = logging.getLogger(__name__)

_BILINGUAL = ("po", "xliff")  # these keep each source beside its translation


class OutputFile:
    """The destination. It is checked when it is made, before any model is loaded."""

    def __init__(
        self,
        path: Path | None,  # None for standard output
        source: Path | None,  # None for standard input
        file_format: FileFormat,
        *,
        glossary: Path | None,
        force: bool,
    ) -> None:
        self.path, self._format, self._force = path, file_format, force
        # The content of a catalogue that is already there, and is to keep its translations.
        self.existing: bytes | None = None
        self._found: bytes | None = None  # what a catalogue held when the work began
        self._source_is_file = _identity(source or sys.stdin) is not None
        is_source = self._source_is_file and (
            _identity(path or sys.stdout) == _identity(source or sys.stdin)
        )
        if path is None:
            if is_source:
                raise SutError("standard output goes to the source itself; write to another file")
            if force:
                raise SutError("--force replaces the catalogue at --out; give --out")
            return
        if not is_source and _identity(path) and _identity(path) == _identity(sys.stdout):
            self.path = None  # such as /dev/stdout, which the shell may be appending to a file
            return
        require_writable_file(path)
        named = SUFFIXES.get(path.suffix.lower(), "text")
        if named not in ("text", file_format) and file_format != "text":
            raise SutError(
                f"--out names a {named} file, but {file_format} is not converted into that"
            )
        if not path.is_file():
            return
        if glossary and path.samefile(glossary):
            raise SutError(f"--out is the glossary, {glossary}, whose terms would be lost")
        require_writable_folder(path.resolve().parent)
        if is_source:
            self._check_in_place(path)
            self._found = path.read_bytes()
        elif not force and (file_format in MERGERS or named in MERGERS):
            self._found = path.read_bytes()
            self.existing = self._found if self._found.strip() else None
            if self.existing and file_format not in MERGERS:
                raise self.refusal("plain text cannot be merged into it")

    def refusal(self, cause: str) -> SutError:
        return SutError(
            f"{self.path} already exists, and {cause}. It is unchanged; "
            "give another --out, or --force to replace it"
        )

    def check_piped(self, content: bytes) -> None:
        """Refuse to replace the file that a pipe was fed from, as in `cat a | sut … --out a`."""
        if self.path is None or self._source_is_file or self._format in MERGERS or self._force:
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
        elif self._found is not None and self.path.read_bytes() != self._found:
            raise SutError(f"{self.path} was edited meanwhile, so it is left as it is; run again")
        else:
            replace_file(self.path.resolve(), content)

    def _check_in_place(self, path: Path) -> None:
        """Only a bilingual catalogue may be filled in place, unless it is a template or gzipped."""
        if self._format not in _BILINGUAL or path.resolve().suffix.lower() in (".pot", ".gz"):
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
