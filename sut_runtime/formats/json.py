"""JSON: its string values. Keys, order, numbers and indentation are copied."""

import functools
import json
import re
from collections.abc import Iterator

from sut_runtime.formats import access_keys, messages
from sut_runtime.formats.document import Document, FormatError
from sut_runtime.formats.writer import Writer

# Once the text is known to be JSON, these are all the tokens that matter.
_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*+:)?|[\[\]{}]')
_SURROGATE = re.compile("[\ud800-\udfff]")
_ID = re.compile(r"[a-z]\S*")  # of a message in a list; not a label such as "Identifier"
_NOT_FOR_PEOPLE = ("@", "$schema")  # Flutter keeps a message's metadata under @key


def parse(source: str) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES)
    start = int(source.startswith("\ufeff"))
    try:
        json.loads(source[start:], parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise document.error(start + error.pos, f"not valid JSON: {error.msg}") from None
    except RecursionError:
        raise FormatError("the JSON is nested too deeply") from None
    ascii_only = source.isascii() and "\\u" in source
    for key, match in _values(source):
        value = json.loads(match[0])
        if key == "@@locale":
            document.add_slot(*match.span(), _locale, needs_units=False)
        elif _is_for_people(key, value):
            singular = key == "one" or key.endswith("_one")
            text = messages.prepare(document, access_keys.without_key(value), singular=singular)
            document.replace(*match.span(), text, functools.partial(_write, value, ascii_only))
    return document


def _is_for_people(key: str, value: str) -> bool:
    is_id = key == "id" and _ID.fullmatch(value)
    return not (is_id or key.startswith(_NOT_FOR_PEOPLE) or _SURROGATE.search(value))


def _values(source: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each with its key. Inside metadata, that is the metadata's key."""
    key, outer = "", [""]
    for match in _TOKEN.finditer(source):
        if match["colon"]:
            key = (
                outer[-1] if outer[-1].startswith(_NOT_FOR_PEOPLE) else json.loads(match["string"])
            )
        elif match["string"]:
            yield key, match
        elif match[0] in "[{":
            outer.append(key)
        else:
            key = outer.pop()


def _write(value: str, ascii_only: bool, writer: Writer, unit: int) -> str:
    text = access_keys.with_key(value, messages.without_elisions(value, writer.joined(unit)))
    return json.dumps(text, ensure_ascii=ascii_only)


def _locale(writer: Writer) -> str:
    return json.dumps(writer.target.replace("-", "_"))
