"""The zip archive of a Word file, within limits on what it unpacks to."""

import io
import zipfile
import zlib
from collections.abc import Mapping

from sut_runtime.errors import TooLargeError, first_line
from sut_runtime.formats.document import FormatError

MAX_MEMBERS = 5000
MAX_UNPACKED_BYTES = 256 << 20  # all the members
MAX_XML_BYTES = 32 << 20  # those that are parsed

_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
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
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(content))
        except _DAMAGE as error:
            raise FormatError(f"not DOCX: {first_line(error)}") from None
        members = self._zip.infolist()
        if len(members) > MAX_MEMBERS:
            raise TooLargeError(
                f"the archive has {len(members)} members; the limit is {MAX_MEMBERS}"
            )
        if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
            raise TooLargeError(
                f"the archive unpacks to {size} bytes; the limit is {MAX_UNPACKED_BYTES}"
            )
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise FormatError("not DOCX: a member is compressed in a way that Word does not read")
        self.names = [member.filename for member in members]
        if len(set(self.names)) < len(members):
            raise FormatError("not DOCX: two members of the archive have the same name")
        self._xml_bytes = 0

    def read_xml(self, name: str) -> bytes:
        self._xml_bytes += self._zip.getinfo(name).file_size
        if self._xml_bytes > MAX_XML_BYTES:
            raise TooLargeError(f"the document has over {MAX_XML_BYTES} bytes of XML, the limit")
        return self._read(name)

    def packed(self, replacements: Mapping[str, bytes]) -> bytes:
        """Every member in its order, with its date and its kind of compression."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for member in self._zip.infolist():
                name = member.filename
                own = zipfile.ZipInfo(name, member.date_time)
                own.compress_type, own.external_attr = member.compress_type, member.external_attr
                archive.writestr(
                    own, replacements[name] if name in replacements else self._read(name)
                )
        return output.getvalue()

    def _read(self, name: str) -> bytes:
        """Never more than the member says that it holds."""
        try:
            with self._zip.open(name) as member:
                return member.read(self._zip.getinfo(name).file_size + 1)
        except _DAMAGE as error:
            raise FormatError(
                f"{name[:80]!a} in the archive is damaged: {first_line(error)}"
            ) from None
