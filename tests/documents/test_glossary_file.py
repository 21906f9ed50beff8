"""Glossary files as people type them, and as spreadsheets save them."""

import pytest

from sut_runtime.errors import SutError
from sut_runtime.segmentation.glossary_file import parse_glossary, read_glossary
from tests.documents.glossary_files import SAVED, TERMS, UNCLEAR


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
