"""Translates Android's string resources: strings, arrays of them, and plurals.

The output is the file for a folder such as values-de, so it holds only what is translated. Android
takes the rest from the default folder, and a copy would hide that folder's other variants.

A string is read in two steps, as aapt2 reads it. First comes XML. Then a backslash escapes a sign,
double quotes are dropped, and whitespace outside them shrinks to one space.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sut_runtime.formats.document import Document, Languages, Writer
from sut_runtime.formats.escapes import unprintables_escaped, with_pairs_joined
from sut_runtime.formats.languages import check_language
from sut_runtime.formats.messages import plurals, printf
from sut_runtime.formats.messages.message import ESCAPES, Message
from sut_runtime.formats.messages.plural_keys import form_sources, replace_form
from sut_runtime.formats.outline import Item
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.formats.xml_tree import Node, escaped, parse_xml, with_attributes
from sut_runtime.segmentation.protect import COUNT_PLACEHOLDER

_SPACES = " \t\r\n"
_GROUPS = ("plurals", "string-array", "array")
_MAX_INDENT = 200
_REFERENCE = re.compile(r"@(?:null|empty)|@[*+]?[\w.:]++/[\w.]++|\?[\w.:/]++")
_NOT_WORDS = re.compile(r"#[0-9a-fA-F]{3,8}|true|false|[-\d.]++\w{0,3}|")  # in an <array>
_TOKEN = re.compile(
    r'\\u(?P<code>[0-9a-fA-F]{4})|\\(?P<sign>.?)|"|[ \t\r\n]++|[^\\" \t\r\n]++', re.DOTALL
)
_SIGNS = {"n": "\n", "t": "\t"}
_ESCAPED = str.maketrans({"\\": "\\\\", '"': '\\"', "'": "\\'", "\n": "\\n", "\t": "\\t"})
_SECOND_SPACE, _OUTER_SPACE = re.compile("(?<= ) "), re.compile(r"\A | \Z")
_CDATA = re.compile(r"<!\[CDATA\[(?:(?!\]\]>).)*+\]\]>", re.DOTALL)
_LOCALE = re.compile(r"""\s([\w.-]++:locale)\s*+=""")


class _Tag(NamedTuple):
    node: Node
    is_start: bool


class _String(NamedTuple):
    """The content of a <string> or an <item>, without the whitespace around it."""

    start: int
    end: int
    text: str  # with references for its tags
    is_cdata: bool
    was_numbered: bool


def parse(source: str, languages: Languages | None = None) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES, languages=languages)
    root = _root(document)
    _add_locale(document, root)
    for node in root.elements:
        kind = node.attributes.get("type") if node.name == "item" else node.name
        if not (_is_translatable(root) and _is_translatable(node) and _holds_words(node, kind)):
            _remove(document, node)
        elif kind == "plurals":
            _add_plurals(document, node)
        else:
            for item in [node] if kind == "string" else _items(document, node):
                if string := _read(document, item):
                    _replace(document, string, string.text)
    return document


def outline(source: str) -> Item:
    root = _root(Document(source))

    def item(node: Node, key: str | None) -> Item:
        inside = node.content_start, node.content_end
        if node is not root and node.name not in _GROUPS:
            return Item(key, node.start, node.end, inside, source[slice(*inside)].strip(_SPACES))
        children = [item(child, _key(child)) for child in node.elements]
        return Item(key, node.start, node.end, inside, children=children)

    return dataclasses.replace(item(root, None), start=0, end=len(source))


def _root(document: Document) -> Node:
    root = parse_xml(document)
    if root.name != "resources":
        cause = f"Android's strings are in <resources>, and not <{root.name[:40]}>"
        raise document.error(root.start, f"{cause}. Convert other XML to XLIFF")
    return root


def _key(node: Node) -> str | None:
    """A string may have one variant for each product, such as a tablet."""
    key, product = (node.attributes.get(name) for name in ("name", "product"))
    return f"{key}[{product}]" if product else key or node.attributes.get("quantity")


def _is_translatable(node: Node) -> bool:
    return node.attributes.get("translatable", "").strip().lower() != "false"


def _holds_words(node: Node, kind: str | None) -> bool:
    if kind == "array":  # It may hold any kind of resource.
        texts = (item.text.strip(_SPACES) for item in node.elements)
        return not all(_REFERENCE.fullmatch(text) or _NOT_WORDS.fullmatch(text) for text in texts)
    return kind in ("string", "string-array", "plurals")


def _items(document: Document, node: Node) -> Iterator[Node]:
    for item in node.elements:
        if item.name == "item":
            yield item
        elif item.name not in ("skip", "eat-comment"):
            raise document.error(item.start, f"<{node.name}> can hold only <item>")


def _add_locale(document: Document, root: Node) -> None:
    """Update tools:locale, which tells Android's lint the file's language."""
    start, tag = root.start, document.source[root.start : root.content_start]
    declared = root.attributes.get("locale", "").replace("-r", "-")

    def write(name: str, writer: Writer) -> str:
        check_language(writer, start, declared, writer.source_language)
        return with_attributes(tag, {name: writer.target})

    if found := _LOCALE.search(tag):
        document.rewrite(start, root.content_start, functools.partial(write, found[1]))


def _indent(document: Document, node: Node) -> str:
    """Return the whitespace before an element, from the last line end on."""
    before = document.source[max(node.start - _MAX_INDENT, 0) : node.start]
    line = before.rstrip(" \t")
    return before[len(line.removesuffix("\n").removesuffix("\r")) :]


def _remove(document: Document, node: Node) -> None:
    document.rewrite(node.start - len(_indent(document, node)), node.end, "")


def _add_plurals(document: Document, node: Node) -> None:
    """Give a <plurals> one item for each of the target's categories, and no other."""
    items: dict[str, Node] = {}
    for item in _items(document, node):
        quantity = item.attributes.get("quantity", "").strip()
        if quantity not in plurals.CATEGORIES or items.setdefault(quantity, item) is not item:
            cause = f"each item needs its own quantity, one of {', '.join(plurals.CATEGORIES)}"
            raise document.error(item.start, cause)
    strings = {name: string for name, item in items.items() if (string := _read(document, item))}
    source, target = document.languages or ("", "")
    source_forms, target_forms = plurals.forms_of(source), plurals.forms_of(target)
    if not (target_forms and "other" in strings):
        for string in strings.values():
            _replace(document, string, string.text)
        return
    # Android chooses by grammar alone, so it never shows an English `zero`.
    texts = {name: s.text for name, s in strings.items() if name in (source_forms or strings)}
    sources = form_sources(document, texts, is_plural=True)
    # One form may get the words of another, so numbers are taken out only if no form had its own.
    written = document.source[node.start : node.end]
    was_numbered = "1$" not in written and any(s.was_numbered for s in strings.values())
    for name, item in items.items():
        if name == "other":
            for missing in (form for form in target_forms if form in sources.keys() - items):
                like = strings[name]._replace(was_numbered=was_numbered)
                _insert(document, item, like, missing, sources[missing])
        if name not in target_forms:
            _remove(document, item)
        elif string := strings.get(name):
            string = string._replace(was_numbered=was_numbered)
            _replace(document, string, sources.get(name, string.text))


