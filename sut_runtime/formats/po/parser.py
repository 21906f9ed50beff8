"""Fills a PO file's empty entries, marks them fuzzy, and brings its header up to date."""

import functools
import gettext
import re
from collections import Counter
from dataclasses import dataclass

from babel.messages.plurals import get_plural

from sut_runtime.formats.document import Document, Languages, Writer
from sut_runtime.formats.languages import check_target, same_language
from sut_runtime.formats.messages import plurals
from sut_runtime.formats.messages.message import ESCAPES, Message, plural_form
from sut_runtime.formats.po.entries import Entry, quoted, read_entries
from sut_runtime.formats.po.outline import outline as outline

_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]{1,900})")
_PERCENT_FORMATS = re.compile(r"(?<!no-)\b(?:c|objc|python|php|perl|javascript|ruby|lua)-format")
_JAVA_FORMAT = re.compile(r"(?<!no-)\bjava-format")
_DIRECTIVE = re.compile(
    r"%(?:%|(?:\d+\$|\(\w+\))?[-+#0]?[\d*]*(?:\.[\d*]+)?[hlzjt]{0,2}[a-zA-Z@<{])?"
)
_KEY_SIGNS = "&_"  # Qt marks an access key with &, and GTK with _.


@dataclass
class _Catalogue:
    header: dict[str, str]  # its fields, by their names in lower case
    start: int
    has_translations: bool
    target: str

    def keeps_language(self, target: str) -> bool:
        """Whether the header's language stays: it is the target, or translations rely on it."""
        declared = self.header.get("language")
        return self.has_translations or bool(declared and same_language(declared, target))

    @functools.cached_property
    def plural_forms(self) -> str:
        declared = self.header.get("plural-forms", "")
        if _PLURAL_FORMS.match(declared) and self.keeps_language(self.target):
            return declared
        return get_plural(plurals.locale_of(self.target) or "en").plural_forms


def parse(source: str, languages: Languages | None = None) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES, languages=languages)
    entries = read_entries(document)
    header = next((entry for entry in entries if entry.key == (None, "")), None)
    entries = [entry for entry in entries if entry is not header]
    empty = [e for e in entries if not any(part.value for part in e.translations)]
    lines = header.translations[0].value.split("\n") if header else []
    fields = {name.lower(): value.strip() for name, _, value in (n.partition(":") for n in lines)}
    target = languages.target if languages else "en"
    catalogue = _Catalogue(fields, header.start if header else 0, len(empty) < len(entries), target)
    _check_plurals(document, catalogue, entries)
    if empty:  # It comes first, since the first entry's flag may be added at the same offset.
        _add_header(document, catalogue, header)
    for entry in empty:
        _add_entry(document, catalogue, entry)
    return document


def _check_plurals(document: Document, catalogue: _Catalogue, entries: list[Entry]) -> None:
    if (forms := _PLURAL_FORMS.match(catalogue.header.get("plural-forms", ""))) is None:
        return
    try:
        _counts_by_form(forms[0])
    except (ValueError, ArithmeticError, SyntaxError, IndexError):
        raise document.error(catalogue.start, "the header's Plural-Forms is not valid") from None
    for entry in entries:
        values = [part.value for part in entry.translations]
        if "msgid_plural" in entry.fields and any(values) and len(values) != int(forms[1]):
            cause = f"the entry has {len(values)} plural forms, and the header says {forms[1]}"
            raise document.error(entry.start, cause)


