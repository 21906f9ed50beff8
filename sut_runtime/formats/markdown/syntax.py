"""Sets up the Markdown parser, and gives a paragraph's inline content as a flat list."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.dollarmath.index import math_block_dollar
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.footnote.index import footnote_ref

from sut_runtime.budget import WorkBudget
from sut_runtime.formats.html.flows import CODE_TAGS, INLINE_TAGS
from sut_runtime.formats.markdown import jsx
from sut_runtime.formats.markdown.components import ENDS_OTHERS, components_plugin

MAX_NESTING = 60
_CODE_TAGS = CODE_TAGS | {"script", "style"}
# Without these limits, the plugins would search the whole text for the end of a block or a label.
_MAX_BLOCK_LINES, _MAX_FOOTNOTE_LABEL = 200, 100

_Rule = Callable[[StateInline, bool], bool]
_TAG = re.compile(r"<(/?)([A-Za-z][\w.-]*|(?=>))")
_REFUSED = re.compile(r"""translate=["']?no|notranslate""")
# The patterns below are what site generators add to CommonMark. A directive has a line to itself:
# a container's fence, a shortcode, attributes, or an abbreviation.
_DIRECTIVE = re.compile(
    r":::|(?:\{\{[<%].{0,500}[>%]\}\}|\{%.{0,500}%\}|\{:[^{}]*+\})\s*+$|\*\[[^\]]++\]:"
)
_CODE_START = re.compile(r"\{(?:\{[<%]|%-?) *+(highlight|code)\b")
_ATTRIBUTES = re.compile(r"\{(?::| *+[.#]| *+[\w-]++=)[^{}]*+\}")  # after a link or the like
_DEFINITION = re.compile(r":[ \t]++")
_HIGHLIGHT = re.compile(r"(?<![=\w])==(?=[^\s=])([^=]{1,300}+)(?<=\S)==(?![=\w])")
_any_formula = math_block_dollar(allow_blank_lines=True)
_EMPHASIS = ("em", "strong", "s")


class Inline(NamedTuple):
    """A piece of inline content. A "note" moves with the word before it, as a footnote does."""

    kind: Literal["text", "escape", "space", "break", "code", "note", "open", "close", "image"]
    written: str
    meant: str = ""  # an escape's character, the name of a pair, or an image's description
    start: int = 0  # in the content, for an HTML tag or the end of a link


class _Tokens(list[Token]):
    """The parser's output. Each token is paid for, except ends of blocks, which are all shared."""

    def __init__(self, budget: WorkBudget | None) -> None:
        self._budget, self._block_end = budget, Token("block_end", "", -1)

    def append(self, token: Token) -> None:
        if token.block and token.nesting < 0:
            token = self._block_end
        elif self._budget:
            self._budget.spend()
        super().append(token)


@functools.cache
def parser() -> MarkdownIt:
    """Return the shared parser. It parses inline content only when `inlines` asks."""
    md = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING, "inline_definitions": True})
    md.enable(["table", "strikethrough"]).use(components_plugin)
    md.use(footnote_plugin, inline=False, move_to_end=False)
    md.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    md.use(admon_plugin).disable(["inline", "text_join"])
    md.block.ruler.before("fence", "directive", _directive, {"alt": ["paragraph", "list"]})
    md.block.ruler.at("math_block", _formula)
    md.inline.ruler.at("footnote_ref", _footnote)
    md.validateLink = lambda _: True  # type: ignore[method-assign, assignment]
    rules = zip(md.inline.ruler.get_active_rules(), md.inline.ruler.getRules(""), strict=True)
    for name, rule in list(rules):
        is_text = rule in (rules_inline.text, rules_inline.newline)
        if not is_text and name not in ("emphasis", "strikethrough"):
            md.inline.ruler.at(name, _recording(rule))
    md.block.ruler.before("table", "budget", _check_budget, {"alt": ENDS_OTHERS})
    md.inline.ruler.before("text", "budget", _check_budget)
    return md


def blocks(text: str, env: dict[str, Any]) -> list[Token]:
    """Parse blocks. `env` has `is_mdx` and maybe a `budget`, and receives the link definitions."""
    tokens = _Tokens(env.get("budget"))
    parser().block.parse(text, parser(), env, tokens)
    return tokens


def inlines(content: str, env: dict[str, Any]) -> list[Inline]:
    """Parse inline content, with the `env` that `blocks` was given."""
    tokens = parser().inline.parse(content, parser(), env, _Tokens(env.get("budget")))
    items = [item for token in tokens for item in _inline(token, content)]
    return _with_blocks_apart(_with_extensions(_with_code_folded(content, items)), env["is_mdx"])


