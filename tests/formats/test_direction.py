"""Pages and Word files that are translated into or out of a right-to-left language."""

import io
import re
import zipfile

import docx
import pytest

from sut_runtime.formats.document import Writer
from sut_runtime.formats.docx import parser as word
from sut_runtime.formats.units import Units
from tests.formats.models import translated_into
from tests.formats.word_files import TEXT_BOX, run, saved


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            '<!DOCTYPE html><HTML lang="en"><body><p>A dog</p><pre>a b</pre></body></HTML>',
            '<!DOCTYPE html><HTML dir="rtl" lang="he"><body><p>A Hund</p><pre dir="ltr">a b</pre>'
            "</body></HTML>",
        ),
        (
            "<html dir=LTR><p dir='ltr'>A dog <span dir=ltr>12</span><p dir=auto>A dog",
            "<html dir=rtl><p dir='rtl'>A Hund <span dir=ltr>12</span><p dir=auto>A Hund",
        ),
        (
            "<div title=dog><div>A dog</div><p>A dog</p></div><p>A dog<p>A dog<ul><li>A dog</ul>",
            '<div dir="rtl" title="Hund"><div>A Hund</div><p>A Hund</p></div><p dir="rtl">A Hund'
            '<p dir="rtl">A Hund<ul dir="rtl"><li>A Hund</ul>',
        ),
    ],
)
def test_a_page_into_hebrew_runs_from_right_to_left(page, expected):
    assert translated_into("he", page, "html")["text"] == expected


@pytest.mark.parametrize(("target", "direction"), [("en", "ltr"), ("fa", "rtl")])
def test_a_page_out_of_arabic_runs_as_the_target_does(target, direction):
    page = '<html dir="{0}"><p>A <b dir="{0}">cow</b></p></html>'.format
    assert translated_into(target, page("rtl"), "html", source="ar")["text"] == page(direction)


def written(content, source, target, old, new):
    document = word.parse(content)
    return document.packed(
        Writer(document, source, target).push(Units(document).text.replace(old, new))
    )


def part(content, name="document"):
    return zipfile.ZipFile(io.BytesIO(content)).read(f"word/{name}.xml").decode()


def test_a_word_file_into_arabic_gets_its_flags_where_the_schema_has_them():
    properties = '<w:pPr><w:pStyle w:val="a"/><w:jc w:val="center"/></w:pPr>'
    look = '<w:b/><w:sz w:val="40"/><w:lang w:val="en-US"/>'
    content = saved(properties + run("dog Big Ben.", look), "<w:pPr/>" + run("dog"), TEXT_BOX)
    output = written(content, "en", "ar", "dog", "كلب")
    xml = part(output)
    assert '<w:pStyle w:val="a"/><w:bidi/><w:jc' in xml
    assert xml.count("<w:pPr><w:bidi/></w:pPr>") == 3
    assert re.search("<w:bidi/><w:docGrid[^>]*></w:sectPr>", xml)
    assert (
        '<w:b/><w:bCs/><w:sz w:val="40"/><w:szCs w:val="40"/><w:rtl/>'
        '<w:lang w:val="en-US" w:bidi="ar-EG"/>'
    ) in xml
    runs = docx.Document(io.BytesIO(output)).paragraphs[0].runs
    assert [(own.text, own.font.rtl, own.bold) for own in runs] == (
        [("كلب ", True, True), ("Big Ben", None, True), (".", True, True)]
    )


def test_a_word_file_out_of_arabic_loses_them():
    document, saving = docx.Document(), io.BytesIO()
    document.add_table(1, 1).cell(0, 0).text = "dog"
    document.save(saving)
    flags = re.compile("<w:(bidi|bidiVisual|rtl)/>").findall
    arabic = written(saving.getvalue(), "en", "ar", "dog", "كلب")
    assert flags(part(arabic)) == ["bidiVisual", "bidi", "rtl", "bidi"]
    assert flags(part(written(arabic, "ar", "he", "كلب", "כלב"))) == flags(part(arabic))
    english = written(arabic, "ar", "en", "كلب", "dog")
    assert flags(part(english)) == []
    assert docx.Document(io.BytesIO(english)).tables[0].cell(0, 0).text == "dog"
