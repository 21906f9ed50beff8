"""Merges PO files by adding the source's new entries to the end of the existing catalogue."""

import contextlib
import re

from sut_runtime.formats.document import LINE_END, Document, FormatError
from sut_runtime.formats.merging.merge import Merge
from sut_runtime.formats.po.entries import Entry, read_entries

_OBSOLETE_LINES = re.compile(r"(?m)(?:^#~.*\n?)++")
_OBSOLETE_MARK = re.compile(r"(?m)^#~(\|)?[ \t]*")


def merge(source: str, existing: str) -> Merge:
    entries = {entry.key: entry for entry in read_entries(Document(source))}
    entries.pop((None, ""), None)  # the header
    missing = entries.keys() - {entry.key for entry in read_entries(Document(existing))}

    def revive(lines: re.Match[str]) -> str:
        """An obsolete entry that the source has again gets its translation back, as in msgmerge."""
        live = _OBSOLETE_MARK.sub(lambda mark: "#| " if mark[1] else "", lines[0])
        with contextlib.suppress(FormatError):
            if missing.intersection(entry.key for entry in read_entries(Document(live))):
                return live
        return lines[0]

    document = Document(_OBSOLETE_LINES.sub(revive, existing))
    kept = {entry.key: entry for entry in read_entries(document)}
    added = [entry for key, entry in entries.items() if key not in kept]
    text = document.source
    if added:
        addition = "".join(f"\n\n{_written(entry, source)}" for entry in added) + "\n"
        text = text.rstrip() + LINE_END.sub(document.newline, addition)
    changed = [k[1] for k in entries if k in kept and _plural(entries[k]) != _plural(kept[k])]
    has_translations = any(part.value for entry in added for part in entry.translations)
    return Merge(text, outdated=changed, copies_translations=has_translations)


def _written(entry: Entry, source: str) -> str:
    comments = [line for _, line in entry.comments if not line.lstrip().startswith("#~")]
    return "\n".join([*comments, source[entry.start : entry.translations[-1].end]])


def _plural(entry: Entry) -> str | None:
    return entry.fields["msgid_plural"].value if "msgid_plural" in entry.fields else None
