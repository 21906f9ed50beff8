"""Android's strings.xml. The output is read by the Translate Toolkit, and by lxml."""

import pytest
from lxml import etree

from sut_runtime.errors import InvalidValueError
from tests.documents.fake import seen
from tests.formats.models import hostile, translated, translated_into
from tests.formats.readers import read_android

NAME = '<xliff:g id="name" example="the dog">%1$s</xliff:g>'
COUNT = '<xliff:g id="count">%d</xliff:g>'


def resources(body, attributes=""):
    namespace = 'xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2"'
    return f"<resources {namespace}{attributes}>\n{body}\n</resources>\n"


def string(content):
    return resources(f'  <string name="a">{content}</string>')


def plurals(**forms):
    items = (f'    <item quantity="{name}">{text}</item>\n' for name, text in forms.items())
    return resources(f'  <plurals name="a">\n{"".join(items)}  </plurals>')


CONTENTS = {
    r"The dog\'s \"old\"\nA\tdog \\": r"The Hund\'s \"old\"\nA\tHund \\",
    "\n    The\n    dog\n  ": "\n    The Hund\n  ",
    '" The dog\'s  cat "': r"\u0020The Hund\'s \u0020Katze\u0020",
    r"\@ the dog &amp; caf\u00e9 &lt; \ud83d\ude00": r"\@ the Hund &amp; café &lt; 😀",
    'The <b>dog</b> <a href="a\'">cat</a>': 'The <b>Hund</b> <a href="a\'">Katze</a>',
    "The <!-- red --> dog<br/>The cat": "The Hund<br/>The Katze",
    f"The dog {NAME}": f"The Hund {NAME}",
    "\"A dog <xliff:g>dog's</xliff:g> isn't\"": r"A Hund <xliff:g>dog\'s</xliff:g> isn\'t",
    r"<![CDATA[A <a href=\"b\">dog</a> & c]]>": r"<![CDATA[A <a href=\"b\">Hund</a> & c]]>",
    "A &lt;b>dog&lt;/b> <![CDATA[&]]>": "A &lt;b&gt;Hund&lt;/b&gt; &amp;",
    "<![CDATA[ A <b>dog</b> ]]>": "<![CDATA[A <b>Hund</b>]]>",
    'A dog, 5" old\n  ': "A Hund, 5 old\n  ",
    " @string/dog ": " @string/dog ",
    "?android:attr/dog": "?android:attr/dog",
    "": "",
}


@pytest.mark.parametrize("content", CONTENTS)
def test_a_string_is_read_and_written_by_androids_rules(content):
    assert translated(string(content), "android") == string(CONTENTS[content])


def test_whatever_a_model_writes_the_elements_stay():
    text = resources("".join(f'<string name="a{n}">{c}</string>' for n, c in enumerate(CONTENTS)))

    def elements(file):
        nodes = etree.fromstring(file).iter(etree.Element)
        return sorted((node.tag, node.items()) for node in nodes)

    for seed in range(15):
        output = translated(text, "android", hostile(seed))
        assert elements(output) == elements(text)
        assert read_android(output).keys() == read_android(text).keys()


def test_two_per_cent_signs_of_a_models_own_do_not_stop_the_build():
    assert translated(string("A dog"), "android", glossary={"dog": "5 %"}) == string("A 5 %")
    assert translated(string("A dog"), "android", glossary={"dog": "% a %"}) == string("A ％ a ％")


def test_the_output_holds_only_what_is_translated():
    kept = """\
  <!-- The dog -->
  <item type="string" name="a">The dog</item>
  <string-array name="b"><item>The dog</item><item>@string/a</item></string-array>
  <array name="c"><item>The dog</item></array>"""
    left_out = """
  <string name="d" translatable="false">The dog</string>
  <string-array name="e" translatable="false"><item>The dog</item></string-array>
  <array name="f"><item>@color/a</item><item>#fff</item><item>8dp</item></array>
  <color name="g">#fff</color>"""
    tools = ' xmlns:tools="http://schemas.android.com/tools" tools:locale="{}"'.format
    output = translated(resources(kept + left_out, tools("en")), "android")
    assert output == resources(kept.replace(">The dog", ">The Hund"), tools("de"))
    assert not read_android(translated(resources(kept, ' translatable="false"'), "android"))


@pytest.mark.parametrize(
    ("target", "forms"),
    [
        ("de", {"one": "One Hund", "other": "%d Hunde"}),
        ("ja", {"other": "%d Hunde"}),
        ("fr", {"one": "%d Hund", "many": "%d Hunde", "other": "%d Hunde"}),
        ("ru", dict.fromkeys(("one", "few", "many", "other"), "%d Hunde")),
    ],
)
@pytest.mark.parametrize("count", ["%d", "%,d", COUNT])
def test_a_plural_has_the_targets_quantities_and_no_others(target, forms, count):
    text = plurals(zero="No dogs", one="One dog", other=f"{count} dogs")
    expected = plurals(**{name: form.replace("%d", count) for name, form in forms.items()})
    assert translated_into(target, text, "android")["text"] == expected


def test_the_model_reads_a_number_for_a_count_in_a_placeholder_tag():
    text = plurals(one=f"{COUNT} dog", other=f"{COUNT} dogs")
    assert seen(text, format="android") == ["1 dog", "27 dogs"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<LinearLayout/>", "line 1: Android's strings are in <resources>"),
        (string("Cats & dogs"), "line 2: not valid XML"),
        (string(r"C:\users"), r"line 2: \\u needs four"),
        (string(r"\ud800"), "line 2: an escape spells only half"),
        (plurals(several="dogs"), "line 3: each item needs its own quantity"),
        (resources("<string-array><string/></string-array>"), "line 2: .* can hold only <item>"),
        ('<!DOCTYPE resources [<!ENTITY app "Dog">]>' + string("&app;"), "never expanded"),
    ],
    ids=range(7),
)
def test_a_file_that_would_be_misread_is_refused_with_its_line(text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated(text, "android")
