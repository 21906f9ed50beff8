import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.errors import SutError
from sut_runtime.text.lines import decode_batches


class Trickle(io.BufferedReader):
    def __init__(self, content, size):
        super().__init__(io.BytesIO(content))
        self.size = size

    def read1(self, _):
        return super().read1(self.size)


@given(
    st.text("aü\r\n\u2028"),
    st.integers(1, 5),
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]),
    st.booleans(),
)
def test_lines_are_the_same_however_they_are_saved_and_arrive(text, size, encoding, mark):
    saved = ("\ufeff" if mark or encoding != "utf-8" else "") + text
    batches = decode_batches(Trickle(saved.encode(encoding), size), "text")
    expected = [line.decode() for line in text.encode().splitlines()]
    assert [line for batch in batches for line in batch] == expected


def test_the_lines_before_a_bad_one_are_given():
    batches = decode_batches(Trickle(b"one\ntwo\ncaf\xe9\nfour\n", 99), "text")
    assert next(batches) == ["one", "two"]
    with pytest.raises(SutError, match="text, line 3: not UTF-8"):
        next(batches)
