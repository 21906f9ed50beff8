"""Whatever the page and whatever the model writes, a browser finds no new markup in the reply."""

import random

import html5lib
import pytest

from tests.documents.fake import served, translate
from tests.documents.generated import wayward
from tests.tools import FUZZ_SCALE

PAGES = 2000 * FUZZ_SCALE
TEXT = [
    *("Go to", " ", " ", "now.", "He wrote", "The dog", "\n", "www.a.org/?x=1&y", "`", "%s", "("),
    *("<", "<", ">", "&", "lt;", "amp", "#60", ";", "/", "!", "--", "?", '"', "'", "=", ")", "]]"),
    *("img src=x onerror=alert(1)", "script", "b", "&lt;", "&gt;", "&lt", "&#60", "&notit;", "{"),
    *("\0", "\f", "\u200b", "\u00ad", "\ufdd0", "😀", "\u212a", "\u017fcript", "a b=", "\u00a0"),
]
INLINE = ["b", "i", "a", "span", "code", "svg", "math", "sup"]
OTHER = ["p", "li", "div", "br", "img", "table", "td", "select", "foreignObject", "plaintext"]
RAW = ["script", "style", "title", "textarea", "xmp", "noscript", "iframe"]
ATTRIBUTES = [
    "",
    "",
    "",
    " x='1'",
    ' t="a>b"',
    " translate=no",
    " u=v/",
    "/",
    ' y="',
    " =",
    ' z="</',
]
OPENINGS = ["<!--", "-->", "<!-->", "--!>", "<!--c-->", "<?", "?>", "<!", "</", "<![CDATA[", "]]>"]


def random_page(rng):
    parts = []
    for _ in range(rng.randint(2, 22)):
        tag = rng.choice(rng.choice([INLINE, INLINE, INLINE, OTHER, RAW]))
        opening, text = f"<{tag}{rng.choice(ATTRIBUTES)}>", rng.choice(TEXT)
        markup = [opening, f"</{tag}>", f"{opening}{text}{rng.choice(TEXT)}</{tag}>"]
        parts.append(rng.choice([text] * 7 + markup + [rng.choice(OPENINGS)]))
    return "".join(parts)


def markup_of(page, scripting):
    """Its elements, with their attributes, and its comments."""
    tree = html5lib.parseFragment(page, namespaceHTMLElements=False, scripting=scripting)
    return {
        ("comment", node.text)
        if callable(node.tag)
        else (node.tag.rpartition("}")[2].lower(), *sorted(node.items()))
        for node in tree.iter()
    }


def hostile(rng):
    """A model that shuffles its source, and writes pieces of markup among it."""
    shuffle, encode = wayward(rng), served().tokenizer.encode

    def write(ids):
        before, after = (encode(rng.choice(TEXT + OPENINGS), "target").ids for _ in range(2))
        return rng.choice([ids, [*before, *shuffle(ids), *after], [*before, *reversed(ids)], []])

    write.is_believed = shuffle.is_believed
    return write


def assert_gains_no_markup(page, write, **fields):
    output = translate(page, write, format="html", **fields)["text"]
    for scripting in (False, True):
        assert markup_of(output, scripting) <= markup_of(page, scripting), (page, output)
    return output


def test_generated_pages_gain_no_markup():
    changed = 0
    for seed in range(PAGES):
        rng = random.Random(seed)
        page = random_page(rng)
        changed += page != assert_gains_no_markup(page, hostile(rng), placeholders=seed % 3 > 0)
    assert changed > PAGES / 2


@pytest.mark.parametrize(
    "page",
    [
        "Go to <<b>img src=x onerror=alert(1)> now</b>.",
        "<<b>img src=x onerror=alert(1) </b> now</p>",
        "<code><style><img src=x onerror=alert(1)></style></code> is not <svg>",
        "<title>Go <b t='</title>'>to <i>the</i> end</b></title>",
        "<noscript>Go <i>to</i> <b t='</noscript><a x=\"'>the</b> end\">",
        "<script><!--<script></script>the end--></script> Go",
        "<? a > <a t='?> the end'>",
        "<svg><style><a t='</style></svg>' u='the end'> x",
    ],
)
@pytest.mark.parametrize("write", [list, lambda ids: ids[::-1]], ids=["copied", "reversed"])
def test_known_ways_of_making_markup_out_of_text(page, write):
    assert_gains_no_markup(page, write)


@pytest.mark.parametrize(
    "page", ["He wrote &<i>lt; there</i>.", "He &#<i>60; it</i>", "A &lt<b>;</b>."]
)
def test_text_on_both_sides_of_a_tag_makes_no_entity(page):
    def visible(markup):
        return "".join(html5lib.parseFragment(markup).itertext())

    assert visible(translate(page, format="html")["text"]) == visible(page)
