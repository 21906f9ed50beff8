"""Translates the values of Apple's .strings files. Keys, comments and layout are copied."""

import functools
import re
from collections.abc import Iterator

from sut_runtime.formats.document import Document, Writer
from sut_runtime.formats.escapes import unprintables_escaped, with_pairs_joined
from sut_runtime.formats.messages import printf
from sut_runtime.formats.messages.message import ESCAPES, Message
from sut_runtime.formats.outline import Item

_GAP = re.compile(r"(?:[\s\ufeff]++|//[^\r\n\u2028\u2029]*+|/\*.*?\*/)*+", re.DOTALL)
_STRING = re.compile(
    r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|(?!/\*)[\w$/:.-]++""", re.DOTALL | re.ASCII
)
# Apple's own letter is U. Editors also write u, and mean the same by it.
_ESCAPE = re.compile(
    r"\\(?:(?:U|u(?=\w{4}))(?P<code>[0-9a-fA-F]{1,4})|(?P<octal>[0-7]{1,3})|(?P<sign>.))", re.DOTALL
)
_SIGNS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_ESCAPED = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def parse(source: str) -> Document:
    document = Document(source, plain=True, escapes=ESCAPES)
    for key, value, _ in document.budget.counted(_entries(document)):
        text = _unescaped(document, value or key)
        (numbered,) = printf.numbered([text])
        message = Message(document, numbered, key_signs="")
        # An entry with no value stands for its own key, so its translation needs the key too.
        head = "" if value else f"{key[0]} = "
        write = functools.partial(_written, message, numbered != text, head)
        document.replace(*(value or key).span(), message.text, write)
    return document


def outline(source: str) -> Item:
    document, whole = Document(source), (0, len(source))
    root = Item(None, *whole, whole)
    for key, value, end in document.budget.counted(_entries(document)):
        name, text = (_unescaped(document, string) for string in (key, value or key))
        root.children.append(Item(name, key.start(), end, (value or key).span(), text))
    return root


def _entries(document: Document) -> Iterator[tuple[re.Match[str], re.Match[str] | None, int]]:
    """Yield each entry's key, its value if it has one, and where it ends."""
    source = document.source

    def after_gap(at: int) -> int:
        gap = _GAP.match(source, at)
        assert gap is not None
        if source.startswith("/*", gap.end()):
            raise document.error(gap.end(), "the comment has no */ at its end")
        return gap.end()

    def string(at: int, what: str) -> re.Match[str]:
        if found := _STRING.match(source, at):
            return found
        cause = f"expected {what} in straight double quotes"
        if source.startswith(("<?xml", "<plist", "<!DOCTYPE"), at):
            cause = "this is a compiled property list; translate the file that it was built from"
        raise document.error(at, "the quote is never closed" if source[at:][:1] == '"' else cause)

    at = after_gap(0)
    while at < len(source):
        key, value = string(at, "a key"), None
        if source.startswith("=", at := after_gap(key.end())):
            value = string(after_gap(at + 1), "a value")
            at = after_gap(value.end())
        if not source.startswith(";", at):
            cause = 'an entry must look like "key" = "value"; with \\" for a quote inside it'
            raise document.error((value or key).end(), cause)
        yield key, value, at + 1
        at = after_gap(at + 1)


def _unescaped(document: Document, string: re.Match[str]) -> str:
    def meant(match: re.Match[str]) -> str:
        if match["octal"] and int(match["octal"], 8) > 127:
            cause = f"{match[0]} is a letter in NeXTSTEP's encoding; write the letter itself"
            raise document.error(string.start(), cause)
        if match["sign"]:
            return _SIGNS.get(match["sign"], match["sign"])
        return chr(int(match["code"], 16) if match["code"] else int(match["octal"], 8))

    document.budget.spend_on_text(len(string[0]))
    text = _ESCAPE.sub(meant, string[0][1:-1] if string[0][0] in "\"'" else string[0])
    return with_pairs_joined(document, string.start(), text)


def _written(message: Message, was_numbered: bool, head: str, writer: Writer, unit: int) -> str:
    text = message.translation(writer, unit)
    text = printf.finished(message.source(writer), text, was_numbered=was_numbered)
    return head + '"' + unprintables_escaped(text.translate(_ESCAPED), "U") + '"'
