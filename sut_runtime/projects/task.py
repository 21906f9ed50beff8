"""One output: from its source, the lock and what is there now, to the bytes that should be."""

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import BILINGUAL, FORMATS, parse_document, read_outline
from sut_runtime.formats.document import Document, FormatError, Languages
from sut_runtime.formats.languages import same_language
from sut_runtime.formats.readable import sample_words
from sut_runtime.formats.source_file import SourceFile, check_signature
from sut_runtime.projects.catalogues import CatalogueUpdate
from sut_runtime.projects.documents import DocumentUpdate
from sut_runtime.projects.draft import Draft
from sut_runtime.projects.grafting import walk
from sut_runtime.projects.layout import Pairing, real
from sut_runtime.projects.links import Links
from sut_runtime.projects.lock import Entry, Lock, Locks, Record
from sut_runtime.projects.parts import COPY
from sut_runtime.projects.update import Rules, Update
from sut_runtime.projects.word_files import WordUpdate
from sut_runtime.text.decoding import SAVE_AS_UTF8
from sut_runtime.text.language_id import detect_language, foreign_language
from sut_runtime.text.language_tags import language_name

MAX_FILE_BYTES = 256 << 20

_MARKDOWN = ("markdown", "mdx")
_CONFLICT_MARK = re.compile(r"(?m)^(?:<{7}|>{7}) .*")

# Completes a source and a target, either of which may be unknown. It may have to load a model.
Direction = Callable[[str | None, str | None], Languages]


@dataclass(frozen=True)
class Options:
    rules: Rules
    settings: str = ""  # as in the lock
    source: str | None = None  # the language, if it was stated
    detects_source: bool = False
    encoding: str | None = None
    force: bool = False
    check: bool = False
    # One file was named, with the one file to write. A document there is replaced if no lock
    # knows it, and is translated again if the settings differ.
    is_lone: bool = False


class LeftAloneError(InvalidValueError):
    """An existing output cannot be updated for certain."""


class _Former(NamedTuple):
    """The name that an output had before its source was renamed."""

    name: str
    entry: Entry
    path: Path | None  # None if the output was renamed too


