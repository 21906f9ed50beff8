"""The YAML or TOML at the top of a Markdown file, of which the title and description are text."""

import functools
import json
import re
import tomllib
from collections.abc import Callable

import yaml

from sut_runtime.formats.document import Document
from sut_runtime.formats.writer import Writer

_FENCED = re.compile(
    r"\ufeff?(---|\+\+\+)[ \t]*+(?:\r\n|\r|\n)(.*?)(?<=[\r\n])(?:\1|\.\.\.)[ \t]*+(?![^\r\n])",
    re.DOTALL,
)
_KEYS = ("title", "description")
_LIKE_YAML = re.compile(r"[\w-]+:(?:\s|$)")
_TOML_STRING = re.compile(
    rf"""(?m)^(?:{"|".join(_KEYS)})[ \t]*=[ \t]*("(?:[^"\\\r\n]|\\.)++"|'[^'\r\n]++')|^\["""
)
_MAX_LENGTH = 65_536  # PyYAML is slow


def add_front_matter(document: Document) -> int:
    """Gives the offset at which the Markdown starts."""
    if (found := _FENCED.match(document.source)) is None:
        return 0
    start, text = found.start(2), found[2]
    if found[1] == "+++":
        _add_toml(document, start, text)
        return found.end()
    if len(text) > _MAX_LENGTH:
        if _LIKE_YAML.match(text):
            raise document.error(start, f"the front matter has over {_MAX_LENGTH} characters")
        return 0
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        if not _LIKE_YAML.match(text):
            return 0
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "unreadable")
        at = start + (mark.index if mark else 0)
        raise document.error(at, f"the front matter is not valid YAML: {cause}") from None
    if not isinstance(root, yaml.MappingNode):  # a thematic break, and then a heading
        return 0
    for key, node in root.value:
        if (
            key.value in _KEYS
            and node.tag.endswith(":str")
            and node.start_mark.index > key.start_mark.index
        ):
            written = text[node.start_mark.index : node.end_mark.index].rstrip()
            first = start + node.start_mark.index
            if not written.startswith(("&", "!")):  # an anchor or a tag would be lost
                write = functools.partial(_yaml, node.style, bool(root.flow_style))
                _add_value(document, first, first + len(written), node.value, write)
    return found.end()


def _add_toml(document: Document, start: int, text: str) -> None:
    try:
        tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise document.error(start, f"the front matter is not valid TOML: {error}") from None
    for match in _TOML_STRING.finditer(text):
        if match[1] is None:  # the keys after this are a table's
            return
        value = tomllib.loads(f"v = {match[1]}")["v"]
        _add_value(document, start + match.start(1), start + match.end(1), value, _quoted)


def _add_value(
    document: Document, start: int, end: int, value: str, write: Callable[[Writer, int], str]
) -> None:
    if not any("\ud800" <= character <= "\udfff" for character in value):  # written as an escape
        document.replace(start, end, value, write)


def _yaml(style: str | None, in_braces: bool, writer: Writer, unit: int) -> str:
    text = writer.joined(unit)
    if style == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return text if style is None and not in_braces and _reads_back(text) else _quoted(writer, unit)


def _reads_back(text: str) -> bool:
    try:
        return text.isprintable() and yaml.safe_load(f"key: {text}") == {"key": text}
    except (yaml.YAMLError, ValueError, RecursionError):
        return False


def _quoted(writer: Writer, unit: int) -> str:
    """JSON's strings are also YAML's and TOML's."""
    return json.dumps(writer.joined(unit), ensure_ascii=False)
