"""Adds the *cues* of any subtitle format: the texts that are shown for a time.

A sentence may run over several lines and cues. It is then translated whole, and cut up again.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sut_runtime.formats.document import Document, Markup, Writer
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.segmentation.wrapping import is_cut_off

# A line that is another speaker's, a song's or a sound's does not continue the one before it.
_STARTS_ANEW = re.compile(r"\s*(?:[-–—♪♫#\[(]|>>|&gt;&gt;|[A-Z][A-Z .]{1,30}:)")
_ENDS_HERE = re.compile(r"[♪♫\])]\s*$")
_ENDS_SENTENCE = re.compile(r"[.?!…。？！][\"'”’»]?\Z")
_DOTS = ("...", "…")  # Subtitlers put these on either side of a cut.
_ANGLE_TAG = re.compile(r"<(/?)([A-Za-z]+)")
_SWITCH = re.compile(r"\\(?:[bius]([01])(?!\d)|(r|1?c)(?=[\\}])|(1?c&))")
_VOICE = re.compile(r"<v[ .][^<>]*>")
_LONGEST_PAUSE_S = 2.0  # between two cues of one sentence
_MAX_CUES = 6  # If more were translated together, words would drift from their times.
_CUT = "\ud803"  # marks where one cue ends and the next begins in a translation


@dataclass(frozen=True)
class Syntax:
    """What differs between subtitle formats. Each pattern must be one capturing group."""

    line_break: re.Pattern[str]
    markup: re.Pattern[str]
    escape: Callable[[str], str]
    add_text: Callable[[UnitBuilder, str], None] = UnitBuilder.text


class Cue(NamedTuple):
    start: int  # of its text, in the source
    end: int
    shown_s: float
    hidden_s: float
    speaker: str = ""


class _Words(NamedTuple):
    """A cue's text, without the markup at its two ends."""

    cue: Cue
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def seconds(time: str) -> float:
    """Read a time such as 01:02:03,500, in which the hours or the fraction may be left out."""
    fraction = re.search(r"[.,](\d+)", time)
    whole = re.findall(r"\d+", time[: fraction.start()] if fraction else time)[:3]
    total = sum(float(part) * 60**power for power, part in enumerate(reversed(whole)))
    return total + (float(f"0.{fraction[1]}") if fraction else 0)


def add_cues(document: Document, cues: Sequence[Cue], syntax: Syntax) -> None:
    document.budget.spend_on_text(sum(cue.end - cue.start for cue in cues))
    words = [_words(document, cue, syntax) for cue in document.budget.counted(cues)]
    for group in _sentences(document, words, syntax):
        if len(group) > 1:
            _add_joined(document, group, syntax)
        else:
            start, end, *_ = group[0].cue
            unit = _unit(document, document.source[start:end], syntax)
            document.replace(start, end, unit, lambda w, unit: w.joined(unit, syntax.escape))


def _words(document: Document, cue: Cue, syntax: Syntax) -> _Words:
    parts = syntax.markup.split(document.source[cue.start : cue.end])
    texts = [at for at in range(0, len(parts), 2) if parts[at].strip()]
    if len(texts) != 1:  # Tags among the words could end up around a cut, so never join this cue.
        return _Words(cue, cue.start, "")
    text = parts[texts[0]]
    start = cue.start + sum(map(len, parts[: texts[0]])) + len(text) - len(text.lstrip())
    return _Words(cue, start, text.strip())


def _sentences(document: Document, cues: list[_Words], syntax: Syntax) -> Iterator[list[_Words]]:
    """Group the cues that share a sentence. Any other cue is a group by itself.

    Automatic captions have no punctuation. They never reach a sentence's end, and stay apart.
    """
    group: list[_Words] = []
    for cue, following in itertools.zip_longest(cues, cues[1:]):
        group.append(cue)
        if following is None or not _runs_on(document, cue, following, syntax):
            is_whole = len(group) <= _MAX_CUES and _ENDS_SENTENCE.search(cue.text[-2:])
            yield from [group] if is_whole else ([single] for single in group)
            group = []


