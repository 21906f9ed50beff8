"""Glossary files as people type them, and as spreadsheets save them."""

import pytest

from sut_runtime.errors import SutError
from sut_runtime.segmentation.glossary_file import parse_glossary, read_glossary

TERMS = {"ticket": "Vorgang", '5" disk, old': "Diskette; alt"}
# The playground's tests read these files too.
SAVED = {
    "typed tabs": 'ticket\tVorgang\n5" disk, old\tDiskette; alt\n',
    "padded tabs": '\ufeffSource\tTarget\r\n ticket \t Vorgang\r\n'
    '"5"" disk, old"\tDiskette; alt\tnote\r\n\t',
    "comments": '# a, b\n# c, source, target\nen\tde\nticket\tVorgang\nticket\tVorgang\n'
    '5" disk, old\tDiskette; alt',
    "named languages": 'ID\tEnglish (US)\tGerman\n1\tticket\tVorgang\n'
    '2\t5" disk, old\tDiskette; alt',
    "a note of several lines": 'target\tsource\nVorgang\tticket\t"a note,\n\n""so"""\n'
    'Diskette; alt\t5" disk, old',
    "commas": 'ticket,Vorgang\r\n"5"" disk, old",Diskette; alt\r\n',
    "typed commas": 'ticket, Vorgang\n"5"" disk, old", Diskette; alt,\n',
    "semicolons": '\ufeffticket;Vorgang\r;\r"5"" disk, old";"Diskette; alt"\r;\r',
    "Excel's separator line": 'sep=;\nticket;Vorgang\n5" disk, old;"Diskette; alt"',
    "a title": 'Terms, 2024;;\n;Source_Term;Target_Term\n;ticket;Vorgang\n'
    ';5" disk, old;"Diskette; alt"',
    "a title above tabs": 'Terms, 2024\nFor us, by us\nEnglish\tGerman\nticket\tVorgang\n'
    '5" disk, old\tDiskette; alt',
    "details above the heading": 'Client,Acme\n,\nen,de\nticket,Vorgang\n'
    '"5"" disk, old",Diskette; alt',
    "a comment above the heading": '# Monday, noon\nen,de\nticket,Vorgang\n'
    '"5"" disk, old",Diskette; alt',
    "a repeated heading": 'source,target\nticket,Vorgang\nsource,target\n'
    '"5"" disk, old",Diskette; alt',
}  # fmt: skip
UNCLEAR = {
    "a\tb\nc\td\nticket;Vorgang": "line 3: no tab between",
    "a,b\nticket": "line 2: no comma between",
    "Our terms\na,b": "line 1: no tab, comma or semicolon.*if it is a title",
    "Our terms,\n,\na,b": "line 1: the translation of 'Our terms' is empty; if it is a title",
    "a\tb\na\tc": "line 2: 'a' already has",
    "a,b\nc,": "line 2: the translation of 'c' is empty",
    "a,b\nc, d,e": "line 2: more cells than in the first row",
    "a,b;c\nd;e,f": "both commas and semicolons could separate",
    "a,b\nsource,target\nc,d": "line 1: this may be a term, but a heading follows",
    "English\tFrench\tGerman\na\tb\tc": "line 1: the heading names 3 languages",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", SAVED)
def test_a_glossary_is_read_however_it_was_saved(tmp_path, name, encoding):
    content = SAVED[name].lstrip("\ufeff").encode(encoding)
    (tmp_path / "terms").write_bytes(content)
    assert read_glossary(tmp_path / "terms") == parse_glossary(content, "terms") == TERMS


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        *((text.encode(), complaint) for text, complaint in UNCLEAR.items()),
        (b"a,b\nc,\xe4", 'line 2: not UTF-8.*in Excel is "CSV UTF-8"'),
        (b"\n", "holds no terms"),
        pytest.param(b"a,b" + b"\n" * 200_001, "over 200000 lines", id="long"),
    ],
)
def test_an_unclear_glossary_is_refused_with_the_cause(tmp_path, content, complaint):
    (tmp_path / "terms").write_bytes(content)
    with pytest.raises(SutError, match=f"terms.*{complaint}"):
        read_glossary(tmp_path / "terms")
    with pytest.raises(SutError, match=f"terms.*{complaint}"):
        parse_glossary(content, "terms")
