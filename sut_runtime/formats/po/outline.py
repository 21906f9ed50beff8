"""The outline of a PO file, in which a message's key is its context and its source."""

import contextlib
import re

from sut_runtime.formats.document import LINE_END, Document, FormatError
from sut_runtime.formats.outline import Item
from sut_runtime.formats.po.entries import Entry, quoted, read_entries

_OBSOLETE_LINES = re.compile(r"(?m)(?:^#~.*\n?)++")
_OBSOLETE_MARK = re.compile(r"(?m)^#~(\|)?[ \t]*")
_TRANSLATORS_COMMENT = re.compile(r"\s*#(?![,.:|~])")


def outline(source: str) -> Item:
    document = Document(source)
    entries, start = read_entries(document), 0
    if entries and entries[0].key == (None, ""):
        start = entries[0].translations[-1].end
    items = [_item(document, entry) for entry in entries if entry.key != (None, "")]
    return Item(None, 0, len(source), (start, len(source)), children=items)


def with_revived_entries(existing: str, source: str) -> str:
    """Give each obsolete entry that the source has again its translation back, as msgmerge does."""
    if "#~" not in existing:
        return existing
    wanted, present = ({e.key for e in read_entries(Document(text))} for text in (source, existing))

    def revived(lines: re.Match[str]) -> str:
        live = _OBSOLETE_MARK.sub(lambda mark: "#| " if mark[1] else "", lines[0])
        with contextlib.suppress(FormatError):
            keys = {entry.key for entry in read_entries(Document(live))}
            if keys & wanted and not keys & present:
                present.update(keys)
                return live
        return lines[0]

    return _OBSOLETE_LINES.sub(revived, existing)


def _item(document: Document, entry: Entry) -> Item:
    """A translator's comments and the fuzzy flag count as a part of the translation."""
    comments = [(at, line) for at, line in entry.comments if not line.lstrip().startswith("#~")]
    start, end = comments[0][0] if comments else entry.start, entry.translations[-1].end
    context, msgid = entry.key
    item = Item(
        msgid if context is None else f"{context}\x04{msgid}", start, end, (entry.start, end)
    )
    plural = entry.fields.get("msgid_plural")
    item.source = f"{msgid}\n{plural.value}" if plural else msgid
    values = [part.value for part in entry.translations]
    notes = [line.strip() for _, line in comments if _TRANSLATORS_COMMENT.match(line)]
    item.text = "\0".join([*values, *notes, str(entry.is_fuzzy)]) if any(values) else ""
    item.is_unsure = entry.is_fuzzy
    # msgmerge --previous keeps the source that a fuzzy translation was written for.
    previous = [(at, line) for at, line in comments if line.lstrip().startswith("#|")]
    item.is_outdated = entry.is_fuzzy and bool(previous)
    edits = [(at, _next_line(document, at + len(line)), "") for at, line in previous]
    if any(values):
        keywords = [keyword for keyword in entry.fields if keyword.startswith("msgstr")]
        empty = document.newline.join(quoted(keyword, "", "") for keyword in keywords)
        edits.append((entry.translations[0].start, end, empty))
        lines = (line for value in values for line in LINE_END.split(value) if line)
        note = "".join(f"# Earlier translation: {line}{document.newline}" for line in lines)
        item.remembering = [(start, start, note)]
    item.clearing = edits
    return item


def _next_line(document: Document, line_end: int) -> int:
    return line_end + 1 + document.source.startswith("\r\n", line_end)
