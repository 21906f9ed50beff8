"""DOCX, against python-docx."""

import io
import re
import zipfile
from collections import Counter
from xml.etree import ElementTree

import docx
import pytest

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.docx import archive as docx_archive
from tests.documents.fake import phrasebook
from tests.formats.models import changing, hostile, translated_file
from tests.formats.word_files import TEXT_BOX, W, repacked, run, saved


def field(code, result):
    part = '<w:r><w:fldChar w:fldCharType="{}"/></w:r>'.format
    code = f"<w:r><w:instrText>{code}</w:instrText></w:r>"
    return part("begin") + code + part("separate") + run(result) + part("end")


def body(content):
    return ElementTree.fromstring(zipfile.ZipFile(io.BytesIO(content)).read("word/document.xml"))


def test_bold_italics_and_links_follow_their_words():
    link = f'<w:hyperlink w:anchor="a">{run("today", "<w:i/>")}</w:hyperlink>'
    # Word cuts runs in the middle of a word, and marks its language on some.
    first = (
        run("I bou") + '<w:proofErr w:type="gramStart"/>' + run("ght a ", '<w:lang w:val="en"/>')
    )
    content = saved(first + run("red", "<w:b/>") + run(" car ") + link + run("."))
    pairs = {
        "I bought a red car today.": "Heute habe ich ein rotes Auto gekauft.",
        "red": "rot",
        "today": "heute",
    }
    output = translated_file(content, "a.docx", phrasebook(pairs))["content"]
    (paragraph,) = docx.Document(io.BytesIO(output)).paragraphs
    assert paragraph.text == "Heute habe ich ein rotes Auto gekauft."
    assert [own.text for own in paragraph.runs if own.bold] == ["rotes"]
    assert [(own.text, own.italic) for own in paragraph.hyperlinks[0].runs] == [("Heute", True)]


def test_the_language_for_spelling_becomes_the_targets():
    content = saved(run("A dog", '<w:lang w:val="en-GB"/>'), run("A dog", '<w:lang w:val="la"/>'))
    archive = zipfile.ZipFile(io.BytesIO(translated_file(content, "a.docx")["content"]))
    named = re.compile(rb'<w:lang w:val="([\w-]+)"').findall
    assert named(archive.read("word/document.xml")) == [b"de-DE", b"la"]
    assert set(named(archive.read("word/styles.xml"))) == {b"de-DE"}


def test_tables_headers_footers_and_notes_are_translated_and_other_members_stay():
    document, output = docx.Document(), io.BytesIO()
    document.add_table(1, 1).cell(0, 0).text = "A dog"
    document.sections[0].header.paragraphs[0].text = "A dog"
    document.sections[0].footer.paragraphs[0].text = "A dog"
    document.save(output)
    listing = zipfile.ZipFile(output).read(name := "word/_rels/document.xml.rels").decode()
    link = '<Relationship Id="n" Type="a/footnotes" Target="/word/n.xml"/></Relationships>'
    note = f"<w:footnote><w:p>{run('A dog')}</w:p></w:footnote>"
    added = {
        name: listing.replace("</Relationships>", link),
        "word/n.xml": f"<w:footnotes {W}>{note}</w:footnotes>",
        "word/media/a.png": bytes(range(256)),
    }
    content = repacked(output.getvalue(), added)
    reply = translated_file(content, "a.docx", changing)
    before, after = (zipfile.ZipFile(io.BytesIO(own)) for own in (content, reply["content"]))
    assert (after.namelist(), reply["name"]) == (before.namelist(), "a.de.docx")
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    changed.remove("word/styles.xml")  # it names the language
    assert len(changed) == 4
    assert all(b">A Hund<" in after.read(name) for name in changed)


PARAGRAPHS = [
    TEXT_BOX,
    run("We see the dog ") + TEXT_BOX + run(" here."),
    run("The dog is on page ") + field("PAGEREF a", "the cow") + run(" of it."),
    run("See ") + field("HYPERLINK a", "the dog") + run(" now."),
    '<w:bookmarkStart w:id="1"/>' + run("The dog", "<w:b/>") + '<w:bookmarkEnd w:id="1"/>',
    '<w:r><w:t>A dog</w:t><w:tab/><w:t>A dog</w:t><w:footnoteReference w:id="1"/></w:r>',
    f"<w:ins>{run('The dog ')}</w:ins><w:del><w:r><w:delText>the cow</w:delText></w:r></w:del>",
    f"<w:sdt><w:sdtPr/><w:sdtContent>{run('The dog')}</w:sdtContent></w:sdt>{run(' is &lt; it')}",
]


def test_text_boxes_are_translated_and_fields_and_deletions_stay():
    content = saved(*PARAGRAPHS)
    output = translated_file(content, "a.docx", changing)["content"]
    assert "".join(body(output).itertext()) == "".join(body(content).itertext()).replace(
        "dog", "Hund"
    )


def test_whatever_a_model_writes_only_runs_come_and_go():
    def elements(content):
        names = Counter(node.tag.rpartition("}")[2] for node in body(content).iter())
        return {name: n for name, n in names.items() if name not in ("r", "t", "rPr", "b")}

    content = saved(*PARAGRAPHS)
    for seed in range(40):
        output = translated_file(content, "a.docx", hostile(seed))["content"]
        assert elements(output) == elements(content)
        parts = [next(iter(node.attrib.values())) for node in body(output).findall(".//{*}fldChar")]
        assert parts == ["begin", "separate", "end"] * 2


def damaged(content):
    at = content.index(b"word/document.xml") + 100
    return content[:at] + bytes(20) + content[at + 20 :]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda _: b"Hello", "not DOCX: File is not a zip file"),
        (lambda _: b"\xd0\xcf\x11\xe0", "has a password"),
        (damaged, "'word/document.xml' in the archive is damaged"),
        (lambda c: repacked(c, {"_rels/.rels": "<a/>"}), "names no main document"),
        (lambda c: repacked(c, {"word/document.xml": "<workbook/>"}), "not a Word document"),
        (lambda c: repacked(c, {"word/document.xml": "<a>\n<b>"}), "word/document.xml, line 2"),
        (
            lambda c: repacked(c, {"word/document.xml": '<!DOCTYPE a [<!ENTITY b "c">]><a/>'}),
            "never expanded",
        ),
        (lambda c: repacked(c, {"a": bytes(3_000_000)}), "unpacks to .* the limit"),
    ],
)
def test_a_malformed_or_outsized_file_is_refused(monkeypatch, change, complaint):
    monkeypatch.setattr(docx_archive, "MAX_UNPACKED_BYTES", 2_000_000)
    with pytest.raises(InvalidValueError, match=complaint):
        translated_file(change(saved(run("A dog"))), "a.docx", changing)
