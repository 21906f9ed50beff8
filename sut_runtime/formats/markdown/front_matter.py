"""Translates the title and description in the YAML or TOML at the top of a Markdown file."""

import functools
import json
import re
import tomllib
from collections.abc import Callable

import yaml

from sut_runtime.budget import WorkBudget
from sut_runtime.formats.document import Document, Writer

_FENCED = re.compile(
    r"\ufeff?(---|\+\+\+)[ \t]*+(?:\r\n|\r|\n)(.*?)(?<=[\r\n])(?:\1|\.\.\.)[ \t]*+(?![^\r\n])",
    re.DOTALL,
)
_KEYS = ("title", "description")
_LIKE_YAML = re.compile(r"[\w-]+:(?:\s|$)")
_TOML_STRING = re.compile(
    rf"""(?m)^(?:{"|".join(_KEYS)})[ \t]*=[ \t]*("(?:[^"\\\r\n]|\\.)++"|'[^'\r\n]++')|^\["""
)
_TOML_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?|#[^\n]*+|'''
    r"""'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?""",
    re.DOTALL,
)
_TOML_KEY_OR_VALUE = re.compile(r"[^,=\n]++")


class _YamlLoader(yaml.SafeLoader):
    def __init__(self, text: str, budget: WorkBudget) -> None:
        super().__init__(text)
        self._budget = budget

    def fetch_more_tokens(self) -> None:
        """Pay for a token, for which PyYAML checks one possible key for each open bracket."""
        self._budget.spend(2 + len(self.possible_simple_keys) / 4)
        super().fetch_more_tokens()


def add_front_matter(document: Document) -> int:
    """Add any front matter's units, and return the offset at which the Markdown starts."""
    if (found := _FENCED.match(document.source)) is None:
        return 0
    start, text = found.start(2), found[2]
    document.budget.spend_on_text(len(text))
    if found[1] == "+++":
        _add_toml(document, start, text)
        return found.end()
    try:
        root = _YamlLoader(text, document.budget).get_single_node()
    except (yaml.YAMLError, RecursionError) as error:
        if not _LIKE_YAML.match(text):
            return 0
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "unreadable")
        at = start + (mark.index if mark else 0)
        raise document.error(at, f"the front matter is not valid YAML: {cause}") from None
    if not isinstance(root, yaml.MappingNode):  # It is a thematic break and then a heading.
        return 0
    for key, node in root.value:
        is_alias = node.start_mark.index <= key.start_mark.index
        if key.value in _KEYS and node.tag.endswith(":str") and not is_alias:
            written = text[node.start_mark.index : node.end_mark.index].rstrip()
            first = start + node.start_mark.index
            if not written.startswith(("&", "!")):  # An anchor or a tag would be lost.
                write = functools.partial(_yaml, node.style, bool(root.flow_style))
                _add_value(document, first, first + len(written), node.value, write)
    return found.end()


def _add_toml(document: Document, start: int, text: str) -> None:
    # tomllib cannot be stopped, so it is paid first. For a key such as a.b.c it keeps a, a.b and
    # a.b.c, each with the name of the table that it is in.
    bare = _TOML_STRING_OR_COMMENT.sub("", text)
    pieces = document.budget.counted(_TOML_KEY_OR_VALUE.finditer(bare))
    parts = [piece[0].count(".") + 1 for piece in pieces]
    document.budget.spend(sum(parts) * (2 + max(parts, default=0) / 8) + bare.count("["))
    try:
        tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise document.error(start, f"the front matter is not valid TOML: {error}") from None
    for match in _TOML_STRING.finditer(text):
        if match[1] is None:  # The keys after this belong to a table.
            return
        value = tomllib.loads(f"v = {match[1]}")["v"]
        _add_value(document, start + match.start(1), start + match.end(1), value, _quoted)


def _add_value(
    document: Document, start: int, end: int, value: str, write: Callable[[Writer, int], str]
) -> None:
    # An escape can spell a lone surrogate, which would be taken for a reference.
    if not any("\ud800" <= character <= "\udfff" for character in value):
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
    """Write a translation as a JSON string, which is also valid in YAML and TOML."""
    return json.dumps(writer.joined(unit), ensure_ascii=False)