def _check_budget(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that never matches. It is tried first, also whenever another rule looks ahead."""
    if budget := state.env.get("budget"):
        budget.spend(0)
    return False


def _directive(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Match a line such as `:::tip Title`, or a shortcode together with the code inside it."""

    def text(at: int) -> str:
        return state.src[state.bMarks[at] + state.tShift[at] : state.eMarks[at]]

    if state.is_code_block(line) or not _DIRECTIVE.match(text(line)):
        return False
    if not silent:
        last = line
        if code := _CODE_START.match(text(line)):
            closing = re.compile(rf"\{{[{{<%-]++ *+(?:/ ?|end){code[1]}\b")
            later = range(line, min(end, line + _MAX_BLOCK_LINES))
            last = next((at for at in later if closing.search(text(at))), line)
        state.push("directive", "", 0).map = [line, last + 1]
        state.line = last + 1
    return True


def _formula(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    return _any_formula(state, line, min(end, line + _MAX_BLOCK_LINES), silent)


def _footnote(state: StateInline, silent: bool) -> bool:
    ends = state.src.find("]", state.pos, state.pos + _MAX_FOOTNOTE_LABEL) >= 0
    return ends and footnote_ref(state, silent, always_match=True)


def _recording(rule: _Rule) -> _Rule:
    """Make a rule note its span on its last token, since the parser keeps no inline offsets."""

    def recording(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent and len(state.tokens) > count:
            token = state.tokens[-1]
            token.meta["span"] = (start, state.pos)
            if token.type == "image":
                token.meta["tail"] = start + len("![") + len(token.content)
            elif token.type == "link_close" and token.info != "auto":
                token.meta["tail"] = state.md.helpers.parseLinkLabel(state, start, True)
        return True

    return recording


def _inline(token: Token, content: str) -> Iterator[Inline]:
    start, end = token.meta.get("span", (0, 0))
    written, (name, _, side) = content[start:end], token.type.rpartition("_")
    if token.type == "text":
        yield Inline("text", token.content)
    elif token.type == "text_special":
        is_escape = len(token.content) == 1 or token.info == "entity"
        yield Inline("escape", written, token.content) if is_escape else Inline("text", written)
    elif token.type == "softbreak":
        yield Inline("space", "\n")
    elif token.type == "hardbreak":
        yield Inline("break", "\\\n" if written else "  \n")
    elif name in _EMPHASIS:
        yield Inline("open" if side == "open" else "close", token.markup, name)
    elif token.info == "auto":
        yield Inline("open" if side == "open" else "close", written, "autolink")
    elif token.type == "link_open":
        yield Inline("open", "[", "link")
    elif token.type == "link_close":
        at = token.meta["tail"]
        yield Inline("close", _tail(content[start + 1 : at], content[at:end]), "link", at)
    elif token.type == "image":
        tail = _tail(token.content, content[token.meta["tail"] : end])
        yield Inline("image", tail, token.content, start)
    elif token.type == "footnote_ref":
        yield Inline("note", written)
    elif token.type == "html_inline":
        yield _tag(written, start)
    else:
        yield Inline("code", written, "", start)


def _tail(label: str, tail: str) -> str:
    """Return a link's end. If its text also named its definition, spell that name out."""
    return f"][{label}]" if tail in ("]", "][]") else tail


def _tag(written: str, start: int) -> Inline:
    if (tag := _TAG.match(written)) is None:
        return Inline("note", written)
    name = tag[2].lower()
    if name == "br":
        return Inline("break", written)
    if name in ("img", "input") or written.endswith("/>"):
        return Inline("code", written, "<>", start)
    return Inline("close" if tag[1] else "open", written, f"<{name}>", start)


def _with_extensions(items: Iterator[Inline]) -> list[Inline]:
    """Attach {attributes} to what they follow, start a line at a definition, and pair ==marks==."""
    done: list[Inline] = []
    for item in items:
        if item.kind != "text":
            done.append(item)
            continue
        text, before = item.written, done[-1].kind if done else None
        if before == "space" and (found := _DEFINITION.match(text)):
            done[-1], text = Inline("break", f"\n{found[0]}"), text[found.end() :]
        elif before in ("close", "image", "code") and (found := _ATTRIBUTES.match(text)):
            done[-1] = done[-1]._replace(written=done[-1].written + found[0])
            text = text[found.end() :]
        for index, part in enumerate(_HIGHLIGHT.split(text)):
            if index % 2:
                done += [Inline("open", "==", "mark"), Inline("text", part)]
                done.append(Inline("close", "==", "mark"))
            elif part:
                done.append(Inline("text", part))
    return done


def _with_blocks_apart(items: list[Inline], is_mdx: bool) -> list[Inline]:
    """Break sentences at MDX's block tags, such as <li>, and at line ends between components."""
    for index, item in enumerate(items):
        if item.kind in ("open", "close") and item.meant.startswith("<"):
            if is_mdx and item.written[:3].islower() and item.meant[1:-1] not in INLINE_TAGS:
                items[index] = item._replace(kind="break")
            elif item.kind == "open" and index > 1 and jsx.COMPONENT.match(item.written):
                end_tag, line_end = items[index - 2 : index]
                if line_end.kind == "space" and end_tag.written.startswith("</"):
                    items[index - 1] = Inline("break", "\n")
    return items


def _with_code_folded(content: str, items: list[Inline]) -> Iterator[Inline]:
    """Fold an autolink, or an element such as <kbd>, into one item with all that is inside it."""
    closing: dict[str, int] = {}  # the index of the next closing item with each name
    ends = {}
    for index, item in reversed(list(enumerate(items))):
        if item.kind == "close":
            closing[item.meant] = index
        elif item.kind == "open" and item.meant in closing:
            name = item.meant.strip("<>")
            is_code = name != item.meant and (name in _CODE_TAGS or _REFUSED.search(item.written))
            if is_code or name == "autolink":
                ends[index] = closing[item.meant]
    index = 0
    while index < len(items):
        item, last = items[index], items[ends.get(index, index)]
        if item.meant == "autolink" and last is not item:
            item = Inline("code", last.written)
        elif last is not item:
            item = Inline("code", content[item.start : last.start + len(last.written)])
        yield item
        index = ends.get(index, index) + 1
