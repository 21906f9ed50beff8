"""Gettext's PO: empty entries are filled and marked fuzzy, and the header says what was done."""

import functools
import gettext
import re
from collections import Counter
from dataclasses import dataclass

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from sut_runtime.formats import access_keys, messages
from sut_runtime.formats.document import Document
from sut_runtime.formats.languages import check_target, same_language
from sut_runtime.formats.po_entries import Entry, quoted, read_entries
from sut_runtime.formats.writer import Writer

_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]{1,900})")
_PERCENT_FORMATS = re.compile(r"(?<!no-)\b(?:c|objc|python|php|perl|javascript|ruby|lua)-format")
_DIRECTIVE = re.compile(
    r"%(?:%|(?:\d+\$|\(\w+\))?[-+#0]?[\d*]*(?:\.[\d*]+)?[hlzjt]{0,2}[a-zA-Z@<{])?"
)
_KEY_SIGNS = "&_"  # Qt's and GTK's
_SAMPLE_COUNTS = range(200)


@dataclass
class _Catalogue:
    header: dict[str, str]  # by name in small letters
    start: int
    has_translations: bool

    def keeps_language(self, target: str) -> bool:
        own = self.header.get("language")
        return self.has_translations or bool(own and same_language(own, target))

    def plural_forms(self, target: str) -> str:
        own = self.header.get("plural-forms", "")
        return (
            own
            if _PLURAL_FORMS.match(own) and self.keeps_language(target)
            else _usual_forms(target)
        )


def parse(source: str) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES)
    entries = read_entries(document)
    header = next((entry for entry in entries if entry.key == (None, "")), None)
    entries = [entry for entry in entries if entry is not header]
    empty = [e for e in entries if not any(own.value for own in e.translations)]
    lines = header.translations[0].value.split("\n") if header else []
    fields = {name.lower(): value.strip() for name, _, value in (n.partition(":") for n in lines)}
    catalogue = _Catalogue(fields, header.start if header else 0, len(empty) < len(entries))
    _check_plurals(document, catalogue, entries)
    for entry in empty:
        _add_entry(document, catalogue, entry)
    if empty:
        _add_header(document, catalogue, header)
    return document


def _check_plurals(document: Document, catalogue: _Catalogue, entries: list[Entry]) -> None:
    if (forms := _PLURAL_FORMS.match(catalogue.header.get("plural-forms", ""))) is None:
        return
    try:
        _counts_by_form(forms[0])
    except (ValueError, ArithmeticError, SyntaxError, IndexError):
        raise document.error(catalogue.start, "the header's Plural-Forms is not valid") from None
    for entry in entries:
        values = [own.value for own in entry.translations]
        if "msgid_plural" in entry.fields and any(values) and len(values) != int(forms[1]):
            cause = f"the entry has {len(values)} plural forms, and the header says {forms[1]}"
            raise document.error(entry.start, cause)


def _add_entry(document: Document, catalogue: _Catalogue, entry: Entry) -> None:
    sources = [entry.fields[name] for name in ("msgid", "msgid_plural") if name in entry.fields]
    if not sources[0].value:
        return
    _add_fuzzy_flag(document, entry)
    has_plural, units = len(sources) > 1, []
    for own in sources:
        text = access_keys.without_key(own.value, _KEY_SIGNS)
        text = messages.prepare(document, text, singular=has_plural and own is sources[0])
        units.append(document.add_unit(text, own.start + len("msgid"), own.end))
    has_percents = any(_PERCENT_FORMATS.search(line) for _, line in entry.comments)

    def translation(writer: Writer, index: int) -> str:
        source = sources[index].value
        if not writer.changed(units[index]):
            return source
        text = messages.without_elisions(source, writer.joined(units[index]))
        text = access_keys.with_key(source, text, _KEY_SIGNS)
        return _with_own_directives(source, text) if has_percents else text

    def write(writer: Writer) -> str:
        newline = document.newline
        if not has_plural:
            return quoted("msgstr", translation(writer, 0), newline)
        # Russian has one form for 1, 21 and 31. A singular such as "One file" would not do for it.
        shows_count = any(sign in sources[0].value for sign in "%{")
        forms = _counts_by_form(catalogue.plural_forms(writer.target))
        singular = [1 in own and len(forms) > 1 and (shows_count or max(own) == 1) for own in forms]
        return newline.join(
            quoted(f"msgstr[{index}]", translation(writer, 0 if is_singular else 1), newline)
            for index, is_singular in enumerate(singular)
        )

    document.add_slot(entry.translations[0].start, entry.translations[-1].end, write)


def _add_fuzzy_flag(document: Document, entry: Entry) -> None:
    flags = [(at, line) for at, line in entry.comments if line.lstrip().startswith("#,")]
    if any("fuzzy" in re.split(r"[,\s]+", line) for _, line in flags):
        return
    if flags:
        at, added = flags[-1][0] + flags[-1][1].index("#,") + 2, " fuzzy,"
    else:
        previous = (at for at, line in entry.comments if line.startswith("#|"))
        at, added = next(previous, entry.start), f"#, fuzzy{document.newline}"
    document.add_slot(at, at, lambda _: added, needs_units=False)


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
        return _with_field(text, "Plural-Forms", catalogue.plural_forms(writer.target))

    def write(writer: Writer) -> str:
        text, newline = updated(writer), document.newline
        if header is None:
            return f'msgid ""{newline}{quoted("msgstr", text, newline)}{newline * 2}'
        return document.source[start:end] if text == old else quoted("msgstr", text, newline)

    start = end = int(document.source.startswith("\ufeff"))
    if header is not None:
        start, end = header.translations[0].start, header.translations[0].end
    document.add_slot(start, end, write, needs_units=False)
    document.slots.insert(0, document.slots.pop())  # before a flag that is added at the same place


def _with_field(header: str, name: str, value: str) -> str:
    if found := re.search(rf"(?im)^{name}:(.*)", header):
        own = found[0] if found[1].strip() == value else f"{name}: {value}"
        return header[: found.start()] + own + header[found.end() :]
    return f"{header.rstrip()}\n{name}: {value}\n".lstrip("\n")


def _with_own_directives(source: str, translation: str) -> str:
    """In a printf format, a percent sign that the model wrote must be doubled."""
    left = Counter(_DIRECTIVE.findall(source))

    def directive(match: re.Match[str]) -> str:
        left[match[0]] -= 1
        return match[0] if left[match[0]] >= 0 or match[0] == "%%" else f"%{match[0]}"

    return _DIRECTIVE.sub(directive, translation)


@functools.lru_cache(256)
def _usual_forms(language: str) -> str:
    for name in (language.replace("-", "_"), language.partition("-")[0]):
        try:
            return get_plural(name).plural_forms
        except (UnknownLocaleError, ValueError):
            continue
    return get_plural("en").plural_forms


@functools.lru_cache(64)
def _counts_by_form(plural_forms: str) -> list[list[int]]:
    """For each form, the small numbers that take it."""
    forms = _PLURAL_FORMS.match(plural_forms)
    assert forms is not None
    form_of, counts = gettext.c2py(forms[2].strip()), [list[int]() for _ in range(int(forms[1]))]
    for count in _SAMPLE_COUNTS:
        counts[form_of(count)].append(count)
    return counts
