"""The parser's rules for components such as <Note>, for imports and exports, and for MDX.

Site generators allow the first two in any Markdown file. In MDX, every tag is read as a
component's is, braces hold JavaScript, and an indented line is not code.
"""

import bisect
import re

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from sut_runtime.formats.markdown import jsx

ENDS_OTHERS = ["paragraph", "reference", "blockquote", "list"]  # the blocks that a rule may end
# Even in MDX, what these hold is not Markdown.
_STAYS_HTML = re.compile(
    r"""<(?:!|(?:pre|script|style|textarea|code|svg|math)\b"""
    r"""|[^<>]*?(?:translate=["']?no|notranslate))"""
)
_OPENING = re.compile(r"<([\w.]++)")
_SPACES = re.compile(r"[ \t]*+")
_STRAY_SIGN = re.compile(r"\{|<(?!\s)")  # MDX refuses one that starts no tag or expression.


def components_plugin(md: MarkdownIt) -> None:
    """Add the rules to a parser. They read `is_mdx` from its environment."""
    md.block.ruler.at("code", _indented)
    md.block.ruler.before("fence", "script", _script)
    md.block.ruler.before("fence", "components", _components, {"alt": ENDS_OTHERS})
    md.block.ruler.at("html_block", _html_block, {"alt": ENDS_OTHERS[:3]})
    md.inline.ruler.before("html_inline", "jsx", _inline)
    md.inline.ruler.after("html_inline", "stray_sign", _stray_sign)


def _start(state: StateBlock, line: int) -> int:
    return state.bMarks[line] + state.tShift[line]


def _push(state: StateBlock, kind: str, line: int, end: int, last_offset: int) -> None:
    """Add a token for the lines from `line` to the one that holds `last_offset`."""
    state.line = min(bisect.bisect_left(state.eMarks, last_offset, line) + 1, end)
    state.push(kind, "", 0).map = [line, state.line]


def _indented(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Match indented code. In MDX, or right after a component's tag, parse it as Markdown."""
    may_be_code = not state.env["is_mdx"] and state.bMarks[line] >= state.env.get("tight_until", 0)
    if may_be_code or not state.is_code_block(line):
        return rules_block.code(state, line, end, silent)
    outer, state.blkIndent = state.blkIndent, state.sCount[line]
    state.level += 1
    state.md.block.tokenize(state, line, end)
    state.level -= 1
    state.blkIndent = outer
    return True


def _script(state: StateBlock, line: int, end: int, _: bool) -> bool:
    if state.level:
        return False
    if (last := jsx.script_end(state.src, _start(state, line), state.env.get("budget"))) is None:
        return False
    _push(state, "script", line, end, last)
    return True


def _components(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Match lines that hold only tags and expressions. Markdown goes on after them."""
    source, start, is_mdx = state.src, _start(state, line), state.env["is_mdx"]
    if state.is_code_block(line) or not (is_mdx or jsx.COMPONENT.match(source, start)):
        return False
    at = start
    while at < len(source) and source[at] != "\n":
        if _STAYS_HTML.match(source, at) or (last := _jsx_end(state, at)) is None:
            return False
        at = _SPACES.match(source, last).end()  # type: ignore[union-attr]
    if at == start or at > state.eMarks[end - 1]:
        return False
    if not silent:
        _push(state, "components", line, end, at)
        if not (is_mdx or state.isEmpty(state.line)) and (name := _OPENING.match(source, start)):
            closing = source.find(f"</{name[1]}>", at) if "/>" not in source[start:at] else 0
            # Up to the end tag, `_indented` takes no indented line for code.
            state.env["tight_until"] = max(closing, state.env.get("tight_until", 0))
    return True


def _html_block(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    is_html = not state.env["is_mdx"] or _STAYS_HTML.match(state.src, _start(state, line))
    return bool(is_html) and rules_block.html_block(state, line, end, silent)


def _jsx_end(state: StateBlock | StateInline, start: int) -> int | None:
    source, budget = state.src, state.env.get("budget")
    if source[start] == "{":
        return jsx.expression_end(source, start, budget) if state.env["is_mdx"] else None
    tag = jsx.tag_at(source, start, budget)
    return tag.end if tag else None


def _inline(state: StateInline, silent: bool) -> bool:
    source, start, is_mdx = state.src, state.pos, state.env["is_mdx"]
    if source[start] not in "<{" or not (is_mdx or jsx.COMPONENT.match(source, start)):
        return False
    end = _jsx_end(state, start)
    if end is None or end > state.posMax:
        return False
    if not silent:
        state.push("html_inline" if source[start] == "<" else "expression", "", 0)
    state.pos = end
    return True


def _stray_sign(state: StateInline, silent: bool) -> bool:
    """Count a stray { or < as markup, so that one which a model wrote is noticed and escaped."""
    if not (state.env["is_mdx"] and _STRAY_SIGN.match(state.src, state.pos)):
        return False
    if not silent:
        state.push("expression", "", 0)
    state.pos += 1
    return True
