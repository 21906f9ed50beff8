"""Components, scripts and expressions in Markdown and MDX."""

import pytest

from tests.documents.fake import phrasebook, seen
from tests.formats.models import translated, translated_file

IN_BOTH = [
    "<Note>\nThe dog is **a dog**.\n</Note>\n",
    '<Card\r\n  title="The dog"\r\n  go={() => a > "}"}\r\n>\r\n  The dog\r\n</Card>\r\n',
    "<Tabs>\n  <Tab.Item>\n    The dog\n    - a dog\n    - the dog\n  </Tab.Item>\n</Tabs>\n",
    "- The dog\n  <Note>\n  A dog\n  </Note>\n",
    "The dog has <Badge size={1 + 2}>a dog</Badge> now.",
]
IN_MDX = [
    "<Steps>\n\n  <Step>\n\n    The dog\n\n        A dog\n\n  </Step>\n\n</Steps>\n",
    '<div style={{a: 1}}>\n  The *dog*\n</div>\n\n<p title="A dog">The dog</p>\n',
    "<>\nThe dog is 1 < 2 {a.b} years old.\n</>\n",
]


@pytest.mark.parametrize(
    ("form", "text"), [*(("markdown", t) for t in IN_BOTH), *(("mdx", t) for t in IN_BOTH + IN_MDX)]
)
def test_the_words_in_components_change_and_nothing_else_does(form, text):
    assert translated(text, form) == text.replace("dog", "Hund")


@pytest.mark.parametrize(
    ("form", "code"),
    [
        ("markdown", "export function A() {\n  const dog = '}';\n\nreturn dog; // }\n}"),
        ("markdown", "export const a = `\n\nthe dog\n`"),
        ("markdown", "export const a = (the dog"),
        ("markdown", "<Note>\n\n    the dog\n\n</Note>"),
        ("markdown", "<Name>\n***\n\n    the dog"),
        ("mdx", "{/* it's the dog\n\nthe dog */}"),
        ("mdx", "{all.map((dog) => (\n\n  <b key={dog}>{dog}</b>\n))}"),
        ("mdx", '<Card title={the.dog} icon="the dog" />'),
        ("mdx", "<A>\n    ```\n    the dog\n\n    the dog\n    ```\n</A>"),
        ("mdx", "<pre>\nthe dog\n</pre>\n\n<!-- the dog -->"),
        ("mdx", '<div translate="no">\nthe dog\n</div>'),
    ],
)
def test_code_never_reaches_the_model_and_the_text_after_it_does(form, code):
    assert seen(f"{code}\n\nA cat.\n", format=form) == ["A cat."]


@pytest.mark.parametrize("tag", ["li", "Step"])
def test_no_sentence_runs_from_one_item_into_the_next(tag):
    text = f"<List>\n<{tag}>the dog</{tag}>\n<{tag}>the cat</{tag}>\n</List>\n"
    assert seen(text, format="mdx") == ["the dog", "the cat"]


@pytest.mark.parametrize(
    ("written", "expected"), [("{ Hund", "\\{ Hund"), ("{Hund}", "\\{Hund\\}"), ("<a", "\\<a")]
)
def test_a_model_cannot_write_javascript(written, expected):
    model = phrasebook({"the dog": f"Ein {written}"})
    model.is_believed = True
    assert translated("the dog", "mdx", model) == f"Ein {expected}"


def test_the_suffix_gives_the_format():
    assert translated_file(b"    The dog {dog}", "a.mdx")["content"] == b"    The Hund {dog}"
