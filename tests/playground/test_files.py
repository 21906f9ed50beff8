"""A file to drop or choose, and its translation to download."""

import io
import json
import re
import zipfile

from playwright.sync_api import expect

from tests.playground.using import button, download, drop, settle, shown, visit

SRT = b"1\r\n00:00:01,000 --> 00:00:03,500\r\nI have a ticket.\r\n"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"
_MAIN = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
_DOCX_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">'
    f'<Override PartName="/word/document.xml" ContentType="{_MAIN}"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
    f'<Relationship Id="r1" Type="{_OFFICE}" Target="word/document.xml"/></Relationships>',
    "word/document.xml": '<w:document xmlns:w="http://schemas.openxmlformats.org/'
    'wordprocessingml/2006/main"><w:body><w:p><w:r><w:t>I am tired.</w:t></w:r></w:p>'
    "</w:body></w:document>",
}


def test_a_dropped_file_is_translated_with_the_glossary_and_downloaded(page, varied):
    visit(page, varied)
    page.fill("#input", "I am tired.")
    page.get_by_role("tab", name="Generate").click()
    drop(page, {"terms.tsv": b"ticket\tVorgang\n", "Füße 1.srt": SRT})
    expect(page.locator("#output")).to_contain_text("Vorgang")
    settle(page)
    fields = {"preset": "balanced", "glossary": json.dumps({"ticket": "Vorgang"})}
    direct = varied.http.post("/v1/translate/file", data=fields, files={"file": ("a.srt", SRT)})
    assert download(page) == ("Füße 1.de.srt", direct.content)

    page.get_by_role("slider").press("End")
    expect(page.locator("#share")).to_have_text("100%")
    button(page, "Remove file").click()
    expect(page.locator("#output")).to_contain_text("müde")
    expect(page.locator("#download")).to_be_hidden()


def test_a_word_file_is_chosen_by_keyboard_and_comes_back_whole(page, varied, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "letter.docx", "w") as archive:
        for name, content in _DOCX_PARTS.items():
            archive.writestr(name, content)
    visit(page, varied)
    with page.expect_file_chooser() as chooser:
        button(page, "Choose a file…").press("Enter")
    assert ".docx" in chooser.value.element.get_attribute("accept").split(",")
    chooser.value.set_files(path)
    name, content = download(page)
    assert name == "letter.de.docx"
    assert "müde" in zipfile.ZipFile(io.BytesIO(content)).read("word/document.xml").decode()
    expect(page.locator("#output")).to_be_empty()

    path.unlink()
    page.get_by_role("slider").press("End")
    expect(shown(page, "notice")).to_contain_text("letter.docx cannot be read")


def test_a_refused_file_gets_the_cause_and_no_download(page, varied):
    visit(page, varied)
    drop(page, {"ui.json": b'{\n"a": }'})
    expect(shown(page, "notice")).to_contain_text(re.compile("Error: .*line 2"))
    expect(page.locator("#download")).to_be_hidden()

    drop(page, {"notes.yaml": b"I am tired.\n"})
    expect(shown(page, "notice")).to_contain_text(re.compile("Error: .*YAML"))
    page.get_by_label("The file's format").select_option("text")
    assert "müde" in download(page)[1].decode()

    drop(page, {"old.txt": "It costs €5.".encode("cp1252")})
    expect(shown(page, "notice")).to_contain_text("not UTF-8 text")
    page.get_by_label("Encoding").fill("cp1252")
    assert "€5" in download(page)[1].decode()


def test_a_file_over_the_limit_is_not_mistaken_for_a_lost_server(page, varied, tmp_path):
    (path := tmp_path / "large.txt").write_bytes(b"dog\n" * (3 << 20))
    visit(page, varied)
    page.set_input_files("#file", path)
    expect(shown(page, "notice")).to_contain_text("--max-body-bytes")
    expect(page.locator("#away")).to_be_empty()
