import re
from xml.etree import ElementTree

import pytest

from sut_runtime.errors import InvalidValueError
from sut_runtime.schema.files import FileRequest
from tests.documents.fake import seen, translate
from tests.formats.models import changing, hostile, translated
from tests.formats.samples import version_1

MADE = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def version_2(units, target=' trgLang="de"'):
    return (
        '<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.1" '
        f'srcLang="en"{target}><x:file id="f">{units}</x:file></x:xliff>'
    )


INLINE_1 = [
    'The <g id="1">dog</g> &amp; <x id="2"/> see <ph id="3">the cow</ph>',
    'The <bpt id="1">&lt;b&gt;</bpt>dog<ept id="1">&lt;/b&gt;</ept> is <it pos="open" id="2"/>here',
    'The dog of <mrk mtype="protected">the cow</mrk> is<!-- the cow --> here',
    'A <x id="START_BOLD_TEXT"/>dog<x id="CLOSE_BOLD_TEXT"/> is here',
    '{VAR_PLURAL, plural, =1 {a dog} other {<x id="INTERPOLATION"/> is a dog}}',
]
INLINE_2 = [
    'The <x:pc id="1">dog</x:pc> sees <x:ph id="2"/> and <x:cp hex="1"/> now',
    'The <x:sc id="1"/>dog<x:ec startRef="1"/> of <x:mrk id="m" translate="no">the cow</x:mrk>',
    'The dog of <x:sm id="m" translate="no"/>the cow<x:em startRef="m"/> is here',
]


@pytest.mark.parametrize("content", INLINE_1)
def test_a_unit_of_version_1_gets_a_target_with_its_inline_elements(content):
    source = f'<trans-unit id="a">\n  <source>{content}</source>'
    rest = "\n  <note>the dog</note></trans-unit>"
    target = f"\n  <target {MADE}>{content.replace('dog', 'Hund')}</target>"
    text = version_1(source + rest, target="")
    assert translated(text, "xliff") == version_1(source + target + rest, ' target-language="de"')
    assert "cow" not in " ".join(seen(text, format="xliff"))


@pytest.mark.parametrize("content", INLINE_2)
def test_a_segment_of_version_2_gets_a_target_and_a_state(content):
    unit = '<x:unit id="a"><x:segment{}><x:source>{}</x:source>{}</x:segment></x:unit>'
    target = f"<x:target>{content.replace('dog', 'Hund')}</x:target>"
    text = version_2(unit.format(' state="initial"', content, "<x:target/>"), target="")
    assert translated(text, "xliff") == version_2(
        unit.format(' state="translated"', content, target)
    )
    assert "cow" not in " ".join(seen(text, format="xliff"))


@pytest.mark.parametrize(
    "units",
    [
        "<trans-unit><source>A dog</source><target>Old</target></trans-unit>",
        '<trans-unit><source>A dog</source><target state="new">Old</target></trans-unit>',
        '<trans-unit><source>A dog</source><target state="final"/></trans-unit>',
        '<trans-unit translate="no"><source>A dog</source></trans-unit>',
        '<group translate="no"><trans-unit><source>A dog</source></trans-unit></group>',
        "<trans-unit><source/></trans-unit>",
    ],
)
def test_what_is_done_or_not_wanted_stays(units):
    assert translated(version_1(units), "xliff") == version_1(units)


def test_a_copy_of_the_source_that_is_marked_new_is_translated():
    unit = "<trans-unit><source>A dog</source>{}</trans-unit>".format
    assert translated(version_1(unit('<target state="new">A dog</target>')), "xliff") == (
        version_1(unit(f"<target {MADE}>A Hund</target>"))
    )


def test_indentation_does_not_split_a_sentence_unless_space_is_preserved():
    unit = "<trans-unit{}><source>We see\n    the dog</source></trans-unit>".format
    assert seen(version_1(unit("")), format="xliff") == ["We see the dog"]
    assert seen(version_1(unit(' xml:space="preserve"')), format="xliff") == ["We see", "the dog"]


