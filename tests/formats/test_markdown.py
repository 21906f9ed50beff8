"""Markdown, against GitHub's own parser."""

import random
from collections import Counter

import cmarkgfm
import html5lib
import pytest
import yaml
from cmarkgfm.cmark import Options

from sut_runtime.errors import InvalidValueError
from tests.documents.fake import phrasebook, seen, translate
from tests.formats.models import hostile, translated
from tests.tools import FUZZ_SCALE


def markdown(text, **fields):
    return translated(text, "markdown", **fields)


@pytest.mark.parametrize(
    "text",
    [
        "# The dog #\n\nThe dog\n===\n",
        "> - The dog is\n>   here, and the dog\n>   is not.\n",
        "1. The dog\r\n   is here.\r\n\r\n   The dog is.  \r\n   The dog is.\\\r\n   So.\r\n",
        "\ufeff- [x] The dog\n- [ ] The dog\n",
        "> [!WARNING]\n> The dog is here.\n\n> [!TIP]\n>\n> The dog.\n",
        '!!! note "The dog"\n    The dog is here.\n\n:::tip The dog\nThe dog is here.\n:::\n',
        "|the dog|`a\\|b` the dog|\n|-|:-:|\n| | the dog |\n",
        "The dog is here.[^a] The dog[^b] is not.\n\n[^a]: The dog\n    is here.\n",
        "The **dog** and *the [dog](<a b> 'Title')* and ~~the dog~~ see <b>the dog</b>.",
        '![the dog](a.png "Title") is [![the dog](b.png)](https://a.org)',
        '<div title="the dog">\n  <p>The <b>dog</b>\n  is here</p>\n</div>\n',
        'See <img src="a.png" alt="the dog"> and the dog.',
        "The dog is at https://a.org/a_b_c and <https://a.org> for snake\\_case &copy; now.",
        '=== "The dog"\n\n    The dog is here.\n\n=== "A dog"\n    The dog is.\n',
        "The dog\n:   A dog is here.\n\n:   The dog is.\n",
        '[The dog](a.zip){ .md-button } and [a dog](b){: target="_blank" } are ==a dog== now.',
        ":material-clock: The dog\n{: .note }\n\n{{% note %}}\nThe dog\n{{% /note %}}\n",
    ],
)
def test_the_words_change_and_nothing_else_does(text):
    assert markdown(text) == text.replace("dog", "Hund")


@pytest.mark.parametrize(
    "text",
    [
        "```dog\nthe dog\n```\n\n    the dog\n\n~~~\nthe dog",
        "`the dog` <kbd>the dog</kbd> $the + dog$\n\n$$\nthe dog\n$$\n",
        "[dog]: /the/dog 'the dog'\n\n<!-- the dog -->\n\n<pre>\nthe dog\n</pre>\n",
        "---\nlayout: the dog\ntags: [the dog]\nnested:\n  title: the dog\n---\n",
        "import Dog from '@theme/the dog';\n\nexport const dog = 'the dog';\n\n*[DOG]: the dog\n",
        "{{< highlight go >}}\nthe dog\n\nthe dog\n{{< /highlight >}}\n",
        "{% highlight go %}\nthe dog\n{% endhighlight %}\n",
        "+++\nslug = 'the dog'\n[extra]\ntitle = 'the dog'\n+++\n",
    ],
)
def test_what_is_not_for_people_never_reaches_the_model(text):
    assert seen(text, format="markdown") == []
    assert markdown(text) == text


def test_a_wrapped_paragraph_is_one_sentence_and_is_wrapped_again():
    text = "> I have a\n> red car."
    model = phrasebook({"I have a red car.": "Ich habe da ein rotes Auto."})
    assert markdown(text, model=model) == "> Ich habe da\n> ein rotes Auto."
    assert markdown(text, model=phrasebook({"I have a red car.": "Auto."})) == "> Auto."


