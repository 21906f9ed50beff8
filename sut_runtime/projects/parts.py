"""Cuts a document into the parts by which it is updated, and finds them again in its translation.

A *line* here is one that is not blank. In HTML and Word files, where line ends mean little, a
block's tag starts a line too. A *part* is the lines of one paragraph, heading, row or cue, or a run
of lines with nothing to translate. So a part has its own bullet or tag, and can be added or removed
as a whole. The translation is not parsed, because an edit may make a parser cut it elsewhere.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sut_runtime.formats.document import LINE_END
from sut_runtime.projects.draft import Draft
from sut_runtime.projects.lock import Record
from sut_runtime.projects.matching import align_by_size, digest, match_equal
from sut_runtime.text.tokenizer import Span

TEXT, COPY = "text", "copy"  # the kinds of part
NOTHING = digest("")  # what is written for a part that a person has deleted
SUBTITLES = ("srt", "vtt")  # A cue's text is nothing without the times above it.

_LINE = re.compile(r"[^\r\n]+")
_CUE_LINE = re.compile(
    r"(?:(?<![^\r\n])\d++[ \t]*+\r?\n(?=[^\r\n]*-->))?[^\r\n]+"
)  # with its number
_HTML_BLOCKS = "p|div|h[1-6]|li|ul|ol|dl|dt|tr|table|section|article|title|body|blockquote|nav"
_CUTS = {
    "html": re.compile(
        rf"(?i)(?<=>)(?=<(?:{_HTML_BLOCKS})[\s>]|</(?:ul|ol|dl|tbody|table|div|body)>)"
    ),
    "docx": re.compile(r"(?<=>)(?=<w:p[\s>])|(?<=</w:p>)"),
}


@dataclass(eq=False)
class Part:
    start: int  # in the source
    end: int
    units: set[int] = field(default_factory=set)
    space: str = ""  # the line ends and blank lines after it

    @property
    def kind(self) -> str:
        return TEXT if self.units else COPY


class Found(NamedTuple):
    """A stretch of the translation, with the indices of the records that it answers to.

    It has none if a person added it, and several if a person joined their parts.
    """

    span: Span
    records: list[int]


def lines_of(text: str, file_format: str) -> list[Span]:
    spans, cut = [], _CUTS.get(file_format)
    for line in (_CUE_LINE if file_format in SUBTITLES else _LINE).finditer(text):
        cuts = [found.start() for found in cut.finditer(text, *line.span())] if cut else []
        edges = itertools.pairwise([line.start(), *cuts, line.end()])
        spans += [(start, end) for start, end in edges if text[start:end].strip()]
    return spans


def size_of(text: str) -> int:
    return len(text) - text.count("\r\n")


def count_line_ends(text: str) -> int:
    return len(LINE_END.findall(text))


def cut_source(draft: Draft, file_format: str) -> list[Part]:
    source, parts = draft.document.source, list[Part]()
    stretches = iter(draft.untranslated.stretches)
    stretch = next(stretches, None)
    for start, end in lines_of(source, file_format):
        if not parts or start >= parts[-1].end:
            parts.append(Part(start, end))
        part = parts[-1]
        part.end = max(part.end, end)
        while stretch and stretch.source[0] < part.end:
            part.start = min(part.start, stretch.source[0])
            part.end = max(part.end, stretch.source[1])
            part.units |= stretch.units
            stretch = next(stretches, None)
    joined: list[Part] = []
    for part in parts:
        if joined and not part.units and not joined[-1].units:
            joined[-1].end = part.end
        else:
            joined.append(part)
    for part, following in itertools.zip_longest(joined, joined[1:]):
        part.space = source[part.end : following.start if following else None]
    return joined


def find_records(text: str, file_format: str, records: Sequence[Record]) -> list[Found]:
    """Cut a translation into stretches, in order. A record that none answers to was deleted.

    What is exactly as it was written is found by its hash, wherever it now is. The rest is a
    person's in any case, so it does little harm that it can be matched only by place and size.
    """
    sharers = _sharers(records)
    holders = list(sharers)
    spans = list(_stretches(text, lines_of(text, file_format), [records[at] for at in holders]))
    hashes = [digest(text[start:end]) for start, end in spans]
    pairs, gaps = match_equal([records[at].written for at in holders], hashes)
    found = [Found(spans[new], sharers[holders[old]]) for new, old in pairs.items()]
    for olds, news in gaps:
        waiting = [holders[old] for old in olds]
        # A part that was moved into the gap cuts it into runs.
        for _, run in itertools.groupby(enumerate(news), lambda pair: pair[1] - pair[0]):
            lines = [spans[at] for _, at in run]
            for span, indices in _aligned(text, lines, waiting, records, file_format in SUBTITLES):
                found.append(Found(span, [shared for at in indices for shared in sharers[at]]))
            waiting = []
    found.sort()
    return _under_own_times(found, records) if file_format in SUBTITLES else found


def _under_own_times(found: list[Found], records: Sequence[Record]) -> list[Found]:
    """Of cues with the same words, give each the record that follows that of its times."""
    places = {each.records[0]: at for at, each in enumerate(found) if len(each.records) == 1}
    for at in range(1, len(found)):
        times, text = found[at - 1], found[at]
        if len(times.records) != 1 or len(text.records) != 1:
            continue
        own, taken = times.records[0] + 1, text.records[0]
        is_cue = own in places and (records[own - 1].key, records[own].key) == (COPY, TEXT)
        if is_cue and records[own].written == records[taken].written:
            other = places[own]
            found[at], found[other] = Found(text.span, [own]), Found(found[other].span, [taken])
            places[own], places[taken] = at, other
    return found


def _sharers(records: Sequence[Record]) -> dict[int, list[int]]:
    """Of parts that were joined, one holds the text. The others have its hash, and no size."""
    sharers = {at: [at] for at, r in enumerate(records) if r.size or r.written == NOTHING}
    holders = {records[at].written: at for at in reversed(sharers)}
    for index, record in enumerate(records):
        if index in sharers:
            holders[record.written] = index
        elif record.written in holders:
            sharers[holders[record.written]].append(index)
    return sharers


def _stretches(text: str, lines: list[Span], records: Sequence[Record]) -> Iterator[Span]:
    """Yield each run of lines that some record was written as, and each other line by itself."""
    starts, ends, position, last_end = [], {}, 0, 0  # Offsets count a CRLF as one character.
    for index, (start, end) in enumerate(lines):
        starts.append(position := position + size_of(text[last_end:start]))
        ends[position := position + size_of(text[start:end])], last_end = index, end
    following = {record.written: after.size for record, after in itertools.pairwise(records)}
    known = {record.written for record in records}
    sizes = sorted({record.size for record in records}, reverse=True)
    index, expected = 0, records[0].size if records else 0
    while index < len(lines):
        last = index
        for size in itertools.chain([expected], sizes):
            if size and (end_line := ends.get(starts[index] + size)) is not None:
                written = digest(text[lines[index][0] : lines[end_line][1]])
                if written in known:
                    last, expected = end_line, following.get(written, 0)
                    break
        yield lines[index][0], lines[last][1]
        index = last + 1


def _aligned(
    text: str, lines: list[Span], indices: list[int], records: Sequence[Record], has_cues: bool
) -> Iterator[Found]:
    """Share edited lines out among records: by blocks, which blank lines part, and then by line."""
    old_blocks, new_blocks = list[list[int]](), list[list[Span]]()
    for index in indices:
        if not old_blocks or records[old_blocks[-1][-1]].line_ends > 1:
            old_blocks.append([])
        old_blocks[-1].append(index)
    for line in lines:
        if not new_blocks or count_line_ends(text[new_blocks[-1][-1][1] : line[0]]) > 1:
            new_blocks.append([])
        new_blocks[-1].append(line)

    def align(
        olds: list[list[int]], news: list[list[Span]]
    ) -> Iterator[tuple[list[int], list[Span]]]:
        old_sizes = [sum(records[index].size for index in block) for block in olds]
        new_sizes = [block[-1][1] - block[0][0] for block in news]
        for old, new in align_by_size(old_sizes, new_sizes):
            if news[new]:
                yield list(itertools.chain(*olds[old])), list(itertools.chain(*news[new]))

    for block, block_lines in align(old_blocks, new_blocks):
        runs = [(block, block_lines)]
        if has_cues:
            runs = _by_kind(text, block_lines, block, records)
        elif len(block) > 1 and len(block_lines) > 1:
            runs = list(align([[index] for index in block], [[line] for line in block_lines]))
        yield from (Found((run[0][0], run[-1][1]), olds) for olds, run in runs)


def _by_kind(
    text: str, lines: list[Span], indices: list[int], records: Sequence[Record]
) -> list[tuple[list[int], list[Span]]]:
    """Match the lines of subtitles in order, times with times and text with text."""
    waiting = {kind: [at for at in indices if records[at].key == kind] for kind in (COPY, TEXT)}
    runs = []
    for has_times, run in itertools.groupby(lines, lambda line: "-->" in text[slice(*line)]):
        olds = waiting[COPY if has_times else TEXT]
        runs.append((olds[:1], list(run)))
        del olds[:1]
    return runs
