"""The lock file, which remembers what was written for each part of each output.

It is text that git can merge: a JSON object on one line for each output, and below it a line for
each record. Empty lines between the records keep changes to neighbours from conflicting.

An output may have several *entries*. One that is being replaced has its old and its new entry, so
that an interrupt between the two writes does no harm. A merge conflict gives one for each side.
"""

import functools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sut_runtime.errors import SutError
from sut_runtime.files import replace_file, writing
from sut_runtime.projects.folders import alone_in

LOCK_NAME = ".sut-lock"  # Site generators and Android's tools pass over a name with a dot.
FORMAT_VERSION = 1

_HEAD = "# Written by `sut translate`. Commit it with the translations.\nsut-lock {}\n"
_VERSION = re.compile(r"(?m)^sut-lock (\d{1,9})$")
_CONFLICT = re.compile(r"(?ms)^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\n(.*?)^>{7}[^\n]*$")
_ENTRY = re.compile(r"(?m)^(\{.*)$")
_RECORD = re.compile(
    r"\S+ (?:[0-9a-f]{12}|-) [0-9a-f]{12}"
    r"(?: [a-z-]+(?: (?:\d{1,9}|-)(?: (?:\d{1,9}|-)(?: \S+){0,3})?)?)?"
)
_EMPTY = "-"


class Record(NamedTuple):
    """One value of a catalogue, or one part of a document. Its texts are kept only as hashes."""

    key: str  # the hash of a value's path, or a part's kind
    source: str  # empty for what a person added
    written: str  # what the output had after the last run
    state: str = ""  # one of those in `update.py`
    size: int = 0  # of a part as it was written, in characters
    line_ends: int = 0  # how many follow the part in the source
    sketch: str = ""  # of the source's words
    comments: str = ""  # the source's, around a value
    links: str = ""  # each link to a heading, as the source has it and as it was written


class Entry(NamedTuple):
    """What is known of one output."""

    origin: str  # the source's path from the lock's folder; empty for a pipe
    source: str  # a language
    target: str
    settings: str  # a hash of the options that chose the model and its search
    lines: str  # the records, which are parsed only when they are needed

    @staticmethod
    def lines_of(records: Sequence[Record]) -> str:
        rows = (" ".join(str(value or _EMPTY) for value in record) for record in records)
        return "\n\n".join(re.sub(f"(?: {_EMPTY})+$", "", row) for row in rows)


class Lock:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LOCK_NAME
        self.entries: dict[str, list[Entry]] = {}  # by the output's path from the folder
        self.has_conflict = False
        self._read()

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.folder / name))

    @functools.cached_property
    def strays(self) -> dict[str, Entry]:
        """The outputs that are not where they were, or whose sources are not."""
        return {
            name: entries[-1]
            for name, entries in self.entries.items()
            if entries and not all(self.path_of(p).exists() for p in (name, entries[-1].origin))
        }

    def records(self, entry: Entry) -> list[Record]:
        records = []
        for line in filter(None, entry.lines.split("\n")):
            values = ["" if value == _EMPTY else value for value in line.split(" ")]
            key, source, written, state, size, line_ends, *rest = values + [""] * (6 - len(values))
            numbers = int(size or 0), int(line_ends or 0)
            records.append(Record(key, source, written, state, *numbers, *rest))
        return records

    def store(self, changes: Mapping[str, Sequence[Entry]]) -> None:
        """Replace the entries of these outputs. Another run may be storing others meanwhile."""
        with writing(self.path):
            self.folder.mkdir(parents=True, exist_ok=True)
        with writing(self.path), alone_in(self.folder):
            old = self._read()
            self.entries |= {name: list(dict.fromkeys(new)) for name, new in changes.items()}
            text = _HEAD.format(FORMAT_VERSION)
            for name, entries in sorted(self.entries.items()):
                for entry in entries:
                    fields = {"output": name, **entry._asdict()}
                    del fields["lines"]
                    text += f"\n{json.dumps(fields)}\n\n{entry.lines}".rstrip() + "\n"
            if text != old:
                replace_file(self.path.resolve(), text.encode())
            self.has_conflict = False

    def _read(self) -> str:
        try:
            text = self.path.read_text("utf-8-sig", "replace")
        except (FileNotFoundError, NotADirectoryError):
            text = ""
        text = "\n".join(line.strip() for line in text.split("\n"))
        self.entries, self.has_conflict = {}, bool(_CONFLICT.search(text))
        for kept in (r"\1", r"\2", r"\1\2") if self.has_conflict else ("",):
            for name, entry in self._parse(_CONFLICT.sub(kept, text)) if text else ():
                if entry not in self.entries.setdefault(name, []):
                    self.entries[name].append(entry)
        return text

    def _parse(self, text: str) -> Iterator[tuple[str, Entry]]:
        if (version := _VERSION.search(text)) is None:
            raise self._damage("it has no line such as 'sut-lock 1'")
        if int(version[1]) > FORMAT_VERSION:
            raise SutError(
                f"{self.path} has format {version[1]}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade sut-serve"
            )
        _, *sections = _ENTRY.split(text)
        for head, body in zip(sections[::2], sections[1::2], strict=True):
            lines = [line for line in body.split("\n") if line[:1] not in ("", "#")]
            lines = [line for line in lines if not _VERSION.match(line)]
            if bad := next((line for line in lines if not _RECORD.fullmatch(line)), None):
                raise self._damage(f"{bad[:60]!a} is not a record")
            try:
                fields = json.loads(head)
                name, entry = fields.pop("output"), Entry(**fields, lines="\n\n".join(lines))
            except (ValueError, KeyError, TypeError, RecursionError):
                name, entry = None, Entry("", "", "", "", "")
            is_text = all(isinstance(value, str) and "\0" not in value for value in (name, *entry))
            if not is_text or not self.path_of(name).is_relative_to(self.folder):
                raise self._damage(f"{head[:60]!a} does not describe an output in its folder")
            yield name, entry

    def _damage(self, cause: str) -> SutError:
        return SutError(
            f"{self.path} is damaged: {cause}. Restore it, or delete it and give --accept, "
            "which takes all the existing translations for a person's"
        )


class Locks:
    """The lock files that a run has read. All paths are real ones, with no links in them."""

    def __init__(self) -> None:
        self.by_folder: dict[Path, Lock] = {}

    def at(self, folder: Path) -> Lock:
        if folder not in self.by_folder:
            self.by_folder[folder] = Lock(folder)
        return self.by_folder[folder]

    def listing(self, output: Path) -> Lock | None:
        """Return the nearest lock that knows an output, which may be that of a whole project."""
        locks = map(self.at, output.parents)
        return next((k for k in locks if k.entries and k.entries.get(k.name_of(output))), None)
