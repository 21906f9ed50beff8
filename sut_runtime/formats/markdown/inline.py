"""Turns inline Markdown into a unit, and its translation into Markdown again.

Whether a character is markup depends on what is around it. So a translation is parsed again, and
is escaped further until it has exactly the markup that it was meant to have.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from sut_runtime.formats.document import Document, Markup, Write, Writer
from sut_runtime.formats.html.flows import read_html
from sut_runtime.formats.html.units import add_attributes, copied
from sut_runtime.formats.markdown import jsx
from sut_runtime.formats.markdown.anchors import DESTINATION, Anchors
from sut_runtime.formats.markdown.syntax import Inline, blocks, inlines
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.segmentation.protect import ORNAMENT, PLACEHOLDER

_SPACES = re.compile(r"((?<![ \t])[ \t]{2,}+|\t)")
_SIGN = re.compile(r"(https?://[\w./?#=&%~+:@-]*[\w/])|[\\`*_\[\]<>&$~!|#]")
_BLOCK_START = re.compile(r"(?m)^(?:(\d{1,9})([.)])|()([-+=:?]))")
_MAY_START_BLOCK = re.compile(r"\s*(?:[-+=:#>|<~!?$]|\d+[.)]|[*_]+(?:\s|$)|```|\[\^|$)")
_AS_TAGS = {"em": "em", "strong": "strong", "s": "del"}
_MAX_IMAGE_DEPTH = 4
_ANY_TAG = re.compile(r"<[A-Za-z/!][^<>:@=]*+(?:=[^<>]*+)?>")


@dataclass(frozen=True)
class Context:
    """What is needed to read and write the inline content of one block."""

    document: Document
    env: dict[str, Any]  # the parser's environment, with the link definitions and `is_mdx`
    anchors: Anchors
    kind: Literal["paragraph", "heading", "cell", "bare cell", "description"]
    start: int  # in the source
    end: int
    verbatim: bool = False  # The content is exactly what the source has from `start` on.
    depth: int = 0


def inline_unit(content: str, context: Context) -> str:
    builder, hashes = UnitBuilder(context.document), _hash_signs(content, context)
    for item in inlines(content, context.env):
        if item.kind == "text":
            context.document.budget.spend_on_text(len(item.written))
            for index, part in enumerate(_SPACES.split(item.written)):
                builder.stand_in(part, " ") if index % 2 else builder.text(part)
        elif item.kind == "escape":
            is_readable = len(item.meant) == 1 and item.meant not in " \t\r\n"
            builder.stand_in(item.written, item.meant if is_readable else PLACEHOLDER, item)
        elif item.kind == "space":
            builder.stand_in(item.written, " ")
        elif item.kind == "break":
            builder.line_break(_tag(item, context))
        elif item.kind == "note":
            builder.anchor(item.written)
        elif item.kind == "image":
            builder.stand_in(_image(item, context), ORNAMENT)
        elif item.kind == "code":
            builder.stand_in(_tag(item, context), ORNAMENT if item.meant else PLACEHOLDER)
        else:
            add = builder.open if item.kind == "open" else builder.close
            add(item.meant, _link(item, context, hashes), item)
    return builder.build()


def shown_words(content: str, env: dict[str, Any]) -> str:
    """Return the text that a reader sees of inline Markdown, without its images."""
    words = []
    for item in inlines(content, env):
        if item.kind == "text":
            words.append(item.written)
        elif item.kind == "escape":
            words.append(item.meant)
        elif item.kind == "code" and not item.meant:
            code = item.written.strip("`")
            if code == item.written:  # an element such as <kbd>, an address or a formula
                code = _ANY_TAG.sub("", code)
            words.append(code[1:-1] if code[:1] == code[-1:] == " " else code)
    return "".join(words)


def write_inline(context: Context, writer: Writer, unit: int) -> str | None:
    """Write a translated unit. If it never parses as it was meant, warn and return None."""
    pieces = _without_empty_emphasis(writer.pieces(unit))
    escaped = _escaped_for_mdx if context.env["is_mdx"] else _escaped
    for escape, as_tags in ((str, False), (escaped, False), (escaped, True)):
        items = [_item(writer, piece, as_tags) for piece in pieces]
        text = _joined(items, escape)
        if _reads_as(text, context) == _outline(items):
            return text
    message = "a translation could not be written with its markup, so the source was kept"
    writer.warn("untranslated", context.start, message)
    return None


def _image(item: Inline, context: Context) -> str | Write:
    """Return what to write for an image. Its description becomes a unit of its own."""
    if context.depth >= _MAX_IMAGE_DEPTH or not any(map(str.isalpha, item.meant)):
        return f"![{item.meant}{item.written}"
    inner = replace(context, kind="description", verbatim=False, depth=context.depth + 1)
    unit = context.document.add_unit(inline_unit(item.meant, inner), context.start, context.end)

    def write(writer: Writer) -> str:
        text = write_inline(inner, writer, unit) if writer.changed(unit) else None
        return f"![{text or item.meant}{item.written}"

    return write


def _tag(item: Inline, context: Context) -> str | Write:
    """Return what to write for an HTML tag, and add its attributes that are text for people."""
    if not (item.meant.startswith("<") and context.verbatim and "=" in item.written):
        return item.written
    start = context.start + item.start
    budget = context.document.budget
    tag = jsx.tag_at(item.written, 0, budget) if "{" in item.written else None
    add_attributes(context.document, (tag or read_html(item.written, budget)).attributes, start)
    return copied(start, start + len(item.written))


def _hash_signs(content: str, context: Context) -> dict[int, int]:
    """Map each # in the content to its offset in the source, which has other indents."""
    if "#" not in content or context.depth:
        return {}
    context.document.budget.spend(content.count("#") / 2)
    sign = re.compile("#")
    in_source = sign.finditer(context.document.source, context.start, context.end)
    return {a.start(): b.start() for a, b in zip(sign.finditer(content), in_source, strict=False)}


