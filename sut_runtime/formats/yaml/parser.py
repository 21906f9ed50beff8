"""Translates the strings of YAML. Keys, comments, anchors and layout are copied.

An alias is copied too, and so gets the translation of the string that it names.
"""

import functools
import json
import re

from sut_runtime.formats.document import Document, Languages, Writer
from sut_runtime.formats.languages import same_language
from sut_runtime.formats.messages import plurals
from sut_runtime.formats.messages.message import ESCAPES, Message
from sut_runtime.formats.messages.plural_keys import PLURAL_KEY, form_sources, replace_form
from sut_runtime.formats.outline import Item
from sut_runtime.formats.yaml.tree import NOT_A_STRING, NOT_YAML, Node, parse_yaml

_NEEDS_QUOTES = re.compile(r"\A(?:[\W\d_]|\Z)|: | #|[: ]\Z")
_NEEDS_QUOTES_IN_BRACKETS = re.compile(r"[,:?\[\]{}]")
_LINE_END = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_FOLDED_BREAK = re.compile(r"(?m)^[^ \t\n][^\n]*+(?=\n++[^ \t])")
_LANGUAGE = re.compile(r"([a-z]{2,3})(?:[-_][A-Za-z\d]{2,4}){0,2}")
_ID = re.compile(r"[a-z]\S*")  # a message's id, unlike a label such as "Identifier"
# Rails keeps these settings among its strings. Each is a key, after the key that it is under.
_SETTINGS = re.compile(r"date\.order|.*\.round_mode|i18n\.(?:plural|transliterate)")


def parse(source: str, languages: Languages | None = None) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES, languages=languages)
    root = parse_yaml(document)
    named = _language_nodes(root, languages.source if languages else "en")
    for node in named:
        if _name(node) != _name(named[0]):
            cause = f"the file holds both {_name(named[0])} and {_name(node)}"
            raise document.error(node.start, f"{cause}; give each language its own file")
        document.rewrite(*node.key_span, functools.partial(_language, node))
    _add_group(document, root)
    return document


def outline(source: str) -> Item:
    root = parse_yaml(Document(source))
    if len(root.children) == 1 and (named := _language_nodes(root, "en")):
        root.language = _name(named[0])
    return root


def _name(node: Node) -> str:
    """Return a node's key as a program names it. To Rails, the symbol :title is the key title."""
    return (node.key or "").removeprefix(":")


def _language_nodes(root: Node, source: str) -> list[Node]:
    """Return the mappings whose key names the file's language, as Rails's `en:` does."""

    def is_language(name: str) -> bool:
        tag = _LANGUAGE.fullmatch(name)
        is_known = bool(tag and len(tag[1]) == 2 and plurals.locale_of(tag[1]))
        return is_known or bool(tag and same_language(name, source))

    named = [node for node in root.nodes if node.is_mapping and is_language(_name(node))]
    # Among other keys, one may only look like a language, as `id` and `no` do.
    is_sure = len(named) == len(root.children)
    return named if is_sure or any(same_language(_name(n), source) for n in named) else []


def _language(node: Node, writer: Writer) -> str:
    name, written = _name(node), writer.document.source[slice(*node.key_span)]
    if not same_language(name, writer.source_language):
        cause = f"the root key {name} stays, since the translation is from {writer.source_language}"
        writer.warn("language_mismatch", node.start, cause)
        return written
    target = writer.target.replace("-", "_") if "_" in name else writer.target
    if written == name and NOT_A_STRING.fullmatch(target):  # Norwegian's `no` would be false.
        return f'"{target}"'
    return written.replace(name, target)


def _add_group(document: Document, group: Node) -> None:
    sources, missing = _plural_forms(document, group)
    for node in group.nodes:
        if _SETTINGS.fullmatch(f"{_name(group)[:40]}.{_name(node)}"):
            continue
        if node.text is None:
            _add_group(document, node)
        elif node.is_string and node.text and not (node.key == "id" and _ID.fullmatch(node.text)):
            for category, source in missing.get(node, {}).items():
                _insert(document, group, node, category, source)
            source = sources.get(node, node.text)
            message = Message(document, source, key_signs="")
            write = functools.partial(_written, message, node, not group.is_indented)
            replace_form(document, node.inside, message.text, write, is_new=source != node.text)


def _plural_forms(
    document: Document, group: Node
) -> tuple[dict[Node, str], dict[Node, dict[str, str]]]:
    """Return what to translate for each plural form, and the forms to add before each `other`."""
    families: dict[str, dict[str, Node]] = {}  # by the stem of their keys, and by category
    for node in group.nodes:
        if node.is_string and node.text and (key := PLURAL_KEY.fullmatch(_name(node))):
            families.setdefault(key[1], {})[key[2]] = node
    names = set(map(_name, group.nodes))
    sources, missing = {}, dict[Node, dict[str, str]]()
    for stem, family in families.items():
        is_pair = "one" in family and "two" not in family
        is_plural = is_pair and (bool(stem) or names <= set(plurals.CATEGORIES))
        texts = {name: node.text or "" for name, node in family.items()}
        forms = form_sources(document, texts, is_plural=is_plural, stem=stem)
        for name, source in forms.items():
            if name in family:
                sources[family[name]] = source
            elif stem + name not in names and (group.is_indented or group.separator):
                missing.setdefault(family["other"], {})[name] = source
    return sources, missing


def _insert(document: Document, group: Node, other: Node, category: str, source: str) -> None:
    """Add a plural form in front of its `other`, with the same layout."""
    message, in_brackets = Message(document, source, key_signs=""), not group.is_indented
    unit = document.add_unit(message.text, *other.inside)
    head = category.join(document.source[slice(*other.key_span)].rsplit("other", 1)) + ": "
    tail = ", " if in_brackets else document.newline + " " * other.column
    document.add_region(
        other.start,
        other.start,
        lambda writer: head + _written(message, other, in_brackets, writer, unit) + tail,
    )


def _written(message: Message, node: Node, in_brackets: bool, writer: Writer, unit: int) -> str:
    """Write a translation in its source's style if that can hold it, or else in double quotes."""
    text = message.translation(writer, unit)
    if node.style in ("|", ">"):
        return _block(writer.document, node, text)
    is_one_line = text.replace("\xa0", " ").isprintable()
    if node.style == "'" and is_one_line:
        return "'" + text.replace("'", "''") + "'"
    is_syntax = in_brackets and _NEEDS_QUOTES_IN_BRACKETS.search(text)
    needs_quotes = is_syntax or _NEEDS_QUOTES.search(text) or NOT_A_STRING.fullmatch(text)
    if not node.style and is_one_line and not needs_quotes:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in quoted)


def _block(document: Document, node: Node, text: str) -> str:
    """Write a text under the header of a block, with the block's indent."""
    header, *lines = _LINE_END.split(document.source[slice(*node.inside)])
    first = next(line for line in lines if line.strip(" "))
    first_meant = next(line for line in _LINE_END.split(node.text or "") if line.strip(" "))
    indent = " " * (_spaces(first) - _spaces(first_meant))
    text = NOT_YAML.sub("", _LINE_END.sub("\n", text)).rstrip()
    if not any(map(str.isdigit, header.split()[0])):  # Then the first line sets the indent.
        text = re.sub(r"\A(\n*+)\s++", r"\1", text)
    if node.style == ">":  # It reads one line end as a space, so a real one needs an empty line.
        text = _FOLDED_BREAK.sub("\\g<0>\n", text)
    return document.newline.join([header, *(line and indent + line for line in text.split("\n"))])


def _spaces(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
