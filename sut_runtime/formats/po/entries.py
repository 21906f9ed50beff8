"""Reads the entries of a PO file, with their places in it, and refuses what `msgfmt` refuses.

Python's PO libraries pass over such faults, and cannot write a file back as it was.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sut_runtime.formats.document import Document

_LINE = re.compile(
    r"\s*+(?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\[\d{1,2}\])?)?"
    r'(?P<strings>(?:\s*+"(?:[^"\\]|\\.)*+")*+)\s*+(?:#.*)?',
    re.ASCII,
)
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_ESCAPE = re.compile(r"(?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{1,2})++|\\(.)")
_UNESCAPED = dict(zip('ntrabfv\\"', '\n\t\r\a\b\f\v\\"', strict=True))
_ESCAPED = str.maketrans({character: f"\\{sign}" for sign, character in _UNESCAPED.items()})


@dataclass
class Field:
    start: int  # of its keyword
    end: int
    parts: list[str] = field(default_factory=list)

    @property
    def value(self) -> str:
        return "".join(self.parts)


@dataclass
class Entry:
    comments: list[tuple[int, str]] = field(default_factory=list)  # each line with its offset
    fields: dict[str, Field] = field(default_factory=dict)  # by keyword, in order

    @property
    def start(self) -> int:
        return next(iter(self.fields.values())).start

    @property
    def translations(self) -> list[Field]:
        return [part for keyword, part in self.fields.items() if keyword.startswith("msgstr")]

    @property
    def flags(self) -> list[tuple[int, str]]:
        return [(at, line) for at, line in self.comments if line.lstrip().startswith("#,")]

    @property
    def is_fuzzy(self) -> bool:
        return any("fuzzy" in re.split(r"[,\s]+", line) for _, line in self.flags)

    @property
    def key(self) -> tuple[str | None, str]:
        context = self.fields.get("msgctxt")
        return context.value if context else None, self.fields["msgid"].value


def read_entries(document: Document) -> list[Entry]:
    entries, seen = [], dict[object, int]()
    for entry in _entries(document):
        document.budget.spend(len(entry.fields))
        if bare := next((part for part in entry.fields.values() if not part.parts), None):
            raise document.error(bare.start, "not valid PO: a keyword with no string after it")
        if not entry.translations:
            raise document.error(entry.start, "the entry has no msgstr")
        if (first := seen.setdefault(entry.key, entry.start)) != entry.start:
            raise document.error(entry.start, f"the msgid is already on {document.place(first)}")
        entries.append(entry)
    return entries


def quoted(keyword: str, text: str, newline: str) -> str:
    """Write a field as gettext does, with one string for each line if there are several."""
    lines = re.findall(r".*\n|.+", text)
    strings = [text] if len(lines) < 2 else ["", *lines]
    return f"{keyword} " + newline.join(f'"{string.translate(_ESCAPED)}"' for string in strings)


def _entries(document: Document) -> Iterator[Entry]:
    entry, last = Entry(), None
    for start, line in document.lines():
        if not line.strip():
            continue
        if (match := _LINE.fullmatch(line)) is None:
            cause = "a quote is missing or not escaped" if '"' in line else "unknown keyword"
            raise document.error(start, f"not valid PO: {cause}")
        keyword, is_comment = match["keyword"], line.lstrip().startswith("#")
        if entry.translations and (is_comment or keyword in ("msgctxt", "msgid")):
            yield entry
            entry, last = Entry(), None
        if is_comment:  # The comments before an obsolete entry belong to it, and are dropped.
            entry.comments = [] if line.lstrip().startswith("#~") else entry.comments
            entry.comments.append((start, line))
            continue
        if keyword:
            if keyword not in (expected := _expected(entry)):
                raise document.error(start, f"{keyword} where {' or '.join(expected)} should be")
            last = entry.fields[keyword] = Field(start + match.start("keyword"), start)
        if last is None:
            raise document.error(start, "not valid PO: a string with no keyword before it")
        for string in _STRING.finditer(match["strings"]):
            document.budget.spend_on_text(1 + string[1].count("\\"))
            last.parts.append(_unescaped(document, start, string[1]))
        last.end = start + match.end("strings")
    if entry.fields:
        yield entry


def _expected(entry: Entry) -> tuple[str, ...]:
    if "msgid" not in entry.fields:
        return ("msgid",) if entry.fields else ("msgid", "msgctxt")
    if "msgid_plural" in entry.fields:
        return (f"msgstr[{len(entry.translations)}]",)
    return ("msgid",) if entry.translations else ("msgstr", "msgid_plural")


def _unescaped(document: Document, start: int, string: str) -> str:
    def character(match: re.Match[str]) -> str:
        if match[1] is None:
            codes = match[0].split("\\")[1:]
            values = (int(c[1:], 16) if c[0] == "x" else int(c, 8) % 256 for c in codes)
            return bytes(values).decode(errors="replace")
        if match[1] not in _UNESCAPED:
            raise document.error(start, f"not valid PO: there is no escape \\{match[1]}")
        return _UNESCAPED[match[1]]

    return _ESCAPE.sub(character, string)
