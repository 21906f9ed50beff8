"""The formats: their names, their files' suffixes, and their parsers."""

import importlib
import re
from pathlib import PurePath
from typing import Literal, NamedTuple

from sut_runtime.formats.document import Document, FormatError, Languages
from sut_runtime.text import decoding

TextFormat = Literal["text", "html", "markdown", "mdx", "po", "xliff", "json", "srt", "vtt", "ass"]
FileFormat = Literal[TextFormat, "docx"]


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
    "html": Format(".html .htm .xhtml", "text/html", decoding.HTML_META),
    "markdown": Format(".md .markdown", "text/markdown"),
    "mdx": Format(".mdx", "text/mdx"),
    "po": Format(".po .pot", "text/x-gettext-translation", decoding.PO_HEADER, _PO_TARGET),
    "xliff": Format(
        ".xlf .xliff", "application/xliff+xml", decoding.XML_DECLARATION, _XLIFF_TARGET
    ),
    "json": Format(".json .jsonc .arb", "application/json"),
    "srt": Format(".srt", "application/x-subrip"),
    "vtt": Format(".vtt", "text/vtt"),
    "ass": Format(".ass .ssa", "text/x-ssa"),
    "docx": Format(
        ".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
    ),
}
SUFFIXES = {suffix: name for name, own in FORMATS.items() for suffix in own.suffixes.split()}
_PARSERS = {
    "text": "plain_text",
    "markdown": "markdown.parser",
    "mdx": "markdown.mdx",
    "po": "po.parser",
    "xliff": "xliff.parser",
    "json": "json",
    "srt": "subtitles.srt",
    "vtt": "subtitles.vtt",
    "ass": "subtitles.ass",
}
_HOLD_MESSAGES = ("text", "po", "xliff", "json")

_AS_CATALOGUE = "Convert it to JSON, PO or XLIFF"
_AS_DOCUMENT = "Save it as DOCX, HTML or Markdown"
# Read as plain text, each of these would come back broken: its keys or its code would be
# translated too. Each kind has its suffixes, and the way to get it translated.
_UNSUPPORTED = {
    "PDF": (".pdf", _AS_DOCUMENT),
    "YAML": (".yaml .yml", _AS_CATALOGUE),
    "XLSX": (".xlsx .xlsm", _AS_CATALOGUE),
    "an old Office format": (".doc .xls .ppt", _AS_DOCUMENT),
    "PPTX": (".pptx", "Convert it to XLIFF"),
    "OpenDocument": (".odt .ods .odp", _AS_DOCUMENT),
    "RTF": (".rtf", _AS_DOCUMENT),
    "EPUB": (".epub", "Unpack it, and translate its HTML files"),
    "CSV": (".csv", _AS_CATALOGUE),
    "XML": (
        ".xml .resx .resw .ts .tmx .svg .plist .stringsdict .sdlxliff .mqxliff",
        "Convert it to XLIFF",
    ),
    "JSON5 or JSON Lines": (".json5 .jsonl .ndjson", "Convert it to JSON"),
    "a list of keys and values": (
        ".toml .ini .cfg .conf .lang .properties .strings .xcstrings .ftl",
        _AS_CATALOGUE,
    ),
    "a compiled catalogue": (".mo", "Turn it into PO with msgunfmt"),
    "a markup language": (".tex .rst .adoc .qmd .rmd .ipynb", "Convert it to Markdown or PO"),
    "a program": (".js .jsx .tsx .vue .php .py", "Extract its strings into JSON, PO or XLIFF"),
    "a subtitle format": (".sbv .sub .smi .ttml .dfxp", "Convert it to SRT, WebVTT or ASS"),
    "an archive": (".zip .7z .tar .tgz", "Unpack it, and translate its files"),
    "a picture": (".png .jpg .jpeg .gif .webp", "Extract its text"),
}


def format_of(name: str) -> FileFormat:
    """By its suffix. A file with an unknown one, or none, is plain text."""
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    for kind, (suffixes, advice) in _UNSUPPORTED.items():
        if suffix in suffixes.split():
            raise FormatError(
                f"{suffix} files ({kind}) are not supported. {advice}. "
                f"If its suffix misleads, give its format (--format): {', '.join(FORMATS)}"
            )
    return SUFFIXES.get(suffix, "text")


def parse(name: TextFormat, source: str, languages: Languages | None = None) -> Document:
    """Parsers are imported on first use, which keeps them out of the server's start.

    With `languages`, a program's messages get the plural forms of the target.
    """
    module = importlib.import_module(f"sut_runtime.formats.{_PARSERS[name]}")
    document: Document = (
        module.parse(source, languages) if name in _HOLD_MESSAGES else module.parse(source)
    )
    return document
