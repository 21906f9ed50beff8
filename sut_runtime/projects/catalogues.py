"""Updates a catalogue, whose texts have keys. The rule is the same for every format.

The source's outline and the existing catalogue's are compared item by item, which gives a tree of
rows. For most formats the source is then translated, and the new values are grafted into the
existing file. A bilingual format such as PO goes the other way round: the source's new entries are
grafted in, and then that file is filled. So its own header decides the plural forms.
"""

import fnmatch
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sut_runtime.formats.catalogue import BILINGUAL, parse_document, read_outline
from sut_runtime.formats.document import LINE_END, FormatError, Languages
from sut_runtime.formats.outline import Item
from sut_runtime.formats.po.outline import with_revived_entries
from sut_runtime.projects.draft import Draft
from sut_runtime.projects.grafting import Catalogue, Grafter, Row, walk
from sut_runtime.projects.lock import Record
from sut_runtime.projects.matching import digest, match_alike, match_equal, moved, sketch
from sut_runtime.projects.update import (
    BESIDE,
    EDITED,
    EXCLUDED,
    REVIEWS,
    TRANSLATED,
    Finding,
    Rules,
    Update,
    is_machines,
    match_sources,
    source_to_record,
)
from sut_runtime.segmentation.mapped import Edit

_Path = tuple[str, ...]  # the names from the root to an item, as in the lock


