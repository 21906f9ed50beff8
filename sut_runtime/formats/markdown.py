"""Markdown: the text of each paragraph, heading and table cell. The blocks around it are copied."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, Literal

from markdown_it.token import Token

from sut_runtime.formats.document import LINE_END, Document
from sut_runtime.formats.front_matter import add_front_matter
from sut_runtime.formats.html import add_block
from sut_runtime.formats.markdown_inline import Context, inline_unit, write_inline
from sut_runtime.formats.markdown_syntax import MAX_NESTING, parser
from sut_runtime.formats.writer import Writer

_Line = tuple[int, str]  # its offset, and its text
_Kind = Literal["paragraph", "heading", "cell", "bare cell"]  # the last has no bar before it

# At a paragraph's start: a task's box, a definition's colon, or an alert's kind with its line.
_MARKER = re.compile(r"\[[ xX]\][ \t]+|:[ \t]+|\[![A-Za-z]+\][-+]?\s*")
_TITLE = re.compile(r'(?:[!?]{3}\+?[^"]*"|:::+ ?\w+[ \[](?![{\s]))([^"\]]+)["\]]?\s*$')
_MAX_TITLE_LINE = 500
_TAB = re.compile(r'^([ \t]*+)===(?=[+!]{0,2} ")')  # of MkDocs; it is read as an admonition
_SCRIPT = re.compile(  # Docusaurus allows JavaScript's imports and exports
    r"""import (?:[^'"]{0,500}?from )?['"]|export (?:default|const|let|function) """
)


def parse(source: str) -> Document:
    document = Document(source)
    body = add_front_matter(document)
    lines = [
        (at, _TAB.sub(r"\1!!!", line.replace("\0", "\ufffd")) if at >= body else "")
        for at, line in document.lines()
    ]
    env: dict[str, Any] = {}
    tokens = parser().parse("\n".join(line for _, line in lines), env)
    cursor = 0  # in the source; a table's row is searched from left to right
    for before, token in itertools.pairwise([Token("", "", 0), *tokens]):
        own = lines[slice(*token.map)] if token.map and token.nesting == 0 else []
        if token.level >= MAX_NESTING - 1:
            at = lines[token.map[0]][0] if token.map else cursor
            raise document.error(at, f"blocks are nested over {MAX_NESTING // 2} deep")
        if token.type in ("admonition_title_open", "directive") and token.map:
            _add_title(document, env, lines[token.map[0]])
        elif token.type == "html_block":
            _add_html(document, token, own)
        elif token.type == "inline" and token.content and before.type != "admonition_title_open":
            if before.type in ("th_open", "td_open"):
                cursor = _add_cell(document, env, token.content, own[0], cursor)
            elif before.markup.startswith("#"):
                start = own[0][0] + own[0][1].rindex(token.content)
                _add(document, env, "heading", token.content, [start], start + len(token.content))
            elif not (before.level == 0 and _SCRIPT.match(token.content)):
                _add_paragraph(document, env, token.content, own)
    return document


def _add_paragraph(
    document: Document, env: dict[str, Any], content: str, lines: list[_Line]
) -> None:
    skipped = (
        marker.end() if (marker := _MARKER.match(content)) and marker.end() < len(content) else 0
    )
    if marker and not skipped:
        return
    parts = content[skipped:].split("\n")
    places = list(_places(parts, lines, content.count("\n", 0, skipped)))
    if len(places) == len(parts):
        _add(
            document,
            env,
            "paragraph",
            content[skipped:],
            places,
            places[-1] + len(parts[-1].strip()),
        )


def _places(parts: list[str], lines: list[_Line], skipped: int) -> Iterator[int]:
    """Where each line's own text starts, after the marks of the blocks that it is in."""
    remaining = iter(lines[skipped:])
    for part in parts:
        found = ((at, line.rfind(part.strip())) for at, line in remaining)
        if place := next((place for place in found if place[1] >= 0), None):
            yield sum(place)


def _add_cell(
    document: Document, env: dict[str, Any], content: str, line: _Line, cursor: int
) -> int:
    written = content.replace("|", "\\|")
    start = line[1].find(written, max(cursor - line[0], 0))
    if start < 0:
        return cursor
    opens_line = line[1].find("|", 0, start) < 0
    start += line[0]
    _add(
        document, env, "bare cell" if opens_line else "cell", content, [start], start + len(written)
    )
    return start + len(written)


def _add_title(document: Document, env: dict[str, Any], line: _Line) -> None:
    if len(line[1]) <= _MAX_TITLE_LINE and (title := _TITLE.search(line[1])):
        start, text = line[0] + title.start(1), title[1].rstrip()
        document.replace(start, start + len(text), text, _write_title)


def _write_title(writer: Writer, unit: int) -> str:
    return writer.joined(unit).translate(str.maketrans('"[]<>{}', "”()‹›()"))


def _add_html(document: Document, token: Token, lines: list[_Line]) -> None:
    """Inside a quote, the marks at the start of its lines would be taken for its text."""
    first = token.content.partition("\n")[0].strip()
    start, end = lines[0][0] + lines[0][1].rfind(first), lines[-1][0] + len(lines[-1][1])
    if document.source[start:end].split() == token.content.split():
        add_block(document, start, end)


def _add(
    document: Document, env: dict[str, Any], kind: _Kind, content: str, starts: list[int], end: int
) -> None:
    """`starts` has the offset of each of the content's lines."""
    source, start, line_break = document.source, starts[0], ""
    if len(starts) > 1:
        *_, last = LINE_END.finditer(source, start, starts[1])
        second = content.split("\n", 2)[1]
        line_break = source[last.start() : starts[1]].removesuffix(
            second[: len(second) - len(second.lstrip())]
        )
    context = Context(document, env, kind, start, end, source.startswith(content, start))
    first_unit = len(document.units)
    text = inline_unit(content, context)
    if len(document.units) > first_unit or any(map(str.isalpha, text)):
        units = range(first_unit, document.add_unit(text, start, end) + 1)
        document.add_slot(start, end, functools.partial(_write, context, line_break, units))


def _write(context: Context, line_break: str, units: range, writer: Writer) -> str:
    """The last of `units` is the block's own. The others are its images' and tags'."""
    text = write_inline(context, writer, units[-1]) if any(map(writer.changed, units)) else None
    if text is None:
        return writer.copy(context.start, context.end)
    if not context.kind.endswith("cell"):
        return text.replace("\n", line_break)
    # A sign at a line's start could end the table, and a backslash at the end escape the next bar.
    bar = "| " if context.kind == "bare cell" and not text[:1].isalpha() else ""
    return bar + text.replace("|", "\\|") + " " * text.endswith("\\")
