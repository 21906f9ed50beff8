"""Reads and writes the zip archive of a Word file, within limits on what it unpacks to."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from sut_runtime.budget import parsing_budget
from sut_runtime.errors import TooLargeError, first_line
from sut_runtime.formats.document import FormatError

MAX_UNPACKED_BYTES = 256 << 20  # for all the members together

# XML is packed tightly, so each byte of an archive counts as so many characters of a plain file.
_CHARACTERS_PER_BYTE = 1.3
_MIN_SIZE = 80_000  # A paragraph that is repeated thousands of times packs into almost nothing.
_STRING_BYTES_PER_NODE = 100  # The XML is in memory as a string, a few times over.
_FOUR_BYTE_CHARACTER = re.compile(rb"[\xf0-\xf7]")

_PIECE_BYTES = 1 << 20
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_MEMBER_MAGIC = b"PK\x01\x02"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)
_DAMAGE = (*_ZIP_ERRORS, ValueError, OSError, RuntimeError, OverflowError)


class Archive:
    def __init__(self, content: bytes) -> None:
        if content.startswith(_OLE_MAGIC):
            raise FormatError("not DOCX: it has a password, or is in Word's old .doc format")
        self.budget = parsing_budget(max(int(len(content) * _CHARACTERS_PER_BYTE), _MIN_SIZE))
        self.budget.spend(2 * content.count(_MEMBER_MAGIC))  # zipfile lists all members at once.
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(content))
        except _DAMAGE as error:
            raise FormatError(f"not DOCX: {first_line(error)}") from None
        members = self._zip.infolist()
        if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
            raise TooLargeError(
                f"the archive unpacks to {size} bytes; the limit is {MAX_UNPACKED_BYTES}"
            )
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise FormatError("not DOCX: a member is compressed in a way that Word does not read")
        self.names = [member.filename for member in members]
        if len(set(self.names)) < len(members):
            raise FormatError("not DOCX: two members of the archive have the same name")
        self._xml_bytes, self._width = 0, 1

    def read_xml(self, name: str) -> bytes:
        """Read a part, and pay for it. One wide character widens the string that joins them all."""
        pieces = []
        for piece in self._pieces(name):
            width = 1 if piece.isascii() else 4 if _FOUR_BYTE_CHARACTER.search(piece) else 2
            paid = self._xml_bytes * self._width
            self._xml_bytes, self._width = self._xml_bytes + len(piece), max(self._width, width)
            self.budget.spend((self._xml_bytes * self._width - paid) / _STRING_BYTES_PER_NODE)
            pieces.append(piece)
        return b"".join(pieces)

    def packed(self, replacements: Mapping[str, bytes]) -> bytes:
        """Write a new archive. Every member keeps its order, date and kind of compression."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for member in self._zip.infolist():
                name = member.filename
                info = zipfile.ZipInfo(name, member.date_time)
                info.compress_type, info.external_attr = member.compress_type, member.external_attr
                pieces = [replacements[name]] if name in replacements else self._pieces(name)
                with archive.open(info, "w") as file:
                    file.writelines(pieces)
        return output.getvalue()

    def _pieces(self, name: str) -> Iterator[bytes]:
        """Yield a member's content. zipfile never gives more than the member's declared size."""
        try:
            with self._zip.open(name) as member:
                while piece := member.read(_PIECE_BYTES):
                    yield piece
        except _DAMAGE as error:
            message = f"{name[:80]!a} in the archive is damaged: {first_line(error)}"
            raise FormatError(message) from None