def _replace(document: Document, string: _String, source: str) -> None:
    message = Message(document, source, key_signs="")
    write = functools.partial(_written, message, string)
    span = string.start, string.end
    replace_form(document, span, message.text, write, is_new=source != string.text)


def _insert(document: Document, before: Node, like: _String, quantity: str, source: str) -> None:
    """Add an item in front of an existing one, with the same layout."""
    message = Message(document, source, key_signs="")
    unit = document.add_unit(message.text, like.start, like.end)
    tag = document.source[before.start : before.content_start]
    head = with_attributes(tag, {"quantity": quantity})
    tail = document.source[before.content_end : before.end] + _indent(document, before)
    document.add_region(
        before.start, before.start, lambda w: head + _written(message, like, w, unit) + tail
    )


def _read(document: Document, node: Node) -> _String | None:
    """Return an element's string, or None if it is to be copied, as a reference to another is."""
    raw = document.source[node.content_start : node.content_end]
    document.budget.spend_on_text(len(raw))
    is_reference = not node.elements and _REFERENCE.fullmatch(node.text.strip(_SPACES))
    if is_reference or not _is_translatable(node) or not raw.strip(_SPACES):
        return None
    parts = _merged(_walk(node))
    start, content = node.content_end - len(raw.lstrip(_SPACES)), raw.strip(_SPACES)
    texts = _unescaped(document, node, _trimmed(parts, raw))
    numbered = printf.numbered(texts)
    text = _unit_text(document, [part for part in parts if isinstance(part, _Tag)], numbered)
    is_cdata = bool(_CDATA.fullmatch(content))
    return _String(start, start + len(content), text, is_cdata, numbered != texts)


def _walk(node: Node) -> Iterator[str | _Tag]:
    """Yield the text and the tags inside an element. Comments are left out."""
    waiting: list[str | Node | _Tag] = [*reversed(node.children)]
    while waiting:
        if not isinstance(part := waiting.pop(), Node):
            yield part
        elif part.name:
            waiting += (_Tag(part, False), *reversed(part.children), _Tag(part, True))


