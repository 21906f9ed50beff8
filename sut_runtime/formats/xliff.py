"""XLIFF 1.2 and 2: a target for each source that has none."""

import functools
import re
from collections.abc import Iterator

from sut_runtime.formats import access_keys, messages
from sut_runtime.formats.document import Document, UnitBuilder
from sut_runtime.formats.languages import check_language, check_target, same_language
from sut_runtime.formats.writer import Writer
from sut_runtime.formats.xml_tree import Node, escaped, parse_xml, with_attributes

_UNTRANSLATED = ("new", "needs-translation", "initial")
_SETTLED = ("final", "signed-off", "reviewed")
_MACHINE_MADE = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_STARTS, _ENDS = ("bpt", "bx", "sc", "sm"), ("ept", "ex", "ec", "em")
_INDENT = re.compile(r"((?<! ) *+\n[ \t]\s*+)")  # of a file that was laid out for reading
_ANGULAR_TAG = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")


def parse(source: str) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES)
    root = parse_xml(document)
    version = root.attributes.get("version", "")
    if root.name != "xliff" or not version.startswith(("1.", "2.")):
        raise document.error(root.start, 'not XLIFF: the root must be <xliff version="1.2">, or 2')
    if version.startswith("2."):
        _add_file(document, root, "srcLang", "trgLang")
    else:
        for file in root.elements:
            _add_file(document, file, "source-language", "target-language")
    return document


def _add_file(document: Document, file: Node, source_name: str, target_name: str) -> None:
    """`file` is the element that names the languages."""
    slots, has_targets = len(document.slots), False
    for segment, wanted, keeps_space in _segments(file, True, False):
        source, target = segment.find("source"), segment.find("target")
        if source is None and target is None:
            raise document.error(segment.start, f"the <{segment.name}> has no <source>")
        if source is None or not _is_open(document, segment, source, target):
            has_targets = True
        elif wanted:
            keeps_space |= source.attributes.get("space") == "preserve"
            _add_segment(
                document, segment, segment.find("seg-source") or source, target, keeps_space
            )

    def write(writer: Writer) -> str:
        tag, declared = (
            document.source[file.start : file.content_start],
            file.attributes.get(target_name),
        )
        check_language(writer, file.start, file.attributes.get(source_name), writer.source_language)
        check_target(writer, file.start, declared, has_targets)
        if declared and (has_targets or same_language(declared, writer.target)):
            return tag
        return with_attributes(tag, {target_name: writer.target})

    if len(document.slots) > slots:
        document.add_slot(file.start, file.content_start, write, needs_units=False)


def _segments(node: Node, wanted: bool, keeps_space: bool) -> Iterator[tuple[Node, bool, bool]]:
    """Each with what it inherits of `translate` and `xml:space`."""
    wanted = node.attributes.get("translate", "yes" if wanted else "no") != "no"
    keeps_space = node.attributes.get("space", "preserve" if keeps_space else "") == "preserve"
    if node.name in ("trans-unit", "segment"):
        yield node, wanted, keeps_space
    else:
        for child in node.elements:
            if child.namespace == node.namespace:
                yield from _segments(child, wanted, keeps_space)


def _is_open(document: Document, segment: Node, source: Node, target: Node | None) -> bool:
    """Some tools copy the source into a target, and say by its state that it is no translation."""
    state = segment.attributes.get("state") or (target and target.attributes.get("state"))
    if state in _SETTLED or segment.attributes.get("approved") == "yes":
        return False
    if target is None or not (target.elements or target.text.strip()):
        return True
    return state in _UNTRANSLATED and _content(document, target) == _content(document, source)