class CatalogueUpdate(Update):
    def __init__(
        self,
        source: str,
        file_format: str,
        languages: Languages,
        existing: str,
        records: Sequence[Record] | None,  # None takes all the existing values for a person's
        rules: Rules,
    ) -> None:
        self._format, self._rules = file_format, rules
        self._records = None if records is None else {record.key: record for record in records}
        self.changes, self.misfits, self.used_patterns = [], 0, set[str]()
        self._source = self._read(source)
        self._is_bilingual = file_format in BILINGUAL
        if self._is_bilingual:
            existing = with_revived_entries(existing, source) if file_format == "po" else existing
            existing = existing or source
        else:
            self.draft = Draft(parse_document(file_format, source, languages), languages)
            self._source = self._read(self.draft.untranslated.text)
        self._existing = self._read(existing) if existing else None
        self._labels = dict(_labels(self._source.root, ()))
        self._existing_labels = dict(_labels(self._existing.root, ())) if self._existing else {}
        self._anchors = {item.anchor for item in self._labels if item.anchor}
        self._hashes: dict[Item, str] = {}
        self._root = self._compare_roots()
        self._unit_rows = dict(
            self._graft_entries(languages) if self._is_bilingual else self._fresh()
        )
        self.units = sorted(self._unit_rows)

    def merge(self, translations: Mapping[int, str]) -> None:
        written = self.draft.write(translations) if translations else self.draft.untranslated
        self.text, self.warnings = written.text, written.warnings if self.units else {}
        if self._is_bilingual:
            self._items = dict(_zipped(self._root, self._outline(self.text)))
            return
        donor = self._read(written.text) if translations else self._source
        wanted, drafted = walk(self._source.root), walk(donor.root)
        if len(wanted) != len(drafted):
            raise FormatError("a translation would change the catalogue's keys")
        self.text = self._graft(donor, dict(zip(wanted, drafted, strict=True)))

    def records(self) -> list[Record]:
        return list(self._records_below(self._root, ()))

    def reviews(self) -> list[Finding]:
        rows = (row for row in _rows(self._root) if row.state in REVIEWS)
        return [Finding("review", self._place(row), REVIEWS[row.state]) for row in rows]

    def sources(self) -> set[str]:
        return {self._hash(item) for item in self._labels if item.text is not None}

    def place_of(self, unit: int) -> str:
        return self._place(self._unit_rows[unit])

    def _read(self, text: str) -> Catalogue:
        return Catalogue(text, read_outline(self._format, text))

    def _outline(self, merged: str) -> Item:
        try:
            return read_outline(self._format, merged)
        except FormatError:  # Its line is one of a text that nobody will see.
            advice = "; an anchor must come before its aliases" * bool(self._anchors)
            raise FormatError(f"its layout cannot take the changes{advice}") from None

    def _place(self, row: Row) -> str:
        item = row.wanted or row.existing
        assert item is not None
        label = ".".join(self._labels.get(item) or self._existing_labels.get(item, ()))
        return repr(label if len(label) <= 60 else f"{label[:59]}…")

    # Comparing

    def _compare_roots(self) -> Row:
        if self._existing is None:
            return self._new(self._source.root)
        wanted, existing = self._source.root, self._existing.root
        if wanted.key != existing.key:
            raise FormatError(f"it is {existing.key}, and the source is {wanted.key}")
        if _differ_in_kind(wanted, existing):
            raise FormatError("its top level is another kind of value in the source")
        root = Row(wanted, existing, rows=self._compare_children(wanted, existing, ()))
        rows = [row for row in _rows(root) if self._is_bilingual and not row.rows]
        added = {(r.wanted.key, r.wanted.source) for r in rows if r.wanted and not r.existing}
        for row in rows:
            if row.existing and not row.wanted and (row.existing.key, row.existing.source) in added:
                raise FormatError(f"{self._place(row)} is in another group in the source")
        return root

    def _compare_children(self, wanted: Item, existing: Item, path: _Path) -> list[Row]:
        """The existing order stays, and a new item goes after the one that it follows."""
        names = _names(existing.children, wanted.children)
        reordered = set[int]()
        if any(child.key is None for child in (*wanted.children, *existing.children)):
            names, pairs, reordered = self._match_list(wanted, existing, path)
        else:
            indices = {name: index for index, name in enumerate(names)}
            wanted_names = enumerate(_names(wanted.children, wanted.children))
            pairs = {new: indices[name] for new, name in wanted_names if name in indices}
        rows: dict[int, Row | None] = {}  # by the index of the existing item
        placed: dict[int | None, list[Row]] = {}  # by the index of the one that they go after
        previous = None
        for index, child in enumerate(wanted.children):
            if (old := pairs.get(index)) is None:
                placed.setdefault(previous, []).append(self._new(child))
                continue
            row = self._compare(child, existing.children[old], (*path, names[old]))
            if index in reordered:
                placed.setdefault(previous, []).append(row)
                self.changes.append(Finding("outdated", self._place(row)))
                rows[old] = None
            else:
                rows[old], previous = row, old
        result = placed.get(None, [])
        for index, child in enumerate(existing.children):
            kept = rows[index] if index in rows else self._orphan(child, (*path, names[index]))
            result += [*filter(None, [kept]), *placed.get(index, ())]
        # A tool that saves YAML writes out what `<<` merges. Its copies would hide later changes.
        if any(row.wanted and row.wanted.key == "<<" and not row.existing for row in result):
            for row in (inner for each in result if not each.wanted for inner in _rows(each)):
                if row.state == EDITED and not (row.record or self._rules.accept):
                    row.state = BESIDE
        return result

    def _match_list(
        self, wanted: Item, existing: Item, path: _Path
    ) -> tuple[list[str], dict[int, int], set[int]]:
        """Match a list's items through their records, as a document's parts are matched.

        Returns each existing item's name in the lock, the pairs, and the items that have moved.
        """
        found = (self._record((*path, str(index))) for index in itertools.count())
        records = [record for record in itertools.takewhile(bool, found) if record]
        counts = len(existing.children), len(wanted.children)
        if not records:
            if counts[0] and counts[0] != counts[1]:
                raise FormatError(
                    f"the list {self._place(Row(wanted, None))} has {counts[0]} items, and the "
                    f"source's has {counts[1]}, so there is no telling which are new"
                )
            return [""] * counts[0], {index: index for index in range(counts[0])}, set()
        written = [_written(child) for child in existing.children]
        in_existing, gaps = match_equal([record.written for record in records], written)
        for olds, news in gaps:
            in_existing |= zip(news, olds, strict=False)
        sources = [self._hash(child) for child in wanted.children]
        in_source, gaps = match_sources(records, sources)
        for olds, news in gaps:
            old = {at: records[at].sketch for at in olds if records[at].source}
            in_source |= match_alike(old, {at: _sketch(wanted.children[at]) for at in news})
        places = {record: index for index, record in in_existing.items()}
        pairs = {new: places[record] for new, record in in_source.items() if record in places}
        names = [str(in_existing.get(index, "")) for index in range(counts[0])]
        return names, pairs, moved(in_source)

    def _compare(self, wanted: Item, existing: Item, path: _Path) -> Row:
        assert self._existing is not None
        record, inside = self._record(path), self._existing.text[slice(*existing.inside)]
        is_blank = not inside.strip() if existing.text is None else not existing.text
        if is_blank and existing.source is None and (wanted.text or wanted.children):
            row = self._new(wanted, existing)
            if wanted.text and existing.text == "" and inside:  # There is a value to replace.
                row.existing, row.replaces = existing, None
            return row
        if _differ_in_kind(wanted, existing):
            if not is_blank and self._orphan(existing, path) is not None:
                place = self._place(Row(wanted, None))
                raise FormatError(f"{place} is another kind of value in the source")
            return self._new(wanted, existing)
        row = Row(wanted, existing, record)
        is_sources = wanted.anchor or existing.anchor in self._anchors  # and not a person's own
        if is_sources and wanted.anchor != existing.anchor and existing.anchor_span:
            row.edits = [(*existing.anchor_span, wanted.anchor and f" {wanted.anchor}")]
        comments = self._existing.comments(existing)
        is_ours = self._records is not None and comments == (record.comments if record else "")
        if is_ours and comments != self._source.comments(wanted):
            row.takes_comments = True
        if existing.text is None:
            row.rows = self._compare_children(wanted, existing, path)
        elif self._is_bilingual:
            self._judge_entry(row, wanted, existing)
        else:
            self._judge_value(row, wanted, existing)
        return row

    def _judge_value(self, row: Row, wanted: Item, existing: Item) -> None:
        record, source, written = row.record, self._hash(wanted), _written(existing)
        self.misfits += not record or record.written != written
        if existing.text == wanted.text and not self._words(wanted):
            row.state = self._own_state(wanted)  # It is a copy, such as a number, and is right.
        elif record and is_machines(record, written):
            row.state = self._own_state(wanted)
            is_due = self._rules.refresh and row.state == TRANSLATED
            if is_due or (record.source, record.state) != (source, row.state):
                row.is_fresh = True
                self.changes.append(Finding("outdated", self._place(row)))
        else:
            row.state = self._rules.state_of_edit(record, source, written)

    def _judge_entry(self, row: Row, wanted: Item, existing: Item) -> None:
        """Judge a value of a bilingual catalogue, which itself says what its source was."""
        record, is_same = row.record, wanted.source == existing.source
        # Tools such as msgmerge give a new source the translation of one like it, marked as unsure.
        is_new = not is_same or (self._records is not None and not record)
        is_guess = existing.is_outdated or (existing.is_unsure and is_new)
        edits: list[Edit] = []
        if not existing.text:
            row.is_fresh = True
        elif is_guess and not is_machines(record, _written(existing)):
            row.is_fresh, edits = True, list(existing.remembering)
            self.misfits += 1
            self.changes.append(Finding("outdated", self._place(row)))
        else:
            row.record = record or Record("", self._hash(existing), "", EDITED)
            self._judge_value(row, wanted, existing)
        if row.is_fresh:
            row.state = EDITED if wanted.text and not is_same else self._own_state(wanted)
            edits += existing.clearing
        new, old = (wanted.inside, existing.inside)
        if not row.is_fresh:
            new, old = wanted.source_span or (0, 0), existing.source_span or (0, 0)
        if not is_same and new[1] and old[1]:
            edits = [edit for edit in edits if edit[1] <= old[0] or edit[0] >= old[1]]
            edits.append((*old, self._in_own_line_ends(self._source.text[slice(*new)])))
        row.edits = edits

    def _in_own_line_ends(self, text: str) -> str:
        assert self._existing is not None
        return LINE_END.sub(self._existing.newline, text)

    def _new(self, wanted: Item, replaces: Item | None = None) -> Row:
        row = Row(wanted, None, replaces=replaces, rows=list(map(self._new, wanted.children)))
        if wanted.text is not None:
            row.is_fresh = not (self._is_bilingual and wanted.text)
            row.state = self._own_state(wanted) if row.is_fresh else EDITED
            self.changes.append(Finding("missing", self._place(row)))
        return row

    def _orphan(self, existing: Item, path: _Path, *, stays: bool = False) -> Row | None:
        """Return a row for an item that the source lacks, or None if no person had a hand in it."""
        assert self._existing is not None
        row = Row(None, existing, record := self._record(path))
        comments = self._existing.comments(existing)
        has_comment = bool(comments) and comments != (record.comments if record else "")
        if existing.text is None:
            names, changes = _names(existing.children, existing.children), len(self.changes)
            children = [(c, (*path, n)) for c, n in zip(existing.children, names, strict=True)]
            row.rows = [] if stays else [*filter(None, itertools.starmap(self._orphan, children))]
            if not children and (record is None or record.state == EDITED):
                row.state = EDITED  # A person added this empty group.
            elif not (row.rows or has_comment or stays):
                return None
            if stays or existing.key is None or not row.rows:  # Half of a list's item is no use.
                del self.changes[changes:]
                row.rows = list(filter(None, (self._orphan(*c, stays=True) for c in children)))
            return row
        written = _written(existing)
        self.misfits += not record or record.written != written
        if has_comment or not is_machines(record, written):
            row.state = self._rules.state_of_edit(record, "", written)
        elif not stays:
            self.changes.append(Finding("removed", self._place(row)))
            return None
        return row

    def _record(self, path: _Path) -> Record | None:
        return self._records.get(digest(*path)) if self._records else None

    def _own_state(self, wanted: Item) -> str:
        """A pattern may match any run of the keys on the way to a value."""
        label = self._labels[wanted] if self._rules.exclude else ()
        runs = [".".join(label[a:b]) for a, b in itertools.combinations(range(len(label) + 1), 2)]
        used = {p for p in self._rules.exclude for run in runs if fnmatch.fnmatchcase(run, p)}
        self.used_patterns |= used
        return EXCLUDED if used else TRANSLATED

    def _words(self, item: Item) -> str:
        if self._is_bilingual:
            return item.source or ""
        return self.draft.words(self.draft.untranslated.units_in(item.start, item.end))

    def _hash(self, item: Item) -> str:
        if item.text is None:
            return digest(*(f"{child.key} {self._hash(child)}" for child in item.children))
        if item not in self._hashes:
            text = item.text if item.source is None else item.source
            words = self._words(item) if self._rules.glossary else ""
            self._hashes[item] = self._rules.source_hash(text, words)
        return self._hashes[item]

    # Writing

    def _fresh(self) -> Iterator[tuple[int, Row]]:
        """Yield each unit to translate, with its row."""
        for row in _rows(self._root):
            if row.is_fresh and row.wanted and row.state != EXCLUDED:
                units = self.draft.untranslated.units_in(row.wanted.start, row.wanted.end)
                yield from ((unit, row) for unit in units)

    def _graft_entries(self, languages: Languages) -> Iterator[tuple[int, Row]]:
        """Make the bilingual catalogue that is to be filled. Yield each unit, with its row."""
        text = self._graft(self._source, {item: item for item in walk(self._source.root)})
        self.draft = Draft(parse_document(self._format, text, languages), languages)
        written = self.draft.untranslated
        for row, item in self._items.items():
            if item.text is not None:
                units = written.units_in(written.offset(item.start), written.offset(item.end))
                if units and row.existing and not row.existing.text:
                    self.changes.append(Finding("missing", self._place(row)))
                yield from ((unit, row) for unit in units if row.state != EXCLUDED)

    def _graft(self, donor: Catalogue, twins: dict[Item, Item]) -> str:
        """Write the new catalogue, and read it again to be sure that each value is as meant."""
        text, root = donor.text, donor.root
        if self._existing:
            text = Grafter(self._existing, donor, twins.__getitem__).write(self._root)
            root = self._existing.root if text == self._existing.text else self._outline(text)
        self._items = dict(_zipped(self._root, root))
        for row, item in self._items.items():
            is_copied = row.existing is None or (row.is_fresh and not self._is_bilingual)
            meant = twins[row.wanted] if row.wanted and is_copied else row.existing
            is_cleared = row.is_fresh and self._is_bilingual
            if meant is None or not (is_cleared or _is_same(item, meant)):
                raise FormatError(f"its layout cannot take the change to {self._place(row)}")
        return text

    def _records_below(self, group: Row, path: _Path) -> Iterator[Record]:
        items = [self._items[row] for row in group.rows]
        names = _names(items, group.wanted.children if group.wanted else items)
        for row, item, name in zip(group.rows, items, names, strict=True):
            wanted, old = row.wanted, row.record
            source = self._hash(wanted) if wanted else source_to_record(old, "", row.state)
            comments = self._source.comments(wanted) if wanted else old.comments if old else ""
            words = _sketch(wanted) if wanted and item.key is None else ""
            key = digest(*path, name)
            if item.text is not None or item.key is None or comments or not item.children:
                # A group's hashes are needed only in a list. Elsewhere they would cause conflicts.
                is_plain = item.text is None and item.key is not None
                source, written = ("", digest("")) if is_plain else (source, _written(item))
                yield Record(key, source, written, row.state, sketch=words, comments=comments)
            yield from self._records_below(row, (*path, name))


