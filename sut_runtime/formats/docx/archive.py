"""The zip archive of a Word file, within limits on what it unpacks to."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from sut_runtime.budget import parsing_budget
from sut_runtime.errors import TooLargeError, first_line
from sut_runtime.formats.document import FormatError

MAX_UNPACKED_BYTES = 256 << 20  # all the members

# XML is packed tightly, so each byte of an archive counts as so many characters of a plain file.
_CHARACTERS_PER_BYTE = 1.5
_LEAST_SIZE = 80_000  # one paragraph that is repeated thousands of times packs into almost nothing
_STRING_BYTES_PER_NODE = 100  # the XML is in memory as a string, a few times over
_FOUR_BYTE_CHARACTER = re.compile(rb"[\xf0-\xf7]")

_PIECE_BYTES = 1 << 20
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_MEMBER_MAGIC = b"PK\x01\x02"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    OSError,
    RuntimeError,
    OverflowError,
)


class Archive:
    def __init__(self, content: bytes) -> None:
        if content.startswith(_OLE_MAGIC):
            raise FormatError("not DOCX: it has a password, or is in Word's old .doc format")
        self.budget = parsing_budget(max(int(len(content) * _CHARACTERS_PER_BYTE), _LEAST_SIZE))
        self.budget.spend(2 * content.count(_MEMBER_MAGIC))  # zipfile lists them all at once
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
        """The parts become one string, in which each character takes as much as the widest."""
        pieces = []
        for piece in self._pieces(name):
            width = 1 if piece.isascii() else 4 if _FOUR_BYTE_CHARACTER.search(piece) else 2
            paid = self._xml_bytes * self._width
            self._xml_bytes, self._width = self._xml_bytes + len(piece), max(self._width, width)
            self.budget.spend((self._xml_bytes * self._width - paid) / _STRING_BYTES_PER_NODE)
            pieces.append(piece)
        return b"".join(pieces)

    def packed(self, replacements: Mapping[str, bytes]) -> bytes:
        """Every member in its order, with its date and its kind of compression."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for member in self._zip.infolist():
                name = member.filename
                own = zipfile.ZipInfo(name, member.date_time)
                own.compress_type, own.external_attr = member.compress_type, member.external_attr
                with archive.open(own, "w") as file:
                    file.writelines(
                        [replacements[name]] if name in replacements else self._pieces(name)
                    )
        return output.getvalue()

    def _pieces(self, name: str) -> Iterator[bytes]:
        """A member's content, of which zipfile never gives more than the member declares."""
        try:
            with self._zip.open(name) as member:
                while piece := member.read(_PIECE_BYTES):
                    yield piece
        except _DAMAGE as error:
            raise FormatError(
                f"{name[:80]!a} in the archive is damaged: {first_line(error)}"
            ) from None