def _runs_on(document: Document, first: _Words, second: _Words, syntax: Syntax) -> bool:
    """Whether one speaker's sentence continues from the first cue into the second."""
    pause_s = second.cue.shown_s - first.cue.hidden_s
    if not (first.text and second.text and -0.1 <= pause_s <= _LONGEST_PAUSE_S):
        return False
    voices = [_VOICE.findall(document.source, cue.cue.start, cue.start) for cue in (first, second)]
    if first.cue.speaker != second.cue.speaker or voices[1] not in ([], voices[0]):
        return False
    before, after = _without_dots(first, second)
    end, start = syntax.line_break.sub(" ", before.text), after.text
    if _ENDS_SENTENCE.search(end[-2:]) or _ENDS_HERE.search(end[-8:]) or _STARTS_ANEW.match(start):
        return False
    continues = start[:1].islower() or (is_cut_off(end) and start[:1].isalnum())
    return continues and any(map(str.isalpha, end))


def _without_dots(first: _Words, second: _Words) -> tuple[_Words, _Words]:
    for dots in _DOTS:
        rest = second.text.removeprefix(dots).lstrip()
        first = first._replace(text=first.text.removesuffix(dots).rstrip())
        second = second._replace(start=second.end - len(rest), text=rest)
    return first, second


def _add_joined(document: Document, group: list[_Words], syntax: Syntax) -> None:
    """Add the cues as one unit. Each cut reads as a space, and is put back about as far along."""
    for at in range(len(group) - 1):
        group[at : at + 2] = _without_dots(*group[at : at + 2])
    text = _unit(document, group[0].text, syntax)
    for cue in group[1:]:
        text += document.refer(Markup(_CUT, " ", is_text=True)) + _unit(document, cue.text, syntax)
    between = [document.source[a.end : b.start] for a, b in itertools.pairwise(group)]
    write = functools.partial(_write_joined, between, syntax)
    document.replace(group[0].start, group[-1].end, text, write)


def _write_joined(between: list[str], syntax: Syntax, writer: Writer, unit: int) -> str:
    """Cut a translation into its cues again, with the times and tags that were `between` them."""

    def escape(text: str) -> str:
        return _CUT.join(map(syntax.escape, text.split(_CUT)))

    texts = []
    for text in writer.joined(unit, escape).split(_CUT):
        parts = syntax.line_break.split(text.strip(" "))  # lines, and the breaks between them
        filled = [at for at in range(0, len(parts), 2) if parts[at]]
        texts.append("".join(parts[filled[0] : filled[-1] + 1]) if filled else "")
    # With fewer words than cues, the words stay on the screen for the rest of the time.
    shown = next(filter(None, texts), "…")
    texts = [shown := text or shown for text in texts]
    return "".join(text + copied for text, copied in zip(texts, [*between, ""], strict=True))


def _unit(document: Document, cue: str, syntax: Syntax) -> str:
    """Return a cue's text as a unit, in which a sentence can run on over a line break."""
    builder, parts = UnitBuilder(document), syntax.line_break.split(cue)
    visible = [syntax.markup.sub("", part) for part in parts]
    for index, part in enumerate(parts):
        if index % 2 == 0:
            for at, piece in enumerate(syntax.markup.split(part)):
                _add_markup(builder, piece) if at % 2 else syntax.add_text(builder, piece)
            continue
        before, after = visible[index - 1], visible[index + 1]
        new_voice = parts[index + 1].startswith("<v")
        is_apart = new_voice or _STARTS_ANEW.match(after) or _ENDS_HERE.search(before[-8:])
        if before.strip() and after.strip() and not is_apart:
            builder.stand_in(part, " ")
        else:
            builder.line_break(part)
    return builder.build()


def _add_markup(builder: UnitBuilder, markup: str) -> None:
    if tag := _ANGLE_TAG.match(markup):
        (builder.close if tag[1] else builder.open)(tag[2].lower(), markup)
        return
    # ASS codes that only turn styles on act as a start tag. Ones that turn them off end it.
    turns_on = {state == "1" or bool(colour) for state, _, colour in _SWITCH.findall(markup)}
    if len(turns_on) == 1 and markup.count("}") == 1:
        (builder.open if True in turns_on else builder.close)("look", markup)
    else:
        builder.lone(markup)