def _merged(parts: Iterator[str | _Tag]) -> list[str | _Tag]:
    """Make texts and tags alternate, with a text first and last. A text may be empty."""
    merged, texts = list[str | _Tag](), list[str]()
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        else:
            merged += ("".join(texts), part)
            texts = []
    return [*merged, "".join(texts)]


def _trimmed(parts: Sequence[str | _Tag], raw: str) -> list[str | _Tag]:
    """Take away the whitespace at the ends that is copied, or that aapt2 drops.

    It drops any around a string with no styles, even inside CDATA or an xliff:g.
    """
    trimmed = list(parts)
    has_styles = any(isinstance(part, _Tag) and not _is_placeholder(part.node) for part in parts)
    filled = [at for at, part in enumerate(parts) if part and isinstance(part, str)] or [0]
    for end, strip in ((0, str.lstrip), (-1, str.rstrip)):
        if raw[end] in _SPACES or not has_styles:
            trimmed[filled[end]] = strip(str(trimmed[filled[end]]), _SPACES)
    return trimmed


def _unescaped(document: Document, node: Node, parts: Sequence[str | _Tag]) -> list[str]:
    """Return each text as the application gets it."""
    texts, is_quoted, after_space = [], False, False
    for part in parts:
        if isinstance(part, _Tag):
            if not _is_placeholder(part.node):  # A style's tag ends a quotation, and xliff:g not.
                is_quoted = after_space = False
            continue
        signs = []
        for token in _TOKEN.finditer(part):
            is_space = token[0][0] in _SPACES and not is_quoted
            if token["sign"] == "u":
                raise document.error(node.start, "\\u needs four hexadecimal digits after it")
            if token[0] == '"':
                is_quoted = not is_quoted
            elif token["code"]:
                signs.append(chr(int(token["code"], 16)))
            elif token["sign"] is not None:
                signs.append(_SIGNS.get(token["sign"], token["sign"]))
            elif not is_space:
                signs.append(token[0])
            elif not after_space:
                signs.append(" ")
            after_space = is_space
        texts.append(with_pairs_joined(document, node.start, "".join(signs)))
    return texts


def _is_placeholder(node: Node) -> bool:
    return node.name == "g" and "xliff" in node.namespace


def _unit_text(document: Document, tags: Sequence[_Tag], texts: Sequence[str]) -> str:
    """Join the texts and the tags between them. An xliff:g becomes one reference with its text."""
    builder, source = UnitBuilder(document), document.source
    builder.text(texts[0])
    placeholder, inside = None, list[str]()  # the xliff:g that is open, and what it holds so far
    for (node, is_start), text in zip(tags, texts[1:], strict=True):
        tag = source[node.start : node.content_start]
        tag = tag if is_start else source[node.content_end : node.end]
        if placeholder is None and _is_placeholder(node):
            placeholder, inside = node, []
        if placeholder is node and not is_start:
            is_count = COUNT_PLACEHOLDER.fullmatch(node.text.strip(_SPACES))
            written = "".join([*inside, tag])
            builder.stand_in(written, tag=plurals.NUMBER if is_count else plurals.VARIABLE)
            placeholder = None
        elif placeholder is not None:
            inside += (tag, escaped(_OUTER_SPACE.sub(r"\\u0020", _with_escapes(text))))
            continue
        elif node.name == "br" and not node.children:
            if is_start:
                builder.line_break(source[node.start : node.end])
        else:
            (builder.open if is_start else builder.close)(node, tag)
        builder.text(text)
    return builder.build()


def _with_escapes(text: str) -> str:
    """Escape a text for Android, but not yet for XML."""
    return _SECOND_SPACE.sub(r"\\u0020", unprintables_escaped(text.translate(_ESCAPED), "u"))


def _written(message: Message, string: _String, writer: Writer, unit: int) -> str:
    def escape(text: str) -> str:
        return _with_escapes(text) if string.is_cdata else escaped(_with_escapes(text))

    source, text = message.source(writer, escape), message.translation(writer, unit, escape)
    text = printf.finished(source, text, was_numbered=string.was_numbered)
    if "%" not in source and text.count("%") > 1:  # aapt2 would refuse it as a faulty format.
        text = text.replace("%", "％")
    text = _OUTER_SPACE.sub(r"\\u0020", text)
    text = f"\\{text}" if text.startswith(("@", "?")) else text
    return "<![CDATA[" + text.replace("]]>", "]]\\>") + "]]>" if string.is_cdata else text
