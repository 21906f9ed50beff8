import gzip
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.errors import SutError
from sut_runtime.text.decoding import HTML_META, PO_HEADER, XML_DECLARATION, decode, decode_lines


def lines_of(content):
    return decode_lines(io.BufferedReader(io.BytesIO(content)), "text")


@given(
    st.text("aü\r\n\u2028"),
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]),
    st.booleans(),
    st.sampled_from([bytes, gzip.compress]),
)
def test_lines_are_the_same_however_they_are_saved(text, encoding, mark, pack):
    saved = ("\ufeff" if mark or encoding != "utf-8" else "") + text
    expected = [line.decode() for line in text.encode().splitlines()]
    assert list(lines_of(pack(saved.encode(encoding)))) == expected


def test_the_lines_before_a_bad_one_are_given():
    lines = lines_of(b"one\ntwo\ncaf\xe9\nfour\n")
    assert [next(lines), next(lines)] == ["one", "two"]
    with pytest.raises(SutError, match="text, line 3: not UTF-8"):
        next(lines)


def test_a_pipes_line_is_given_before_the_next_one_arrives():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb", buffering=0) as writer:
        lines = decode_lines(pipe, "pipe")
        for line in ("a", "", "café"):
            writer.write(f"{line}\r\n".encode())
            assert next(lines) == line


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("“é”".encode("utf-8-sig"), "cp1252"),
        ("“é”".encode("utf-16"), "cp1252"),
        ("“é”".encode("cp1252"), "latin1"),
        ("“é”".encode("utf-16-le"), "utf-16"),
        ("“é”".encode("mac-roman"), "mac_roman"),
    ],
)
def test_a_mark_counts_first_and_then_the_callers_encoding(content, encoding):
    assert decode(content, encoding) == "“é”"
    assert list(decode_lines(io.BufferedReader(io.BytesIO(content)), "", encoding)) == ["“é”"]


@pytest.mark.parametrize(
    ("pattern", "start", "declared", "saved_in"),
    [
        (HTML_META, "<META CHARSET = {}>", "us-ascii", "cp1252"),
        (HTML_META, '<meta content="a; charset={}" http-equiv=Content-Type>', "l1", "cp1252"),
        (HTML_META, "<!-- <meta charset=gbk> --><!--><meta charset={}>", "x-cp1250", "cp1250"),
        (HTML_META, "<script>'<meta charset=gbk>'</script><meta charset={}>", "l1", "cp1252"),
        (HTML_META, '<a title="> <meta charset=gbk>"><meta charset={}>', "l1", "cp1252"),
        (HTML_META, '<meta content="on charset=gbk"><meta charset={}>', "l1", "cp1252"),
        (HTML_META, "<meta charset={0}><meta charset={0}>", "l1", "cp1252"),
        (HTML_META, '<?xml version="1.0" encoding="{}"?>', "l1", "cp1252"),
        (HTML_META, "<meta charset={}>", "uft-8", "utf-8"),
        (XML_DECLARATION, "<?xml version='1.0' encoding='{}'?>", "ISO-8859-1", "cp1252"),
        (XML_DECLARATION, '<?xml version="1.0" encoding="{}"?>', "utf-16", "utf-8"),
        (PO_HEADER, 'msgid ""\rmsgstr ""\r"a\\n"\r"Content-Type: a; charset={}"', "L1", "cp1252"),
        (PO_HEADER, 'msgid ""\nmsgstr "Content-Type: a; charset={}"', "ASCII", "utf-8"),
        (PO_HEADER, 'msgid ""\nmsgstr "Content-Type: a; charset=CHARSET"', "", "utf-8"),
        (PO_HEADER, 'msgid ""\n"Content-Type: a; charset=gbk"\nmsgstr ""', "", "utf-8"),
    ],
)  # fmt: skip
def test_only_a_files_own_declaration_is_obeyed_and_rewritten(pattern, start, declared, saved_in):
    content = f"{start.format(declared)} “é”".encode(saved_in)
    utf8 = "utf-8" if pattern is HTML_META else "UTF-8"
    assert decode(content, None, pattern) == f"{start.format(utf8)} “é”"


@pytest.mark.parametrize(
    ("content", "encoding", "complaint"),
    [
        (b"a\r\nb\rc\ncaf\xe9", None, "line 4: not UTF-8 text; it has bytes from another"),
        ("a".encode("utf-16-le"), None, "line 1: not UTF-8 text; it has NUL bytes"),
        ("a\nb".encode("utf-16")[:-1], None, "line 2: not UTF-16LE text"),
        (b'<?xml version="1.0" encoding="klingon"?>', None, "no text encoding 'klingon'"),
        (b"a\0\0\0", "utf-32", "not utf-32 text"),
        (b"a", "punycode", "no text encoding 'punycode'"),
        (b"a", "\udc80\0", "no text encoding"),
    ],
)
def test_nothing_is_guessed(content, encoding, complaint):
    with pytest.raises(SutError, match=complaint):
        decode(content, encoding, XML_DECLARATION)