def _rows(row: Row) -> list[Row]:
    return [row, *(inner for child in row.rows for inner in _rows(child))]


def _zipped(row: Row, item: Item) -> Iterator[tuple[Row, Item]]:
    if len(row.rows) != len(item.children):
        raise FormatError("its layout cannot take the changes")
    yield row, item
    for pair in zip(row.rows, item.children, strict=True):
        yield from _zipped(*pair)


def _names(items: Sequence[Item], wanted: Sequence[Item]) -> list[str]:
    """Give each of a group's items a name of its own. In a list that is its index.

    Android lets a string and a plural share a key, and then their kinds tell them apart.
    """
    kinds = Counter(key for key, _ in {(item.key, item.text is None) for item in wanted})
    names, seen = [], Counter[str]()
    for index, item in enumerate(items):
        name = f"{item.key}\0{kinds[item.key] > 1 and item.text is None}"
        seen[name] += 1
        names.append(str(index) if item.key is None else f"{name}\0{seen[name]}")
    return names


def _labels(group: Item, label: _Path) -> Iterator[tuple[Item, _Path]]:
    """Yield each item with the keys on the way to it, as a person would name them."""
    for index, item in enumerate(group.children):
        inner = (*label, str(index) if item.key is None else item.key.replace("\x04", "."))
        yield item, inner if inner[-1] else label
        yield from _labels(item, inner if inner[-1] else label)


def _written(item: Item) -> str:
    if item.text is None:
        return digest(*(f"{child.key} {_written(child)}" for child in item.children))
    return digest(item.text)


def _is_same(item: Item, meant: Item) -> bool:
    if item.text is None or meant.text is None:
        return item.text is meant.text
    return item.key == meant.key and digest(item.text) == digest(meant.text)


def _sketch(item: Item) -> str:
    return sketch(" ".join(inner.text or "" for inner in walk(item)))


def _differ_in_kind(wanted: Item, existing: Item) -> bool:
    """Whether one is a value and the other a group, or one a list and the other not."""
    if (wanted.text is None) != (existing.text is None):
        return True
    firsts = [*wanted.children[:1], *existing.children[:1]]
    return len({child.key is None for child in firsts}) > 1
