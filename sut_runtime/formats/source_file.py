"""A file to translate: from its bytes to a request's text, and from the result to bytes again."""

import codecs
from pathlib import PurePath

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import FORMATS, FileFormat, TextFormat, format_of, parse
from sut_runtime.formats.document import FormatError
from sut_runtime.formats.docx import parser as docx
from sut_runtime.formats.languages import same_language
from sut_runtime.formats.units import Units
from sut_runtime.text.decoding import NAME_THE_ENCODING, codec_name, decode

_SIGNATURES = {b"%PDF-": "a PDF", b"PK\x03\x04": "a zip archive", b"{\\rtf": "RTF"}


class SourceFile:
    def __init__(
        self,
        content: bytes,
        name: str,
        file_format: FileFormat | None,
        encoding: str | None,
        advice: str = NAME_THE_ENCODING,  # for a file that is not text in its encoding
    ) -> None:
        self.name, self.format = name, file_format or format_of(name)
        self.document: Units | None = None  # for a file that is not text, and is parsed here
        self._word: docx.WordDocument | None = None
        # Some players take subtitles with no mark for Latin-1. Programs that read the other
        # formats may refuse a file that has one.
        marked = content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self._mark = codecs.BOM_UTF8 if marked and self.format in ("srt", "ass") else b""
        self.text_format: TextFormat = "text"
        if self.format == "docx":
            if encoding is not None:
                raise InvalidValueError("a DOCX file names its own encoding", "encoding")
            self._word = docx.parse(content)
            self.document = Units(self._word)
            self.text = self.document.text
            self.size = len(self._word.source)  # about the work that writing it takes
            return
        if file_format is None:
            check_signature(content)
        if encoding is not None:
            codec_name(encoding)  # A mistyped name is an error even where a mark overrules it.
        if self.format == "properties":
            from sut_runtime.formats import properties  # Parsers are loaded on first use.

            self.text = properties.decode(content, encoding, advice)
        else:
            self.text = decode(content, encoding, FORMATS[self.format].declaration, advice)
        self.text_format, self.size = self.format, len(self.text)

    def readable(self) -> str:
        return (self.document or parse(self.text_format, self.text)).readable()

    def own_target(self, source: str) -> str | None:
        """The language that a catalogue is for, unless that is the source's."""
        pattern = FORMATS[self.format].target
        found = pattern and pattern.search(self.text)
        return found[1].replace("_", "-") if found and not same_language(found[1], source) else None

    def packed(self, translation: str) -> bytes:
        return self._word.packed(translation) if self._word else self._mark + translation.encode()

    def translated_name(self, target: str) -> str:
        """`notes.md` becomes `notes.de.md`, and a template `app.pot` becomes `app.de.po`."""
        path = PurePath(self.name.replace("\\", "/").rpartition("/")[2] or "translation")
        return f"{path.stem}.{target}{'.po' if path.suffix.lower() == '.pot' else path.suffix}"


def check_signature(start: bytes) -> None:
    """For a file whose format was not given, and whose suffix may mislead."""
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            raise FormatError(f"the file is {kind}, and not the text that its name suggests")
