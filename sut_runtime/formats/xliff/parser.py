"""Gives a <target> to each <source> that has none, in XLIFF 1.2 or 2."""

import functools
from collections.abc import Iterator

from sut_runtime.formats.document import Document, Languages, Writer
from sut_runtime.formats.languages import check_language, check_target, same_language
from sut_runtime.formats.messages.message import ESCAPES, Message
from sut_runtime.formats.xliff.inline import InlineContent
from sut_runtime.formats.xliff.outline import outline as outline
from sut_runtime.formats.xliff.states import (
    content_of,
    is_empty,
    is_settled,
    needs_translation,
    read_xliff,
)
from sut_runtime.formats.xml_tree import Node, escaped, with_attributes

_MACHINE_MADE = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}


def parse(source: str, languages: Languages | None = None) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES, languages=languages)
    root = read_xliff(document)
    if root.attributes["version"].startswith("2."):
        _add_file(document, root, "srcLang", "trgLang")
    else:
        for file in root.elements:
            _add_file(document, file, "source-language", "target-language")
    return document


def _add_file(document: Document, file: Node, source_name: str, target_name: str) -> None:
    """Add the segments under `file`, whose attributes of these two names give the languages."""
    regions, has_targets = len(document.regions), False
    contents = InlineContent(document, file)
    for segment, wanted, keeps_space in _segments(file, True, False):
        source, target = segment.find("source"), segment.find("target")
        if source is None and target is None:
            raise document.error(segment.start, f"the <{segment.name}> has no <source>")
        if source is None or not needs_translation(document, segment, source, target):
            has_targets = True
            if wanted and target is not None and not is_settled(segment, target):
                _add_empty_marks(document, contents, segment, target, keeps_space)
        elif wanted:
            keeps_space |= source.attributes.get("space") == "preserve"
            source = segment.find("seg-source") or source
            text = contents.unit_text(source, keeps_space)
            _add_segment(document, segment, source, target, text, keeps_space)

    def write(writer: Writer) -> str:
        tag = writer.document.source[file.start : file.content_start]
        declared = file.attributes.get(target_name)
        check_language(writer, file.start, file.attributes.get(source_name), writer.source_language)
        check_target(writer, file.start, declared, has_targets)
        if declared and (has_targets or same_language(declared, writer.target)):
            return tag
        return with_attributes(tag, {target_name: writer.target})

    if len(document.regions) > regions:
        document.rewrite(file.start, file.content_start, write)


def _segments(node: Node, wanted: bool, keeps_space: bool) -> Iterator[tuple[Node, bool, bool]]:
    """Yield each segment, with the values of `translate` and `xml:space` that it inherits."""
    wanted = node.attributes.get("translate", "yes" if wanted else "no") != "no"
    keeps_space = node.attributes.get("space", "preserve" if keeps_space else "") == "preserve"
    if node.name in ("trans-unit", "segment"):
        yield node, wanted, keeps_space
    else:
        for child in node.elements:
            if child.namespace == node.namespace:
                yield from _segments(child, wanted, keeps_space)


def _add_segment(
    document: Document,
    segment: Node,
    source: Node,
    target: Node | None,
    text: str,
    keeps_space: bool,
) -> None:
    content = content_of(document, source)
    if not content.strip():
        return
    message = Message(document, text, key_signs="" if source.elements else "&")
    unit = document.add_unit(message.text, source.content_start, source.content_end)
    name = f"{source.prefix}target"
    tag = _start_tag(document, target) if target else f"<{name}>"
    before = document.source[segment.content_start : segment.elements[0].start]
    indent = "" if target else before[len(before.rstrip()) :]

    def write(writer: Writer) -> str:
        values = {} if segment.name == "segment" else dict(_MACHINE_MADE)
        if "lang" in (target or source).attributes and segment.name != "segment":
            values["xml:lang"] = writer.target
        if "space" in source.attributes and target is None:
            values["xml:space"] = "preserve" if keeps_space else "default"
        text = message.translation(writer, unit, escaped) if writer.changed(unit) else content
        return f"{indent}{with_attributes(tag, values)}{text}</{name}>"

    if segment.name == "segment":
        opening = document.source[segment.start : segment.content_start]
        stated = with_attributes(opening, {"state": "translated"})
        document.rewrite(segment.start, segment.content_start, stated)
    start, end = (target.start, target.end) if target else (source.end, source.end)
    document.add_region(start, end, write)


def _add_empty_marks(
    document: Document, contents: InlineContent, segment: Node, target: Node, keeps_space: bool
) -> None:
    """Fill those sentences of a split source that the target does not have yet."""
    if (split := segment.find("seg-source")) is None:
        return
    sentences, regions = _sentences(split), len(document.regions)
    for mid, mark in _sentences(target).items():
        if mid in sentences and is_empty(mark):
            text = contents.unit_text(source := sentences[mid], keeps_space)
            message = Message(document, text, key_signs="")
            unit = document.add_unit(message.text, source.content_start, source.content_end)
            write = functools.partial(_filled_mark, mark, message, unit)
            document.add_region(mark.start, mark.end, write)
    if len(document.regions) > regions:
        stated = with_attributes(_start_tag(document, target), _MACHINE_MADE)
        document.rewrite(target.start, target.content_start, stated)


def _sentences(node: Node) -> dict[str | None, Node]:
    marks = (child for child in node.walk() if child.attributes.get("mtype") == "seg")
    return {mark.attributes.get("mid"): mark for mark in marks}


def _filled_mark(mark: Node, message: Message, unit: int, writer: Writer) -> str:
    translation = message.translation(writer, unit, escaped)
    return f"{_start_tag(writer.document, mark)}{translation}</{mark.prefix}mrk>"


def _start_tag(document: Document, node: Node) -> str:
    """Return an element's start tag, without the slash if the element closes itself."""
    return document.source[node.start : node.content_start - 1].removesuffix("/") + ">"
