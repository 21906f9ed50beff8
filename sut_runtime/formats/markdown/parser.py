"""Translates each paragraph, heading and table cell of Markdown. Other blocks are copied."""

import functools
import itertools
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal

from markdown_it.token import Token

from sut_runtime.formats.document import LINE_END, Document, Writer
from sut_runtime.formats.html.units import add_attributes, add_block
from sut_runtime.formats.markdown import jsx
from sut_runtime.formats.markdown.anchors import EXPLICIT_ID, Anchors, Heading, Link
from sut_runtime.formats.markdown.front_matter import add_front_matter
from sut_runtime.formats.markdown.inline import Context, inline_unit, shown_words, write_inline
from sut_runtime.formats.markdown.syntax import MAX_NESTING, blocks

_Line = tuple[int, str]  # its offset, and its text
_Kind = Literal["paragraph", "heading", "cell", "bare cell"]  # A bare cell has no bar before it.
_Translation = Callable[[Writer], str | None]  # It gives None where the source stays.

# A paragraph may start with a task's box, a definition's colon, or an alert such as [!NOTE].
_MARKER = re.compile(r"\[[ xX]\][ \t]+|:[ \t]+|\[![A-Za-z]+\][-+]?\s*")
# The title of an admonition: !!! note "Title" in MkDocs, or :::tip Title in Docusaurus.
_TITLE = re.compile(r'(?:[!?]{3}\+?[^"]*"|:::+ ?\w+[ \[](?![{\s]))([^"\]]+)["\]]?\s*$')
_MAX_TITLE_LINE = 500
_TAB = re.compile(r'^([ \t]*+)===(?=[+!]{0,2} ")')  # MkDocs's tab, read as an admonition
_TAG_START = re.compile("<")


def parse(source: str, *, is_mdx: bool = False) -> Document:
    document, anchors, env = _read(source, is_mdx)
    anchors.add_regions()
    del env["budget"]  # Translations are parsed too, but later, and maybe in another thread.
    return document


def read_anchors(source: str, *, is_mdx: bool) -> tuple[list[Heading], list[Link]]:
    """Return a file's headings, and its links that have a fragment, in order."""
    _document, anchors, _ = _read(source, is_mdx)
    return sorted(anchors.slugged() + anchors.explicit), sorted(anchors.links)


def _read(source: str, is_mdx: bool) -> tuple[Document, Anchors, dict[str, Any]]:
    """Also returns the parser's environment. The anchors work only while the document is held."""
    document = Document(source)
    body = add_front_matter(document)
    lines = [
        (at, _TAB.sub(r"\1!!!", line.replace("\0", "\ufffd")) if at >= body else "")
        for at, line in document.lines()
    ]
    env = {"is_mdx": is_mdx, "budget": document.budget}
    # The regions will hold contexts, and a context must not keep the document alive in a cycle.
    anchors = Anchors(proxy := weakref.proxy(document))
    file = Context(proxy, env, weakref.proxy(anchors), "paragraph", 0, len(source))
    tokens = blocks("\n".join(line for _, line in lines), env)
    cursor = 0  # where in the source the search for a table's next cell starts
    for before, token in itertools.pairwise([Token("", "", 0), *tokens]):
        rows = lines[slice(*token.map)] if token.map and token.nesting == 0 else []
        if token.level >= MAX_NESTING - 1:
            at = lines[token.map[0]][0] if token.map else cursor
            raise document.error(at, f"blocks are nested over {MAX_NESTING // 2} deep")
        if token.type in ("admonition_title_open", "directive") and token.map:
            _add_title(document, lines[token.map[0]])
        elif token.type in ("html_block", "components", "definition"):
            start, end = rows[0][0], rows[-1][0] + len(rows[-1][1])
            anchors.add_links_in(start, end)
            if token.type == "html_block":
                _add_html(document, token, rows)
            elif token.type == "components":
                _add_components(document, start, end)
        elif token.type == "inline" and token.content and before.type != "admonition_title_open":
            if before.type in ("th_open", "td_open"):
                cursor = _add_cell(file, token.content, rows[0], cursor)
            elif before.type == "heading_open":
                _add_heading(file, token.content, rows, is_underlined=before.markup[0] != "#")
            else:
                _add_paragraph(file, token.content, rows)
    return document, anchors, env


def _add_heading(file: Context, content: str, lines: list[_Line], *, is_underlined: bool) -> None:
    explicit_id = EXPLICIT_ID.search(content)
    words = content[: explicit_id.start()].rstrip() if explicit_id else content
    if is_underlined:
        translation = _add_lines(file, words, lines)
    else:
        start = lines[0][0] + lines[0][1].rindex(content)
        translation = _add(file, "heading", words, [start], start + len(words))
    if explicit_id:
        file.anchors.explicit.append(Heading(lines[0][0], explicit_id[1]))
        return

    def shown(writer: Writer | None) -> str:
        return shown_words((writer and translation and translation(writer)) or words, file.env)

    file.anchors.add_heading(lines[0][0], shown)