def test_a_file_for_another_language_gets_a_warning():
    units = "<trans-unit><source>a</source><target>b</target></trans-unit>"
    units += "<trans-unit><source>A dog</source></trans-unit>"
    result = translate(version_1(units, ' target-language="fr"'), changing, format="xliff")
    assert [warning["code"] for warning in result["warnings"]] == ["language_mismatch"]


def test_a_file_with_no_targets_yet_chooses_the_language_or_is_relabelled_with_a_warning():
    text = version_1(
        "<trans-unit><source>A &amp;dog</source></trans-unit>", ' target-language="fr"'
    )
    assert FileRequest.of(text.encode(), "a.xlf", {}).request.target == "fr"
    result = translate(text, changing, format="xliff")
    assert [warning["code"] for warning in result["warnings"]] == ["language_mismatch"]
    assert 'target-language="de"' in result["text"]
    assert ">A Hun&amp;d</target>" in result["text"]


def test_whatever_a_model_writes_a_target_has_its_sources_elements():
    text = version_1("".join(f"<trans-unit><source>{c}</source></trans-unit>" for c in INLINE_1))
    for seed in range(150):
        root = ElementTree.fromstring(translated(text, "xliff", hostile(seed)))
        pairs = root.findall(".//{*}trans-unit")
        assert len(pairs) == len(INLINE_1)
        for pair in pairs:
            source, target = (
                sorted((n.tag, n.items()) for n in own.iter() if n is not own) for own in pair
            )
            assert source == target


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (version_1("\n<trans-unit></source>"), "line 3: not valid XML: mismatched tag"),
        (version_1("<trans-unit/>"), "line 2: the <trans-unit> has no <source>"),
        ("<html/>", "line 1: not XLIFF"),
        ("", "line 1: not valid XML"),
        ('<!DOCTYPE x [<!ENTITY a "aa">]><xliff version="1.2">&a;</xliff>', "never expanded"),
        ('<!DOCTYPE x [<!ENTITY a SYSTEM "a.txt">]><xliff version="1.2"/>', "never expanded"),
        ('<!DOCTYPE x SYSTEM "a.dtd"><xliff version="1.2">&a;</xliff>', "never expanded"),
        ("<a>" * 500, "nested over"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_malformed_file_is_refused_with_its_line(text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated(text, "xliff")


def test_what_is_not_to_be_translated_may_run_on_into_the_next_segments():
    contents = [
        'The dog of <x:sm id="m" translate="no"/>the cow.',
        'The <x:pc id="1">cow</x:pc> &amp; a cow.',
        'A cow<x:em startRef="m"/> sees the dog.',
        "The dog.",
    ]
    segments = (f"<x:segment><x:source>{own}</x:source></x:segment>" for own in contents)
    text = version_2(f'<x:unit id="a">{"".join(segments)}</x:unit>')
    assert "cow" not in " ".join(seen(text, format="xliff"))
    assert re.findall("<x:target>(.*?)</x:target>", translated(text, "xliff")) == [
        own.replace("dog", "Hund") for own in contents
    ]


@pytest.mark.parametrize(("done", "first"), [("", "A Hund."), ("Old.", "Old.")])
def test_the_empty_sentences_of_a_split_target_are_filled(done, first):
    marks = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'.format
    unit = f"<trans-unit><source/><seg-source>{marks('A dog.', 'My dog.')}</seg-source>"
    text = version_1(f"{unit}<target>{marks(done, '')}</target></trans-unit>")
    assert translated(text.replace('"></mrk>', '"/>'), "xliff") == version_1(
        f"{unit}<target {MADE}>{marks(first, 'My Hund.')}</target></trans-unit>"
    )


@pytest.mark.parametrize(
    "message",
    [
        "{n, plural, other {# dogs '{<x id=\"1\"/>}'}}",
        '{n, plural, other {{n, number, <x id="1"/>} dogs}}',
        "The dog''s '{<x id=\"1\"/>}'",
    ],
)
def test_an_element_inside_a_messages_own_syntax_is_kept(message):
    unit = f"<trans-unit><source>{message}</source></trans-unit>"
    output = translated(f'<xliff version="1.2"><file>{unit}</file></xliff>', "xliff")
    assert output.encode().count(b'<x id="1"/>') == 2