def test_a_row_with_no_bar_at_its_start_stays_a_row():
    model = phrasebook({"the dog": "> Hund"})
    assert markdown("1|2\n-|-\nthe dog|3", model=model) == "1|2\n-|-\n| > Hund|3"


def test_a_link_that_is_named_by_its_text_keeps_its_name():
    rest = "\n\n[the dog]: /a\n"
    expected = "See [the Hund][the dog] and ![the Hund][the dog] now."
    assert markdown("See [the dog] and ![the dog][] now." + rest) == expected + rest


@pytest.mark.parametrize("value", ["My dog", "'My dog'", '"My dog"', ">-\n  My\n  dog"])
@pytest.mark.parametrize("written", ["Mein Hund", "Mein: 'Hund' \"so\"", "no"])
def test_front_matter_has_its_title_and_description_translated(value, written):
    text = f"---\ntitle: {value}\ndescription: {value}\ndraft: false\n---\n"
    output = markdown(text, model=phrasebook({"My dog": written}))
    assert output.endswith("\ndraft: false\n---\n")
    expected = {"title": written, "description": written, "draft": False}
    assert yaml.safe_load(output.split("---")[1]) == expected


def test_front_matter_may_be_toml():
    assert markdown("+++\ntitle = 'The dog'\n+++\n") == '+++\ntitle = "The Hund"\n+++\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("---\ntitle: a\nb: [c\nd: e\n---\n", "line 4: the front matter is not valid YAML"),
        ("+++\ntitle =\n+++\n", "line 2: the front matter is not valid TOML"),
        ("a\n\n" + ">" * 100 + " deep", "line 3: blocks are nested"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        markdown(text)


PIECES = [
    *("the dog", "is here.", "Why not?", " ", " ", " ", " ", "\n", "\n", "\n\n", "\n> ", "\n- "),
    *(" *a cat* ", " **so very** ", " [a link](/a) ", " `co|de` ", " ![a cat](b.png) ", " ~~no~~ "),
    *("\n# ", "\n\n|a cat|b|\n|-|-|\n|a", "|", " <b>bold</b> ", "\\*", "&lt;", "  \n", " 1. ", "!"),
]


def elements(text):
    extensions, unsafe = ["table", "strikethrough"], Options.CMARK_OPT_UNSAFE
    page = cmarkgfm.markdown_to_html_with_extensions(text, unsafe, extensions)
    tree = html5lib.parseFragment(page, namespaceHTMLElements=False)
    return Counter((str(node.tag), node.get("href"), node.get("src")) for node in tree.iter())


def test_whatever_a_model_writes_it_adds_no_element_and_loses_only_emphasis():
    changed = 0
    for seed in range(count := 600 * FUZZ_SCALE):
        rng = random.Random(seed)
        text = "".join(rng.choices(PIECES, k=rng.randint(2, 20)))
        output = markdown(text, model=hostile(seed))
        before, after = elements(text), elements(output)
        assert not after - before, (text, output)
        assert {tag for tag, *_ in before - after} <= {"em", "strong", "del"}, (text, output)
        changed += output != text
    assert changed > 0.8 * count


def test_offsets_and_warnings_are_in_terms_of_the_file():
    text = "# Top\n\n> The *dog* is\n> here. We see a cat.\n"
    result = translate(text, lambda ids: ids[::-1], format="markdown", details=True, segments=True)
    sources = [text[own["source_start"] : own["source_end"]] for own in result["segments"]]
    assert sources == ["Top", "The *dog* is\n> here.", "We see a cat."]
    last = result["segments"][-1]
    assert result["text"][last["start"] :].strip() == result["text"][last["start"] : last["end"]]
    assert {"dog", "cat"} <= {token["text"].strip() for token in result["input_tokens"]}
    (warning,) = translate("a\n\nAsk `b` now.", lambda ids: ids[:1], format="markdown")["warnings"]
    assert "at line 3" in warning["message"]
