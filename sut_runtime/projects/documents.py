"""Updates a document whose texts have no keys, such as Markdown, a page or subtitles.

The lock's records stand between the source and the existing translation. Each side is matched with
them, and the new translation is the existing one with the source's changes made in it.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sut_runtime.formats.document import LINE_END, Document
from sut_runtime.projects.draft import Draft
from sut_runtime.projects.lock import Record
from sut_runtime.projects.matching import digest, match_alike, moved, sketch
from sut_runtime.projects.parts import (
    COPY,
    NOTHING,
    SUBTITLES,
    TEXT,
    Part,
    count_line_ends,
    cut_source,
    find_records,
    size_of,
)
from sut_runtime.projects.update import (
    BESIDE,
    EDITED,
    REVIEWS,
    TRANSLATED,
    Finding,
    Rules,
    Update,
    is_machines,
    match_sources,
    source_to_record,
)
from sut_runtime.text.tokenizer import Span

_CUE_NUMBER = re.compile(r"(?m)^\d++[ \t]*+\r?\n(?=.*-->)")


@dataclass(eq=False)
class Piece:
    """A stretch of the translation. It has no text if it was deleted, or joined to another."""

    text: str = ""
    record: Record | None = None
    part: Part | None = None
    state: str = TRANSLATED
    is_fresh: bool = False  # Its text is to come from the draft.
    joined_to: "Piece | None" = None
    old_span: Span | None = None  # in the existing translation
    old_space: Span | None = None  # the line ends and blank lines after it there
    span: Span = (0, 0)  # in the new one
    links: str = ""  # as in a record

    @property
    def holder(self) -> "Piece":
        return self.joined_to or self

    @property
    def written(self) -> str:
        return digest(self.holder.text)


class DocumentUpdate(Update):
    def __init__(
        self,
        draft: Draft,
        file_format: str,
        existing: str,
        records: Sequence[Record] | None,  # None takes all the existing text for a person's
        rules: Rules,
    ) -> None:
        self.draft, self.format, self.existing, self._rules = draft, file_format, existing, rules
        self._parts = cut_source(draft, file_format)
        self._hashes = {part: self._hash(part) for part in self._parts}
        self.old_records = self._guessed_records() if records is None else records
        self.changes, self.misfits = [], 0
        self.pieces, by_record = self._read_existing()
        self._by_part = self._match_source(by_record)
        self._judge()
        self._place_new_parts()
        fresh = (piece.part for piece in self.pieces if piece.is_fresh and piece.part)
        self.units = sorted(unit for part in fresh for unit in part.units)

    def merge(self, translations: Mapping[int, str]) -> None:
        written = self.draft.write(translations) if translations else self.draft.untranslated
        self.warnings = written.warnings if self.units else {}
        for piece in self.pieces:
            if piece.is_fresh and piece.part:
                start, end = map(written.offset, (piece.part.start, piece.part.end))
                piece.text = self._in_own_line_ends(written.text[start:end])
        self.join()

    def join(self) -> None:
        """Make the text from the pieces, and note where each is in it."""
        shown, source = [piece for piece in self.pieces if piece.text], self.draft.document.source
        spans = [piece.old_span for piece in shown if piece.old_span]
        model = self.existing if spans else source
        texts = [model[: model.rfind("\n", 0, len(model) - len(model.lstrip())) + 1]]
        if not self._parts and not shown:
            texts = [source]
        length = len(texts[0])
        for piece, following in itertools.zip_longest(shown, shown[1:]):
            piece.span = (length, length + len(piece.text))
            texts.append(piece.text + self._space_between(piece, following))
            length += len(texts[-1])
        self.text = "".join(texts)

    def records(self) -> list[Record]:
        """They are in the source's order. One with no source comes after its neighbour's."""
        after: dict[Part | None, list[Piece]] = {None: []}
        after |= {part: [self._by_part[part]] for part in self._parts}
        part = None
        for piece in self.pieces:
            if piece.part is None:
                after[part].append(piece)
            elif piece.text and not self._is_times(piece.part):
                part = piece.part
        return [self._record(piece) for pieces in after.values() for piece in pieces]

    def reviews(self) -> list[Finding]:
        findings, output, line_start = [], Document(self.text), 0
        for piece in self.pieces:
            line_start = piece.span[0] if piece.text else line_start
            if piece.state in REVIEWS:
                cause = REVIEWS[piece.state]
                if not piece.holder.text:
                    cause = "the source of a part that was deleted here has changed"
                if piece.part:
                    cause += f" ({self._place(piece.part)} of the source)"
                findings.append(Finding("review", output.place(line_start), cause))
        return findings

    def sources(self) -> set[str]:
        return {self._hashes[part] for part in self._parts if part.units}

    def _hash(self, part: Part) -> str:
        words = self.draft.words(part.units) if self._rules.glossary else ""
        text = self._source_of(part)
        if self._is_times(part):  # One new cue changes the numbers of all that follow it.
            text = _CUE_NUMBER.sub("", text)
        return self._rules.source_hash(part.kind + text, words)

    def _is_times(self, part: Part) -> bool:
        return self.format in SUBTITLES and not part.units

    def _source_of(self, part: Part) -> str:
        return self.draft.document.source[part.start : part.end]

    def _place(self, part: Part) -> str:
        return self.draft.document.place(part.start)

    def _guessed_records(self) -> list[Record]:
        """Make records for a translation that has none, as if it had begun as a copy."""
        records = []
        for part in self._parts:
            text, line_ends = self._source_of(part), count_line_ends(part.space)
            state = EDITED if part.units else TRANSLATED
            record = part.kind, self._hashes[part], digest(text), state, size_of(text), line_ends
            records.append(Record(*record))
        return records

    def _read_existing(self) -> tuple[list[Piece], dict[int, Piece]]:
        """Return the existing translation's pieces, in order, and the piece of each record."""
        pieces, by_record = list[Piece](), dict[int, Piece]()
        found = find_records(self.existing, self.format, self.old_records)
        for (span, indices), following in itertools.zip_longest(found, found[1:]):
            space = span[1], following.span[0] if following else len(self.existing)
            holder = Piece(self.existing[slice(*span)], old_span=span, old_space=space)
            pieces.append(holder)
            pieces += [Piece(joined_to=holder) for _ in indices[1:]]
            by_record |= zip(indices, pieces[len(pieces) - len(indices) :], strict=True)
        deleted: dict[Piece | None, list[Piece]] = {}  # by the piece that they go after
        previous = None
        for index, record in enumerate(self.old_records):
            if index in by_record:
                previous = by_record[index]
            else:
                deleted.setdefault(previous, []).append(by_record.setdefault(index, Piece()))
            by_record[index].record, by_record[index].links = record, record.links
        pieces = [*deleted.get(None, ()), *(q for p in pieces for q in (p, *deleted.get(p, ())))]
        self.misfits = sum(not p.record or p.record.written != p.written for p in pieces)
        return pieces, by_record

    def _match_source(self, by_record: dict[int, Piece]) -> dict[Part, Piece]:
        """Give each piece its part. Return the pieces by part, and note which parts have moved."""
        indices = [index for index, record in enumerate(self.old_records) if record.source]
        records = [self.old_records[index] for index in indices]
        pairs, gaps = match_sources(records, list(self._hashes.values()))
        for (olds, news), kind in itertools.product(gaps, (TEXT, COPY)):
            if old := {at: records[at].sketch for at in olds if records[at].key == kind}:
                parts = {at: self._parts[at] for at in news if self._parts[at].kind == kind}
                pairs |= match_alike(old, {at: self._sketch(part) for at, part in parts.items()})
        if self.format in SUBTITLES:
            pairs = _as_whole_cues(pairs, [r.key for r in records], [p.kind for p in self._parts])
        self._moved = {self._parts[index] for index in moved(pairs)}
        by_part = {self._parts[new]: by_record[indices[old]] for new, old in pairs.items()}
        for part, piece in by_part.items():
            piece.part = part
        return by_part

    def _judge(self) -> None:
        """Give each piece its state, and drop those that the source no longer needs."""
        kept, old, dropped = [], Document(self.existing), None
        for piece in self.pieces:
            record, part = piece.record, piece.part
            source = self._hashes[part] if part else ""
            if not is_machines(record, piece.written):
                piece.state = self._rules.state_of_edit(record, source, piece.written)
                if not part and not (piece.text or (piece.holder.text and piece.state in REVIEWS)):
                    continue
                if not part and self.format in SUBTITLES and dropped and piece.text:
                    kept += self._times_of(piece, dropped)
            elif part is None:
                dropped = piece
                self.changes.append(Finding("removed", old.place((piece.old_span or (0, 0))[0])))
                continue
            elif self._is_due(piece, part):
                piece.is_fresh, piece.links = True, ""
                self.changes.append(Finding("outdated", self._place(part)))
            kept.append(piece)
        self.pieces = kept

    def _is_due(self, piece: Piece, part: Part) -> bool:
        """Whether a piece that is the machine's must be written again."""
        if self._is_times(part):
            return digest(self._source_of(part)) != piece.written
        is_same = piece.record is not None and piece.record.source == self._hashes[part]
        return not is_same or (self._rules.refresh and bool(part.units))

    def _times_of(self, cue: Piece, dropped: Piece) -> list[Piece]:
        """Return the dropped piece, now as a person's, if it stood directly above the cue."""
        assert cue.old_span is not None
        between = self.existing[(dropped.old_span or (0, 0))[1] : cue.old_span[0]]
        if not LINE_END.fullmatch(between):
            return []
        dropped.state = EDITED
        return [dropped]

    def _place_new_parts(self) -> None:
        """Put each new or moved part after the one that it follows, and after additions to that."""
        placed: dict[Piece | None, list[Piece]] = {}
        previous = None
        for part in self._parts:
            if part not in self._by_part:
                self._by_part[part] = Piece(part=part, is_fresh=True)
                self.changes.append(Finding("missing", self._place(part)))
            elif part in self._moved:
                self.changes.append(Finding("outdated", self._place(part)))
            else:
                previous = self._by_part[part]
                continue
            placed.setdefault(previous, []).append(self._by_part[part])
        pieces, waiting, additions = list[Piece](), placed.get(None, []), list[Piece]()
        for piece in [*self.pieces, None]:
            if piece and not piece.part:
                additions.append(piece)
            elif not (piece and piece.part in self._moved):
                if any(new.is_fresh and new.part and new.part.units for new in waiting):
                    for added in additions:
                        if not added.record and not self._rules.accept:
                            added.state = BESIDE
                pieces += [*additions, *waiting, *filter(None, [piece])]
                waiting, additions = placed.get(piece, []), []
        self.pieces = pieces

    def _space_between(self, piece: Piece, following: Piece | None) -> str:
        """The existing space stays, unless the source has changed it or a neighbour is new."""
        part, old = piece.part, piece.old_space
        is_as_source = part is not None and self._follows(part, following)
        if following is None:
            was_so = old is not None and old[1] == len(self.existing)
        else:
            was_so = bool(old and following.old_span and old[1] == following.old_span[0])
        if part and is_as_source:
            is_same = piece.record and piece.record.line_ends == count_line_ends(part.space)
            if not (was_so and is_same):
                return self._in_own_line_ends(part.space)
        if old and was_so:
            return self.existing[slice(*old)]
        if following is None:
            return self._in_own_line_ends("\n")
        # The two were never neighbours. They are parted as far as either was from its own.
        spaces = ["\n", self.existing[slice(*old)] if old else "", part.space if part else ""]
        spaces.append(self._space_before(following))
        return self._in_own_line_ends("\n" * min(max(map(count_line_ends, spaces)), 2))

    def _follows(self, part: Part, piece: Piece | None) -> bool:
        end = part.end + len(part.space)
        if piece is None:
            return end == len(self.draft.document.source)
        return piece.part is not None and piece.part.start == end

    def _space_before(self, piece: Piece) -> str:
        text, end = self.draft.document.source, piece.part.start if piece.part else 0
        if piece.old_span:
            text, end = self.existing, piece.old_span[0]
        start = end
        while start and text[start - 1].isspace():
            start -= 1
        return text[start:end]

    def _in_own_line_ends(self, text: str) -> str:
        found = self.format != "docx" and LINE_END.search(self.existing)
        return LINE_END.sub(found[0], text) if found else text

    def _sketch(self, part: Part) -> str:
        return sketch(self.draft.words(part.units) if part.units else self._source_of(part))

    def _record(self, piece: Piece) -> Record:
        old, part, size = piece.record, piece.part, size_of(piece.text)
        written = piece.written if piece.holder.text else NOTHING
        if part is None:
            kind, line_ends, words = (old.key, old.line_ends, old.sketch) if old else (TEXT, 2, "")
            source = source_to_record(old, "", piece.state)
        else:
            kind, line_ends, source = part.kind, count_line_ends(part.space), self._hashes[part]
            words = (old and old.source == source and old.sketch) or self._sketch(part)
        return Record(kind, source, written, piece.state, size, line_ends, words, "", piece.links)


def _as_whole_cues(pairs: dict[int, int], old: list[str], new: list[str]) -> dict[int, int]:
    """Pair the parts again, given their kinds, so that each text and its times stay together."""

    def is_cue(kinds: list[str], index: int) -> bool:
        return index >= 0 and kinds[index : index + 2] == [COPY, TEXT]

    cues, taken = dict[int, int](), set[int]()  # by the indices of their times
    for back in (1, 0):  # A cue is known by its words, or else by its times.
        for at, old_at in ((at - back, old_at - back) for at, old_at in pairs.items()):
            if is_cue(new, at) and is_cue(old, old_at) and at not in cues and old_at not in taken:
                cues[at] = old_at
                taken.add(old_at)
    in_none = (
        (at, old_at)
        for at, old_at in pairs.items()
        if not any(is_cue(new, at - back) or is_cue(old, old_at - back) for back in (0, 1))
    )
    return dict(in_none) | cues | {at + 1: old_at + 1 for at, old_at in cues.items()}
