"""Java's .properties files. The output is read by javaproperties."""

import javaproperties
import pytest

from sut_runtime.errors import InvalidValueError
from tests.documents.fake import seen
from tests.formats.models import translated, translated_file, translated_into

FILE = r"""# the dog \
a=the dog
  ! the dog
b : the \
    # dog
the\ dog\=c the dog\\
d\
  e==the dog
f=\ the dog\nCaf\u00e9\t\ud83d\ude00\:
alone

g = the dog\
""".rstrip()


def test_only_the_values_change():
    output = translated(FILE, "properties")
    read = javaproperties.loads(FILE)
    assert javaproperties.loads(output) == {k: v.replace("dog", "Hund") for k, v in read.items()}
    assert output.startswith("# the dog \\\na=the Hund\n  ! the dog\nb : the")


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        (b"a=dog", {}, rb"a=Gr\u00F6\u00DFe"),
        ("# é\na=dog".encode(), {}, "# é\na=Größe".encode()),
        ("\\é=dog’s".encode("cp1252"), {}, rb"\u00E9=Gr\u00F6\u00DFe\u2019s"),
        ("é=dog".encode("utf-16"), {}, rb"\u00E9=Gr\u00F6\u00DFe"),
        ("я=dog".encode("cp1251"), {"encoding": "cp1251"}, rb"\u044F=Gr\u00F6\u00DFe"),
    ],
)
def test_the_output_is_ascii_unless_the_source_shows_that_utf_8_is_read(content, fields, expected):
    output = translated_file(content, "a.properties", glossary={"dog": "Größe"}, **fields)
    assert output["content"] == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("the dog {0}", "the l’ami {0}"),
        ("the dog", "the l’ami"),
        ("the dog ''{0}''", "the l''ami ''{0}''"),
        ("the dog '{'{0}'}'", "the l''ami '{'{0}'}'"),
        ("{0,choice,1#a dog|1<the dog''s {0}}", "{0,choice,1#a l’ami|1<the l’ami’s {0}}"),
    ],
)
def test_an_apostrophe_is_safe_in_message_format(value, expected):
    output = translated(f"a={value}", "properties", glossary={"dog": "l'ami"})
    assert javaproperties.loads(output) == {"a": expected}


def test_a_choice_is_translated_as_whole_sentences_with_numbers():
    text = "a=Go. We see {0,choice,0#no dog|1#{0} dog|1<{0,number,#} dogs} now. Go."
    assert seen(text, format="properties")[2:4] == ["We see 1 dog now.", "We see 27 dogs now."]
    assert translated(text, "properties") == (
        "a=Go. {0,choice,0#We see no Hund now.|1#We see {0} Hund now."
        "|1<We see {0,number,#} Hunde now.} Go."
    )


@pytest.mark.parametrize(
    "value",
    ["A dog #1 {0,choice,1#is|1<are} old", "{0,choice,1#dog|1<dogs} and {1,choice,1#a dog}"],
)
def test_words_that_cannot_go_into_a_choice_are_translated_where_they_are(value):
    expected = value.replace("dogs", "Hunde").replace("dog", "Hund")
    assert translated(f"a={value}", "properties") == f"a={expected}"


@pytest.mark.parametrize("value", ["{0,choice,dog}", "{0,choice,1#{1,choice,1#dog}}"])
def test_a_choice_that_cannot_be_read_is_kept_with_a_warning(value):
    result = translated_into("de", f"a={value}", "properties")
    assert (result["text"], result["warnings"][0]["code"]) == (f"a={value}", "untranslated")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"a=b\nc=C:\\users", r"line 2: \\u needs four"),
        (b"a=b\nc=\\ud800", "line 2: an escape spells only half"),
        (b"a=b\n<<<<<<< HEAD\n", "line 2: this is XML or a merge's conflict"),
        ("a=b\nc=собака".encode("cp1251"), "line 2: not UTF-8"),
        ("a=é\nc=".encode() + b"\xe9", "line 2: not UTF-8"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_with_its_line(content, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated_file(content, "a.properties")