def _add_paragraph(file: Context, content: str, lines: list[_Line]) -> None:
    skipped = marker.end() if (marker := _MARKER.match(content)) else 0
    if skipped < len(content):
        _add_lines(file, content[skipped:], lines[content.count("\n", 0, skipped) :])


def _add_lines(file: Context, content: str, lines: list[_Line]) -> _Translation | None:
    parts = content.split("\n")
    places = list(_places(parts, lines))
    if len(places) < len(parts):
        return None
    return _add(file, "paragraph", content, places, places[-1] + len(parts[-1].strip()))


def _places(parts: list[str], lines: list[_Line]) -> Iterator[int]:
    """Yield where each line's text starts in the source, after any quote marks and indents."""
    remaining = iter(lines)
    for part in parts:
        found = ((at, line.rfind(part.strip())) for at, line in remaining)
        if place := next((place for place in found if place[1] >= 0), None):
            yield sum(place)


def _add_cell(file: Context, content: str, line: _Line, cursor: int) -> int:
    """Add a table's cell, which is sought from `cursor` on, and return where it ends."""
    written = content.replace("|", "\\|")
    start = line[1].find(written, max(cursor - line[0], 0))
    if start < 0:
        return cursor
    opens_line = line[1].find("|", 0, start) < 0
    start += line[0]
    _add(file, "bare cell" if opens_line else "cell", content, [start], start + len(written))
    return start + len(written)


def _add_components(document: Document, start: int, end: int) -> None:
    """Add the attributes of the tags in that stretch of the source."""
    while opening := _TAG_START.search(document.source, start, end):
        tag = jsx.tag_at(document.source, opening.start(), document.budget)
        if tag is None or tag.end > end:
            return
        add_attributes(document, tag.attributes)
        start = tag.end


def _add_title(document: Document, line: _Line) -> None:
    if len(line[1]) <= _MAX_TITLE_LINE and (title := _TITLE.search(line[1])):
        start, text = line[0] + title.start(1), title[1].rstrip()
        document.replace(start, start + len(text), text, _write_title)


def _write_title(writer: Writer, unit: int) -> str:
    return writer.joined(unit).translate(str.maketrans('"[]<>{}', "”()‹›()"))


def _add_html(document: Document, token: Token, lines: list[_Line]) -> None:
    """Add an HTML block, unless it is in a quote, whose > marks would be taken for its text."""
    first = token.content.partition("\n")[0].strip()
    start, end = lines[0][0] + lines[0][1].rfind(first), lines[-1][0] + len(lines[-1][1])
    if document.source[start:end].split() == token.content.split():
        add_block(document, start, end)


def _add(
    file: Context, kind: _Kind, content: str, starts: list[int], end: int
) -> _Translation | None:
    """Add inline content as a unit. `starts` has the offset of each of its lines."""
    if not any(map(str.isalpha, content)):
        return None
    document, start, line_break = file.document, starts[0], ""
    if len(starts) > 1:
        *_, last = LINE_END.finditer(document.source, start, starts[1])
        second = content.split("\n", 2)[1]
        indent = second[: len(second) - len(second.lstrip())]
        line_break = document.source[last.start() : starts[1]].removesuffix(indent)
    verbatim = document.source.startswith(content, start)
    context = Context(document, file.env, file.anchors, kind, start, end, verbatim)
    first_unit = len(document.units)
    text = inline_unit(content, context)
    if len(document.units) == first_unit and not any(map(str.isalpha, text)):
        return None
    units = range(first_unit, document.add_unit(text, start, end) + 1)
    document.add_region(start, end, functools.partial(_write, context, line_break, units))
    return functools.partial(_translation, context, units)


def _translation(context: Context, units: range, writer: Writer) -> str | None:
    """Write a block's translation. Its unit is the last, after those of its images and tags."""
    return write_inline(context, writer, units[-1]) if any(map(writer.changed, units)) else None


def _write(context: Context, line_break: str, units: range, writer: Writer) -> str:
    text = _translation(context, units, writer)
    if text is None:
        return writer.copy(context.start, context.end)
    if not context.kind.endswith("cell"):
        return text.replace("\n", line_break)
    # Punctuation that starts a line could end the table. A last backslash would escape the bar.
    bar = "| " if context.kind == "bare cell" and not text[:1].isalpha() else ""
    return bar + text.replace("|", "\\|") + " " * text.endswith("\\")
