import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.errors import SutError
from sut_runtime.text.lines import decode_lines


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
