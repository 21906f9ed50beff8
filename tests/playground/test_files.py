"""A file to drop or choose, and its translation to download."""

import io
import json
import re
import zipfile

from playwright.sync_api import expect

from sut_runtime.formats.catalogue import SUFFIXES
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
    fields = {"glossary": json.dumps({"ticket": "Vorgang"})}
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

    drop(page, {"notes.toml": b"I am tired.\n"})
    expect(shown(page, "notice")).to_contain_text(re.compile("Error: .*keys and values"))
    expect(shown(page, "notice")).to_contain_text("choose its format in the menu under the file.")
    page.get_by_label("The file's format").select_option("text")
    assert "müde" in download(page)[1].decode()

    drop(page, {"old.txt": "It costs €5.".encode("cp1252")})
    expect(shown(page, "notice")).to_contain_text("not UTF-8 text")
    expect(shown(page, "notice")).to_contain_text("in the Encoding box")
    expect(shown(page, "notice")).not_to_contain_text("--")
    page.get_by_label("Encoding").fill("cp1252")
    assert "€5" in download(page)[1].decode()


def test_a_file_over_the_limit_is_not_mistaken_for_a_lost_server(page, varied, tmp_path):
    (path := tmp_path / "large.txt").write_bytes(b"dog\n" * (3 << 20))
    visit(page, varied)
    page.set_input_files("#file", path)
    expect(shown(page, "notice")).to_have_text(
        re.compile(r"Error: [^-]*limit[^-]*\. Send less at a time\.$")
    )
    expect(page.locator("#away")).to_be_empty()


def test_a_long_file_shows_its_progress_and_gives_the_bytes_of_an_upload(page, relay, varied):
    cues = (f"{n}\r\n00:00:{n:02},000 --> 00:00:{n:02},900\r\nI am tired.\r\n" for n in range(1, 5))
    content = "\r\n".join(cues).encode("utf-8-sig")
    visit(page, relay)
    relay.hold_next_stream()
    drop(page, {"film.srt": content})
    expect(page.locator("#progress-label")).to_have_text(re.compile(r"[2468]0%"))
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator("#download")).to_be_hidden()
    relay.released.set()
    direct = varied.http.post("/v1/translate/file", files={"file": ("a.srt", content)})
    assert download(page) == ("film.de.srt", direct.content)
    expect(page.get_by_role("progressbar")).to_be_hidden()


def test_a_file_comes_back_as_from_the_file_route_whichever_way_it_is_sent(page, varied):
    visit(page, varied)
    formats = page.evaluate("import('./playground/formats.js').then(module => module.FORMATS)")
    for name, own in formats.items():
        assert {SUFFIXES[suffix] for suffix in own["suffixes"]} == {name}
    files = {
        f"strings{own['suffixes'][-1]}": own["sample"].encode("utf-16") for own in formats.values()
    }
    files["old.html"] = b'<meta charset="iso-8859-1"><p>I am tired.</p>'
    for name, content in files.items():
        drop(page, {name: content})
        direct = varied.http.post("/v1/translate/file", files={"file": (name, content)})
        saved_name, saved = download(page)
        assert saved == direct.content
        assert f'filename="{saved_name}"' in direct.headers["content-disposition"]


def test_a_file_that_only_the_server_can_read_shows_the_time_that_has_passed(page, varied):
    visit(page, varied)
    with varied.engine_paused():
        drop(page, {"notes.unknown": b"I am tired."})
        expect(page.locator("#progress-label")).to_have_text(re.compile(r"[1-9]\d* s"))
        expect(page.get_by_role("progressbar")).to_be_visible()
    assert "müde" in download(page)[1].decode()
