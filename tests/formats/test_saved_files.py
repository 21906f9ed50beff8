"""Files as people save them, and files of a kind that is not supported."""

import codecs

import pytest

from sut_runtime.errors import InvalidValueError
from tests.formats.models import translated_file
from tests.formats.samples import ENTRIES, HEADER, PAGES, version_1
from tests.formats.samples import FILES as SUBTITLES

SAMPLES = {
    "a.txt": "The dog is in the café.\n\nThe dog.\n",
    "a.html": '<meta charset="utf-8">\n<p title="The dog">The dog\nis in the café.</p>\n',
    "a.md": "---\ntitle: The dog\n---\n> The dog\n> is in the café.\n",
    "a.json": '{\n "café": "The dog"\n}\n',
    "a.po": f"# café\n{HEADER}{ENTRIES}",
    "a.xlf": version_1("<trans-unit>\n<source>The dog</source></trans-unit>"),
    "a.yml": "en:\n  # café\n  a: |\n    The dog\n\n    is here.\n  b: The\n    dog\n",
    "strings.xml": '<resources>\n <dimen/>\n <string name="b">The\ndog</string></resources>',
    "a.strings": '// café\n"a" = "The dog";\n',
    "a.properties": "# a\nb = The \\\n  dog\nc = The dog\n",
    **{f"a.{form}": f"{text}\n" for form, text in SUBTITLES.items()},
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_gives_the_clean_ones_result_with_its_own_line_ends(name, encoding, newline):
    clean = translated_file(SAMPLES[name].encode(), name)["content"]
    output = translated_file(SAMPLES[name].replace("\n", newline).encode(encoding), name.upper())
    mark = codecs.BOM_UTF8 if encoding != "utf-8" and name in ("a.srt", "a.ass") else b""
    assert b"Hund" in clean
    assert output["content"] == mark + clean.replace(b"\n", newline.encode())


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.html", "utf-8", "windows-1252"),
        ("a.po", "UTF-8", "ISO-8859-1"),
        ("a.xlf", '"1.0"', '"1.0" encoding="ISO-8859-1"'),
    ],
)
def test_a_file_that_names_its_encoding_is_read_in_it_and_then_says_utf_8(name, old, new):
    output = translated_file(SAMPLES[name].replace(old, new).encode("latin-1"), name)["content"]
    assert "é" in output.decode()
    assert b"utf-8" in output.lower()
    assert b"1252" not in output
    assert b"8859" not in output


@pytest.mark.parametrize(("saved", "read"), PAGES.values(), ids=PAGES)
def test_a_page_is_read_as_a_browser_reads_it(saved, read):
    assert translated_file(saved, "a.html")["content"].decode() == read


def test_another_encoding_is_named_and_can_be_given():
    content = SAMPLES["a.md"].encode("cp1252")
    with pytest.raises(InvalidValueError, match=r"line 5: not UTF-8 text.*encoding=cp1252"):
        translated_file(content, "a.md")
    assert "café" in translated_file(content, "a.md", encoding="cp1252")["content"].decode()
    with pytest.raises(InvalidValueError, match="no text encoding 'zip'"):
        translated_file(content, "a.md", encoding="zip")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.pdf", "PDF"),
        ("layout.XML", "XML"),
        ("donottranslate-strings.xml", "XML"),
        ("a.xlsx", "XLSX"),
    ],
)
def test_a_format_that_is_not_supported_is_refused_by_name_unless_text_is_forced(name, kind):
    with pytest.raises(InvalidValueError, match=kind):
        translated_file(b"The dog", name)
    assert translated_file(b"The dog", name, format="text")["content"] == b"The Hund"


@pytest.mark.parametrize("name", ["a.toml", "a.ini", "a.resx", "a.xml"])
def test_the_advice_for_a_file_with_keys_does_not_get_them_translated(name):
    with pytest.raises(InvalidValueError, match=r"Convert .* to .*XLIFF") as refusal:
        translated_file(b"dog: The dog", name)
    assert "plain text" not in str(refusal.value)


def test_a_misleading_name_is_noticed():
    with pytest.raises(InvalidValueError, match="is a PDF"):
        translated_file(b"%PDF-1.7 the dog", "a.txt")
