import random

import html5lib
import pytest

from tests.documents.fake import phrasebook, seen, translate
from tests.formats.models import changing, hostile


def html(text, pairs):
    return translate(text, phrasebook(pairs), format="html")["text"]


def test_tags_follow_their_words_when_the_order_changes():
    pairs = {
        "I bought a red car today.": "Heute habe ich ein rotes Auto gekauft.",
        "bought": "gekauft",
        "a red car": "Ein roter Wagen",
        "red": "rot",
        "today": "heute",
    }
    link = """<A HREF='/x?a=1&amp;b="2"' class=k>"""
    assert (
        html(f"<p>I <u>bought</u> {link}a <i>red</i> car</A> <b>today</b>.</p>", pairs)
        == f"<p><b>Heute</b> habe ich {link}ein <i>rotes</i> Auto</A> <u>gekauft</u>.</p>"
    )


def test_a_tag_may_span_sentences():
    pairs = {"Go now.": "Geh jetzt.", "Come back.": "Komm zurück."}
    assert html("Go <b>now. Come</b> back.", pairs) == "Geh <b>jetzt. Komm</b> zurück."


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("<h1>One</h1>two<br>three<li>four", ["One", "two", "three", "four"]),
        (
            "<p>The ferry\n   leaves&nbsp;now &ndash; isn&#39;t it?",
            ["The ferry leaves now – isn't it?"],
        ),
        ("<script>if (a < b) say('<p>hi')</script><style>p {}</style><pre>Hi <b>you</b></pre>", []),
        ("Run <code>make <b>all</b></code> or <kbd>go</kbd> now.", ["Run _ or _ now."]),
        ("<div translate=NO><div>One</div>two</div>three", ["three"]),
        (
            '<ul><li class="a notranslate">One<li>two<li translate="no">three</ul>four',
            ["two", "four"],
        ),
        ("<span>The car</span><span><b>The house</b></span>", ["The car", "The house"]),
        ("Read the book<sup>1</sup> by <?= $a->b ?> now.", ["Read the book _ by _ now."]),
        ("<a>Home</a> | <a>About us</a>", ["Home", "About us"]),
        ("I like <a>#<span>cats</span></a> a lot.", ["I like _ a lot."]),
        ("<!DOCTYPE html><![odd]><?pi?><!-- Hi --><img id='Hi'>", []),
    ],
)
def test_only_the_visible_text_is_translated(text, sources):
    assert seen(text, format="html") == sources
    expected = text.replace("&ndash;", "–").replace("&#39;", "'")
    assert translate(text, format="html")["text"] == expected


def test_neither_the_source_nor_the_model_can_turn_text_into_markup():
    assert html("He wrote &lt;b&gt; there.", {"He wrote _0 there.": "Er _0 <i> & so."}) == (
        "Er &lt;b&gt; &lt;i&gt; &amp; so."
    )
    assert "<" not in html("So a <3 b.", {"So a _0 b.": "So _0 b."}).replace("<3", "")
    assert html("So a < b.", {"So a _0 b.": "So _0b."}) == "So &lt; b."


def test_markup_that_never_ends_is_kept_and_named():
    result = translate("Go. <a href='x>Come back.", phrasebook({"Go.": "Geh."}), format="html")
    assert result["text"] == "Geh. <a href='x>Come back."
    assert [warning["code"] for warning in result["warnings"]] == ["unfinished_markup"]


def test_an_element_with_no_word_left_is_kept_and_named():
    pairs = {"Thank you.": "Danke.", "Thank": "Danke", "you": "du"}
    result = translate("<b>Thank</b> <i>you</i>.", phrasebook(pairs), format="html")
    assert result["text"].replace("<i></i>", "") == "<b>Danke</b>."
    assert [warning["code"] for warning in result["warnings"]] == ["markup_emptied"]


def test_deep_nesting_comes_back():
    text = "We " + "<b>go " * 2000 + "</b>" * 2000 + " now."
    assert translate(text, format="html")["text"].count("<b>") == 2000


def test_elements_that_touch_hold_two_words():
    assert seen("The <del>old</del><ins>new</ins> car.", format="html")[0] == "The old new car."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<html lang="en-GB"><q lang=fr xml:lang=en>', '<html lang="de"><q lang=fr xml:lang=de>'),
        ("<input placeholder=dog value=dog>", '<input placeholder="Hund" value=dog>'),
        ("<p translate=no title='dog'><img alt='dog'></p><link title=dog>", None),
        (
            "We see <a title='A dog &amp; I'>the <img ALT=\"dog\"/> dog</a> now.",
            "We see <a title='A Hund &amp; I'>the <img ALT=\"Hund\"/> Hund</a> now.",
        ),
    ],
)
def test_attributes_for_people_are_translated_and_the_language_is_updated(text, expected):
    assert translate(text, changing, format="html", details=True)["text"] == (expected or text)


def test_an_attribute_moves_with_its_tag():
    pairs = {"I go today.": "Heute gehe ich.", "today": "heute", "Now": "Jetzt"}
    assert html("I go <b title=Now>today</b>.", pairs) == '<b title="Jetzt">Heute</b> gehe ich.'


def test_whatever_a_model_writes_it_stays_inside_its_attribute():
    page = "<p title='A red dog'>We see <img alt=\"the old cat\"> and <b title=it>you</b>.</p>"
    for seed in range(200):
        output = translate(page, hostile(seed), format="html", rng=random.Random(seed))["text"]
        tree = html5lib.parseFragment(output, namespaceHTMLElements=False)
        found = sorted((node.tag, *node.keys()) for node in tree.iterfind(".//*"))
        assert found == [("b", "title"), ("img", "alt"), ("p", "title")]