def _add_segment(
    document: Document, segment: Node, source: Node, target: Node | None, keeps_space: bool
) -> None:
    builder, content = UnitBuilder(document), _content(document, source)
    if not content.strip():
        return
    _add_content(document, builder, source, keeps_space)
    is_label = not source.elements
    text = access_keys.without_key(builder.build()) if is_label else builder.build()
    text = messages.prepare(document, text)
    unit = document.add_unit(text, source.content_start, source.content_end)
    name = f"{source.prefix}target"
    tag = document.source[target.start : target.content_start] if target else f"<{name}>"
    before = document.source[segment.content_start : segment.elements[0].start]
    indent = "" if target else before[len(before.rstrip()) :]
    escape = functools.partial(_escaped_message, source.text, is_label)

    def write(writer: Writer) -> str:
        values = {} if segment.name == "segment" else dict(_MACHINE_MADE)
        if "lang" in (target or source).attributes and segment.name != "segment":
            values["xml:lang"] = writer.target
        if "space" in source.attributes and target is None:
            values["xml:space"] = "preserve" if keeps_space else "default"
        opening = with_attributes(tag.removesuffix(">").removesuffix("/") + ">", values)
        translation = writer.joined(unit, escape) if writer.changed(unit) else content
        return f"{indent}{opening}{translation}</{name}>"

    if segment.name == "segment":
        opening = document.source[segment.start : segment.content_start]
        stated = with_attributes(opening, {"state": "translated"})
        document.add_slot(segment.start, segment.content_start, lambda _: stated, needs_units=False)
    document.add_slot(*((target.start, target.end) if target else (source.end, source.end)), write)


def _add_content(document: Document, builder: UnitBuilder, node: Node, keeps_space: bool) -> None:
    source, protected = document.source, None
    for index, child in enumerate(node.children):
        if protected is not None:  # between an <sm translate="no"/> and its <em/>
            if isinstance(child, Node) and child.attributes.get(
                "startRef"
            ) == protected.attributes.get("id"):
                builder.stand_in(source[protected.start : child.end])
                protected = None
        elif isinstance(child, str):
            _add_text(
                builder, child, keeps_space, at_edge=(index == 0, index + 1 == len(node.children))
            )
        elif child.name == "sm" and child.attributes.get("translate") == "no":
            protected = child
        else:
            _add_element(document, builder, child, keeps_space)
    if protected is not None:
        builder.stand_in(source[protected.start : node.content_end])


def _add_text(
    builder: UnitBuilder, text: str, keeps_space: bool, at_edge: tuple[bool, bool]
) -> None:
    parts = [text] if keeps_space else _INDENT.split(text)
    for index, part in enumerate(parts):
        first = at_edge[0] and index == 1 and not parts[0]
        last = at_edge[1] and index == len(parts) - 2 and not parts[-1]
        builder.text(" " if index % 2 and not (first or last) else part)


def _add_element(document: Document, builder: UnitBuilder, node: Node, keeps_space: bool) -> None:
    source, attributes = document.source, node.attributes
    whole = source[node.start : node.end]
    protected = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
    key = attributes.get("rid") or attributes.get("startRef") or attributes.get("id")
    if node.name in ("g", "pc", "mrk") and node.children and not protected:
        opening, closing = (
            source[node.start : node.content_start],
            source[node.content_end : node.end],
        )
        fixed = attributes.get("mtype") == "seg"  # one sentence, as another tool has split them
        builder.line_break(opening) if fixed else builder.open(node, opening)
        _add_content(document, builder, node, keeps_space)
        builder.line_break(closing) if fixed else builder.close(node, closing)
    elif node.name in _STARTS:
        builder.open(key, whole)
    elif node.name in _ENDS:
        builder.close(key, whole)
    elif node.name == "x" and (tag := _ANGULAR_TAG.fullmatch(key or "")):
        (builder.open if tag[1] == "START" else builder.close)(tag[2], whole)
    elif node.name == "it" or not node.name:
        builder.lone(whole)
    elif attributes.get("ctype") == "lb" or attributes.get("subType") == "xlf:lb":
        builder.line_break(whole)
    else:
        builder.stand_in(whole)


def _content(document: Document, node: Node) -> str:
    return document.source[node.content_start : node.content_end]


def _escaped_message(source: str, is_label: bool, text: str) -> str:
    text = messages.without_elisions(source, text)
    return escaped(access_keys.with_key(source, text) if is_label and text else text)
