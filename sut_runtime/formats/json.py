"""Translates the string values of JSON. Keys, numbers, comments and layout are copied."""

import functools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from sut_runtime.formats.document import Document, FormatError, Languages, Writer
from sut_runtime.formats.messages.message import ESCAPES, Message
from sut_runtime.formats.messages.plural_keys import PLURAL_KEY, form_sources, replace_form
from sut_runtime.formats.outline import Item

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}?|(//[^\r\n]*+|/\*.*?\*/)|/\*.*", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}?|(,)(?=\s*+[\]}}])", re.DOTALL)
# Once the text is known to be JSON, these are all the tokens that matter.
_TOKEN = re.compile(rf"(?P<string>{_STRING})(?P<colon>\s*+:)?|[\[\]{{}}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ID = re.compile(r"[a-z]\S*")  # a message's id, unlike a label such as "Identifier"
_NOT_FOR_PEOPLE = ("@", "$schema")  # Flutter keeps a message's metadata under @key.
_INDENT = re.compile(r"(?:\r\n|\r|\n)?[ \t]*\Z")
_MAX_INDENT = 200
_VALUE_OR_BRACKET = re.compile(rf"{_STRING}|[\[\]{{}}]|[\w.+-]++")
_MAX_OUTLINE_DEPTH = 100


class _Value(NamedTuple):
    key: str  # A list's items have the list's key, and metadata has its outermost key.
    text: str
    start: int  # of its string, with the quotes
    end: int
    owner: int | None  # where its object starts, or None in a list
    key_start: int
    key_end: int


_Family = dict[str, _Value]  # the plural forms of one message, by category


def parse(source: str, languages: Languages | None = None) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES, languages=languages)
    values = []
    for value in document.budget.counted(_values(_strict(document))):
        if value.key == "@@locale":
            document.rewrite(value.start, value.end, _locale)
        elif _is_for_people(value):
            values.append(value)
    catalogue = _Catalogue(document, values)
    for value in values:
        catalogue.add(value)
    return document


def outline(source: str) -> Item:
    document = Document(source)
    tokens = document.budget.counted(_VALUE_OR_BRACKET.finditer(_strict(document)))

    def read(token: re.Match[str], depth: int) -> Item:
        if token[0] not in ("{", "["):
            text = json.loads(token[0]) if token[0][0] == '"' else token[0].replace("null", "")
            return Item(None, *token.span(), token.span(), text)
        if depth > _MAX_OUTLINE_DEPTH:
            raise FormatError(f"the JSON is nested over {_MAX_OUTLINE_DEPTH} deep")
        children = []
        while (first := next(tokens))[0] not in ("}", "]"):
            children.append(child := read(next(tokens) if token[0] == "{" else first, depth + 1))
            child.key = json.loads(first[0]) if token[0] == "{" else None
            child.start = first.start()
        ids = [_id_of(child) for child in children] if token[0] == "[" else []
        for child, key in zip(children, ids, strict=False) if all(ids) else ():
            child.key = key
        inside = token.end(), first.start()
        return Item(None, token.start(), first.end(), inside, None, children, separator=",")

    root = read(next(tokens), 0)
    if root.text is not None:
        return Item(None, 0, len(source), (0, len(source)), children=[root])
    root.start, root.end = 0, len(source)
    root.language = next((item.text for item in root.children if item.key == "@@locale"), None)
    return root


def _id_of(message: Item) -> str | None:
    """A list of messages that all have an id is keyed by those, as go-i18n's lists are."""
    ids = (item.text or "" for item in message.children if item.key == "id")
    return next(filter(_ID.fullmatch, ids), None)


class _Catalogue:
    """Adds a file's strings to its document, with the plural forms that the target needs."""

    def __init__(self, document: Document, values: list[_Value]) -> None:
        self._document = document
        self._ascii_only = document.source.isascii() and "\\u" in document.source
        families: dict[tuple[int, str], _Family] = {}  # by their object and the stem of their keys
        for value in values:
            if value.owner is not None and (key := PLURAL_KEY.fullmatch(value.key)):
                families.setdefault((value.owner, key[1]), {})[key[2]] = value
        self._forms: dict[_Value, str] = {}  # what to translate in place of a plural form's text
        self._missing: dict[_Value, dict[str, str]] = {}  # the keys to insert before an `other`
        for (_, stem), family in families.items():
            texts = {name: value.text for name, value in family.items()}
            is_pair = bool(stem) and "one" in family and "two" not in family
            for name, source in form_sources(document, texts, is_plural=is_pair, stem=stem).items():
                if name in family:
                    self._forms[family[name]] = source
                else:
                    self._missing.setdefault(family["other"], {})[stem + name] = source

    def add(self, value: _Value) -> None:
        for key, source in self._missing.get(value, {}).items():
            self._insert(key, source, before=value)
        self._replace(value, self._forms.get(value, value.text))

    def _replace(self, value: _Value, source: str) -> None:
        message, span = Message(self._document, source), (value.start, value.end)
        string = functools.partial(_string, message, self._ascii_only)
        replace_form(self._document, span, message.text, string, is_new=source != value.text)

    def _insert(self, key: str, source: str, before: _Value) -> None:
        """Add a new member in front of an existing one, with the same layout."""
        document, start = self._document, before.key_start
        message = Message(document, source)
        unit = document.add_unit(message.text, before.start, before.end)
        head = json.dumps(key, ensure_ascii=self._ascii_only)
        head += document.source[before.key_end : before.start]
        indent = _INDENT.search(document.source, max(start - _MAX_INDENT, 0), start)
        assert indent is not None
        string = functools.partial(_string, message, self._ascii_only)
        document.add_region(start, start, lambda w: f"{head}{string(w, unit)},{indent[0]}")


def _string(message: Message, ascii_only: bool, writer: Writer, unit: int) -> str:
    return json.dumps(message.translation(writer, unit), ensure_ascii=ascii_only)


def _strict(document: Document) -> str:
    """Check the JSON, and return it with spaces for comments and trailing commas."""

    def blanked(match: re.Match[str]) -> str:
        document.budget.spend(0.5)
        return " " * len(match[0]) if match[1] else match[0]

    def drop(_: object) -> None:
        """Keep no value. Other threads can run only while the parser calls back like this."""
        document.budget.spend(0)

    text = re.sub("\\A\ufeff", " ", document.source)
    text = _TRAILING_COMMA.sub(blanked, _COMMENT.sub(blanked, text))
    document.budget.spend((text.count("[") + text.count("{") + text.count(",")) / 4)
    try:
        json.loads(text, parse_int=drop, parse_float=drop, object_pairs_hook=drop)
    except json.JSONDecodeError as error:
        raise document.error(error.pos, f"not valid JSON: {error.msg}") from None
    except RecursionError:
        raise FormatError("the JSON is nested too deeply") from None
    return text


def _is_for_people(value: _Value) -> bool:
    is_id = value.key == "id" and _ID.fullmatch(value.text)
    return not (is_id or value.key.startswith(_NOT_FOR_PEOPLE) or _SURROGATE.search(value.text))


def _values(source: str) -> Iterator[_Value]:
    key, key_span = "", (0, 0)
    outer: list[tuple[str, int | None]] = [("", None)]  # each open container's key and owner
    for match in _TOKEN.finditer(source):
        outer_key, owner = outer[-1]
        if match["colon"]:
            is_metadata = outer_key.startswith(_NOT_FOR_PEOPLE)
            key = outer_key if is_metadata else json.loads(match["string"])
            key_span = match.span("string")
        elif match["string"]:
            yield _Value(key, json.loads(match[0]), *match.span(), owner, *key_span)
        elif match[0] in "[{":
            outer.append((key, match.start() if match[0] == "{" else None))
        else:
            key = outer.pop()[0]


def _locale(writer: Writer) -> str:
    return json.dumps(writer.target.replace("-", "_"))