def _add_entry(document: Document, catalogue: _Catalogue, entry: Entry) -> None:
    msgid, plural = entry.fields["msgid"], entry.fields.get("msgid_plural")
    if not msgid.value:
        return
    _add_fuzzy_flag(document, entry)
    sources = {"msgstr": msgid.value}
    if plural is not None:
        forms = _plural_sources(document, catalogue, msgid.value, plural.value)
        sources = {f"msgstr[{index}]": source for index, source in enumerate(forms)}
    flags = " ".join(line for _, line in entry.comments)
    has_percents, is_java = bool(_PERCENT_FORMATS.search(flags)), bool(_JAVA_FORMAT.search(flags))
    units = {}
    for keyword, source in sources.items():
        message = Message(document, source, key_signs=_KEY_SIGNS, is_java=is_java)
        unit = document.add_unit(message.text, msgid.start + len("msgid"), (plural or msgid).end)
        units[keyword] = message, unit

    def write(writer: Writer) -> str:
        lines, newline = [], writer.document.newline
        for keyword, (message, unit) in units.items():
            text = message.translation(writer, unit)
            if has_percents:
                text = _with_percents_escaped(message.source(writer), text)
            lines.append(quoted(keyword, text, newline))
        return newline.join(lines)

    document.add_region(entry.translations[0].start, entry.translations[-1].end, write)


def _plural_sources(
    document: Document, catalogue: _Catalogue, singular: str, plural: str
) -> list[str]:
    """Return the text to translate for each of the catalogue's plural forms."""
    one = plurals.split_at_count(document, singular, other_form=plural)
    many = plurals.split_at_count(document, plural, other_form=singular)
    sources = []
    for numbers in _counts_by_form(catalogue.plural_forms):
        found = numbers and plurals.wording(numbers, lambda number: one if number == 1 else many)
        sources.append(plural_form(document, *(found or (many, plurals.USUAL_SAMPLE))))
    return sources


def _add_fuzzy_flag(document: Document, entry: Entry) -> None:
    if entry.is_fuzzy:
        return
    if flags := entry.flags:
        at, added = flags[-1][0] + flags[-1][1].index("#,") + 2, " fuzzy,"
    else:
        previous = (at for at, line in entry.comments if line.startswith("#|"))
        at, added = next(previous, entry.start), f"#, fuzzy{document.newline}"
    document.rewrite(at, at, added)


def _add_header(document: Document, catalogue: _Catalogue, header: Entry | None) -> None:
    old = header.translations[0].value if header else ""

    def updated(writer: Writer) -> str:
        language = catalogue.header.get("language")
        check_target(writer, catalogue.start, language, catalogue.has_translations)
        if not (language and catalogue.keeps_language(writer.target)):
            language = writer.target.replace("-", "_")
        text = _with_field(old, "Language", language)
        if "utf-8" not in catalogue.header.get("content-type", "").lower():
            text = _with_field(text, "Content-Type", "text/plain; charset=UTF-8")
        return _with_field(text, "Plural-Forms", catalogue.plural_forms)

    def write(writer: Writer) -> str:
        text, newline = updated(writer), writer.document.newline
        if header is None:
            return f'msgid ""{newline}{quoted("msgstr", text, newline)}{newline * 2}'
        return writer.document.source[start:end] if text == old else quoted("msgstr", text, newline)

    start = end = int(document.source.startswith("\ufeff"))
    if header is not None:
        start, end = header.translations[0].start, header.translations[0].end
    document.rewrite(start, end, write)


def _with_field(header: str, name: str, value: str) -> str:
    if found := re.search(rf"(?im)^{name}:(.*)", header):
        line = found[0] if found[1].strip() == value else f"{name}: {value}"
        return header[: found.start()] + line + header[found.end() :]
    return f"{header.rstrip()}\n{name}: {value}\n".lstrip("\n")


def _with_percents_escaped(source: str, translation: str) -> str:
    """Double each percent sign that the model added, or printf would read it as a directive."""
    left = Counter(_DIRECTIVE.findall(source))

    def directive(match: re.Match[str]) -> str:
        left[match[0]] -= 1
        return match[0] if left[match[0]] >= 0 or match[0] == "%%" else f"%{match[0]}"

    return _DIRECTIVE.sub(directive, translation)


@functools.lru_cache(64)
def _counts_by_form(plural_forms: str) -> list[list[int]]:
    """List the sample numbers that take each form, with the best first."""
    forms = _PLURAL_FORMS.match(plural_forms)
    assert forms is not None
    form_of, counts = gettext.c2py(forms[2].strip()), [list[int]() for _ in range(int(forms[1]))]
    for count in plurals.SAMPLES:
        counts[form_of(count)].append(count)
    return counts
