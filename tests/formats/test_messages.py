"""JSON catalogues, and the ICU messages in them."""

import json
import re

import pytest

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.document import SEPARATOR, Document, Writer
from sut_runtime.formats.messages.message import Message
from tests.documents.fake import phrasebook, seen, translate
from tests.formats.models import changing, hostile, translated, translated_file

CATALOGUE = """\ufeff{\r
\t"the dog" : "the dog",  "n": [1.50, 1e400, null, "the dog\\n\\"so\\""],\r
\t"a": {"b": "https://a.org/\\u0064og", "b": "the dog"}, "@a": {"type": ["the dog"]}\r
}"""


def test_only_string_values_change():
    expected = CATALOGUE.replace(': "the dog', ': "the Hund').replace("dog\\n", "Hund\\n")
    assert translated(CATALOGUE, "json") == expected


def test_comments_and_trailing_commas_are_copied():
    text = (
        '// "the dog"\n{"a" /* "b": */ : ["the Dog // so,]", /* [ */ ], // dog\n "c": "the Dog",}'
    )
    output = translated_file(text.replace("Dog", "dog").encode(), "a.jsonc")["content"]
    assert output.decode() == text.replace("Dog", "Hund")


def test_a_file_that_escapes_its_accents_still_does():
    model = phrasebook({"Open": "Öffnen"})
    assert translated('["Open", "\\u00bd"]', "json", model) == '["\\u00d6ffnen", "\\u00bd"]'
    assert translated('{"@@locale": "en", "a": "Open"}', "json", model) == (
        '{"@@locale": "de", "a": "Öffnen"}'
    )


@pytest.mark.parametrize(
    ("message", "sources", "expected"),
    [
        (
            "Hi! I have {n, plural, one {# dog} other {# dogs}} now. Bye.",
            ["Hi!", "I have 1 dog now.", "I have 27 dogs now.", "Bye."],
            "Hi! {n, plural, one {I have # Hund now.} other {I have # Hunde now.}} Bye.",
        ),
        (
            "{g, select, f {She} other {He}} has {n, plural, other {# dogs}}",
            ["She has 27 dogs", "He has 27 dogs"],
            "{g, select, f {{n, plural, other {She has # Hunde}}}"
            " other {{n, plural, other {He has # Hunde}}}}",
        ),
        (
            "{a, plural, other {# dogs}} see {b, plural, one {# cat}}",
            ["27 dogs see 1 cat"],
            "{a, plural, other {{b, plural, one {{a, number} Hunde see # Katze}}}}",
        ),
        (
            "The dog is # {n, plural, other {now}}",
            ["The dog is _ now"],
            "{n, plural, other {The Hund is '#' now}}",
        ),
        (
            "{n, plural, offset:1\n  =0 {It''s a dog}\n  other {{name} and # dogs}\n}",
            ["It's a dog", "_ and 27 dogs"],
            "{n, plural, offset:1\n  =0 {It''s a Hund}\n  other {{name} and # Hunde}\n}",
        ),
    ],
)
@pytest.mark.parametrize("form", ["json", "text"])
def test_a_plural_or_select_is_translated_as_whole_sentences(message, sources, expected, form):
    encode = json.dumps if form == "json" else str
    assert sorted(seen(encode(message), format=form)) == sorted(sources)
    assert translated(encode(message), form) == encode(expected)


def test_selectors_that_would_multiply_too_far_stay_where_they_are():
    message = "A dog " + " ".join(f"{{v{n}, select, a {{dog}} other {{cat}}}}" for n in range(40))
    assert translated(message, "text") == message.replace("dog", "Hund").replace("cat", "Katze")


def test_a_singular_is_read_with_the_number_one():
    text = json.dumps({"a_one": "{{count}} dog", "a_other": "{{count}} dogs"})
    assert seen(text, format="json") == ["1 dog", "27 dogs"]
    assert seen('{"a_one": "{{count}} dog"}', format="json") == ["1 dog"]


def test_an_apostrophe_never_hides_a_placeholder():
    assert translated('"The {name}"', "json", phrasebook({"The _0": "L' _0"})) == '"L\' {name}"'
    message = Message(document := Document(""), "The {name}")
    unit, writer = document.add_unit(message.text, 0, 0), Writer(document, "en", "fr")
    writer.push("L'{name}, '{a}'" + SEPARATOR)
    assert message.translation(writer, unit) == "L’{name}, '{a}'"


def test_whatever_a_model_writes_the_keys_and_placeholders_stay():
    plural = "We have {n, plural, one {# dog} other {# dogs}} here."
    text = json.dumps({"a": "Give {name} the <b>red</b> car.", "b": [plural, 1]}, indent=1)
    for seed in range(200):
        output = json.loads(translated(text, "json", hostile(seed)))
        assert (list(output), output["b"][1:]) == (["a", "b"], [1])
        assert sorted(re.findall(r"\{\w*\}?|\}|<[^>]*>?", output["a"])) == ["</b>", "<b>", "{name}"]
        assert output["b"][0] == plural or re.fullmatch(
            r"\{n, plural, one \{[^{}]*#[^{}]*\} other \{[^{}]*#[^{}]*\}\}", output["b"][0]
        )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{ /* a\nnote */\n"a": "b"\n"c": "d"}', "line 4: not valid JSON"),
        ('{\n/* note\n"a": "b"}', "line 2: not valid JSON"),
        ("", "line 1: not valid JSON"),
        ("[" * 200_000, "nested too deeply"),
    ],
    ids=["comma", "comment", "empty", "deep"],
)
def test_malformed_json_is_refused_with_its_line(text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated(text, "json")


def test_a_sentence_with_too_many_selectors_is_translated_in_its_pieces():
    message = json.dumps("the dog " + "{a, plural, other {#}} " * 2000)
    assert translated(message, "json") == message.replace("dog", "Hund")


def test_a_very_long_sentence_is_not_copied_into_each_branch():
    message = json.dumps("the dog " * 200 + "{a, plural, one {#} other {#}}")
    assert translated(message, "json") == message.replace("dog", "Hund")


def test_a_malformed_message_is_kept_with_a_warning():
    text = '["{n, plural, one {# dog} other {# dogs}", "the dog"]'
    result = translate(text, changing, format="json")
    assert result["text"] == text.replace("the dog", "the Hund")
    assert [warning["code"] for warning in result["warnings"]] == ["untranslated"]
    assert translated("A dog {n, plural, one {a} b}", "text") == "A Hund {n, plural, one {a} b}"


@pytest.mark.parametrize("kept", ["%dog%", "%my.dog%", "^[%lld dog](inflect: true)"])
def test_other_frameworks_placeholders_are_kept_whole(kept):
    assert translated(f'"the dog and {kept} now"', "json") == f'"the Hund and {kept} now"'


def test_an_id_stays_and_an_access_key_moves():
    text = '[{"id": "dog", "message": "A &dog"}, {"id": "A dog"}]'
    assert translated(text, "json") == '[{"id": "dog", "message": "A Hun&d"}, {"id": "A Hund"}]'
