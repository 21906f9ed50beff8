"""The formats: their names, their files' suffixes, and their parsers."""

import importlib
import re
from pathlib import PurePath
from typing import Literal, NamedTuple

from sut_runtime.formats import encodings
from sut_runtime.formats.document import Document, FormatError

TextFormat = Literal["text", "html", "markdown", "po", "xliff", "json", "srt", "vtt", "ass"]
FileFormat = Literal["text", "html", "markdown", "po", "xliff", "json", "srt", "vtt", "ass", "docx"]


class Format(NamedTuple):
    suffixes: str
    media_type: str
    declaration: re.Pattern[str] | None = None  # of its encoding
    target: re.Pattern[str] | None = None  # finds the language that it is to be translated into


_TAG = r"([A-Za-z]{2,3}(?:[-_][A-Za-z\d]{2,8})*+)"
_PO_TARGET = re.compile(rf'(?m)^(?:msgstr )?"Language: ?{_TAG}[@\\]')
_XLIFF_TARGET = re.compile(rf"""\s(?:target-language|trgLang)=["']{_TAG}["']""")

FORMATS: dict[FileFormat, Format] = {
    "text": Format(".txt", "text/plain"),
    "html": Format(".html .htm .xhtml", "text/html", encodings.HTML_META),
    "markdown": Format(".md .markdown", "text/markdown"),
    "po": Format(".po .pot", "text/x-gettext-translation", encodings.PO_HEADER, _PO_TARGET),
    "xliff": Format(
        ".xlf .xliff", "application/xliff+xml", encodings.XML_DECLARATION, _XLIFF_TARGET
    ),
    "json": Format(".json .arb", "application/json"),
    "srt": Format(".srt", "application/x-subrip"),
    "vtt": Format(".vtt", "text/vtt"),
    "ass": Format(".ass .ssa", "text/x-ssa"),
    "docx": Format(
        ".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
    ),
}
SUFFIXES = {suffix: name for name, own in FORMATS.items() for suffix in own.suffixes.split()}

# Read as plain text, each of these would come back broken.
_UNSUPPORTED = {
    "PDF": ".pdf",
    "YAML": ".yaml .yml",
    "XLSX": ".xlsx .xlsm",
    "an old Office format": ".doc .xls .ppt",
    "PPTX": ".pptx",
    "OpenDocument": ".odt .ods .odp",
    "RTF": ".rtf",
    "EPUB": ".epub",
    "CSV": ".csv",
    "XML": ".xml .resx .ts .tmx .svg .plist .stringsdict .ttml .dfxp .sdlxliff .mqxliff",
    "JSON with comments or on many lines": ".jsonc .json5 .jsonl .ndjson",
    "a list of keys and values": ".toml .ini .properties .strings .xcstrings .ftl",
    "a compiled catalogue": ".mo",
    "a markup language": ".tex .rst .adoc .mdx .qmd .rmd .ipynb",
    "a program": ".js .jsx .tsx .vue .php .py",
    "a subtitle format": ".sbv .sub .smi",
    "an archive": ".zip .7z .tar .tgz",
    "a picture": ".png .jpg .jpeg .gif .webp",
}


def format_of(name: str) -> FileFormat:
    """By its suffix. A file with an unknown one, or none, is plain text."""
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    for kind, suffixes in _UNSUPPORTED.items():
        if suffix in suffixes.split():
            raise FormatError(
                f"{suffix} files ({kind}) are not supported; the formats are {', '.join(FORMATS)}. "
                "To read it as plain text all the same, give the format text (--format text)"
            )
    return SUFFIXES.get(suffix, "text")


def parse(name: TextFormat, source: str) -> Document:
    """Parsers are imported on first use, which keeps them out of the server's start."""
    module = importlib.import_module(
        f"sut_runtime.formats.{'plain_text' if name == 'text' else name}"
    )
    document: Document = module.parse(source)
    return document