def _link(item: Inline, context: Context, hashes: dict[int, int]) -> str | Write:
    """Return what to write for one tag of a pair, and note any link to a heading in it."""
    written, found = _tag(item, context), DESTINATION.search(item.written)
    if not found or (sign := hashes.get(item.start + found.start("fragment") - 1)) is None:
        return written
    start, end = sign + 1, sign + 1 + len(found["fragment"])
    context.anchors.add_link(start, found)
    if not isinstance(written, str):  # It is copied from the source, with the regions in it.
        return written
    before, after = written[: found.start("fragment")], written[found.end() :]
    return lambda writer: before + writer.copy(start, end) + after


def _without_empty_emphasis(pieces: list[str | Markup]) -> list[str | Markup]:
    kept: list[str | Markup] = []
    for piece in pieces:
        if kept and _emphasis(kept[-1]) == "open" and _emphasis(piece) == "close":
            kept.pop()
        else:
            kept.append(piece)
    return kept


def _emphasis(piece: str | Markup) -> str | None:
    item = piece.tag if isinstance(piece, Markup) else None
    return item.kind if isinstance(item, Inline) and item.meant in _AS_TAGS else None


def _item(writer: Writer, piece: str | Markup, as_tags: bool) -> Inline:
    """Convert a piece of a translation. With `as_tags`, emphasis is written as HTML."""
    if isinstance(piece, str):
        return Inline("text", piece)
    if isinstance(piece.tag, Inline):
        if piece.tag.kind == "escape":
            return piece.tag
        if as_tags and (side := _emphasis(piece)):
            return Inline("code", f"<{'/' * (side == 'close')}{_AS_TAGS[piece.tag.meant]}>")
    return Inline("space" if piece.reads == " " else "code", writer.written(piece))


def _joined(items: list[Inline], escape: Callable[[str], str]) -> str:
    """Join the items. A line end becomes a space where the next line would start a block."""
    texts = [escape(item.written) if item.kind == "text" else item.written for item in items]
    for index, item in enumerate(items):
        if item.kind == "space" and _MAY_START_BLOCK.match("".join(texts[index + 1 : index + 3])):
            texts[index] = " "
    return "".join(texts).strip(" ")


def _escaped(text: str) -> str:
    """Escape Markdown's signs, except in a bare URL, where a backslash would join the link."""
    text = _SIGN.sub(lambda match: match[1] or f"\\{match[0]}", text)
    return _BLOCK_START.sub(lambda m: f"{m[1] or ''}\\{m[2] or m[4]}", text)


def _escaped_for_mdx(text: str) -> str:
    return _escaped(text).replace("{", "\\{").replace("}", "\\}")


def _reads_as(text: str, context: Context) -> str | None:
    """Parse the text again and return its outline, or None if it is no longer the same block."""
    content: str | None = text
    if context.kind == "description":
        found = inlines(f"![{text}]()", context.env)
        content = text if [item[::2] for item in found] == [("image", text)] else None
    elif not context.kind.endswith("cell"):
        block = f"# {text}" if context.kind == "heading" else text
        tokens = blocks(block, {"is_mdx": context.env["is_mdx"]})
        whole = len(tokens) == 3 and tokens[0].type == f"{context.kind}_open"
        content = tokens[1].content if whole else None
    return content and _outline(inlines(content, context.env))


def _outline(items: Iterable[Inline]) -> str:
    """Return a form for comparing: the text without spaces, with each run of markup bracketed."""
    parts = []
    for item in items:
        if item.kind in ("text", "space", "escape"):
            parts.append(item.meant if item.kind == "escape" else item.written)
        else:
            opening = f"![{item.meant}" if item.kind == "image" else ""
            parts.append(f"\ud800{opening}{item.written}\ud801")
    return "".join("".join(parts).split()).replace("\ud801\ud800", "")
