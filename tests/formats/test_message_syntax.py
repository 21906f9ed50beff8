"""What programs read in their strings comes back valid, whichever catalogue holds them."""

import json
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest

from sut_runtime.formats.document import Document
from sut_runtime.formats.po.entries import quoted, read_entries
from tests.documents.fake import phrasebook, seen
from tests.formats.models import changing, hostile, translated
from tests.formats.samples import assert_valid, version_1

FILES = {  # how to write a string into a file, and how to read its translation
    "json": (json.dumps, json.loads),
    "po": (
        lambda text: quoted("msgid", text, "\n") + '\nmsgstr ""',
        lambda file: read_entries(Document(file))[1].translations[0].value,
    ),
    "xliff": (
        lambda text: version_1(f"<trans-unit><source>{escape(text)}</source></trans-unit>"),
        lambda file: ElementTree.fromstring(file).findtext(".//{*}target"),
    ),
}


def through(form, text, model=changing):
    write, read = FILES[form]
    return read(translated(write(text), form, model))


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("<p>A dog</p><ul><li>The dog<li>My dog</ul>", ["A dog", "The dog", "My dog"]),
        ("A dog<br/>The dog<BR>My dog", ["A dog", "The dog", "My dog"]),
        ("Give the dog an <option> now", ["Give the dog an _ now"]),
        ("The dog runs <code>the cow</code> now", ["The dog runs _ now"]),
        (f'The dog <img alt="{"the cow " * 40}"> is here', ["The dog _ is here"]),
        ("{0} No dog|[1,9] A dog|[10,*] The dog", ["No dog", "A dog", "The dog"]),
        ("{1} A dog|]1,Inf[ The dog", ["A dog", "The dog"]),
        ("no dog | {n} dog | {n} dogs", ["no dog", "1 dog", "27 dogs"]),
        ("%{count} dog |||| %{count} dogs", ["1 dog", "27 dogs"]),
        ("(1)[a dog];(2-inf)[the dogs];", ["a dog", "the dogs"]),
        ("The dog is {{ a | b }} or {'|'} now", ["The dog is _ or _ now"]),
        ("A dog (*.a *.tar.gz);;The dog (*)", ["A dog", "The dog"]),
        ("A dog (*.a)|*.a;*.b|The dog (*.*)|*.*", ["A dog", "The dog"]),
        ("The dog has **/*.js now", ["The dog has _ now"]),
        ("The dog wants DD/MM/YYYY now", ["The dog wants _ now"]),
        ("A dog\\nThe dog", ["A dog", "The dog"]),
        ("The dog is in C:\\a\\New now", ["The dog is in _ now"]),
        ("It\\'s a dog", ["It's a dog"]),
        ("It''s a dog", ["It's a dog"]),
        ("I do", ["I do"]),
        ("The&nbsp;dog is &lt; it", ["The dog is _ it"]),
    ],
)
@pytest.mark.parametrize("form", FILES)
def test_a_model_reads_the_words_and_the_syntax_stays(form, text, sources):
    assert sorted(seen(FILES[form][0](text), format=form)) == sorted(sources)
    assert through(form, text) == text.replace("dogs", "Hunde").replace("dog", "Hund")


@pytest.mark.parametrize(
    "pattern",
    [
        "yyyy-MM-dd",
        "EEEE, MMMM d 'at' h:mm a",
        "MMMM Do YYYY",
        "dddd [at] LT",
        "F j, Y",
        "yyyyMMdd",
    ],
)
@pytest.mark.parametrize("form", FILES)
def test_a_date_pattern_is_copied(form, pattern):
    assert through(form, pattern, hostile(0)) == pattern


@pytest.mark.parametrize(
    ("text", "read", "expected"),
    [
        ("It\\'s {a}", "It's _0", "C\\'est {a}"),
        ("It''s {a}", "It's _0", "C''est {a}"),
        ("It is {0}", "It is _0", "C’est {0}"),
        ("It is {a}", "It is _0", "C'est {a}"),
    ],
)
@pytest.mark.parametrize("form", FILES)
def test_a_models_apostrophe_is_escaped_as_the_source_escapes_its_own(form, text, read, expected):
    assert through(form, text, phrasebook({read: "C'est _0"})) == expected


def test_an_entity_inside_a_word_is_read_as_its_character():
    assert seen('"It&#39;s a d&#111;g"', format="json") == ["It's a dog"]


def test_a_java_format_doubles_its_apostrophes():
    text = '#, java-format\nmsgid "The installation of {0}"\nmsgstr ""'
    model = phrasebook({"The installation of _0": "L'installation de _0"})
    assert_valid(output := translated(text, "po", model))
    assert "msgstr \"L''installation de {0}\"" in output


def test_whatever_a_model_writes_a_java_format_is_valid():
    text = "#, java-format\nmsgid \"The dog can''t see ''{0}'' or '{'a'}' in {1}\"\nmsgstr \"\""
    for seed in range(40):
        assert_valid(translated(text, "po", hostile(seed)))


def test_whatever_a_model_writes_the_forms_between_bars_stay():
    for seed in range(100):
        forms = through("json", "{0} No red dog|[1,*] The old dog", hostile(seed)).split("|")
        assert [form.split(" ")[0] for form in forms] == ["{0}", "[1,*]"]
