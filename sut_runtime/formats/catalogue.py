"""The formats: their names, their files' suffixes, and their parsers."""

import importlib
import re
from pathlib import PurePath
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

from sut_runtime.formats.document import Document, FormatError, Languages
from sut_runtime.formats.outline import Item
from sut_runtime.formats.translatable import Translatable
from sut_runtime.formats.units import Units
from sut_runtime.text import decoding


class Format(NamedTuple):
    # The module, in this package, whose `parse` gives a `Document` or a `Translatable`. It is
    # imported on first use, which keeps the parsers out of the server's start.
    module: str
    suffixes: str
    media_type: str
    declaration: re.Pattern[str] | None = None  # finds the encoding that a file declares
    target: re.Pattern[str] | None = None  # finds the language that it is to be translated into
    needs_languages: bool = False  # `parse` takes them too, for plural forms or the direction
    is_binary: bool = False  # it can be sent only as a file
    is_catalogue: bool = False  # its texts have keys, and its module has an `outline` of them


_TAG = r"([A-Za-z]{2,3}(?:[-_][A-Za-z\d]{2,8})*+)"
_PO_TARGET = re.compile(rf'(?m)^(?:msgstr )?"Language: ?{_TAG}[@\\]')
_XLIFF_TARGET = re.compile(rf"""\s(?:target-language|trgLang)=["']{_TAG}["']""")
# An application's layouts, styles and colours are in .xml files too.
_ANDROID_STRINGS = re.compile(r"\A(?!donottranslate).*(?:string|plural|array)")

_PO = "text/x-gettext-translation"
_DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"

FORMATS = {
    "text": Format("plain_text", ".txt", "text/plain", needs_languages=True),
    "html": Format(
        "html.page", ".html .htm .xhtml", "text/html", decoding.HTML_META, needs_languages=True
    ),
    "markdown": Format("markdown.parser", ".md .markdown", "text/markdown"),
    "mdx": Format("markdown.mdx", ".mdx", "text/mdx"),
    "po": Format(
        "po.parser",
        ".po .pot",
        _PO,
        decoding.PO_HEADER,
        _PO_TARGET,
        needs_languages=True,
        is_catalogue=True,
    ),
    "xliff": Format(
        "xliff.parser",
        ".xlf .xliff",
        "application/xliff+xml",
        decoding.XML_DECLARATION,
        _XLIFF_TARGET,
        needs_languages=True,
        is_catalogue=True,
    ),
    "json": Format(
        "json", ".json .jsonc .arb", "application/json", needs_languages=True, is_catalogue=True
    ),
    "yaml": Format(
        "yaml.parser", ".yaml .yml", "application/yaml", needs_languages=True, is_catalogue=True
    ),
    "android": Format(
        "android",
        ".xml",
        "application/xml",
        decoding.XML_DECLARATION,
        needs_languages=True,
        is_catalogue=True,
    ),
    "strings": Format("apple_strings", ".strings", "text/plain", is_catalogue=True),
    "properties": Format("properties", ".properties", "text/x-java-properties", is_catalogue=True),
    "srt": Format("subtitles.srt", ".srt", "application/x-subrip"),
    "vtt": Format("subtitles.vtt", ".vtt", "text/vtt"),
    "ass": Format("subtitles.ass", ".ass .ssa", "text/x-ssa"),
    "docx": Format("docx.parser", ".docx", _DOCX, is_binary=True),
}
BILINGUAL = ("po", "xliff")  # these keep each source beside its translation
_UNIT = "unit"  # a format for requests, which no file has
SUFFIXES = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes.split()}

if TYPE_CHECKING:  # a type checker cannot follow a Literal that is computed, and pydantic can
    TextFormat = str
    FileFormat = str
else:
    TextFormat = Literal[*(name for name, entry in FORMATS.items() if not entry.is_binary), _UNIT]
    FileFormat = Literal[*FORMATS]

_AS_CATALOGUE = "Convert it to JSON, PO or XLIFF"
_AS_DOCUMENT = "Save it as DOCX, HTML or Markdown"
# Read as plain text, each of these would come back broken: its keys or its code would be
# translated too. Each kind has its suffixes, and the way to get it translated.
_UNSUPPORTED = {
    "PDF": (".pdf", _AS_DOCUMENT),
    "XLSX": (".xlsx .xlsm", _AS_CATALOGUE),
    "an old Office format": (".doc .xls .ppt", _AS_DOCUMENT),
    "PPTX": (".pptx", "Convert it to XLIFF"),
    "OpenDocument": (".odt .ods .odp", _AS_DOCUMENT),
    "RTF": (".rtf", _AS_DOCUMENT),
    "EPUB": (".epub", "Unpack it, and translate its HTML files"),
    "CSV": (".csv", _AS_CATALOGUE),
    "XML": (
        ".resx .resw .ts .tmx .svg .plist .stringsdict .sdlxliff .mqxliff",
        "Convert it to XLIFF",
    ),
    "JSON5 or JSON Lines": (".json5 .jsonl .ndjson", "Convert it to JSON"),
    "a list of keys and values": (
        ".toml .ini .cfg .conf .lang .xcstrings .ftl",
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
    if suffix == ".xml" and not _ANDROID_STRINGS.search(PurePath(name.lower()).name):
        raise FormatError(
            ".xml files (XML) are not supported, except for Android's, which have strings, plurals "
            "or arrays in their names. For one with another name, give its format (--format "
            "android). Convert other XML to XLIFF"
        )
    for kind, (suffixes, advice) in _UNSUPPORTED.items():
        if suffix in suffixes.split():
            raise FormatError(
                f"{suffix} files ({kind}) are not supported. {advice}. "
                f"If its suffix misleads, give its format (--format): {', '.join(FORMATS)}"
            )
    return SUFFIXES.get(suffix, "text")


def parse(name: TextFormat, source: str, languages: Languages | None = None) -> Translatable:
    """With `languages`, a program's messages get the plural forms of the target."""
    parser = _module(name).parse
    parsed: Document | Translatable = (
        parser(source, languages) if needs_languages(name) else parser(source)
    )
    return Units(parsed) if isinstance(parsed, Document) else parsed


def needs_languages(name: TextFormat) -> bool:
    return name != _UNIT and FORMATS[name].needs_languages


def parse_document(name: TextFormat, source: str, languages: Languages | None = None) -> Document:
    """Parse a text into units, even if its format is otherwise translated where it stands."""
    if parser := getattr(_module(name), "parse_units", None):
        document: Document = parser(source, languages)
        return document
    parsed = parse(name, source, languages)
    assert isinstance(parsed, Units)
    return parsed.document


def read_outline(name: TextFormat, source: str) -> Item:
    root: Item = _module(name).outline(source)
    return root


def _module(name: TextFormat) -> ModuleType:
    module = name if name == _UNIT else FORMATS[name].module
    return importlib.import_module(f"{__package__}.{module}")


def parse_field(
    name: TextFormat, source: str, field: str, languages: Languages | None = None
) -> Translatable:
    """Parse one of a request's texts. An error names the `field`, such as `text[2]`."""
    try:
        return parse(name, source, languages)
    except FormatError as error:
        raise FormatError(str(error) if field == "text" else f"{field}, {error}", "text") from None