class Task:
    def __init__(
        self,
        pairing: Pairing,
        content: bytes,  # of the source
        locks: Locks,
        options: Options,
        direction: Direction,
    ) -> None:
        self.pairing, self._content, self._options = pairing, content, options
        self.path, self.format = real(pairing.output), pairing.format
        self.lock: Lock = locks.listing(self.path) or locks.at(pairing.folder)
        self.name = self.lock.name_of(self.path)
        self._is_catalogue = FORMATS[self.format].is_catalogue
        source = pairing.source
        self._is_in_place = bool(source and self.path.exists() and self.path.samefile(source))
        if self.format != "docx":
            check_signature(content)
        self._source = SourceFile(content, "", self.format, options.encoding)
        self.found = read_output(self.path)  # None if there is no file
        self.former: _Former | None = None
        self.old_entry: Entry | None = None  # the one that is believed
        self._entries = self.lock.entries.get(self.name, [])
        self._read_existing(None if options.force and not self._is_in_place else self.found)
        self.languages = self._languages(direction)
        if not options.force and (not self.existing_content or not self._entries):
            self._look_for_former()
        self.update = self._best_update()
        self.links: Links | None = None
        if self.format in _MARKDOWN and isinstance(self.update, DocumentUpdate):
            self.links = Links(self.update)

    @property
    def has_other_settings(self) -> bool:
        return bool(self.old_entry and self.entry_settings != self._options.settings)

    @property
    def entry_settings(self) -> str:
        is_kept = self.old_entry and self.existing_content and not self._rules.refresh
        return self.old_entry.settings if is_kept and self.old_entry else self._options.settings

    def merge(self, translations: Mapping[int, str]) -> None:
        try:
            self.update.merge(translations)
        except FormatError as error:
            raise LeftAloneError(f"it cannot be updated ({error})") from None
        if self.format in ("srt", "vtt", "ass") and self.update.text != self._existing:
            try:
                parse_document(self.format, self.update.text)
            except FormatError:  # Its line is one of a text that nobody will see.
                cause = "its cues cannot take the changes; put them in the source's order"
                raise LeftAloneError(f"it cannot be updated ({cause})") from None

    def content(self) -> bytes:
        if isinstance(self.update, WordUpdate):
            return self.update.content()
        if self._existing_file is None:
            return self._source.packed(self.update.text)
        if self.update.text == self._existing:
            return self.existing_content
        content = self._existing_file.packed(self.update.text)
        is_marked = self.existing_content.startswith(codecs.BOM_UTF8)
        return codecs.BOM_UTF8 * is_marked + content.removeprefix(codecs.BOM_UTF8 * is_marked)

    def entry(self) -> Entry:
        source = self.pairing.source
        origin = self.lock.name_of(real(source.parent) / source.name) if source else ""
        lines = Entry.lines_of(self.update.records())
        return Entry(origin, *self.languages, self.entry_settings, lines)

    def _read_existing(self, content: bytes | None) -> None:
        self.existing_content = content if content and content.strip() else b""
        self._existing_file, self._existing = None, ""
        if not self.existing_content or self.format == "docx":
            return
        if self._is_in_place:
            self._existing_file, self._existing = self._source, self._source.text
            return
        try:
            self._existing_file = SourceFile(content or b"", "", self.format, None, SAVE_AS_UTF8)
        except InvalidValueError as error:
            if self._entries or not self._replaces_document:
                raise LeftAloneError(f"it cannot be read ({error})") from None
        else:
            self._existing = self._existing_file.text

    @property
    def _replaces_document(self) -> bool:
        return self._options.is_lone and not self._is_catalogue and not self._options.rules.accept

    def _languages(self, direction: Direction) -> Languages:
        """The lock's languages save loading a model only to ask it."""
        options, known = self._options, self._entries[0] if self._entries else None
        self._rules = options.rules
        if known and self._replaces_document and not options.check:
            asked = options.source or known.source, self.pairing.target or known.target
            if (known.settings, known.source, known.target) != (options.settings, *asked):
                self._rules, known = replace(options.rules, refresh=True), None
        source = options.source or (known and known.source)
        target = self.pairing.target or (known and known.target) or self._declared(source or "en")
        if source and options.detects_source:  # The file may now hold another language.
            source = foreign_language(sample_words(self._source.readable()), source) or source
        if source is None:
            words = sample_words(self._source.readable())
            if options.detects_source:
                source = foreign_language(words, "en") or detect_language(words) or "en"
            else:
                source = self._usual_source(target) or direction(None, target).source
                if foreign := foreign_language(words, source):
                    cause = f"the text is in {language_name(foreign)} ({foreign})"
                    raise InvalidValueError(f"{cause}, not {language_name(source)}", "source")
        if options.detects_source and target and same_language(source, target):
            raise InvalidValueError(f"the text is already in {language_name(target)}")
        return Languages(source, target) if target else direction(source, None)

    def _usual_source(self, target: str | None) -> str | None:
        """Return the source language of the lock's other outputs in this language."""
        entries = (entry for entries in self.lock.entries.values() for entry in entries)
        counts = Counter(entry.source for entry in entries if entry.target == target)
        return max(counts, key=counts.__getitem__) if counts and not self._options.is_lone else None

    def _declared(self, source: str) -> str | None:
        """Return the language that the existing catalogue is for, or else the source."""
        return self._declared_by_existing(source) or self._source.own_target(source)

    def _declared_by_existing(self, source: str) -> str | None:
        if not self._is_catalogue or self._existing_file is None:
            return None
        try:
            named = read_outline(self.format, self._existing).language
            return self._existing_file.own_target(source) or (named and named.replace("_", "-"))
        except FormatError:
            return None  # The update will name the fault.

    def _look_for_former(self) -> None:
        """A renamed source takes its translation along, or finds where a person has put it."""
        sources = None
        for former in self._strays():
            sources = sources or self._update(None, is_new=True).sources()
            records = self.lock.records(former.entry)
            known = {record.source for record in records if record.source and record.key != COPY}
            if 2 * len(sources & known) > max(len(sources), len(known)):
                self.former, self._entries = former, [former.entry]
                self._read_existing(read_output(former.path) if former.path else self.found)
                return

    def _strays(self) -> Iterator[_Former]:
        for name, entry in self.lock.strays.items():
            path = self.lock.path_of(name)
            if (path.suffix, entry.target) != (self.path.suffix, self.languages.target):
                continue
            if path.is_file() != bool(self.existing_content):
                yield _Former(name, entry, path if path.is_file() else None)

    def _best_update(self) -> Update:
        if not self.existing_content:
            return self._update(None, is_new=True)
        if not self._entries and not self._is_catalogue and not self._options.rules.accept:
            if self._replaces_document:
                self._read_existing(None)
                return self._update(None, is_new=True)
            raise LeftAloneError(
                "no lock file says what was written there; --accept takes it for a person's work"
            )
        if self._is_catalogue:
            self._refuse_conflict(self._existing)
        try:
            updates = {self._update(self.lock.records(entry)): entry for entry in self._entries}
            update = min(updates or [self._update(None)], key=lambda each: each.misfits)
            if isinstance(update, DocumentUpdate):  # The machine may have copied marks from code.
                self._refuse_conflict(*(piece.text for piece in update.pieces if piece.state))
            if update.misfits and not self._is_catalogue and self.format not in ("docx", "text"):
                parse_document(self.format, self._existing)
        except FormatError as error:
            self._update(None, is_new=True)  # If the fault is the source's, this raises it.
            raise LeftAloneError(f"it cannot be updated ({error})") from None
        self.old_entry = updates.get(update)
        self._check_language(update)
        return update

    def _refuse_conflict(self, *texts: str) -> None:
        if any(map(_CONFLICT_MARK.search, texts)) and not _CONFLICT_MARK.search(self._source.text):
            raise LeftAloneError("it has a merge conflict")

    def _refuse_conflict_in_source(self, draft: Draft) -> None:
        """A document may show a conflict in its code, so only marks in its units count."""
        marks = list(_CONFLICT_MARK.finditer(self._source.text))
        for mark, following in itertools.pairwise(marks):
            is_conflict = mark[0].startswith("<") and following[0].startswith(">")
            if is_conflict and draft.untranslated.has_units_from(*mark.span()):
                raise Document(self._source.text).error(mark.start(), "it has a merge conflict")

    def _check_language(self, update: Update) -> None:
        source, target = self.languages
        languages = [None if self._is_in_place else self._declared_by_existing(source)]
        is_replaced = self._replaces_document and self._rules.refresh
        if self.old_entry and not (is_replaced and not any(r.state for r in update.records())):
            languages.append(self.old_entry.target)
        for language in languages:
            if language and not same_language(language, target):
                raise LeftAloneError(f"it is for the language {language[:20]!r}, not {target!r}")
        own = None if self._is_in_place else self._source.own_target(source)
        if own and self.format in BILINGUAL and not same_language(own, target):
            items = walk(read_outline(self.format, self._source.text))
            if any(item.text for item in items):  # It would bring translations into that language.
                raise LeftAloneError(f"it is for the language {target!r}, not {own[:20]!r}")

    def _update(self, records: list[Record] | None, *, is_new: bool = False) -> Update:
        existing, source, rules = "" if is_new else self._existing, self._source, self._rules
        if self._is_catalogue:
            return CatalogueUpdate(
                source.text, self.format, self.languages, existing, records, rules
            )
        if source.document is not None:
            draft = Draft(source.document.document, self.languages)
            content = b"" if is_new else self.existing_content
            return WordUpdate(draft, source, self._content, content, records, rules)
        draft = Draft(parse_document(self.format, source.text, self.languages), self.languages)
        self._refuse_conflict_in_source(draft)
        return DocumentUpdate(draft, self.format, existing, [] if is_new else records, rules)


def read_output(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise LeftAloneError(f"it is not a file of at most {MAX_FILE_BYTES} bytes")
    return path.read_bytes()
